"""Sums over topology domains, for the rules between pods."""

import numpy as np

from pyscheduler.framework import Ints, Nodes, PodSet


def per_domain_to_nodes(totals: Ints, codes: Ints) -> Ints:
    """Each node's entry of `totals`, and 0 for a node that is in no domain."""
    totals = totals.copy()
    totals[0] = 0
    return totals.take(codes)


def sum_in_domain(per_node: Ints, topology_key: str, nodes: Nodes) -> Ints:
    """For each node, the sum over its domain of an array that covers the whole cluster."""
    if nodes.label_is_unique(topology_key):
        return nodes.take(per_node)
    domains = nodes.all.label(topology_key)
    totals = np.bincount(domains.codes, per_node, len(domains.values)).astype(np.int64)
    return per_domain_to_nodes(totals, nodes.take(domains.codes))


def count_in_domain(members: PodSet, topology_key: str, nodes: Nodes) -> Ints:
    """For each node, how many of the set's pods share its domain; 0 if it lacks the label."""
    if not members:
        return np.zeros(len(nodes), np.int64)
    if nodes.label_is_unique(topology_key):
        counts = nodes.take(members.counts())
    else:
        domains = nodes.all.label(topology_key)
        counts = per_domain_to_nodes(members.counts_by(domains), nodes.take(domains.codes))
    change = nodes.change_in(members)
    return counts if change is None else counts + change * nodes.has_label(topology_key)
