"""Resources that another plugin supplies, from devices, on the nodes that have none of them."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pyscheduler.framework import Behaviour, Handle, Ints, Nodes, Supply
from pyscheduler.plugins.node_resources.resources import PerNode, Scored


class _WithSupplies(NamedTuple):
    """Stands in for `Nodes` in a score's formula."""

    nodes: Nodes
    supplies: Mapping[str, Supply]

    def allocatable(self, name: str) -> Ints:
        own, supply = self.nodes.allocatable(name), self.supplies.get(name)
        return own if supply is None else np.where(own > 0, own, supply.allocatable)

    def requested(self, name: str) -> Ints:
        own, supply = self.nodes.requested(name), self.supplies.get(name)
        if supply is None:
            return own
        return np.where(self.nodes.allocatable(name) > 0, own, supply.requested)

    def non_zero_requested(self, name: str) -> Ints:
        if name in self.supplies:
            return self.requested(name)
        return self.nodes.non_zero_requested(name)

    def memo(self, _key: Hashable, compute: Callable[[Any], PerNode]) -> PerNode:
        return compute(self)  # a supply changes without its node


def score_usage(
    handle: Handle,
    key: Hashable,
    formula: Callable[[Scored, Any], PerNode],
    resources: Scored,
    nodes: Nodes,
) -> Ints:
    """`formula(resources, nodes)`, which is kept under `key` from one replica to the next.

    A supply can change while a node's pods do not, so a score that reads one is not kept.
    """
    supplies = {}
    for name, _, _ in resources:
        if (
            "/" in name
            and handle.kubernetes_version.has(Behaviour.SCORE_SUPPLIED_RESOURCES)
            and (supply_of := handle.supplied_resources.get(name))
        ):
            supplies[name] = supply_of(nodes)
    if supplies:
        return np.asarray(formula(resources, _WithSupplies(nodes, supplies)), np.int64)
    return nodes.usage_memo((key, *resources), partial(formula, resources), takes_one_node=True)
