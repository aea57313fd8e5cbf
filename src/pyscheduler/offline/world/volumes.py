"""Stands in for the volume controller and for provisioners, which never run out of space."""

import asyncio
from collections import defaultdict

import msgspec

from pyscheduler.framework import Selector
from pyscheduler.framework.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from pyscheduler.model.node import ZONE_LABEL
from pyscheduler.offline.world.memory_cluster import Manifest, MemoryCluster
from pyscheduler.plugins.volumes.matching import could_serve, is_free

_CLAIM, _VOLUME = "PersistentVolumeClaim", "PersistentVolume"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


class Volumes:
    """Create it once the classes and volumes are in the cluster, and before the claims are."""

    def __init__(self, cluster: MemoryCluster, loop: asyncio.AbstractEventLoop) -> None:
        self._cluster, self._loop = cluster, loop
        self._classes = {
            each["metadata"]["name"]: msgspec.convert(each, StorageClass)
            for each in cluster.objects("StorageClass")
        }
        defaults = [
            each
            for each in self._classes.values()
            if each.annotations.get(_DEFAULT_CLASS) == "true"
        ]
        newest = max(defaults, key=lambda c: str(c.metadata.creation_timestamp), default=None)
        self._default_class = newest.name if newest else None
        self._set_aside: dict[str, str] = {}
        """Claim key → the volume whose `claimRef` names it."""
        self._free = defaultdict[str, dict[str, PersistentVolume]](dict)
        cluster.listeners.append(self._changed)
        for volume in list(cluster.objects(_VOLUME)):
            if volume.get("status", {}).get("phase", "Pending") == "Pending":
                cluster.merge(volume, {"status": {"phase": "Available"}})
            else:
                self._changed(None, volume)

    def _changed(self, old: Manifest | None, new: Manifest | None) -> None:
        if new is None:
            return
        if new["kind"] == _CLAIM:
            metadata = new["metadata"]
            self._loop.call_soon(self._sync, metadata["namespace"], metadata["name"])
        elif new["kind"] == _VOLUME:
            volume = msgspec.convert(new, PersistentVolume)
            self._free[volume.class_name].pop(volume.name, None)
            if is_free(volume):
                self._free[volume.class_name][volume.name] = volume
            elif (ref := volume.spec.claim_ref) and volume.status.phase == "Available":
                self._set_aside[ref.key] = volume.name
                self._loop.call_soon(self._sync, ref.namespace, ref.name)

    def _sync(self, namespace: str, name: str) -> None:
        manifest = self._cluster.find(_CLAIM, namespace, name)
        if manifest is None:
            return
        claim = msgspec.convert(manifest, PersistentVolumeClaim)
        if claim.is_bound or claim.metadata.deletion_timestamp:
            return
        unstated = claim.spec.storage_class_name is None and not claim.class_name
        if unstated and self._default_class and not claim.spec.volume_name:
            self._cluster.merge(manifest, {"spec": {"storageClassName": self._default_class}})
        elif volume := self._existing_volume(claim) or self._provision(claim):
            self._bind(manifest, volume)

    def _existing_volume(self, claim: PersistentVolumeClaim) -> Manifest | None:
        name = claim.spec.volume_name or self._set_aside.get(claim.key)
        storage_class = self._classes.get(claim.class_name)
        if not name and not (storage_class and storage_class.waits_for_consumer):
            selector = Selector.of(claim.spec.selector) if claim.spec.selector else None
            offers = (
                (each.size, each.name)
                for each in self._free[claim.class_name].values()
                if could_serve(each, claim) and (not selector or selector.matches(each.labels))
            )
            _, name = min(offers, default=(0, None))
        manifest = self._cluster.find(_VOLUME, "", name or "")
        if manifest is None:
            return None
        volume = msgspec.convert(manifest, PersistentVolume)
        return manifest if not volume.spec.claim_ref or volume.is_meant_for(claim) else None

    def _provision(self, claim: PersistentVolumeClaim) -> Manifest | None:
        storage_class = self._classes.get(claim.class_name)
        if (
            storage_class is None
            or storage_class.provisioner in _NO_PROVISIONER
            or claim.spec.volume_name
            or (storage_class.waits_for_consumer and not claim.selected_node)
        ):
            return None
        name = f"pvc-{claim.metadata.uid}"
        spec = {
            "accessModes": list(claim.spec.access_modes),
            "capacity": {"storage": claim.size or 0},
            "csi": {"driver": storage_class.provisioner, "volumeHandle": name},
            "storageClassName": storage_class.name,
            "volumeMode": claim.spec.volume_mode,
        }
        if topology := self._topology(storage_class, claim.selected_node):
            expressions = [{"key": k, "operator": "In", "values": [v]} for k, v in topology.items()]
            terms = [{"matchExpressions": expressions}]
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        return {"apiVersion": "v1", "kind": _VOLUME, "metadata": {"name": name}, "spec": spec}

    def _topology(self, storage_class: StorageClass, node_name: str | None) -> dict[str, str]:
        """The labels of the nodes that reach a new volume. Most drivers' volumes are zonal."""
        terms = storage_class.allowed_topologies
        allowed = terms[0].match_label_expressions if terms else ()
        node = self._cluster.find("Node", "", node_name or "")
        if node is None:
            return {each.key: each.values[0] for each in allowed if each.values}
        keys = [each.key for each in allowed] or [ZONE_LABEL]
        csi_node = self._cluster.find("CSINode", "", node_name or "") or {}
        for driver in csi_node.get("spec", {}).get("drivers") or ():
            if driver["name"] == storage_class.provisioner:
                keys = driver.get("topologyKeys") or []
        labels = node["metadata"].get("labels", {})
        return {key: labels[key] for key in keys if key in labels}

    def _bind(self, claim: Manifest, volume: Manifest) -> None:
        reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
        bound = {"status": {"phase": "Bound"}}
        self._cluster.merge(volume, {"spec": {"claimRef": reference}} | bound)
        completed = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        patch = {"metadata": completed, "spec": {"volumeName": volume["metadata"]["name"]}}
        self._cluster.merge(claim, patch | bound)
