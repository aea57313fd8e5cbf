"""The fields that built-in workloads and operators' workloads share, with their limits."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from pyscheduler.config.syntax import Steps
from pyscheduler.framework import Fields, LabelSelector, storage
from pyscheduler.model import ObjectMeta
from pyscheduler.model.podspec import PodSpec
from pyscheduler.offline.world.memory_cluster import Manifest

MAX_COPIES = 1_000_000
Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COPIES)]


class Template(Fields):
    spec: PodSpec
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)


class _Ordinals(Fields):
    start: int = 0


class ControllerSpec(Fields):
    template: Template
    replicas: Count = 1


class WorkloadSpec(ControllerSpec):
    selector: LabelSelector | None = None
    parallelism: Count = 1
    completions: Annotated[int, msgspec.Meta(ge=0)] | None = None
    suspend: bool = False
    ordinals: _Ordinals = _Ordinals()
    volume_claim_templates: tuple[storage.PersistentVolumeClaim, ...] = ()


class JobTemplate(Fields):
    spec: WorkloadSpec
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)


class Condition(Fields):
    type: str
    status: str


def pod_templates(value: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Manifest]]:
    """All that are within a workload, each with its path."""
    match value:
        case {"spec": {"containers": _}}:
            yield steps, value
        case dict() | list():
            for step, child in value.items() if isinstance(value, dict) else enumerate(value):
                yield from pod_templates(child, (*steps, step))
