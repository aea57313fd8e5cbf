"""The sets of nodes that trees share, and what there is to share on each."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from pyscheduler.framework import Mask, Node, Nodes, Taint, is_tolerated
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts
from pyscheduler.plugins.fair_share.tree import Queue

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


@dataclass(eq=False)
class Pool:
    tops: list[Queue]
    rank: int = 0
    """Where pools overlap, the trees of the one with the higher rank are only guests."""
    capacity: Amounts = field(default_factory=Amounts)

    def mask(self, nodes: Nodes) -> Mask:
        selector = self.tops[0].selector
        return nodes.matching(selector) if selector else np.ones(len(nodes), bool)

    @property
    def bottlenecks(self) -> frozenset[str]:
        return self.tops[0].bottlenecks


def pools_of(tops: Iterable[Queue], nodes: Nodes) -> list[Pool]:
    """The smallest first, and last that of the trees with no selector."""
    by_nodes: dict[bytes | None, list[Queue]] = {}
    for top in tops:
        key = nodes.matching(top.selector).tobytes() if top.selector else None
        by_nodes.setdefault(key, []).append(top)
    keys = sorted(by_nodes, key=lambda key: (key is None, (key or b"").count(1)))
    return [Pool(by_nodes[key], rank) for rank, key in enumerate(keys)]


def capacity(accounts: Accounts, nodes: Nodes, where: Mask, names: Collection[str]) -> Amounts:
    """What the queues hold there, and what is free on the nodes that any of their pods may use."""
    if accounts.tree.has_pools:
        there = (accounts.on_nodes.get(node.name) for node in nodes.subset(where))
        total = Amounts.sum_of(filter(None, there))
    else:
        total = Amounts.sum_of(top.held() for top in accounts.tree.tops)
    taints = nodes.categories(_repelling_taints, _repelling_taints)

    def are_tolerated(own: tuple[Taint, ...] | None) -> bool:
        return not own or any(all(is_tolerated(t, by) for t in own) for by in accounts.tolerations)

    usable = nodes.subset(where & taints.map(are_tolerated))
    return Amounts({name: total[name] + accounts.devices.free(name, usable) for name in names})


def _repelling_taints(node: Node) -> tuple[Taint, ...]:
    taints = tuple(each for each in node.spec.taints if each.effect != "PreferNoSchedule")
    return (*taints, _CORDON) if node.spec.unschedulable else taints
