"""One model of a gang, and the readers for each API that describes one."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from pyscheduler.framework import ApiObject, Fields, Handle, Pod, Quantity, Resource, amount_of


class GroupRef(NamedTuple):
    """How a pod names its group."""

    api_group: str
    key: str


class Gang(NamedTuple):
    name: str
    uid: str
    created: datetime | None
    min_member: int
    min_resources: dict[str, int]
    timeout: float | None
    unsupported: str
    """A field that asks for something that is not implemented."""


class _Minimum(Fields):
    min_count: int = 1


class _Policy(Fields):
    gang: _Minimum = _Minimum()


class _Spec(Fields):
    """The fields of all the APIs, which do not clash."""

    min_member: int = 1
    min_resources: dict[str, Quantity] | None = None
    schedule_timeout_seconds: int | None = None
    scheduling_policy: _Policy = _Policy()
    scheduling_constraints: dict[str, Any] | None = None
    resource_claims: list[Any] | None = None
    parent_composite_pod_group_name: str | None = None


class PodGroup(ApiObject):
    spec: _Spec = msgspec.field(default_factory=_Spec)

    @property
    def gang(self) -> Gang:
        unsupported = {
            "schedulingConstraints": self.spec.scheduling_constraints,
            "resourceClaims": self.spec.resource_claims,
            "parentCompositePodGroupName": self.spec.parent_composite_pod_group_name,
        }
        return Gang(
            self.name,
            self.metadata.uid,
            self.metadata.creation_timestamp,
            max(self.spec.min_member, self.spec.scheduling_policy.gang.min_count),
            {name: amount_of(name, each) for name, each in (self.spec.min_resources or {}).items()},
            self.spec.schedule_timeout_seconds or None,
            next((field for field, value in unsupported.items() if value), ""),
        )


POD_GROUPS = [
    Resource(api_version, "PodGroup", "podgroups", PodGroup.from_json)
    for api_version in (
        "scheduling.x-k8s.io/v1alpha1",
        "scheduling.sigs.k8s.io/v1alpha1",
        "scheduling.volcano.sh/v1beta1",
        "scheduling.k8s.io/v1alpha2",
        "scheduling.k8s.io/v1beta1",
    )
]


def group_of(pod: Pod) -> GroupRef | None:
    labels, annotations = pod.labels, pod.annotations
    if name := labels.get("scheduling.x-k8s.io/pod-group"):
        api_group = "scheduling.x-k8s.io"
    elif name := labels.get("pod-group.scheduling.sigs.k8s.io"):
        api_group = "scheduling.sigs.k8s.io"
    elif name := (
        annotations.get("scheduling.k8s.io/group-name")
        or annotations.get("scheduling.volcano.sh/group-name")
    ):
        api_group = "scheduling.volcano.sh"
    elif pod.spec.scheduling_group is not None:
        api_group, name = "scheduling.k8s.io", pod.spec.scheduling_group.get("podGroupName", "")
    else:
        return None
    return GroupRef(api_group, f"{pod.namespace}/{name}")


class Groups:
    def __init__(self, handle: Handle, on_change: Callable[[GroupRef, bool], None]) -> None:
        self._on_change = on_change
        self._stores: dict[str, list[Mapping[str, PodGroup]]] = {}
        for resource in POD_GROUPS:
            store = handle.watch(resource, self._listener(resource))
            self._stores.setdefault(resource.group, []).append(store)

    def get(self, ref: GroupRef) -> Gang | None:
        for store in self._stores[ref.api_group]:
            if group := store.get(ref.key):
                return group.gang
        return None

    def _listener(self, resource: Resource[Any]) -> Callable[[Any, Any], None]:
        def changed(old: PodGroup | None, new: PodGroup | None) -> None:
            if (group := new or old) and differs(old, new):
                self._on_change(GroupRef(resource.group, group.key), new is None)

        return changed


def differs(old: PodGroup | None, new: PodGroup | None) -> bool:
    """False for a change of status."""
    return old is None or new is None or old.spec != new.spec
