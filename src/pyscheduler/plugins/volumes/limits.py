from collections import Counter
from collections.abc import Iterator

import numpy as np

from pyscheduler.framework import (
    NODES,
    PODS,
    Action,
    ClusterEvent,
    CycleState,
    Finding,
    Mask,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejections,
    Selector,
    Sieve,
    Status,
)
from pyscheduler.framework.storage import (
    CSI_NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
    CSINode,
    PersistentVolumeClaim,
    VolumeAttachment,
)
from pyscheduler.plugins.volumes.attachments import Attachments, uses_of
from pyscheduler.plugins.volumes.claims import (
    Storage,
    claim_not_found,
    claims_of,
    ownership_problem,
)
from pyscheduler.plugins.volumes.in_tree import CSIVolume

_TOO_MANY = Status.unschedulable("node(s) exceed max volume count")


class NodeVolumeLimits(Plugin):
    """Keeps each node within the number of volumes that its CSI drivers can attach."""

    def __init__(self) -> None:
        self._storage = Storage(self.handle)
        self._attachments = Attachments(self.handle, self._storage)

    def events(self) -> list[ClusterEvent]:
        come_or_go = Action.ADD | Action.DELETE
        return [
            ClusterEvent(NODES, Action.ADD),
            ClusterEvent(CSI_NODES, Action.ALL, self._limit_rose),
            ClusterEvent(PODS, Action.DELETE, _had_volumes, sieve=Sieve(lambda pod: None)),
            ClusterEvent(PODS, Action.ADD, _shares_a_volume, _namespace),
            ClusterEvent(VOLUME_ATTACHMENTS, Action.DELETE, self._same_driver),
            ClusterEvent(PERSISTENT_VOLUME_CLAIMS, Action.ADD | Action.UPDATE, concerns=claims_of),
            ClusterEvent(PERSISTENT_VOLUME_CLAIMS, Action.UPDATE | Action.DELETE, self._uncounted),
            ClusterEvent(PERSISTENT_VOLUMES, come_or_go, concerns=self._storage.volume_names),
            ClusterEvent(STORAGE_CLASSES, come_or_go, concerns=self._storage.class_names),
        ]

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        return None if uses_of(pod) else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections | Status:
        for key, is_ephemeral in claims_of(pod).items():
            claim = self._storage.claims.get(key)
            if claim is None:
                return Status.unresolvable(f"looking up PVC {key}: {claim_not_found(key)}")
            if is_ephemeral and (problem := ownership_problem(claim, pod)):
                return Status.error(problem)
        return [(self._over_limit(self._attachments.volumes_of([pod]), nodes), _TOO_MANY)]

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        usage = self._attachments.usage(node)
        new = Counter(each.driver for each in self._attachments.volumes_of([pod]) - usage.mounted)
        for driver, room in usage.room.items():
            if new[driver] > (left := max(room, 0)):
                yield Finding(
                    f"needs {new[driver]} more attached by {driver}, with room for {left}"
                )

    def _over_limit(self, volumes: set[CSIVolume], nodes: Nodes) -> Mask:
        over, tight = np.zeros(len(nodes), bool), np.zeros(len(nodes), bool)
        for driver, count in Counter(volume.driver for volume in volumes).items():
            room = self._attachments.room(driver, nodes)
            if room is not None and (short := room < count).any():
                mounted = [
                    self._attachments.mounting(volume, nodes)
                    for volume in volumes
                    if volume.driver == driver
                ]
                over |= count - np.sum(mounted, axis=0) > np.maximum(room, 0)
                tight |= short
        if nodes.is_changed:
            for position in np.flatnonzero(self._attachments.differing(nodes, tight)).tolist():
                usage = self._attachments.usage(nodes[position])
                new = Counter(volume.driver for volume in volumes - usage.mounted)
                over[position] = any(new[name] > max(n, 0) for name, n in usage.room.items())
        return over

    def _drivers(self, pod: Pod) -> set[str]:
        return {volume.driver for volume in self._attachments.volumes_of([pod])}

    def _limit_rose(self, pod: Pod, old: CSINode | None, new: CSINode | None) -> bool:
        """A node with no CSINode has no limits, so a new one never helps."""
        before, now = (each.limits if each else {} for each in (old, new))
        return any(
            driver not in now or now[driver] > before[driver]
            for driver in self._drivers(pod) & before.keys()
        )

    def _same_driver(self, pod: Pod, deleted: VolumeAttachment, _new: None) -> bool:
        return deleted.spec.attacher in self._drivers(pod)

    def _uncounted(
        self, pod: Pod, old: PersistentVolumeClaim, new: PersistentVolumeClaim | None
    ) -> bool:
        """Whether another pod's claim turned out to be another driver's, or counted twice."""
        attachments = self._attachments
        if not attachments.is_used(old.key):
            return False
        before, now = attachments.resolve(old), attachments.resolve(new) if new else None
        if before is None or before == now or before.driver not in self._drivers(pod):
            return False
        if new is None or now is None or now.driver != before.driver:
            return True
        return attachments.is_attached(new.spec.volume_name)


def _had_volumes(pod: Pod, deleted: Pod, _new: None) -> bool:
    return bool(uses_of(deleted))


def _namespace(pod: Pod) -> list[Selector]:
    return [Selector.EVERYTHING.in_namespaces([pod.namespace])]


def _shares_a_volume(pod: Pod, _old: None, added: Pod) -> bool:
    return not set(uses_of(pod)).isdisjoint(uses_of(added))
