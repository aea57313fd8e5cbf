from collections.abc import Iterable
from functools import partial

import numpy as np

from pyscheduler.framework import (
    MAX_NODE_SCORE,
    ArgsError,
    CycleState,
    Floats,
    Ints,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Status,
)
from pyscheduler.plugins.node_resources.resources import CPU_AND_MEMORY, ResourceSpec, scored


class NodeResourcesBalancedAllocation(Plugin):
    """Prefers nodes whose resources would be about equally used."""

    class Args(PluginArgs):
        resources: tuple[ResourceSpec, ...] = CPU_AND_MEMORY

        def __post_init__(self) -> None:
            for index, resource in enumerate(self.resources):
                if resource.weight > 1:
                    raise ArgsError(f"resources[{index}].weight", "must be 1")
                if any(resource.name == earlier.name for earlier in self.resources[:index]):
                    raise ArgsError(f"resources[{index}].name", "is listed twice")

    args: Args

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        # Pods that ask for nothing would all go to the node that is best balanced already.
        names = scored(self.args.resources, pod.requests)
        return None if any(pod.requests.get(name) for name, _ in names) else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        resources = scored(self.args.resources, pod.requests)
        if len(resources) < 2:
            return MAX_NODE_SCORE
        requests = tuple((name, pod.requests.get(name, 0)) for name, _ in resources)
        return nodes.usage_memo(("balance", requests), partial(_balance, requests))


def _balance(requests: Iterable[tuple[str, int]], nodes: Nodes) -> Ints:
    fractions = [_used_fraction(name, amount, nodes) for name, amount in requests]
    return ((1 - _deviation(fractions)) * MAX_NODE_SCORE).astype(np.int64)


def _used_fraction(resource: str, request: int, nodes: Nodes) -> Floats:
    """NaN on the nodes that do not have the resource."""

    def allocatable_or_nan(every: Nodes) -> Floats:
        return np.where(every.allocatable(resource) > 0, every.allocatable(resource), np.nan)

    allocatable = nodes.memo(("allocatable or NaN", resource), allocatable_or_nan)
    fraction: Floats = (nodes.requested(resource) + request) / allocatable
    return np.minimum(fraction, 1.0)


def _deviation(fractions: list[Floats]) -> Floats:
    """The standard deviation on each node, of the fractions that are not NaN."""
    if len(fractions) == 2:
        half_gap: Floats = np.abs(fractions[0] - fractions[1]) * 0.5
        np.fmax(half_gap, 0.0, out=half_gap)
        return half_gap
    table = np.array(fractions)
    counts = np.count_nonzero(~np.isnan(table), axis=0)
    mean = np.nansum(table, axis=0) / np.maximum(counts, 1)
    general = np.sqrt(np.nansum((table - mean) ** 2, axis=0) / np.maximum(counts, 1))
    # Equal in theory, but the last bit can differ, and the score is truncated.
    of_two = (np.fmax.reduce(table) - np.fmin.reduce(table)) * 0.5
    deviation: Floats = np.where(counts == 2, of_two, general)
    return deviation
