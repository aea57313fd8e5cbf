from collections.abc import Iterator

import numpy as np

from pyscheduler.framework import (
    NODES,
    REGION_LABEL,
    ZONE_LABEL,
    Action,
    ClusterEvent,
    CycleState,
    Finding,
    Mask,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejections,
    Reuse,
    Selector,
    Status,
)
from pyscheduler.framework.storage import (
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    PersistentVolume,
    PersistentVolumeClaim,
)
from pyscheduler.plugins.volumes.claims import Storage, claim_not_found, named_claims_of
from pyscheduler.plugins.wording import condition_text, node_label

_WRONG_ZONE = Status.unresolvable("node(s) had no available volume zone")

# Each label, with the one that stands in for it on a node that lacks it.
_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": ZONE_LABEL,
    "failure-domain.beta.kubernetes.io/region": REGION_LABEL,
    ZONE_LABEL: ZONE_LABEL,
    REGION_LABEL: REGION_LABEL,
}

_Zones = tuple[str, frozenset[str]]
"""A label, and the values that a node may have for it."""


class VolumeZone(Plugin):
    """Keeps a pod in the zones and regions with which its volumes are labelled."""

    def __init__(self) -> None:
        self._storage = Storage(self.handle)

    def events(self) -> list[ClusterEvent]:
        changed = Action.ADD | Action.UPDATE
        return [
            ClusterEvent(NODES, Action.ADD | Action.UPDATE_NODE_TAINT, None, self._all_if_usable),
            ClusterEvent(NODES, Action.UPDATE_NODE_LABEL, _rezoned, self._all_if_usable),
            ClusterEvent(PERSISTENT_VOLUME_CLAIMS, changed, concerns=named_claims_of),
            ClusterEvent(PERSISTENT_VOLUMES, changed, _moved, self._storage.volume_names),
            ClusterEvent(STORAGE_CLASSES, Action.ADD, concerns=self._storage.class_names),
        ]

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        zones = self._zones_of(pod)
        if isinstance(zones, Status):
            return zones
        return None if zones else Status.skip()

    def reuse_for_replicas(self, pod: Pod) -> Reuse | None:
        return None if named_claims_of(pod) else Reuse()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections | Status:
        zones = self._zones_of(pod)
        if isinstance(zones, Status):
            return zones
        outside = np.zeros(len(nodes), bool)
        for each in zones:
            outside |= _outside(each, nodes)
        return [(outside, _WRONG_ZONE)]

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        for name in self._storage.volume_names(pod):
            volume = self._storage.volumes.get(name)
            for label, allowed in _zones(volume) if volume else ():
                if _outside((label, allowed), self.handle.nodes)[node.row]:
                    wanted = condition_text(label, "In", sorted(allowed))
                    has = node_label(node, label if label in node.labels else _LABELS[label])
                    yield Finding(f"volume {name} is in {wanted}, and the node has {has}")

    def _zones_of(self, pod: Pod) -> list[_Zones] | Status:
        zones = []
        for key in named_claims_of(pod):
            claim = self._storage.claims.get(key)
            if claim is None:
                return Status.unresolvable(claim_not_found(key))
            if name := claim.spec.volume_name:
                if name not in self._storage.volumes:
                    return Status.unresolvable(f'persistentvolume "{name}" not found')
                zones += _zones(self._storage.volumes[name])
            elif not self._storage.awaits_scheduler(claim):
                return Status.unresolvable(self._why_unbound(claim))
        return zones

    def _all_if_usable(self, pod: Pod) -> list[Selector]:
        return [] if isinstance(self._zones_of(pod), Status) else [Selector.EVERYTHING]

    def _why_unbound(self, claim: PersistentVolumeClaim) -> str:
        if not claim.class_name:
            return "PersistentVolumeClaim had no pv name and storageClass name"
        if claim.class_name not in self._storage.classes:
            return f'storageclass.storage.k8s.io "{claim.class_name}" not found'
        return "PersistentVolume had no name"


def _zones(volume: PersistentVolume) -> list[_Zones]:
    zones = []
    for label in _LABELS:
        if label in volume.labels:
            values = frozenset(value.strip() for value in volume.labels[label].split("__"))
            if "" not in values:  # kube-scheduler ignores a list that it cannot parse
                zones.append((label, values))
    return zones


def _outside(zones: _Zones, nodes: Nodes) -> Mask:
    label, allowed = zones

    def compute(every: Nodes) -> Mask:
        own, stand_in = (
            every.label(key).map(allowed.__contains__) for key in (label, _LABELS[label])
        )
        # A node with none of the labels is taken to be in a cluster of one zone.
        zoned: Mask = np.logical_or.reduce([every.has_label(key) for key in _LABELS])
        return zoned & ~np.where(every.has_label(label), own, stand_in)

    return nodes.memo(("outside volume zones", zones), compute)


def _rezoned(pod: Pod, old: Node, new: Node) -> bool:
    return any(old.labels.get(key) != new.labels.get(key) for key in _LABELS)


def _moved(pod: Pod, old: PersistentVolume | None, new: PersistentVolume) -> bool:
    return old is None or _zones(old) != _zones(new)
