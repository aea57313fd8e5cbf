"""Measures room in members, when they differ in size or do not all exist yet."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import HOSTNAME_LABEL, Ints, Nodes, Pod, Selector
from pyscheduler.plugins.coscheduling.fewest import totals
from pyscheduler.plugins.coscheduling.owners import Role

_MANY = 2**20


class Demand(NamedTuple):
    """What a gang would like of a domain."""

    slots: Ints
    """By node."""
    wanted: int

    def ranking(self, codes: Ints) -> tuple[Ints, Ints]:
        """Keys for `lexsort`: the tightest domain that has that much, or else the roomiest."""
        slots = totals(codes, self.slots)
        return slots, -np.minimum(slots, self.wanted)


def demand_of_later(role: Role, members: Sequence[Pod], nodes: Nodes) -> Demand | None:
    """Room for a small leader says nothing of room for the workers that will follow it."""
    if not role.size:
        return None
    asked = role.requests
    scarce = [name for name in asked if "/" in name] or asked
    taken = (-(-sum(pod.requests.get(n, 0) for pod in members) // asked[n]) for n in scarce)
    return Demand(copies_by_requests(asked, nodes), role.size + max(taken, default=0))


def copies_by_requests(requests: Mapping[str, int], nodes: Nodes) -> Ints:
    """A resource that no node has sets no bound."""
    needs = ((name, a) for name, a in requests.items() if a and nodes.allocatable(name).any())
    return copies_that_fit(needs, nodes)


def copies_that_fit(needs: Iterable[tuple[str, int]], nodes: Nodes) -> Ints:
    """By node, how many times those amounts go into its free room."""
    copies = np.full(len(nodes), _MANY)
    for name, amount in needs:
        free = np.maximum(nodes.allocatable(name) - nodes.requested(name), 0)
        copies = np.minimum(copies, free // amount)
    return copies


def by_requests(members: Collection[Pod]) -> list[list[Pod]]:
    kinds: dict[tuple[tuple[str, int], ...], list[Pod]] = {}
    for pod in members:
        kinds.setdefault(tuple(pod.requests.items()), []).append(pod)
    return list(kinds.values())


def large_among(members: Sequence[Pod]) -> frozenset[Pod]:
    """Those with half the largest's devices, or if none has any, with half its CPU."""
    sizes = list(map(_devices, members))
    if not any(sizes):
        sizes = [pod.requests.get("cpu", 0) for pod in members]
    most = max(sizes)
    return frozenset(pod for pod, size in zip(members, sizes, strict=True) if 2 * size >= most)


def repel_each_other(members: Collection[Pod]) -> bool:
    """Whether anti-affinity allows only one of them on a node."""
    terms = next(iter(members)).spec.affinity.pod_anti_affinity.required
    selectors = (Selector.of(t.label_selector) for t in terms if t.topology_key == HOSTNAME_LABEL)
    return all(pod.spec.affinity.pod_anti_affinity.required == terms for pod in members) and any(
        all(selector.matches(pod.labels) for pod in members) for selector in selectors
    )


def fill_a_node_each(members: Collection[Pod], nodes: Nodes) -> bool:
    """Whether no node could take two of them, even if it were empty."""
    takes_two = np.ones(len(nodes), bool)
    for name in next(iter(members)).requests:
        takes_two &= nodes.allocatable(name) // 2 >= min(p.requests.get(name, 0) for p in members)
    return not takes_two.any() or repel_each_other(members)


def _devices(pod: Pod) -> int:
    counted = sum(amount for name, amount in pod.requests.items() if "/" in name)
    return counted + len(pod.spec.resource_claims)
