"""NodeResourcesFit's scoring strategies."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Literal

import numpy as np

from pyscheduler.framework import MAX_NODE_SCORE, ArgsError, Ints, Nodes, PluginArgs
from pyscheduler.plugins.node_resources.resources import CPU_AND_MEMORY, ResourceSpec, scored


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
        by_shape = self.type == "RequestedToCapacityRatio"
        formula = self._score_by_shape if by_shape else self._score_by_share
        key = (self, *((name, requests.get(name)) for name, _ in resources))
        return nodes.usage_memo(key, partial(formula, resources, requests))

    def _score_by_share(
        self, resources: Sequence[tuple[str, int]], requests: dict[str, int], nodes: Nodes
    ) -> Ints:
        total = np.zeros(len(nodes), np.int64)
        for name, weight in resources:
            allocatable = nodes.allocatable(name)
            used = np.minimum(nodes.non_zero_requested(name) + requests.get(name, 0), allocatable)
            scores = _percent(
                allocatable - used if self.type == "LeastAllocated" else used, name, nodes
            )
            total += scores if weight == 1 else scores * weight
        weights = nodes.memo(("weights", *resources), lambda every: _weight_sums(resources, every))
        total //= weights
        return total

    def _score_by_shape(
        self, resources: Sequence[tuple[str, int]], requests: dict[str, int], nodes: Nodes
    ) -> Ints:
        assert self.requested_to_capacity_ratio is not None
        by_utilization = _tabulate(self.requested_to_capacity_ratio.shape)
        total, weights = np.zeros(len(nodes), np.int64), np.zeros(len(nodes), np.int64)
        for name, weight in resources:
            allocatable = nodes.allocatable(name)
            used = np.minimum(nodes.non_zero_requested(name) + requests.get(name, 0), allocatable)
            scores = by_utilization[_percent(used, name, nodes)] * (allocatable > 0)
            total += scores * weight
            weights += (scores > 0) * weight  # a resource that scores 0 drops out of the mean
        mean: Ints = (2 * total + weights) // (2 * np.maximum(weights, 1))  # halves round up
        return mean


def _percent(amount: Ints, resource: str, nodes: Nodes) -> Ints:
    """Of allocatable, rounded down. Where there is none, `amount` is 0 and so is this."""
    divisor = nodes.memo(
        ("divisor", resource), lambda every: np.maximum(every.allocatable(resource), 1)
    )
    return amount * MAX_NODE_SCORE // divisor


def _weight_sums(resources: Sequence[tuple[str, int]], nodes: Nodes) -> Ints:
    sums = sum((nodes.allocatable(name) > 0) * weight for name, weight in resources)
    return np.asarray(np.maximum(sums, 1), np.int64)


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
