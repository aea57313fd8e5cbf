"""Sums over topology domains, for the rules between pods."""

import numpy as np

from pyscheduler.framework import Categories, Ints, Nodes, PodSet


def domain_totals(domains: Categories[str], per_node: Ints) -> Ints:
    """An entry for each of `domains.values`. Nodes outside any domain add nothing."""
    totals = np.bincount(domains.codes, per_node, len(domains.values)).astype(np.int64)
    totals[0] = 0
    return totals


def sum_in_domain(per_node: Ints, topology_key: str, nodes: Nodes) -> Ints:
    """For each node, the sum over its domain of an array that covers the whole cluster."""
    if nodes.label_is_unique(topology_key):
        return nodes.take(per_node)
    return domain_totals(nodes.all.label(topology_key), per_node)[nodes.label(topology_key).codes]


def count_in_domain(members: PodSet, topology_key: str, nodes: Nodes) -> Ints:
    """For each node, how many of the set's pods share its domain; 0 if it lacks the label."""
    if not members:
        return np.zeros(len(nodes), np.int64)
    counts = sum_in_domain(nodes.all.count(members), topology_key, nodes)
    change = nodes.change_in(members)
    return counts if change is None else counts + change * nodes.has_label(topology_key)
