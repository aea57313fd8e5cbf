"""Whether room that a pod has freed can matter to another, which is what hints ask."""

from collections.abc import Hashable, Mapping

from pyscheduler.framework import Handle, NodeInfo, Pod

Needs = Mapping[str, int]


def size(pod: Pod) -> Hashable:
    return pod.priority, pod.spec.preemption_policy, *pod.requests.items()


def rough_size(pod: Pod) -> Hashable:
    return pod.priority, pod.spec.preemption_policy, *rounded_down(pod.requests).items()


def rounded_down(needs: Needs) -> Needs:
    """To powers of two, so that thousands of sizes become a few."""
    return {name: 1 << amount.bit_length() - 1 for name, amount in needs.items() if amount > 0}


def fits(needs: Needs, node: NodeInfo) -> bool:
    return all(
        amount <= node.allocatable(name) - node.requested(name) for name, amount in needs.items()
    )


def fits_by_preempting(pod: Pod, needs: Needs, node: NodeInfo) -> bool:
    if pod.spec.preemption_policy != "PreemptLowerPriority":
        return False
    if any(amount > node.allocatable(name) for name, amount in needs.items()):
        return False
    lower = [other for other in node.pods if other.priority < pod.priority]
    return all(
        amount + node.requested(name) - sum(held(other, name) for other in lower)
        <= node.allocatable(name)
        for name, amount in needs.items()
    )


def was_in_the_way(handle: Handle, needs: Needs, node: NodeInfo, old: Pod, new: Pod | None) -> bool:
    """Whether it has freed anything of which the node had too little for these needs."""
    nominees = handle.nominated_pods(node.name)
    for name in {"pods", *(needs.keys() & old.requests.keys())}:
        amount = needs.get(name, 1)
        if amount > 0 and (freed := held(old, name) - held(new, name)) > 0:
            taken = node.requested(name) + freed + sum(held(each, name) for each in nominees)
            if amount > node.allocatable(name) - taken:
                return True
    return False


def held(pod: Pod | None, resource: str) -> int:
    return 0 if pod is None else 1 if resource == "pods" else pod.requests.get(resource, 0)
