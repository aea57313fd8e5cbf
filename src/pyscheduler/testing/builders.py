"""Manifests for tests. They are plain dicts, which a real API server accepts too."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyscheduler.model.node import HOSTNAME_LABEL, ZONE_LABEL
from pyscheduler.model.quantity import Quantity

Manifest = dict[str, Any]


def make_node(
    name: str,
    *,
    cpu: Quantity = 4,
    memory: Quantity = "16Gi",
    pods: int = 110,
    resources: Mapping[str, Quantity] | None = None,
    zone: str | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    taints: Sequence[str] = (),
    unschedulable: bool = False,
    images: Mapping[str, int] | None = None,
) -> Manifest:
    """Taints are written as for kubectl: `key=value:NoSchedule`. `images` maps names to bytes."""
    allocatable = _quantities({"cpu": cpu, "memory": memory, "pods": pods, **(resources or {})})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                HOSTNAME_LABEL: name,
                **({ZONE_LABEL: zone} if zone else {}),
                **(labels or {}),
            },
            "annotations": dict(annotations or {}),
        },
        "spec": {"taints": [_taint(taint) for taint in taints], "unschedulable": unschedulable},
        "status": {
            "capacity": allocatable,
            "allocatable": dict(allocatable),
            "images": [
                {"names": [name], "sizeBytes": size} for name, size in (images or {}).items()
            ],
        },
    }


def make_pod(
    name: str,
    *,
    cpu: Quantity | None = None,
    memory: Quantity | None = None,
    resources: Mapping[str, Quantity] | None = None,
    namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    node: str | None = None,
    image: str = "registry.k8s.io/pause:3.10",
    **spec: Any,
) -> Manifest:
    """A pod of one container. With `node` it is already bound there.

    Other keywords are fields of its spec, as the API spells them: `nodeSelector={...}`.
    """
    limits = _quantities(resources or {})  # the API server requires them of extended resources
    requests = _quantities({"cpu": cpu, "memory": memory}) | limits
    container = {
        "name": "main",
        "image": image,
        "resources": {"requests": requests, "limits": limits},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels or {}),
            "annotations": dict(annotations or {}),
        },
        "spec": {
            "schedulerName": "pyscheduler",
            "containers": [container],
            **({"nodeName": node} if node else {}),
            **spec,
        },
    }


def _quantities(amounts: Mapping[str, Quantity | None]) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items() if amount is not None}


def _taint(text: str) -> dict[str, str]:
    key_and_value, _, effect = text.partition(":")
    key, _, value = key_and_value.partition("=")
    return {"key": key, "value": value, "effect": effect or "NoSchedule"}
