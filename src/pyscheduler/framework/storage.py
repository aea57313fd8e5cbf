"""The storage objects, and the resources by which a plugin watches them."""

from pyscheduler.model.podspec import DiskSources
from pyscheduler.model.storage import (
    CSI_DRIVERS,
    CSI_NODES,
    CSI_STORAGE_CAPACITIES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    SELECTED_NODE,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)

__all__ = [
    "CSI_DRIVERS",
    "CSI_NODES",
    "CSI_STORAGE_CAPACITIES",
    "PERSISTENT_VOLUMES",
    "PERSISTENT_VOLUME_CLAIMS",
    "SELECTED_NODE",
    "STORAGE_CLASSES",
    "VOLUME_ATTACHMENTS",
    "CSIDriver",
    "CSINode",
    "CSIStorageCapacity",
    "DiskSources",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "StorageClass",
    "VolumeAttachment",
]
