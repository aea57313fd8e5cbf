"""Pods."""

from copy import copy
from typing import Any, Self
from weakref import ref

import msgspec

from pyscheduler.model import siblings
from pyscheduler.model.meta import ApiObject, Resource
from pyscheduler.model.podspec import PodSpec, PodStatus
from pyscheduler.model.requests import is_at_rest, pod_requests, requests_by_totals, resized_alike
from pyscheduler.model.versions import Behaviour, KubernetesVersion

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_STAND_IN = "+replacement"  # which is in no UID that an API server makes


class _PodFields(ApiObject):
    spec: PodSpec
    status: PodStatus = PodStatus()


_decode = msgspec.json.Decoder(_PodFields).decode

_MAX_FAMILIES = 1024
_latest_of_family: dict[tuple[str, str], "ref[Pod]"] = {}
"""Weak, so that a deleted pod's memory comes back."""


class Pod:
    """A Pod object. Treat it as read-only."""

    __slots__ = (
        "__weakref__",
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

    requests: dict[str, int]
    """Effective requests: millicores for `cpu`, whole units for the rest."""
    non_zero_requests: dict[str, int]
    """As `requests`, with scoring's defaults for containers that state no CPU or memory."""

    def __init__(self, json: bytes) -> None:
        fields = _decode(json)
        self.metadata, self.spec, self.status = fields.metadata, fields.spec, fields.status
        if self.spec.node_name:
            # Placed pods are the bulk of a cluster, so they keep as little as they can.
            self._json = None
            self.metadata.annotations.pop(_LAST_APPLIED, None)
        else:
            self._json = json
        self._share_with_a_sibling()
        self.name = self.metadata.name
        self.namespace = self.metadata.namespace
        self.uid = self.metadata.uid
        self.labels = self.metadata.labels

    def _sum_requests(self) -> None:
        spec, status = self.spec, self.status
        self.requests = self.non_zero_requests = pod_requests(spec, status)
        if not _states_all(spec, status):
            self.non_zero_requests = pod_requests(spec, status, non_zero=True)

    def _share_with_a_sibling(self) -> None:
        family = siblings.family(self.metadata)
        latest = _latest_of_family.get(family)
        sibling = latest() if latest else None
        spec = siblings.shared_spec(self.spec, sibling.spec) if sibling else None
        if sibling and spec:
            self.spec = spec
            siblings.share_metadata(self.metadata, sibling.metadata)
            if self.status == sibling.status:
                self.status = sibling.status
            else:
                siblings.share_status(self.status, sibling.status)
        if sibling and spec and resized_alike(self.status, sibling.status):
            self.requests, self.non_zero_requests = sibling.requests, sibling.non_zero_requests
        else:
            self._sum_requests()
        if len(_latest_of_family) >= _MAX_FAMILIES:
            _latest_of_family.clear()
        _latest_of_family[family] = ref(self)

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
        placed._json, placed.metadata, placed.status = self._json, self.metadata, self.status
        placed.name, placed.namespace, placed.uid = self.name, self.namespace, self.uid
        placed.labels = self.labels
        placed.requests, placed.non_zero_requests = self.requests, self.non_zero_requests
        placed.spec = msgspec.structs.replace(self.spec, node_name=node_name)
        return placed

    def stand_in(self) -> "Pod":
        """The pod that its controller would make in its place, under its name and another UID."""
        pod = self.placed_on("")
        pod._json, pod.uid = None, self.uid + _STAND_IN
        pod.metadata = msgspec.structs.replace(self.metadata, uid=pod.uid)
        pod.status = PodStatus(resource_claim_statuses=self.status.resource_claim_statuses)
        return pod

    @property
    def is_stand_in(self) -> bool:
        """Whether it only plays the part of a moved pod's replacement."""
        return self.uid.endswith(_STAND_IN)

    def following(self, version: KubernetesVersion) -> "Pod":
        """With the requests that that release counts. It is a copy only during a resize.

        A pod is decoded with those of the oldest release, and the engine asks this as it arrives.
        """
        spec, status = self.spec, self.status
        by_totals = version.has(Behaviour.RESIZE_BY_POD_TOTALS)
        if not by_totals or is_at_rest(spec, status, self.requests):
            return self
        resized = copy(self)
        resized.requests = requests_by_totals(spec, status)
        resized.non_zero_requests = requests_by_totals(spec, status, non_zero=True)
        return resized

    def with_priority(self, priority: int) -> "Pod":
        ranked = copy(self)
        ranked.spec = msgspec.structs.replace(self.spec, priority=priority)
        return ranked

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
