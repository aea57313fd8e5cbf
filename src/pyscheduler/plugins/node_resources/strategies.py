"""NodeResourcesFit's scoring strategies."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Literal

import numpy as np

from pyscheduler.framework import MAX_NODE_SCORE, ArgsError, Ints, NodeInfo, Nodes, PluginArgs
from pyscheduler.plugins.node_resources.resources import (
    CPU_AND_MEMORY,
    PerNode,
    ResourceSpec,
    at_most,
    quotient,
    scored,
)


class ShapePoint(PluginArgs):
    utilization: int = 0
    score: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.utilization <= 100:
            raise ArgsError("utilization", "must be from 0 to 100")
        if not 0 <= self.score <= 10:
            raise ArgsError("score", "must be from 0 to 10")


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

    def score(self, requests: dict[str, int], nodes: Nodes) -> Ints | int:
        """A weighted mean over the resources that each node has."""
        resources = scored(self.resources, requests)
        if not resources:
            return 0
        return nodes.usage_memo(
            (self, *resources), partial(self._mean, resources), takes_one_node=True
        )

    def _mean(self, resources: Sequence[tuple[str, int, int]], nodes: Nodes | NodeInfo) -> PerNode:
        ratio = self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio
        total: PerNode = 0
        weights: PerNode = 0
        for name, amount, weight in resources:
            allocatable = nodes.allocatable(name)
            used = at_most(nodes.non_zero_requested(name) + amount, allocatable)
            share = allocatable - used if self.type == "LeastAllocated" else used
            score = quotient(share * MAX_NODE_SCORE, allocatable)
            counts = allocatable > 0
            if ratio:
                score = _tabulate(ratio.shape)[score] * counts
                counts = score > 0  # a resource that scores 0 drops out of the mean
            total += score if weight == 1 else score * weight
            weights += counts if weight == 1 else counts * weight
        if ratio:  # only this strategy rounds halves up
            return quotient(2 * total + weights, 2 * weights)
        return quotient(total, weights)


@cache
def _tabulate(shape: tuple[ShapePoint, ...]) -> Ints:
    """The score for each utilization from 0 to 100: straight between points, flat outside."""
    table = np.full(101, shape[-1].score * 10, np.int64)
    table[: shape[0].utilization] = shape[0].score * 10
    for left, right in pairwise(shape):
        run, rise = right.utilization - left.utilization, (right.score - left.score) * 10
        for step in range(run):
            table[left.utilization + step] = left.score * 10 + int(rise * step / run)
    return table
