"""Pods."""

from typing import Any, Self

import msgspec

from pyscheduler.model.meta import ApiObject, Resource
from pyscheduler.model.podspec import PodSpec, PodStatus
from pyscheduler.model.requests import pod_requests

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class _PodFields(ApiObject):
    spec: PodSpec
    status: PodStatus = PodStatus()


_decode = msgspec.json.Decoder(_PodFields).decode


class Pod:
    """A Pod object. Treat it as read-only."""

    __slots__ = (
        "_json",
        "labels",
        "metadata",
        "name",
        "namespace",
        "non_zero_requests",
        "requests",
        "spec",
        "status",
        "uid",
    )

    def __init__(self, json: bytes) -> None:
        fields = _decode(json)
        self.metadata = metadata = fields.metadata
        self.name = metadata.name
        self.namespace = metadata.namespace
        self.uid = metadata.uid
        self.labels = metadata.labels
        self.spec = spec = fields.spec
        self.status = status = fields.status
        self.requests = pod_requests(spec, status)
        """Effective requests: millicores for `cpu`, whole units for the rest."""
        self.non_zero_requests = (
            self.requests
            if _states_all(spec, status)
            else pod_requests(spec, status, non_zero=True)
        )
        """As `requests`, with scoring's defaults for containers that state no CPU or memory."""
        # Placed pods are the bulk of a cluster, so they keep only what has been decoded.
        self._json = None if spec.node_name else json
        if spec.node_name:
            metadata.annotations.pop(_LAST_APPLIED, None)

    @classmethod
    def from_dict(cls, manifest: dict[str, Any]) -> Self:
        return cls(msgspec.json.encode(manifest))

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def priority(self) -> int:
        return self.spec.priority

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def raw(self) -> dict[str, Any]:
        """The object as plain data, parsed on each use.

        A pending pod has every field. A placed pod has those in `metadata`, `spec` and `status`.
        """
        return msgspec.json.decode(self.json, type=dict[str, Any])

    @property
    def json(self) -> bytes:
        """The same as `raw`, unparsed."""
        return self._json or msgspec.json.encode(
            _PodFields(metadata=self.metadata, spec=self.spec, status=self.status)
        )

    def placed_on(self, node_name: str) -> "Pod":
        """A copy of this pod as it would be if it were bound to that node."""
        placed = Pod.__new__(Pod)
        for name in Pod.__slots__:
            setattr(placed, name, getattr(self, name))
        placed.spec = msgspec.structs.replace(self.spec, node_name=node_name)
        return placed

    def __repr__(self) -> str:
        return f"Pod({self.key})"


def _states_all(spec: PodSpec, status: PodStatus) -> bool:
    """Whether scoring's defaults are sure to change nothing."""
    if status.condition("PodResizePending"):
        return False
    return all(
        "cpu" in container.resources.requests and "memory" in container.resources.requests
        for container in (*spec.containers, *spec.init_containers)
    )


PODS = Resource(
    "v1", "Pod", "pods", Pod, field_selector="status.phase!=Succeeded,status.phase!=Failed"
)
