"""The PodGroups of each API, and how a pod names one."""

from typing import Any, NamedTuple

import msgspec

from pyscheduler.framework import ApiObject, Fields, Pod, Quantity, Resource, amount_of
from pyscheduler.plugins.coscheduling.topology import Ask

NATIVE_API_GROUP = "scheduling.k8s.io"
_TASK = "volcano.sh/task-spec"
_NODE_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pods")
_QUOTA_ONLY = ("limits.", "count/")


class GroupRef(NamedTuple):
    """How a pod names its group."""

    api_group: str
    key: str

    def __str__(self) -> str:
        return f"{self.key}.{self.api_group}"


class _Minimum(Fields):
    min_count: int = 1


class _Policy(Fields):
    gang: _Minimum = _Minimum()


class _Topology(Fields):
    key: str = ""


class _Constraints(Fields):
    topology: list[_Topology] | None = None


class _NetworkTopology(Fields):
    """Volcano's, whose tiers are HyperNodes and not labels."""

    mode: str = "hard"


class _SubGroup(Fields):
    network_topology: _NetworkTopology | None = None


class _Spec(Fields):
    """The fields of all the APIs, which do not clash."""

    queue: str = ""
    min_member: int = 1
    min_task_member: dict[str, int] | None = None
    min_resources: dict[str, Quantity] | None = None
    schedule_timeout_seconds: int | None = None
    scheduling_policy: _Policy = _Policy()
    scheduling_constraints: _Constraints | None = None
    network_topology: _NetworkTopology | None = None
    sub_group_policy: list[_SubGroup] | None = None
    resource_claims: list[Any] | None = None
    parent_composite_pod_group_name: str | None = None
    disruption_mode: str | dict[str, Any] | None = None
    priority: int | None = None
    preemption_policy: str | None = None


class PodGroup(ApiObject):
    spec: _Spec = msgspec.field(default_factory=_Spec)

    @property
    def min_members(self) -> int:
        return max(self.spec.min_member, self.spec.scheduling_policy.gang.min_count)

    @property
    def min_tasks(self) -> dict[str, int]:
        """Volcano fills in each task's replicas, and ignores them if `minMember` asks for fewer."""
        tasks = self.spec.min_task_member or {}
        return tasks if sum(tasks.values()) <= self.spec.min_member else {}

    @property
    def min_resources(self) -> dict[str, int]:
        """Volcano's controller writes them as the keys of a ResourceQuota."""
        amounts: dict[str, int] = {}
        for key, quantity in (self.spec.min_resources or {}).items():
            name = "pods" if key == "count/pods" else key.removeprefix("requests.")
            if _is_of_nodes(name):
                amounts[name] = max(amount_of(name, quantity), amounts.get(name, 0))
        return amounts

    @property
    def topology(self) -> Ask:
        constraints = self.spec.scheduling_constraints
        return Ask(frozenset(each.key for each in (constraints and constraints.topology) or ()))

    @property
    def problem(self) -> str:
        parts = self.spec.sub_group_policy or ()
        unsupported = {
            "hard networkTopology": _is_hard(self.spec.network_topology),
            "subGroupPolicy with a hard networkTopology": any(
                _is_hard(each.network_topology) for each in parts
            ),
            "resourceClaims": self.spec.resource_claims,
            "parentCompositePodGroupName": self.spec.parent_composite_pod_group_name,
        }
        field = next((field for field, value in unsupported.items() if value), None)
        return f"a PodGroup's {field} is not supported" if field else ""


class _Status(Fields):
    conditions: list[dict[str, Any]] | None = None
    """Whole, since others' conditions are written back."""


class NativePodGroup(PodGroup):
    status: _Status = _Status()


def _resource(api_version: str, kind: type[PodGroup] = PodGroup) -> Resource[PodGroup]:
    return Resource(api_version, "PodGroup", "podgroups", kind.from_json)


NATIVE_OF_1_36 = _resource(f"{NATIVE_API_GROUP}/v1alpha2", NativePodGroup)
POD_GROUPS = [
    _resource("scheduling.x-k8s.io/v1alpha1"),
    _resource("scheduling.sigs.k8s.io/v1alpha1"),
    _resource("scheduling.volcano.sh/v1beta1"),
    _resource(f"{NATIVE_API_GROUP}/v1beta1", NativePodGroup),
    _resource(f"{NATIVE_API_GROUP}/v1alpha3", NativePodGroup),
    NATIVE_OF_1_36,
]
"""A server may show one object in several versions. The first of those is read."""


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
        api_group, name = NATIVE_API_GROUP, pod.spec.scheduling_group.get("podGroupName", "")
    else:
        return None
    return GroupRef(api_group, f"{pod.namespace}/{name}")


def group_keys(pod: Pod) -> list[str]:
    """For a `ClusterEvent`'s `concerns`."""
    return [ref.key] if (ref := group_of(pod)) else []


def task_of(pod: Pod) -> str:
    return pod.annotations.get(_TASK) or pod.labels.get(_TASK, "")


def _is_hard(topology: _NetworkTopology | None) -> bool:
    return topology is not None and topology.mode != "soft"


def _is_of_nodes(name: str) -> bool:
    is_extended = "/" in name and not name.startswith(_QUOTA_ONLY) and ".storageclass." not in name
    return is_extended or name in _NODE_RESOURCES or name.startswith("hugepages-")


def differs(old: PodGroup | None, new: PodGroup | None) -> bool:
    """False for a change of status."""
    return old is None or new is None or _gist(old) != _gist(new)


def _gist(group: PodGroup) -> tuple[object, ...]:
    return group.spec, group.metadata.uid, Ask.of(group.annotations)
