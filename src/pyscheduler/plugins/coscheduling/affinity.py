"""Placements for members that require each other by pod affinity."""

from collections.abc import Iterator, Sequence

import numpy as np

from pyscheduler.framework import Nodes, Placement, Pod, Selector


def affinity_domains(members: Sequence[Pod], nodes: Nodes) -> Iterator[Placement]:
    """The first member's best node may be in a domain that is too small for its companions."""
    key, together = _bound_together(members, nodes)
    if together:
        codes = nodes.label(key).codes
        order = np.argsort(codes, kind="stable")
        domains = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
        for rows in sorted(domains, key=len, reverse=True):
            if len(rows) and codes[rows[0]]:
                yield Placement(nodes.subset(rows), together)


def _bound_together(members: Sequence[Pod], nodes: Nodes) -> tuple[str, frozenset[Pod]]:
    """The narrowest topology key by which members require each other, and those members."""
    holders: dict[tuple[str, Selector], list[Pod]] = {}
    for pod in members:
        for term in pod.spec.affinity.pod_affinity.required:
            holders.setdefault((term.topology_key, Selector.of(term.label_selector)), []).append(
                pod
            )
    by_key: dict[str, set[Pod]] = {}
    for (key, selector), pods in holders.items():
        if selected := [pod for pod in members if selector.matches(pod.labels)]:
            by_key.setdefault(key, set()).update(pods, selected)
    key = max(by_key, key=lambda key: len(nodes.label(key).values), default="")
    return key, frozenset(by_key.get(key, ()))
