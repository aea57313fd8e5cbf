"""Which resources a score looks at, and arithmetic that serves many nodes or one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pyscheduler.framework import ArgsError, PluginArgs

PerNode = Any
"""An array with an entry per node or, when `usage_memo` asks about one node, a plain number."""
Scored = Sequence[tuple[str, int, int]]
"""Names, the amounts that the pod asks for, and weights."""


class ResourceSpec(PluginArgs):
    name: str
    weight: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.weight <= 100:
            raise ArgsError("weight", "must be from 1 to 100")


CPU_AND_MEMORY = (ResourceSpec(name="cpu"), ResourceSpec(name="memory"))


def scored(resources: Iterable[ResourceSpec], requests: Mapping[str, int]) -> Scored:
    """A special resource counts only for the pods that ask for it."""
    return [
        (resource.name, requests.get(resource.name, 0), resource.weight or 1)
        for resource in resources or CPU_AND_MEMORY
        if resource.name in ("cpu", "memory", "ephemeral-storage") or requests.get(resource.name)
    ]


def at_most(amount: PerNode, limit: PerNode) -> PerNode:
    return np.minimum(amount, limit) if type(amount) is np.ndarray else min(amount, limit)


def at_least_one(divisor: PerNode) -> PerNode:
    return np.maximum(divisor, 1) if type(divisor) is np.ndarray else max(divisor, 1)


def truncated(amount: PerNode) -> PerNode:
    return amount.astype(np.int64) if type(amount) is np.ndarray else int(amount)


def quotient(dividend: PerNode, divisor: PerNode) -> PerNode:
    """Rounded down. Floats divide four times as fast, and below 2**52 give the same answer."""
    if type(dividend) is np.ndarray and not np.count_nonzero(dividend >> 52):
        ratio = dividend.astype(np.float64)
        ratio /= at_least_one(divisor)
        return ratio.astype(np.int64)
    return dividend // at_least_one(divisor)


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource
