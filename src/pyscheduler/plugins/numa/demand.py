"""What of a pod's requests the kubelet must take from a single NUMA zone."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from pyscheduler.framework import Pod, amount_of


class Part(NamedTuple):
    """A container, or at pod scope the whole pod."""

    kind: str
    name: str
    requests: dict[str, int]
    aligned: dict[str, int]

    @property
    def lasts(self) -> bool:
        return self.kind != "init container"


class Demand(NamedTuple):
    is_guaranteed: bool
    containers: list[Part]
    """In the order in which they are admitted."""
    whole: Part
    lasting: Counter[str]
    """What it holds once its init containers have ended."""

    @property
    def shape(self) -> Hashable:
        """Demands of one shape are admitted on the same nodes."""
        parts = (*self.containers, self.whole)
        return tuple([(part.kind, tuple(part.aligned.items())) for part in parts])


def demand_of(pod: Pod) -> Demand:
    is_guaranteed, spec = _is_guaranteed(pod), pod.spec
    kinds = [
        "sidecar container" if c.is_sidecar else "init container" for c in spec.init_containers
    ]
    kinds += ["container"] * len(spec.containers)
    parts, running, peak = [], Counter[str](), Counter[str]()
    for kind, container in zip(kinds, (*spec.init_containers, *spec.containers), strict=True):
        requests = {name: amount_of(name, q) for name, q in container.resources.requests.items()}
        aligned = {
            name: amount
            for name, amount in requests.items()
            if amount > 0 and (_is_device(name) or (is_guaranteed and _is_pinned(name, amount)))
        }
        parts.append(Part(kind, container.name, requests, aligned))
        meanwhile = running + Counter(aligned)
        peak |= meanwhile
        if parts[-1].lasts:
            running = meanwhile
    return Demand(is_guaranteed, parts, Part("pod", pod.name, pod.requests, dict(peak)), running)


def may_need_a_zone(pod: Pod) -> bool:
    """Quicker than `demand_of`."""
    return any(map(_is_device, pod.requests)) or _is_guaranteed(pod)


def is_memory(resource: str) -> bool:
    return resource == "memory" or resource.startswith("hugepages-")


def _is_device(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _is_pinned(resource: str, amount: int) -> bool:
    """A container that asks for a fraction of a CPU runs in the shared pool."""
    return is_memory(resource) or (resource == "cpu" and amount % 1000 == 0)


def _is_guaranteed(pod: Pod) -> bool:
    spec = pod.spec
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        return False  # the CPU and memory managers leave pods with pod-level resources alone
    return all(
        0
        < amount_of(name, container.resources.limits.get(name, 0))
        == amount_of(name, container.resources.requests.get(name, 0))
        for container in (*spec.containers, *spec.init_containers)
        for name in ("cpu", "memory")
    )
