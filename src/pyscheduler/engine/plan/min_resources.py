"""A gang's `min_resources`: what must be free when it starts, and is then kept for its members.

Spark's driver, for one, starts alone and only then creates its executors.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pyscheduler.cache import Cache
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.engine.state.members import Members
from pyscheduler.engine.state.room import Room
from pyscheduler.framework import Clock, Gang, Ints, Nodes, Pod, Workload
from pyscheduler.framework.supply import Supplies

_OUT_OF_SERVICE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"


class _Kept(NamedTuple):
    until: float
    amounts: Mapping[str, int] = {}


@dataclass
class MinResources:
    cache: Cache
    room: Room
    gangs: Gangs
    clock: Clock
    _kept: dict[str, _Kept] = field(default_factory=dict)

    def needed(self, workload: Workload) -> Mapping[str, int]:
        """Nothing, once the gang has started: a replacement needs only its own room."""
        gang, members = workload.gang, self.gangs.by_member.get(workload.pod.uid)
        if not (gang and gang.min_resources and members) or members.quorum(gang).present:
            return {}
        return gang.min_resources

    def lacking(
        self, needed: Mapping[str, int], workload: Workload, supplies: Supplies
    ) -> list[str]:
        held = self.room.kept_from(workload.pod, workload)
        nodes = self.cache.nodes if held is None else self.cache.nodes.with_pods(held)
        return [
            resource
            for resource, amount in needed.items()
            if _total_free(nodes, resource, supplies) < amount - workload.placed[resource]
        ]

    def keep(self, key: str, gang: Gang, since_start: float = 0.0) -> None:
        if gang.min_resources and key not in self._kept:
            self._kept[key] = _Kept(self.clock.monotonic() + gang.keep_resources - since_start)
            self._update(key)

    def resume(self) -> None:
        """For the gangs that an earlier leader started."""
        now = self.clock.now().timestamp()
        for members in list(self.gangs.by_key.values()):
            pod = next(iter(members.placed.values()), None)
            if pod and (gang := self.gangs.read(pod)) and gang.min_resources:
                began = self.cache.pods(members.placed).start_time.min(initial=now)
                self.keep(members.key, gang, now - began)

    @property
    def keeps_any(self) -> bool:
        return bool(self._kept)

    def update(self) -> None:
        """Call each second, to let go of what the members have taken since."""
        for key in list(self._kept):
            self._update(key)

    def _update(self, key: str) -> None:
        kept, members = self._kept[key], self.gangs.by_key.get(key)
        amounts: dict[str, int] = {}
        if members and members.placed and self.clock.monotonic() < kept.until:
            gang = self.gangs.read(next(iter(members.placed.values())))  # it may have shrunk
            amounts = _unused(gang, members) if gang else {}
            amounts.pop("pods", None)
        if amounts != kept.amounts:
            for placeholder in self.room.placeholders.pop(key, ()):
                self.room.nominate(placeholder, "")
            if members and amounts:
                self._hold(key, members, amounts)
        if amounts:
            self._kept[key] = kept._replace(amounts=amounts)
        else:
            del self._kept[key]

    def _hold(self, key: str, members: Members, amounts: Mapping[str, int]) -> None:
        sample = next(iter(members.placed.values()))
        homes = [pod.spec.node_name for pod in self.cache.pods(members.placed)]
        placeholders = self.room.placeholders[key] = []
        for node_name, shares in self._shares(amounts, homes).items():
            placeholders.append(_placeholder(f"{key} on {node_name}", sample, shares))
            self.room.hold(placeholders[-1], node_name)

    def _shares(self, amounts: Mapping[str, int], homes: list[str]) -> dict[str, dict[str, int]]:
        """On the members' own nodes first, and then on those with the most room."""
        nodes = self.cache.nodes.with_pods(self.cache.nominees())
        is_tainted = nodes.memo("tainted", _tainted)
        shares: dict[str, dict[str, int]] = {}
        for resource, amount in amounts.items():
            free = _free(nodes, resource)
            order = np.lexsort((-free, is_tainted, ~nodes.named(homes)))
            for row, share in _first_of(free, order, amount):
                shares.setdefault(nodes.all[row].name, {})[resource] = share
        return shares


def _unused(gang: Gang, members: Members) -> dict[str, int]:
    unused = Counter(gang.min_resources)
    for uid, pod in members.placed.items():
        if uid not in members.former:
            unused.subtract({**pod.requests, "pods": 1})
    return dict(+unused)


def _free(nodes: Nodes, resource: str) -> Ints:
    free = (nodes.allocatable(resource) - nodes.requested(resource)).clip(min=0)
    return np.where(nodes.memo("in service", _in_service), free, 0)


def _total_free(nodes: Nodes, resource: str, supplies: Supplies) -> float:
    free = _free(nodes, resource)
    if resource in supplies:
        serves = (nodes.allocatable(resource) == 0) * nodes.memo("in service", _in_service)
        free += supplies[resource](nodes.all).free * serves
    return float(free.sum(dtype=float))


def _first_of(free: Ints, order: Ints, amount: int) -> Iterator[tuple[int, int]]:
    for row in order[free[order] > 0].tolist():
        share = min(int(free[row]), amount)
        yield row, share
        if not (amount := amount - share):
            return


def _in_service(nodes: Nodes) -> Ints:
    """Other taints are no bar, since the members to come may tolerate them."""
    closed = (
        node.spec.unschedulable or any(taint.key in _OUT_OF_SERVICE for taint in node.spec.taints)
        for node in nodes
    )
    return np.array([not each for each in closed], np.int64)


def _tainted(nodes: Nodes) -> Ints:
    return np.array([bool(node.spec.taints) for node in nodes], np.int64)


def _placeholder(uid: str, member: Pod, amounts: Mapping[str, int]) -> Pod:
    requests = {name: f"{amount}{'m' * (name == 'cpu')}" for name, amount in amounts.items()}
    metadata = {"namespace": member.namespace, "name": f"room-for-{member.name}", "uid": uid}
    container = {"name": "room", "resources": {"requests": requests}}
    spec = {"priority": member.priority, "containers": [container]}
    return Pod.from_dict({"metadata": metadata, "spec": spec})
