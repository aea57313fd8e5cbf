"""Which resources a score looks at, and arithmetic that serves many nodes or one."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pyscheduler.framework import ArgsError, NodeInfo, Nodes, PluginArgs

PerNode = Any
"""An array with an entry per node or, when `usage_memo` asks about one node, a plain number."""
Scored = Sequence[tuple[str, int, int]]
"""Names, the amounts that the pod asks for, and weights."""

# Floats divide four times as fast, and below this a percentage comes out the same as in integers.
_EXACT_IN_FLOATS = 2**45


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


def as_divisor(amount: PerNode) -> PerNode:
    """At least 1, and in floats if `quotient` is exact with those."""
    if type(amount) is not np.ndarray:
        return max(amount, 1)
    is_small = amount.max(initial=0) < _EXACT_IN_FLOATS
    return np.maximum(amount, 1.0 if is_small else 1)


def allocatable_as_divisor(nodes: Nodes | NodeInfo, name: str) -> PerNode:
    if isinstance(nodes, NodeInfo):
        return nodes.allocatable(name) or 1
    return nodes.memo((as_divisor, name), partial(_divisors, name))


def _divisors(name: str, nodes: Nodes) -> PerNode:
    return as_divisor(nodes.allocatable(name))


def truncated(amount: PerNode) -> PerNode:
    return amount.astype(np.int64) if type(amount) is np.ndarray else int(amount)


def quotient(dividend: PerNode, divisor: PerNode) -> PerNode:
    """Rounded down. It must be at most 100, and `divisor` must come from `as_divisor`."""
    if type(divisor) is np.ndarray and divisor.dtype.kind == "f":
        return (dividend / divisor).astype(np.int64)
    return dividend // divisor


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource
