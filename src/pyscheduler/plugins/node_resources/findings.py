"""How far a node is from having room, and the least that would make it."""

from typing import Any

from pyscheduler.framework import Finding, NodeInfo, Pod, Remedy, amount_of
from pyscheduler.plugins.wording import is_bytes, quantity, removal

_MEBIBYTE = 2**20
# These would only come back to the same node.
_TIED_TO_THE_NODE = ("DaemonSet", "Node")


def shortage(pod: Pod, node: NodeInfo, resource: str, asked: int) -> Finding | None:
    allocatable, requested = node.allocatable(resource), node.requested(resource)
    free = allocatable - requested
    if asked <= free:
        return None
    others = _enough_to_remove(pod, node, resource, asked - free)
    remedy = removal(others) if others else None
    if resource == "pods":
        return Finding(f"holds {requested} of the {allocatable} pods that it allows", remedy)
    wish = f"asks for {quantity(resource, asked)} {resource}"
    if not allocatable:
        return Finding(f"{wish}, and the node has none")
    if remedy is None or 2 * free >= asked:  # a pod that is cut by over half is another pod
        remedy = _lowering(pod, resource, asked, free) or remedy
    left, total = _rounded(resource, max(free, 0)), _rounded(resource, allocatable)
    return Finding(
        f"{wish}, with {quantity(resource, left)} free of {quantity(resource, total)}", remedy
    )


def _enough_to_remove(pod: Pod, node: NodeInfo, resource: str, lacking: int) -> list[Pod]:
    """Few pods, of the lowest priority and none above the pod's, that free that much."""

    def holds(other: Pod) -> int:
        return 1 if resource == "pods" else other.requests.get(resource, 0)

    def may_go(other: Pod) -> bool:
        owner = other.metadata.controller
        return other.priority <= pod.priority and not (owner and owner.kind in _TIED_TO_THE_NODE)

    def preference(other: Pod) -> tuple[int, int, int]:
        return other.priority, -min(holds(other), lacking), holds(other)

    chosen, spare = [], -lacking
    for other in sorted(filter(may_go, node.pods), key=preference):
        if spare < 0:
            chosen.append(other)
            spare += holds(other)
    for other in chosen[::-1]:
        if holds(other) <= spare:
            chosen.remove(other)
            spare -= holds(other)
    return chosen if spare >= 0 else []


def _lowering(pod: Pod, resource: str, asked: int, free: int) -> Remedy | None:
    """Scales all of the pod's requests alike, which scales their sums and peaks too."""
    overhead = amount_of(resource, pod.spec.overhead.get(resource, 0))
    room = _rounded(resource, free - overhead)
    if room <= 0 or resource.startswith("hugepages-"):  # those come only in whole pages
        return None

    def scale(holder: dict[str, Any]) -> bool:
        resources = holder.get("resources") or {}
        if resource not in (resources.get("requests") or {}):
            return False
        amount = amount_of(resource, resources["requests"][resource]) * room // (asked - overhead)
        resources["requests"][resource] = lowered = quantity(resource, _rounded(resource, amount))
        if "/" in resource:  # the API server wants an extended resource's limit to be the same
            resources["limits"] = (resources.get("limits") or {}) | {resource: lowered}
        return True

    spec = pod.raw["spec"]
    patch = {"resources": spec["resources"]} if scale(spec) else {}
    for field in ("containers", "initContainers"):
        if sum(map(scale, spec.get(field) or ())):
            patch[field] = spec[field]
    before, after = quantity(resource, asked), quantity(resource, room + overhead)
    return Remedy(
        f"lower the {resource} request from {before} to {after}",
        pod_patch={"spec": patch},
        cost=2 * (asked - free) / asked + (3 if 2 * free < asked else 0),
    )


def _rounded(resource: str, amount: int) -> int:
    return amount - amount % _MEBIBYTE if is_bytes(resource) and amount > _MEBIBYTE else amount
