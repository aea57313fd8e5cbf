"""Where storage can be reached from: selectors, of which a node must match one."""

import numpy as np

from pyscheduler.framework import LabelSelector, Mask, Nodes, Selector
from pyscheduler.framework.storage import PersistentVolume, StorageClass

Topology = tuple[Selector, ...]


def of_volume(volume: PersistentVolume) -> Topology:
    required = volume.spec.node_affinity.required
    if required is None:
        return (Selector.EVERYTHING,)
    # kube-scheduler and the kubelet check a volume against labels alone, not `matchFields`.
    return tuple(
        Selector.of(LabelSelector(match_expressions=term.match_expressions))
        for term in required.node_selector_terms
        if term.match_expressions or term.match_fields
    )


def of_class(storage_class: StorageClass) -> Topology:
    terms = storage_class.allowed_topologies
    if not terms:
        return (Selector.EVERYTHING,)
    return tuple(term.selector for term in terms if term.match_label_expressions)


def reaching(topology: Topology, nodes: Nodes) -> Mask:
    mask = np.zeros(len(nodes), bool)
    for selector in topology:
        mask |= nodes.matching(selector)
    return mask
