"""NodeResourcesFit's scoring strategies."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Literal

from pyscheduler.framework import (
    MAX_NODE_SCORE,
    ArgsError,
    Handle,
    Ints,
    NodeInfo,
    Nodes,
    PluginArgs,
)
from pyscheduler.plugins.node_resources.resources import (
    CPU_AND_MEMORY,
    PerNode,
    ResourceSpec,
    Scored,
    allocatable_as_divisor,
    as_divisor,
    at_most,
    quotient,
    scored,
)
from pyscheduler.plugins.node_resources.supplied import score_usage
from pyscheduler.plugins.shape import ShapePoint, tabulate


class RequestedToCapacityRatio(PluginArgs):
    shape: tuple[ShapePoint, ...] = ()

    def __post_init__(self) -> None:
        if not self.shape:
            raise ArgsError("shape", "needs at least one point")
        for index, (left, right) in enumerate(pairwise(self.shape), start=1):
            if right.utilization <= left.utilization:
                raise ArgsError(f"shape[{index}].utilization", "must be above the one before it")


class ScoringStrategy(PluginArgs):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: tuple[ResourceSpec, ...] = CPU_AND_MEMORY
    requested_to_capacity_ratio: RequestedToCapacityRatio | None = None

    def __post_init__(self) -> None:
        if self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio is None:
            raise ArgsError("requestedToCapacityRatio", f"is required by the type {self.type}")

    def score(self, handle: Handle, requests: dict[str, int], nodes: Nodes) -> Ints | int:
        """A weighted mean over the resources that each node has."""
        resources = scored(self.resources, requests)
        if not resources:
            return 0
        return score_usage(handle, self, self._mean, resources, nodes)

    def formula(self, requests: dict[str, int]) -> Callable[[NodeInfo], int]:
        """The same for one node, whose own allocatable amounts must be all that counts."""
        return partial(self._mean, scored(self.resources, requests))

    def _mean(self, resources: Scored, nodes: Nodes | NodeInfo) -> PerNode:
        ratio = self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio
        total: PerNode = 0
        weights: PerNode = 0
        for name, amount, weight in resources:
            allocatable = nodes.allocatable(name)
            used = at_most(nodes.non_zero_requested(name) + amount, allocatable)
            share = allocatable - used if self.type == "LeastAllocated" else used
            score = quotient(share * MAX_NODE_SCORE, allocatable_as_divisor(nodes, name))
            counts = allocatable > 0
            if ratio:
                score = tabulate(ratio.shape)[score] * counts
                counts = score > 0  # a resource that scores 0 drops out of the mean
            total += score if weight == 1 else score * weight
            weights += counts if weight == 1 else counts * weight
        if ratio:  # only this strategy rounds halves up
            return quotient(2 * total + weights, as_divisor(2 * weights))
        return quotient(total, as_divisor(weights))
