"""Learns what GPU pods ask for from the watch, where no retry, plan or what-if appears."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache
from itertools import islice

from pyscheduler.framework import PODS, Handle, Pod
from pyscheduler.plugins.dynamic_resources.claims import claim_keys
from pyscheduler.plugins.fragmentation.gpus import Gpus
from pyscheduler.plugins.fragmentation.waste import Shape, Waste

_REMEMBERED_PODS = 4096
_NEW_PART = 1 / 8
"""How much of a mix must be new before it is summed up again."""


class Mix:
    """The latest pods that asked for one kind of GPU."""

    def __init__(self) -> None:
        self.shapes = deque[Shape](maxlen=_REMEMBERED_PODS)
        self._new = 0
        self._waste = Waste(())

    def add(self, shape: Shape) -> None:
        self.shapes.append(shape)
        self._new += 1

    def waste(self) -> Waste:
        if self._new > _NEW_PART * len(self.shapes):
            self._waste, self._new = Waste(self.shapes), 0
        return self._waste


class Mixes:
    def __init__(self, handle: Handle, gpus: Gpus) -> None:
        self.by_kind = defaultdict[str, Mix](Mix)
        self._handle, self._gpus = handle, gpus
        self._unread: dict[str, Pod] = {}
        """They are read when a score is needed, by when their claims and the GPUs are known."""
        handle.watch(PODS, self._pod_changed)

    def catch_up(self) -> None:
        if not self._unread:
            return
        latest = list(islice(self._newest_shapes(), _REMEMBERED_PODS))
        self._unread.clear()
        for kind, shape in reversed(latest):
            self.by_kind[kind].add(shape)

    def _newest_shapes(self) -> Iterator[tuple[str, Shape]]:
        """Not of pods that will never run, which could outweigh all the others."""
        gpus, nodes = self._gpus, self._handle.nodes
        most_cpu, most_memory = (nodes.allocatable(r).max(initial=0) for r in ("cpu", "memory"))
        most_cards = cache(gpus.most_on_a_node)
        for pod in reversed(self._unread.values()):
            cpu, memory = pod.requests.get("cpu", 0), pod.requests.get("memory", 0)
            if cpu > most_cpu or memory > most_memory:
                continue
            for kind, ask in gpus.asks(pod, allocated_too=True).items():
                if ask.cards == 1 or ask.cards <= most_cards(kind):
                    capacity = ask.request.capacity if ask.request else None
                    size = ask.cards * gpus.least_share(ask)
                    yield kind, Shape(ask.cards, capacity, size, cpu, memory)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is None:
            if old:
                self._unread.pop(old.uid, None)
        elif new.uid in self._unread or (not (old and _is_readable(old)) and _is_readable(new)):
            self._unread[new.uid] = new


def _is_readable(pod: Pod) -> bool:
    """Whether it may want GPUs, and the claims from its templates have been made."""
    if pod.spec.resource_claims:
        return len(claim_keys(pod)) == len(pod.spec.resource_claims)
    return any("/" in name for name in pod.requests)
