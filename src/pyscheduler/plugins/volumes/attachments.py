"""How many more volumes each node can attach, per driver. Only changed nodes are counted anew."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import NODES, Handle, Ints, Mask, Node, NodeInfo, Nodes, Pod
from pyscheduler.framework.storage import (
    CSI_NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)
from pyscheduler.plugins.volumes.claims import Groups, Storage, claims_of
from pyscheduler.plugins.volumes.in_tree import CSIVolume, driver_of, migrated

_UNLIMITED = 2**40
_ANY_VOLUME = object()

Use = str | CSIVolume
"""How a pod refers to a volume: by a claim's key, or inline."""


def uses_of(pod: Pod) -> list[Use]:
    uses: list[Use] = [*claims_of(pod)]
    for volume in pod.spec.volumes:
        if inline := migrated(volume, {}):
            uses.append(inline)
    return uses


class Usage(NamedTuple):
    mounted: set[CSIVolume]
    """The volumes of the node's pods."""
    room: dict[str, int]
    """For each driver that has a limit there."""


class Attachments:
    def __init__(self, handle: Handle, storage: Storage) -> None:
        self._handle = handle
        self._storage = storage
        self._stale: set[str] = set()
        self._room: dict[str, dict[str, int]] = {}
        """Driver → node → room."""
        self._columns: dict[str, Ints] = {}
        """The same by row, for as long as no node is added or removed."""
        self._nominated: set[str] = set()
        self._volume_of: dict[str, CSIVolume] = {}
        self._claims_of = Groups[CSIVolume, str]()
        self._claims_by_volume_name = Groups[str, str]()
        self._claims_by_class = Groups[str, str]()
        self._attached_to = Groups[str, tuple[str, str, str]]()
        """Node → the name, attacher and volume name of each VolumeAttachment."""
        self._attached_at = Groups[str, tuple[str, str]]()
        """Volume name → the name and node of each VolumeAttachment."""

        # Pods are indexed by claim, since a claim's volume can change under them.
        self._users = handle.index_pods(
            _index_keys, on_change=lambda pod: self._touch(pod.spec.node_name)
        )
        self._csi_nodes = handle.watch(CSI_NODES, self._csi_node_changed)
        handle.watch(NODES, self._node_changed)
        handle.watch(PERSISTENT_VOLUME_CLAIMS, self._claim_changed)
        handle.watch(PERSISTENT_VOLUMES, self._volume_changed)
        handle.watch(STORAGE_CLASSES, self._class_changed)
        handle.watch(VOLUME_ATTACHMENTS, self._attachment_changed)

    def volumes_of(self, pods: Iterable[Pod]) -> set[CSIVolume]:
        return {
            volume
            for pod in pods
            for use in uses_of(pod)
            if (volume := self._volume_of.get(use) if isinstance(use, str) else use)
        }

    def resolve(self, claim: PersistentVolumeClaim) -> CSIVolume | None:
        if volume := self._storage.volumes.get(claim.spec.volume_name):
            if csi := volume.spec.csi:
                known = csi.driver and csi.volume_handle
                return CSIVolume(csi.driver, csi.volume_handle) if known else None
            return migrated(volume.spec, volume.labels)
        if storage_class := self._storage.classes.get(claim.class_name):
            return CSIVolume(driver_of(storage_class.provisioner), f"<for {claim.key}>")
        return None

    def is_used(self, claim_key: str) -> bool:
        return bool(self._users[claim_key])

    def is_attached(self, volume_name: str) -> bool:
        return volume_name in self._attached_at

    def usage(self, node: NodeInfo) -> Usage:
        csi_node = self._csi_nodes.get(node.name)
        limits = csi_node.limits if csi_node else {}
        if not limits:
            return Usage(set(), {})
        mounted = self.volumes_of(node.pods)
        attached = {
            CSIVolume(attacher, volume.spec.csi.volume_handle)
            for _, attacher, name in self._attached_to.of(node.name)
            if (volume := self._storage.volumes.get(name)) and volume.spec.csi
        }
        counts = Counter(volume.driver for volume in mounted | attached)
        return Usage(mounted, {driver: limit - counts[driver] for driver, limit in limits.items()})

    def room(self, driver: str, nodes: Nodes) -> Ints | None:
        """As the nodes really are, whatever the view. None if none of them has a limit."""
        self._refresh()
        if not self._room.get(driver):
            return None
        if driver not in self._columns:
            column = self._columns[driver] = np.full(len(nodes.all), _UNLIMITED, np.int64)
            for name, room in self._room[driver].items():
                if node := self._handle.node(name):
                    column[node.row] = room
        return nodes.take(self._columns[driver])

    def mounting(self, volume: CSIVolume, nodes: Nodes) -> Mask:
        """The nodes on which a pod uses the volume."""
        mask = np.zeros(len(nodes), bool)
        for use in (volume, *self._claims_of.of(volume)):
            if users := self._users[use]:
                mask |= nodes.count(users) > 0
        return mask

    def differing(self, nodes: Nodes, tight: Mask) -> Mask:
        """Where a what-if view may have another answer than the real nodes have.

        Only nominees add volumes, and taking pods away matters only where room is `tight`.
        """
        self._refresh()
        mask = nodes.named(self._nominated)
        change = nodes.change_in(self._users[_ANY_VOLUME])
        return mask if change is None else mask | (tight & (change != 0))

    def _refresh(self) -> None:
        for name in self._stale:
            node = self._handle.node(name)
            if node is None:
                continue
            room = self.usage(node).room
            self._forget(name)
            for driver, amount in room.items():
                self._room.setdefault(driver, {})[name] = amount
            for driver, column in self._columns.items():
                column[node.row] = room.get(driver, _UNLIMITED)
            if room and any(map(uses_of, self._handle.nominated_pods(name))):
                self._nominated.add(name)
        self._stale.clear()

    def _forget(self, node_name: str) -> None:
        self._nominated.discard(node_name)
        for driver, by_node in list(self._room.items()):
            by_node.pop(node_name, None)
            if not by_node:
                del self._room[driver]
                self._columns.pop(driver, None)

    def _touch(self, node_name: str) -> None:
        if self._handle.node(node_name):
            self._stale.add(node_name)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and not old:
            self._stale.add(new.name)
            self._columns.clear()
        elif old and not new:
            self._stale.discard(old.name)
            self._forget(old.name)
            self._columns.clear()

    def _csi_node_changed(self, old: CSINode | None, new: CSINode | None) -> None:
        if csi_node := new or old:
            self._touch(csi_node.name)

    def _attachment_changed(
        self, old: VolumeAttachment | None, new: VolumeAttachment | None
    ) -> None:
        for attachment, update in ((old, Groups.discard), (new, Groups.add)):
            if attachment:
                name, spec = attachment.name, attachment.spec
                volume_name = spec.source.persistent_volume_name
                update(self._attached_to, spec.node_name, (name, spec.attacher, volume_name))
                update(self._attached_at, volume_name, (name, spec.node_name))
                self._touch(spec.node_name)

    def _claim_changed(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        for claim, update in ((old, Groups.discard), (new, Groups.add)):
            if claim:
                update(self._claims_by_volume_name, claim.spec.volume_name, claim.key)
                update(self._claims_by_class, claim.class_name, claim.key)
        if claim := new or old:
            self._resolve_anew([claim.key])

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if volume := new or old:
            self._resolve_anew(self._claims_by_volume_name.of(volume.name))
            for _, node_name in self._attached_at.of(volume.name):
                self._touch(node_name)

    def _class_changed(self, old: StorageClass | None, new: StorageClass | None) -> None:
        if storage_class := new or old:
            self._resolve_anew(self._claims_by_class.of(storage_class.name))

    def _resolve_anew(self, claim_keys: Iterable[str]) -> None:
        for key in claim_keys:
            claim = self._storage.claims.get(key)
            before, now = self._volume_of.get(key), self.resolve(claim) if claim else None
            if before == now:
                continue
            if before:
                del self._volume_of[key]
                self._claims_of.discard(before, key)
            if now:
                self._volume_of[key] = now
                self._claims_of.add(now, key)
            for pod in self._users[key]:
                self._touch(pod.spec.node_name)


def _index_keys(pod: Pod) -> list[Hashable]:
    uses = uses_of(pod) if pod.spec.volumes else None
    return [_ANY_VOLUME, *uses] if uses else []
