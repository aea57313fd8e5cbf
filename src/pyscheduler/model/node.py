"""Nodes and their taints."""

from typing import Any, Self

import msgspec

from pyscheduler.model.meta import ApiObject, Fields, Resource
from pyscheduler.model.quantity import MAX_AMOUNT, Quantity, nano_units, scheduling_amount

HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
REGION_LABEL = "topology.kubernetes.io/region"


class Taint(Fields):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Fields):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Fields):
    type: str
    status: str = ""


class ContainerImage(Fields):
    names: tuple[str, ...] | None = None
    size_bytes: int = 0


class NodeStatus(Fields):
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[NodeCondition, ...] = ()
    images: tuple[ContainerImage, ...] = ()
    declared_features: tuple[str, ...] = ()


class _NodeFields(ApiObject):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)


_decode = msgspec.json.Decoder(_NodeFields).decode


class Node:
    """A Node object. Treat it as read-only."""

    __slots__ = ("_json", "allocatable", "labels", "metadata", "name", "spec", "status")

    def __init__(self, json: bytes) -> None:
        fields = _decode(json)
        self._json = json
        self.metadata = fields.metadata
        self.name = fields.metadata.name
        self.labels = fields.metadata.labels
        self.spec = fields.spec
        self.status = fields.status
        self.allocatable = {
            # One short of saturation, so that a saturated request fits nowhere.
            resource: min(scheduling_amount(resource, nano_units(quantity)), MAX_AMOUNT - 1)
            for resource, quantity in fields.status.allocatable.items()
        }
        """Millicores for `cpu`, whole units for the rest."""

    @classmethod
    def from_dict(cls, manifest: dict[str, Any]) -> Self:
        return cls(msgspec.json.encode(manifest))

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def json(self) -> bytes:
        """The whole object, as the API server sent it."""
        return self._json

    @property
    def raw(self) -> dict[str, Any]:
        """The whole object, for any field that is not decoded. It is parsed on each use."""
        return msgspec.json.decode(self._json, type=dict[str, Any])

    def __repr__(self) -> str:
        return f"Node({self.name})"


NODES = Resource("v1", "Node", "nodes", Node, namespaced=False)
