"""Pods that claim devices."""

from random import Random

from bench.workloads.manifests import assorted_nodes, new_pod, scaled
from bench.workloads.workload import DRIVER, SHARE, SHARE_GATE, Workload
from pyscheduler.testing.client import Manifest


def devices(rng: Random, scale: float) -> Workload:
    """500 nodes with 8 devices each, no two alike, and 2,000 pods with a claim for one."""
    return _claimants(rng, scale, cards=8, of_card={}, of_request={})


def shares(rng: Random, scale: float) -> Workload:
    """500 nodes with a card each, and 2,000 pods with a claim for a fifth of one."""
    # One card, since kube-scheduler 1.34 takes a whole slice for full once its first card is.
    shared = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "80Gi"}}}
    share = {"capacity": {"requests": SHARE}}
    workload = _claimants(rng, scale, cards=1, of_card=shared, of_request=share)
    workload.feature_gates = [SHARE_GATE]
    return workload


def _claimants(
    rng: Random, scale: float, cards: int, of_card: Manifest, of_request: Manifest
) -> Workload:
    nodes = assorted_nodes(rng, scaled(500, scale))
    selector = {"cel": {"expression": f'device.driver == "{DRIVER}"'}}
    classes = [_of_devices("DeviceClass", "gpu", {"selectors": [selector]})]
    slices = []
    for name in (node["metadata"]["name"] for node in nodes):
        gpus = [
            {"name": f"gpu-{n}", "attributes": {"uuid": {"string": f"{name}-{n}"}}, **of_card}
            for n in range(cards)
        ]
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": gpus}
        slices.append(_of_devices("ResourceSlice", name, spec))
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", **of_request}}
    pods, claims = [], []
    for name in (f"pod-{index}" for index in range(4 * len(nodes))):
        claims.append(_of_devices("ResourceClaim", name, {"devices": {"requests": [request]}}))
        entries = [{"name": "gpu", "resourceClaimName": name}]
        pods.append(new_pod(name, "trainer", "250m", "512Mi", {"resourceClaims": entries}))
    objects = {"DeviceClass": classes, "ResourceSlice": slices, "ResourceClaim": claims}
    return Workload(nodes, pods, devices=objects)


def _of_devices(kind: str, name: str, spec: Manifest) -> Manifest:
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}
