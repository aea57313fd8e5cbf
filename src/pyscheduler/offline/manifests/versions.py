"""Converts objects of earlier API versions to those that are read."""

from collections.abc import Container

from pyscheduler.offline.world.memory_cluster import Manifest

_SUCCESSORS = {
    **dict.fromkeys(("extensions/v1beta1", "apps/v1beta1", "apps/v1beta2"), "apps/v1"),
    **{
        f"{group}/v1beta1": f"{group}/v1"
        for group in ("batch", "policy", "node.k8s.io", "scheduling.k8s.io", "storage.k8s.io")
    },
    **dict.fromkeys(("resource.k8s.io/v1beta1", "resource.k8s.io/v1beta2"), "resource.k8s.io/v1"),
    "topology.node.k8s.io/v1alpha1": "topology.node.k8s.io/v1alpha2",
}


def convert(manifest: Manifest, read: Container[tuple[str, str]]) -> bool:
    """In place, if only its successor is among the types that are `read`. Says whether it did."""
    version, kind = manifest["apiVersion"], manifest["kind"]
    successor = _SUCCESSORS.get(version, "")
    if (version, kind) in read or (successor, kind) not in read:
        return False
    manifest["apiVersion"] = successor
    # What has another shape stays as it is, for the check that follows to point at.
    match version, kind, manifest.get("spec"):
        case "resource.k8s.io/v1beta1", "ResourceSlice", {"devices": list(devices)}:
            for device in devices:
                if isinstance(device, dict) and isinstance(device.get("basic"), dict):
                    device.update(device.pop("basic"))
        case (
            "resource.k8s.io/v1beta1",
            "ResourceClaim" | "ResourceClaimTemplate",
            {"devices": {"requests": list(requests)}}
            | {"spec": {"devices": {"requests": list(requests)}}},
        ):
            for request in requests:
                if isinstance(request, dict):
                    _nest_exact_request(request)
        case "policy/v1beta1", _, {"selector": dict(selector)} if not any(selector.values()):
            del manifest["spec"]["selector"]  # it selected no pod, and in v1 would select all
        case _, _, {"template": {"metadata": {"labels": dict(labels)}}} if successor == "apps/v1":
            manifest["spec"].setdefault("selector", {"matchLabels": dict(labels)})
    return True


def _nest_exact_request(request: Manifest) -> None:
    """In v1beta1 its fields stand beside `firstAvailable`, which comes with an empty class."""
    exactly = {key: request.pop(key) for key in [*request] if key not in ("name", "firstAvailable")}
    if exactly.get("deviceClassName"):
        request["exactly"] = exactly
