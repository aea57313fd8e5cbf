"""What sums alone say about moves: whether any can help, and how many each node would take."""

import math

import numpy as np

from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import Floats, Ints, Nodes, Pod, Pods
from pyscheduler.framework.supply import Supplies

Needs = tuple[tuple[str, int], ...]


def needs_of(pod: Pod, profile: Profile) -> dict[str, int]:
    """What it must find free on a node, without what plugins may supply in other ways."""
    counted = (each for hook in profile.counted_requests for each in hook.ask(pod).items())
    supplied = profile.supplied_resources
    return {name: amount for name, amount in counted if name not in supplied}


def total_needs(job: PodsToPlace) -> Needs:
    names = {name for pod in job.pods for name in needs_of(pod, job.profile)}
    return tuple(each for each in job.workload.requests.items() if each[0] in names)


def adds_up(needs: Needs, nodes: Nodes) -> bool:
    """Whether that much is free or being freed, anywhere. Moves make no more."""
    pods = nodes.pods()
    nodes = nodes.without_pods(pods.subset(pods.leaving))
    return all(
        (nodes.allocatable(name) - nodes.requested(name)).clip(min=0).sum(dtype=float) >= amount
        for name, amount in needs
    )


def uses_devices(pod: Pod, supplied: Supplies) -> bool:
    return bool(pod.spec.resource_claims or pod.requests.keys() & supplied)


def least_moves(pod: Pod, profile: Profile, nodes: Nodes, candidates: Pods) -> Floats:
    """Infinite where all the `candidates` are too few. A fraction ranks those that are equal."""
    needs, node_of = needs_of(pod, profile), nodes.positions(candidates)
    moves, shortage = np.zeros(len(nodes)), np.zeros(len(nodes))
    for name, amount in needs.items():
        lack = (nodes.requested(name) + amount - nodes.allocatable(name)).clip(min=0)
        if lack.any():
            moves = np.maximum(moves, _count_to_cover(lack, candidates.requests(name), node_of))
            shortage += lack / amount
    supplied = profile.supplied_resources
    if uses_devices(pod, supplied):  # sums know nothing of them, so assume that all must go
        is_user = np.array([uses_devices(each, supplied) for each in candidates], bool)
        moves = np.maximum(moves, np.bincount(node_of[is_user], minlength=len(nodes)))
    return moves + shortage / (shortage + 1)


def _count_to_cover(lack: Ints, sizes: Ints, node_of: Ints) -> Floats:
    """Taking each node's largest pods first."""
    order = np.lexsort((-sizes, node_of))
    amounts, node_of = sizes[order].astype(float), node_of[order]
    before = amounts.cumsum() - amounts
    before -= before[np.searchsorted(node_of, node_of)]
    count = np.bincount(node_of, before < lack[node_of], len(lack))
    return np.where(np.bincount(node_of, amounts, len(lack)) < lack, math.inf, count)
