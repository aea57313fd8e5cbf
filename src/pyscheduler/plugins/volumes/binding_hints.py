"""Which changes can help a pod that VolumeBinding has rejected."""

from collections.abc import Callable

from pyscheduler.framework import (
    NODES,
    PODS,
    Action,
    ClusterEvent,
    Node,
    Pod,
    Selector,
    Sieve,
    Status,
)
from pyscheduler.framework.storage import (
    CSI_DRIVERS,
    CSI_STORAGE_CAPACITIES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    CSIDriver,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from pyscheduler.plugins.volumes import topology
from pyscheduler.plugins.volumes.claims import Storage, all_alike, claims_of
from pyscheduler.plugins.volumes.matching import could_serve, is_free


class Hints:
    def __init__(
        self, storage: Storage, usable_claims: Callable[[Pod], list[PersistentVolumeClaim] | Status]
    ) -> None:
        self._storage = storage
        self._usable_claims = usable_claims

    def events(self) -> list[ClusterEvent]:
        changed, storage = Action.ADD | Action.UPDATE, self._storage
        nodes = Action.ADD | Action.UPDATE_NODE_LABEL | Action.UPDATE_NODE_TAINT
        return [
            ClusterEvent(NODES, nodes, self._reaches_its_volumes, self._all_if_claims_are_usable),
            ClusterEvent(PERSISTENT_VOLUME_CLAIMS, changed, concerns=claims_of),
            ClusterEvent(PERSISTENT_VOLUMES, changed, concerns=storage.volume_names),
            ClusterEvent(
                PERSISTENT_VOLUMES,
                Action.ALL,
                self._volume_helps,
                sieve=Sieve(lambda pod: pod.namespace, self._volume_may_help),
            ),
            ClusterEvent(STORAGE_CLASSES, changed, _class_helps, storage.class_names),
            ClusterEvent(
                CSI_STORAGE_CAPACITIES, changed, self._made_room, sieve=Sieve(all_alike, _grew)
            ),
            ClusterEvent(
                CSI_DRIVERS, Action.UPDATE | Action.DELETE, _stopped_tracking, self._provisioners
            ),
            ClusterEvent(
                PODS, Action.DELETE, self._was_a_rival, sieve=Sieve(all_alike, _may_have_reserved)
            ),
        ]

    def _all_if_claims_are_usable(self, pod: Pod) -> list[Selector]:
        return [] if isinstance(self._usable_claims(pod), Status) else [Selector.EVERYTHING]

    def _reaches_its_volumes(self, pod: Pod, _old: Node | None, new: Node) -> bool:
        volumes = map(self._storage.volumes.get, self._storage.volume_names(pod))
        return all(
            volume and any(each.matches(new.labels) for each in topology.of_volume(volume))
            for volume in volumes
        )

    def _was_a_rival(self, pod: Pod, deleted: Pod, _new: None) -> bool:
        return _may_have_reserved(pod, deleted, None) and bool(self._waiting_claims(pod))

    def _volume_may_help(
        self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None
    ) -> bool:
        """Any pod of that one's namespace. A claim whose node is chosen takes no other volume."""
        storage = self._storage
        references = (volume.spec.claim_ref for volume in (old, new) if volume)
        claims = filter(None, (storage.claims.get(each.key) for each in references if each))
        return (new is not None and is_free(new)) or any(
            claim.namespace == pod.namespace
            and claim.selected_node is None
            and storage.awaits_scheduler(claim)
            for claim in claims
        )

    def _waiting_claims(self, pod: Pod) -> list[PersistentVolumeClaim]:
        return list(filter(self._storage.awaits_scheduler, self._storage.existing_claims(pod)))

    def _provisioners(self, pod: Pod) -> list[str]:
        classes = self._storage.classes
        return [classes[claim.class_name].provisioner for claim in self._waiting_claims(pod)]

    def _volume_helps(
        self, pod: Pod, old: PersistentVolume | None, new: PersistentVolume | None
    ) -> bool:
        # While a volume is set aside for a claim, the claim can take no other.
        return any(
            any(volume.is_meant_for(claim) for volume in (old, new) if volume)
            or (new is not None and is_free(new) and could_serve(new, claim))
            for claim in self._waiting_claims(pod)
        )

    def _made_room(self, pod: Pod, old: CSIStorageCapacity | None, new: CSIStorageCapacity) -> bool:
        def suffices(capacity: CSIStorageCapacity, claim: PersistentVolumeClaim) -> bool:
            largest = capacity.largest_volume
            return (
                capacity.storage_class_name == claim.class_name
                and largest is not None
                and largest >= (claim.size or 0)
            )

        return any(
            suffices(new, claim)
            and not (old and suffices(old, claim) and old.node_topology == new.node_topology)
            for claim in self._waiting_claims(pod)
        )


def _class_helps(pod: Pod, old: StorageClass | None, new: StorageClass) -> bool:
    return old is None or old.allowed_topologies != new.allowed_topologies


def _stopped_tracking(pod: Pod, old: CSIDriver, new: CSIDriver | None) -> bool:
    return old.spec.storage_capacity and not (new and new.spec.storage_capacity)


def _may_have_reserved(pod: Pod, deleted: Pod, _new: None) -> bool:
    """Only a pod that has not been bound can hold a reservation."""
    scheduled = deleted.status.condition("PodScheduled")
    return bool(claims_of(deleted)) and not (scheduled and scheduled.status == "True")


def _grew(pod: Pod, old: CSIStorageCapacity | None, new: CSIStorageCapacity) -> bool:
    return (
        old is None
        or old.largest_volume is None
        or old.largest_volume < (new.largest_volume or 0)
        or old.storage_class_name != new.storage_class_name
        or old.node_topology != new.node_topology
    )
