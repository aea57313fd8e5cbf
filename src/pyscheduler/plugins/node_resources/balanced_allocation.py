from collections.abc import Callable
from functools import partial

import numpy as np

from pyscheduler.framework import (
    MAX_NODE_SCORE,
    ArgsError,
    Behaviour,
    CycleState,
    Floats,
    Ints,
    Mask,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Reuse,
    Status,
)
from pyscheduler.plugins.node_resources.resources import (
    CPU_AND_MEMORY,
    PerNode,
    ResourceSpec,
    Scored,
    allocatable_as_divisor,
    at_most,
    scored,
    truncated,
)
from pyscheduler.plugins.node_resources.supplied import score_usage

_NO_IMPROVEMENT = 75


class NodeResourcesBalancedAllocation(Plugin):
    """Prefers nodes whose resources would be about equally used, or more so than they are now."""

    class Args(PluginArgs):
        resources: tuple[ResourceSpec, ...] = CPU_AND_MEMORY

        def __post_init__(self) -> None:
            for index, resource in enumerate(self.resources):
                if resource.weight > 1:
                    raise ArgsError(f"resources[{index}].weight", "must be 1")
                if any(resource.name == earlier.name for earlier in self.resources[:index]):
                    raise ArgsError(f"resources[{index}].name", "is listed twice")

    args: Args

    @property
    def _formula(self) -> Callable[[Scored, Nodes | NodeInfo], PerNode]:
        by_improvement = self.handle.kubernetes_version.has(Behaviour.BALANCE_BY_IMPROVEMENT)
        return _improvement if by_improvement else _balance

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        # Pods that ask for nothing would all go to the node that is best balanced already.
        resources = scored(self.args.resources, pod.requests)
        return None if any(amount for _, amount, _ in resources) else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        resources = scored(self.args.resources, pod.requests)
        formula = self._formula
        if len(resources) < 2:
            return _NO_IMPROVEMENT if formula is _improvement else MAX_NODE_SCORE
        return score_usage(self.handle, formula, formula, resources, nodes)

    def reuse_for_replicas(self, pod: Pod) -> Reuse | None:
        if not self.handle.supplied_resources.keys().isdisjoint(pod.requests):
            return None
        resources = scored(self.args.resources, pod.requests)
        return Reuse(score=partial(self._formula, resources) if len(resources) > 1 else None)


def _improvement(resources: Scored, nodes: Nodes | NodeInfo) -> PerNode:
    """From 50 to 100, as the balance itself is."""
    before = _balance([(name, 0, weight) for name, _, weight in resources], nodes)
    return _NO_IMPROVEMENT + (truncated(_balance(resources, nodes)) - truncated(before)) // 2


def _balance(resources: Scored, nodes: Nodes | NodeInfo) -> PerNode:
    """The fraction of a resource that a node lacks is 0, and does not count."""
    fractions, present = [], []
    for name, amount, _ in resources:
        allocatable = nodes.allocatable(name)
        used = at_most(nodes.requested(name) + amount, allocatable)
        fractions.append(used * 1.0 / allocatable_as_divisor(nodes, name))
        present.append(allocatable > 0)
    if len(fractions) == 2:
        deviation = abs(fractions[0] - fractions[1]) * 0.5 * (present[0] & present[1])
    else:
        deviation = _standard_deviation(np.array(fractions), np.array(present))
    return (1 - deviation) * MAX_NODE_SCORE


def _standard_deviation(fractions: Floats, present: Mask) -> PerNode:
    """Both have a row per resource."""
    counts = present.sum(axis=0)
    mean = fractions.sum(axis=0) / np.maximum(counts, 1)
    general = np.sqrt(((fractions - mean) ** 2 * present).sum(axis=0) / np.maximum(counts, 1))
    # Equal in theory, but the last bit can differ, and the score is truncated.
    of_two = (fractions.max(axis=0) - fractions.min(axis=0, where=present, initial=1)) * 0.5
    return np.where(counts == 2, of_two, general)
