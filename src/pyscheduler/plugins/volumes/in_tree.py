"""The CSI volumes that stand behind the in-tree kinds of cloud disk."""

from collections.abc import Mapping
from typing import NamedTuple

from pyscheduler.framework import ZONE_LABEL
from pyscheduler.framework.storage import DiskSources

_EBS = "ebs.csi.aws.com"
_GCE = "pd.csi.storage.gke.io"
_AZURE = "disk.csi.azure.com"
_CINDER = "cinder.csi.openstack.org"
_PORTWORX = "pxd.portworx.com"

_DRIVERS = {
    "kubernetes.io/aws-ebs": _EBS,
    "kubernetes.io/gce-pd": _GCE,
    "kubernetes.io/azure-disk": _AZURE,
    "kubernetes.io/cinder": _CINDER,
    "kubernetes.io/portworx-volume": _PORTWORX,
}


class CSIVolume(NamedTuple):
    driver: str
    handle: str


def driver_of(provisioner: str) -> str:
    return _DRIVERS.get(provisioner, provisioner)


def migrated(source: DiskSources, labels: Mapping[str, str]) -> CSIVolume | None:
    """`labels` are those of the PersistentVolume, and empty for an inline volume."""
    if disk := source.aws_elastic_block_store:  # `vol-1` or `aws://zone/vol-1`
        return CSIVolume(_EBS, disk.get("volumeID", "").rpartition("/")[2])
    if disk := source.gce_persistent_disk:
        return CSIVolume(_GCE, f"projects/UNSPECIFIED/{_place(labels)}/disks/{disk.get('pdName')}")
    if disk := source.azure_disk:
        return CSIVolume(_AZURE, disk.get("diskURI", ""))
    if disk := source.cinder:
        return CSIVolume(_CINDER, disk.get("volumeID", ""))
    if disk := source.portworx_volume:
        return CSIVolume(_PORTWORX, disk.get("volumeID", ""))
    return None


def _place(labels: Mapping[str, str]) -> str:
    zones = (
        labels.get("failure-domain.beta.kubernetes.io/zone")
        or labels.get(ZONE_LABEL)
        or "UNSPECIFIED"
    ).split("__")
    return f"zones/{zones[0]}" if len(zones) == 1 else f"regions/{zones[0].rpartition('-')[0]}"
