"""Scores by measured load. A node with no fresh reading scores 0, as a full one does."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta, field

from pyscheduler.framework import (
    MAX_NODE_SCORE,
    ArgsError,
    CycleState,
    Floats,
    Ints,
    Nodes,
    Plugin,
    Pod,
    Quantity,
    amount_of,
)
from pyscheduler.plugins.load_aware.args import LoadArgs
from pyscheduler.plugins.load_aware.node_load import Load, NodeLoad


class TargetLoadPacking(Plugin):
    """Fills nodes up to a target of measured CPU use, and then prefers the least loaded."""

    class Args(LoadArgs):
        target_utilization: Annotated[int, Meta(ge=0, le=100)] = 40
        default_requests: dict[str, Quantity] = field(default_factory=lambda: {"cpu": "1000m"})
        default_requests_multiplier: str | int | float = "1.5"

        def __post_init__(self) -> None:
            super().__post_init__()
            try:
                is_valid = 0 <= float(self.default_requests_multiplier) <= 1000
            except ValueError:
                is_valid = False
            if not is_valid:
                raise ArgsError("defaultRequestsMultiplier", "must be a number from 0 to 1000")
            for resource, quantity in self.default_requests.items():
                try:
                    if amount_of(resource, quantity) < 0:
                        raise ValueError(f"{resource} must not be negative")
                except ValueError as error:
                    raise ArgsError("defaultRequests", str(error)) from None

    args: Args

    def __init__(self) -> None:
        self._target = self.args.target_utilization or 40  # upstream reads 0 as unset
        self._multiplier = float(self.args.default_requests_multiplier)
        self._default = amount_of("cpu", self.args.default_requests.get("cpu", 0))
        self._load = NodeLoad(self.handle, self.name, self.args, ("cpu",), self._estimate)

    async def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Floats:
        load, target = (await self._load.on(nodes))["cpu"], self._target
        percent = 100 * (load.mean + (load.unmeasured + self._estimate(pod, "cpu")) / load.capacity)
        percent = percent.round(9)  # or a float's error could tip a node over the target
        rising = target + (100 - target) * percent / target
        falling = target * np.maximum(100 - percent, 0) / max(100 - target, 1)
        return _rounded(np.where(percent <= target, rising, falling) * load.is_known)

    def _estimate(self, pod: Pod, resource: str) -> int:
        total = amount_of(resource, pod.spec.overhead.get(resource, 0))
        sidecars = (each for each in pod.spec.init_containers if each.is_sidecar)
        for container in (*pod.spec.containers, *sidecars):
            limits, requests = container.resources.limits, container.resources.requests
            if resource in limits:
                total += amount_of(resource, limits[resource])
            elif resource in requests:
                total += math.floor(
                    amount_of(resource, requests[resource]) * self._multiplier + 0.5
                )
            else:
                total += self._default
        return total


class LoadVariationRiskBalancing(Plugin):
    """Prefers nodes whose measured CPU and memory use is both low and steady."""

    class Args(LoadArgs):
        safe_variance_margin: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
        safe_variance_sensitivity: Annotated[float, Meta(ge=0, le=1e6)] = 1.0

    args: Args

    def __init__(self) -> None:
        sensitivity = self.args.safe_variance_sensitivity
        self._exponent = 1 / sensitivity if sensitivity else math.inf
        self._load = NodeLoad(
            self.handle,
            self.name,
            self.args,
            ("cpu", "memory"),
            # With scoring's defaults, so that a burst of pods that request nothing spreads too.
            lambda pod, resource: pod.non_zero_requests.get(resource, 0),
        )

    async def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Floats | int:
        risks = [
            self._risk(load, pod.requests.get(resource, 0), nodes.allocatable(resource))
            for resource, load in (await self._load.on(nodes)).items()
            if self._load.is_reported(resource)
        ]
        return _rounded(MAX_NODE_SCORE * (1 - np.max(risks, axis=0))) if risks else 0

    def _risk(self, load: Load, request: int, allocatable: Ints) -> Floats:
        mean = load.mean + (load.unmeasured + request) / np.maximum(allocatable, 1)
        spread = self.args.safe_variance_margin * np.minimum(load.deviation, 1) ** self._exponent
        risk = (np.minimum(mean, 1) + np.minimum(spread, 1)) / 2
        return np.where(load.is_known & (allocatable > 0), risk, 1)


def _rounded(scores: Floats) -> Floats:
    return np.floor(scores + 0.5)
