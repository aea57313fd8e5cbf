"""Pods that mount CSI volumes."""

from random import Random

from bench.workloads.manifests import ZONE, assorted_nodes, new_pod, scaled
from bench.workloads.workload import Workload
from pyscheduler.testing.client import Manifest

DRIVER = "disk.example.com"


def volumes(rng: Random, scale: float) -> Workload:
    """5,000 nodes that can attach one to three volumes, and 2,000 pods with a zonal volume each.

    The limits are low enough to turn pods away from the large nodes, which score best.
    """
    nodes = assorted_nodes(rng, scaled(5000, scale))
    csi_nodes = [_csi_node(node["metadata"]["name"], rng.randint(1, 3)) for node in nodes]
    pods, disks, claims = [], [], []
    # The floor puts the nth pod on the nth node, so that node's zone is where its volume is.
    for index, node in enumerate(nodes[: scaled(2000, scale)]):
        disk, claim = _bound_pair(f"data-{index}", node["metadata"]["labels"][ZONE])
        mount = {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{index}"}}
        pods.append(new_pod(f"pod-{index}", "store", "250m", "512Mi", {"volumes": [mount]}))
        disks.append(disk)
        claims.append(claim)
    storage = {"CSINode": csi_nodes, "PersistentVolume": disks, "PersistentVolumeClaim": claims}
    return Workload(nodes, pods, storage=storage)


def _csi_node(name: str, limit: int) -> Manifest:
    driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": limit}}
    return {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}}


def _bound_pair(name: str, zone: str) -> tuple[Manifest, Manifest]:
    """A volume and its claim as the PV controller would leave them, since none runs here."""
    size, modes = {"storage": "10Gi"}, ["ReadWriteOnce"]
    in_zone = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    volume = {
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "accessModes": modes,
            "capacity": size,
            "claimRef": {"namespace": "default", "name": name},
            "csi": {"driver": DRIVER, "volumeHandle": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
        },
    }
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    claim = {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default", "annotations": bound},
        "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": name},
    }
    return volume, claim
