"""The storage objects, with the fields that scheduling reads."""

from typing import Any

import msgspec

from pyscheduler.model.meta import ApiObject, Fields, Resource, object_key
from pyscheduler.model.podspec import DiskSources, ResourceRequirements
from pyscheduler.model.quantity import MAX_AMOUNT, Quantity, units
from pyscheduler.model.selectors import LabelSelector, NodeSelector, Requirement, Selector

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"


def _bytes(quantity: Quantity | None) -> int | None:
    return None if quantity is None else min(units(quantity), MAX_AMOUNT)


class ClaimSpec(Fields):
    access_modes: tuple[str, ...] = ()
    resources: ResourceRequirements = msgspec.field(default_factory=ResourceRequirements)
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class PhaseStatus(Fields):
    phase: str = "Pending"


class PersistentVolumeClaim(ApiObject):
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)
    status: PhaseStatus = PhaseStatus()

    @property
    def class_name(self) -> str:
        return self.annotations.get(_BETA_CLASS, self.spec.storage_class_name or "")

    @property
    def size(self) -> int | None:
        """The bytes that it requests."""
        return _bytes(self.spec.resources.requests.get("storage"))

    @property
    def is_bound(self) -> bool:
        """A user may set `volumeName` too, so only the volume controller's mark settles it."""
        return bool(self.spec.volume_name) and _BIND_COMPLETED in self.annotations

    @property
    def is_for_many_nodes(self) -> bool:
        return not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(self.spec.access_modes)

    @property
    def selected_node(self) -> str | None:
        """The node for which its volume is being provisioned."""
        return self.annotations.get(SELECTED_NODE)


class ClaimReference(Fields):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)


class CSIPersistentVolumeSource(Fields):
    driver: str = ""
    volume_handle: str = ""


class VolumeNodeAffinity(Fields):
    required: NodeSelector | None = None


class PersistentVolumeSpec(DiskSources):
    access_modes: tuple[str, ...] = ()
    capacity: dict[str, Quantity] = {}
    claim_ref: ClaimReference | None = None
    csi: CSIPersistentVolumeSource | None = None
    host_path: dict[str, str] | None = None
    local: dict[str, str] | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    storage_class_name: str = ""
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"


class PersistentVolume(ApiObject):
    spec: PersistentVolumeSpec = msgspec.field(default_factory=PersistentVolumeSpec)
    status: PhaseStatus = PhaseStatus()

    @property
    def class_name(self) -> str:
        return self.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return _bytes(self.spec.capacity.get("storage")) or 0

    def is_meant_for(self, claim: PersistentVolumeClaim) -> bool:
        """Whether `claimRef` names the claim. One that a user wrote may have no UID."""
        ref = self.spec.claim_ref
        return ref is not None and ref.key == claim.key and ref.uid in ("", claim.metadata.uid)


class TopologyRequirement(Fields):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Fields):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()

    @property
    def selector(self) -> Selector:
        lists = self.match_label_expressions
        return Selector(frozenset(Requirement(e.key, "In", frozenset(e.values)) for e in lists))


class StorageClass(ApiObject):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def waits_for_consumer(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"


class VolumeNodeResources(Fields):
    count: int | None = None


class CSINodeDriver(Fields):
    name: str
    allocatable: VolumeNodeResources = VolumeNodeResources()
    topology_keys: tuple[str, ...] | None = None


class CSINodeSpec(Fields):
    drivers: tuple[CSINodeDriver, ...] | None = None


class CSINode(ApiObject):
    spec: CSINodeSpec = CSINodeSpec()

    @property
    def limits(self) -> dict[str, int]:
        """How many volumes the node can attach, for each driver that says."""
        return {
            driver.name: driver.allocatable.count
            for driver in self.spec.drivers or ()
            if driver.allocatable.count is not None
        }


class CSIDriverSpec(Fields):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CSIDriver(ApiObject):
    spec: CSIDriverSpec = CSIDriverSpec()


class CSIStorageCapacity(ApiObject):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    @property
    def largest_volume(self) -> int | None:
        """In bytes, or None if the driver does not say."""
        stated = self.maximum_volume_size
        return _bytes(self.capacity if stated is None else stated)

    @property
    def free_bytes(self) -> int:
        return _bytes(self.capacity) or 0


class VolumeAttachmentSource(Fields):
    persistent_volume_name: str = ""


class VolumeAttachmentSpec(Fields):
    attacher: str = ""
    node_name: str = ""
    source: VolumeAttachmentSource = VolumeAttachmentSource()


class VolumeAttachment(ApiObject):
    spec: VolumeAttachmentSpec = VolumeAttachmentSpec()


def _in_storage_group(
    kind: type[ApiObject], plural: str, *, namespaced: bool = False
) -> Resource[Any]:
    name = kind.__name__
    label = f"storage.k8s.io/{name}"
    return Resource(
        "storage.k8s.io/v1", name, plural, kind.from_json, namespaced, event_label=label
    )


PERSISTENT_VOLUMES = Resource(
    "v1", "PersistentVolume", "persistentvolumes", PersistentVolume.from_json, namespaced=False
)
PERSISTENT_VOLUME_CLAIMS = Resource(
    "v1", "PersistentVolumeClaim", "persistentvolumeclaims", PersistentVolumeClaim.from_json
)
STORAGE_CLASSES: Resource[StorageClass] = _in_storage_group(StorageClass, "storageclasses")
CSI_NODES: Resource[CSINode] = _in_storage_group(CSINode, "csinodes")
CSI_DRIVERS: Resource[CSIDriver] = _in_storage_group(CSIDriver, "csidrivers")
CSI_STORAGE_CAPACITIES: Resource[CSIStorageCapacity] = _in_storage_group(
    CSIStorageCapacity, "csistoragecapacities", namespaced=True
)
VOLUME_ATTACHMENTS: Resource[VolumeAttachment] = _in_storage_group(
    VolumeAttachment, "volumeattachments"
)
