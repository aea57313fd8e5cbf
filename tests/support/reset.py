"""Returns a shared control plane to the state in which it started."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

from pyscheduler.testing import wait_for
from pyscheduler.testing.client import ApiError

# Namespaces come last, once they are empty.
KINDS = [
    *("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController", "Job"),
    *("Pod", "Node", "Event", "Lease", "Service", "ConfigMap", "Secret", "ServiceAccount"),
    *("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "VolumeAttachment"),
    *("CSINode", "CSIDriver", "CSIStorageCapacity"),
    *("ResourceClaim", "ResourceClaimTemplate", "ResourceSlice", "DeviceClass"),
    *("PodDisruptionBudget", "PriorityClass", "RuntimeClass", "ResourceQuota", "LimitRange"),
    *("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "CustomResourceDefinition"),
    "Namespace",
]
NUMEROUS = ("Pod", "Node", "Event")  # these go in one request for each namespace
METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}


class Baseline:
    """Remembers the objects and processes that a control plane has now."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._client = cluster.client
        self._kept = {_identity(kind, item) for kind in KINDS for item in self._list(kind)}

    def restore(self):
        cluster = self._cluster
        for process in cluster.processes:
            if process in (cluster.etcd, cluster.apiserver):
                process.send_signal(signal.SIGCONT)
            else:
                process.kill()
        if not cluster.etcd.running:
            cluster.restart_etcd()
        if not cluster.apiserver.running:
            cluster.restart_apiserver()
        cluster.kubelet.stop()
        with ThreadPoolExecutor(8) as threads:
            for kind, items in zip(KINDS, threads.map(self._list, KINDS), strict=True):
                extra = [item for item in items if _identity(kind, item) not in self._kept]
                if kind in NUMEROUS and len(extra) == len(items):
                    for namespace in {item.get("namespace") for item in extra}:
                        self._remove_all(kind, namespace)
                    extra = [item for item in extra if item.get("finalizers")]
                list(threads.map(self._remove, [kind] * len(extra), extra))
        wait_for(self._crds_are_gone, 60, "the CRDs to be deleted")

    def _crds_are_gone(self):
        """The API server first deletes their objects, and the next test may create them again."""
        found = self._list("CustomResourceDefinition")
        return not any("deletionTimestamp" in each for each in found)

    def _list(self, kind):
        path = self._client.path(kind, None, None)
        items = self._client.request("GET", path, headers=METADATA_ONLY).json()["items"]
        return [item["metadata"] for item in items or ()]

    def _remove_all(self, kind, namespace):
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        self._client.request("DELETE", self._client.path(kind, None, namespace), options)

    def _remove(self, kind, metadata):
        name, namespace = metadata["name"], metadata.get("namespace")
        with _unless_gone():
            if metadata.get("finalizers"):
                self._client.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
            self._client.delete(kind, name, namespace)
            if kind == "Namespace":  # no namespace controller is here to finish the job
                emptied = {**self._client.get(kind, name), "spec": {"finalizers": []}}
                self._client.replace(emptied, subresource="finalize")


def _identity(kind, metadata):
    return kind, metadata.get("namespace"), metadata["name"]


@contextlib.contextmanager
def _unless_gone():
    try:
        yield
    except ApiError as error:
        if error.code != 404:
            raise
