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
    Reuse,
    Selector,
    Sieve,
    Status,
)
from pyscheduler.framework.storage import (
    CSI_DRIVERS,
    CSI_NODES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
    CSIDriver,
    CSINode,
    PersistentVolumeClaim,
    VolumeAttachment,
)
from pyscheduler.plugins.volumes.attachments import Attachments, uses_of
from pyscheduler.plugins.volumes.claims import (
    Storage,
    all_alike,
    claim_not_found,
    claims_of,
    ownership_problem,
)
from pyscheduler.plugins.volumes.drivers import Drivers, installed_on
from pyscheduler.plugins.volumes.in_tree import CSIVolume

_TOO_MANY = Status.unschedulable("node(s) exceed max volume count")


class NodeVolumeLimits(Plugin):
    """Keeps each node within the volumes that its CSI drivers can attach."""

    def __init__(self) -> None:
        self._storage = Storage(self.handle)
        self._attachments = Attachments(self.handle, self._storage)
        self._csi_drivers = Drivers(self.handle)

    def events(self) -> list[ClusterEvent]:
        come_or_go = Action.ADD | Action.DELETE
        return [
            ClusterEvent(NODES, Action.ADD),
            ClusterEvent(CSI_NODES, Action.ALL, self._limit_rose, sieve=Sieve(all_alike, _eased)),
            ClusterEvent(
                CSI_NODES,
                Action.ADD | Action.UPDATE,
                self._got_its_driver,
                sieve=Sieve(all_alike, lambda _pod, old, new: bool(self._installed(old, new))),
            ),
            ClusterEvent(CSI_DRIVERS, Action.UPDATE | Action.DELETE, _waived, self._drivers),
            ClusterEvent(PODS, Action.DELETE, self._detached, sieve=Sieve(all_alike, _had_volumes)),
            ClusterEvent(PODS, Action.ADD, _shares_a_volume, _namespace),
            ClusterEvent(VOLUME_ATTACHMENTS, Action.DELETE, self._same_driver),
            ClusterEvent(PERSISTENT_VOLUME_CLAIMS, Action.ADD | Action.UPDATE, concerns=claims_of),
            ClusterEvent(
                PERSISTENT_VOLUME_CLAIMS,
                Action.UPDATE | Action.DELETE,
                self._uncounted,
                sieve=Sieve(all_alike, lambda _pod, old, new: bool(self._relieved(old, new))),
            ),
            ClusterEvent(PERSISTENT_VOLUMES, come_or_go, concerns=self._storage.volume_names),
            ClusterEvent(STORAGE_CLASSES, come_or_go, concerns=self._storage.class_names),
        ]

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        return None if uses_of(pod) else Status.skip()

    def reuse_for_replicas(self, pod: Pod) -> Reuse | None:
        return None if uses_of(pod) else Reuse()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections | Status:
        for key, is_ephemeral in claims_of(pod).items():
            claim = self._storage.claims.get(key)
            if claim is None:
                return Status.unresolvable(f"looking up PVC {key}: {claim_not_found(key)}")
            if is_ephemeral and (problem := ownership_problem(claim, pod)):
                return Status.error(problem)
        return self._rejections(self._attachments.volumes_of([pod]), nodes)

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        for driver in self._csi_drivers.required(self._drivers(pod)):
            if not self._csi_drivers.is_installed(driver, node.name):
                yield Finding(f"needs the CSI driver {driver}, which no CSINode lists for the node")
        usage = self._attachments.usage(node)
        new = Counter(each.driver for each in self._attachments.volumes_of([pod]) - usage.mounted)
        for driver, room in usage.room.items():
            if new[driver] > (left := max(room, 0)):
                yield Finding(
                    f"needs {new[driver]} more attached by {driver}, with room for {left}"
                )

    def _rejections(self, volumes: set[CSIVolume], nodes: Nodes) -> Rejections:
        """A node has one reason at most: the first driver that it lacks, or else a limit."""
        rejections, passed = [], np.ones(len(nodes), bool)
        for driver in self._csi_drivers.required(volume.driver for volume in volumes):
            missing = passed & self._csi_drivers.missing(driver, nodes)
            status = Status.unschedulable(f"{driver} CSI driver is not installed on the node")
            rejections.append((missing, status))
            passed &= ~missing
        return [*rejections, (passed & self._over_limit(volumes, nodes), _TOO_MANY)]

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
        return not self._drivers(pod).isdisjoint(_eased_drivers(old, new))

    def _got_its_driver(self, pod: Pod, old: CSINode | None, new: CSINode) -> bool:
        installed = self._installed(old, new)
        return bool(installed) and not self._drivers(pod).isdisjoint(installed)

    def _installed(self, old: CSINode | None, new: CSINode) -> list[str]:
        return self._csi_drivers.required(installed_on(new) - installed_on(old))

    def _detached(self, pod: Pod, deleted: Pod, _new: None) -> bool:
        """A claim that has gone since may have been any driver's."""
        has_gone = any(key not in self._storage.claims for key in claims_of(deleted))
        return has_gone or not self._drivers(pod).isdisjoint(self._drivers(deleted))

    def _same_driver(self, pod: Pod, deleted: VolumeAttachment, _new: None) -> bool:
        return deleted.spec.attacher in self._drivers(pod)

    def _uncounted(
        self, pod: Pod, old: PersistentVolumeClaim, new: PersistentVolumeClaim | None
    ) -> bool:
        return self._relieved(old, new) in self._drivers(pod)

    def _relieved(
        self, old: PersistentVolumeClaim, new: PersistentVolumeClaim | None
    ) -> str | None:
        """The driver for which a claim in use was counted, if it is another's or counted twice."""
        attachments = self._attachments
        if not attachments.is_used(old.key):
            return None
        before, now = attachments.resolve(old), attachments.resolve(new) if new else None
        if before is None or before == now:
            return None
        if new is None or now is None or now.driver != before.driver:
            return before.driver
        return before.driver if attachments.is_attached(new.spec.volume_name) else None


def _eased_drivers(old: CSINode | None, new: CSINode | None) -> list[str]:
    """A node with no CSINode has no limits, so a new one raises none."""
    before, now = (each.limits if each else {} for each in (old, new))
    return [driver for driver in before if driver not in now or now[driver] > before[driver]]


def _eased(pod: Pod, old: CSINode | None, new: CSINode | None) -> bool:
    return bool(_eased_drivers(old, new))


def _waived(pod: Pod, old: CSIDriver, new: CSIDriver | None) -> bool:
    is_required = new is not None and new.spec.prevent_pod_scheduling_if_missing
    return old.spec.prevent_pod_scheduling_if_missing and not is_required


def _had_volumes(pod: Pod, deleted: Pod, _new: None) -> bool:
    return bool(uses_of(deleted))


def _namespace(pod: Pod) -> list[Selector]:
    return [Selector.EVERYTHING.in_namespaces([pod.namespace])]


def _shares_a_volume(pod: Pod, _old: None, added: Pod) -> bool:
    return not set(uses_of(pod)).isdisjoint(uses_of(added))
