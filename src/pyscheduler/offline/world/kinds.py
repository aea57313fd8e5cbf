"""The kinds that a simulation reads itself, beside those that the configured plugins watch."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from pyscheduler.framework import NODES, PODS, ApiObject, Fields, Resource, storage
from pyscheduler.model.podspec import Toleration
from pyscheduler.model.quantity import Quantity
from pyscheduler.model.succeeded import SUCCEEDED_PODS
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.operator_kinds import OPERATED
from pyscheduler.offline.world.templates import Condition, ControllerSpec, JobTemplate, WorkloadSpec
from pyscheduler.plugins.capacity_scheduling.quotas import ELASTIC_QUOTAS
from pyscheduler.plugins.coscheduling.groups import POD_GROUPS
from pyscheduler.plugins.dynamic_resources.objects import (
    DEVICE_CLASSES,
    DEVICE_TAINT_RULES,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    ResourceClaimSpec,
)
from pyscheduler.plugins.fair_share.objects import QUEUE_RESOURCES
from pyscheduler.plugins.numa.topology import TOPOLOGIES


class _Controller(ApiObject):
    spec: ControllerSpec


class _WorkloadStatus(Fields):
    succeeded: int = 0
    completed_indexes: str = ""
    conditions: tuple[Condition, ...] = ()


class _Workload(ApiObject):
    spec: WorkloadSpec
    status: _WorkloadStatus = _WorkloadStatus()


class _CronJobSpec(Fields):
    job_template: JobTemplate
    suspend: bool = False


class _CronJob(ApiObject):
    spec: _CronJobSpec


class _PriorityClass(ApiObject):
    value: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)] = 0
    global_default: bool = False
    preemption_policy: str = ""


class _Limit(Fields):
    type: str
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}


class _Limits(Fields):
    limits: tuple[_Limit, ...] = ()


class _LimitRange(ApiObject):
    spec: _Limits = _Limits()


class _Overhead(Fields):
    pod_fixed: dict[str, Quantity] = {}


class _Scheduling(Fields):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class _RuntimeClass(ApiObject):
    overhead: _Overhead | None = None
    scheduling: _Scheduling | None = None


class _ClaimTemplateSpec(Fields):
    spec: ResourceClaimSpec


class _ClaimTemplate(ApiObject):
    spec: _ClaimTemplateSpec


CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs", _CronJob.from_json)

WORKLOADS: tuple[Resource[Any], ...] = (
    Resource("apps/v1", "Deployment", "deployments", _Workload.from_json),
    Resource("apps/v1", "ReplicaSet", "replicasets", _Workload.from_json),
    Resource("apps/v1", "StatefulSet", "statefulsets", _Workload.from_json),
    Resource("apps/v1", "DaemonSet", "daemonsets", _Workload.from_json),
    Resource("batch/v1", "Job", "jobs", _Workload.from_json),
    CRON_JOBS,
    Resource("v1", "ReplicationController", "replicationcontrollers", _Controller.from_json),
    *OPERATED,
)

ADMISSION: tuple[Resource[Any], ...] = (
    Resource(
        "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", _PriorityClass.from_json, False
    ),
    Resource("v1", "LimitRange", "limitranges", _LimitRange.from_json),
    Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", _RuntimeClass.from_json, False),
)
"""What `PodDefaults` reads."""

NEEDED: tuple[Resource[Any], ...] = (
    NODES,
    PODS,
    Resource("v1", "Namespace", "namespaces", ApiObject.from_json, namespaced=False),
    *ADMISSION,
    *WORKLOADS,
    storage.STORAGE_CLASSES,
    storage.PERSISTENT_VOLUMES,
    storage.PERSISTENT_VOLUME_CLAIMS,
    storage.CSI_NODES,
    Resource(
        "resource.k8s.io/v1",
        "ResourceClaimTemplate",
        "resourceclaimtemplates",
        _ClaimTemplate.from_json,
    ),
)

_WATCHED_IF_ENABLED: tuple[Resource[Any], ...] = (
    *POD_GROUPS,
    *ELASTIC_QUOTAS,
    *QUEUE_RESOURCES,
    TOPOLOGIES,
    DEVICE_CLASSES,
    RESOURCE_SLICES,
    RESOURCE_CLAIMS,
    *DEVICE_TAINT_RULES,
    SUCCEEDED_PODS,
)

OPTIONAL: tuple[Resource[Any], ...] = tuple(
    replace(resource, decode=ApiObject.from_json) for resource in _WATCHED_IF_ENABLED
)
"""A snapshot keeps these too, for plugins that were off when it was made.

None equals a plugin's own `Resource`, so a kind that an enabled plugin needs can be told apart.
"""


def type_of(manifest: Manifest) -> tuple[str, str]:
    return manifest["apiVersion"], manifest["kind"]


def has_succeeded(manifest: Manifest) -> bool:
    return (
        type_of(manifest) == ("v1", "Pod")
        and manifest.get("status", {}).get("phase") == "Succeeded"
    )


def has_condition(manifest: Manifest, *types: str) -> bool:
    conditions = manifest.get("status", {}).get("conditions", ())
    return any(each["type"] in types and each["status"] == "True" for each in conditions)


def scheduled_condition(pod: Manifest) -> Manifest:
    """Empty if it has none."""
    conditions = pod.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


def name_of(manifest: Manifest) -> str:
    return _metadata(manifest, "name") or _metadata(manifest, "generateName")


def namespace_of(manifest: Manifest) -> str:
    return _metadata(manifest, "namespace")


def uid_of(manifest: Manifest) -> str:
    """Only an object that comes from a cluster has one."""
    return _metadata(manifest, "uid")


def _metadata(manifest: Manifest, field: str) -> str:
    """For objects of any kind. Those that nothing reads are unchecked."""
    metadata = manifest.get("metadata")
    return str(metadata.get(field, "")) if isinstance(metadata, dict) else ""


def by_type(resources: Iterable[Resource[Any]]) -> dict[tuple[str, str], list[Resource[Any]]]:
    """Several plugins may each read one kind in their own way."""
    found: dict[tuple[str, str], list[Resource[Any]]] = {}
    for resource in dict.fromkeys(resources):
        found.setdefault((resource.api_version, resource.kind), []).append(resource)
    return found
