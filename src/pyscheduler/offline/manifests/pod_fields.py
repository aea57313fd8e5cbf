"""The types of a pod's fields that the stand-ins read, but the scheduler skips or trusts."""

from collections.abc import Callable
from typing import Annotated

import msgspec

from pyscheduler.framework import Fields
from pyscheduler.model import ObjectMeta
from pyscheduler.model.storage import ClaimSpec
from pyscheduler.offline.world.kinds import CRON_JOBS, WORKLOADS
from pyscheduler.offline.world.operator_kinds import OPERATED


class _Port(Fields):
    container_port: int = 0


class _Container(Fields):
    ports: tuple[_Port, ...] = ()


class _ClaimTemplate(Fields):
    spec: ClaimSpec
    metadata: ObjectMeta | None = None


class _Ephemeral(Fields):
    volume_claim_template: _ClaimTemplate


class _Volume(Fields):
    ephemeral: _Ephemeral | None = None


class _Term(Fields):
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class _WeightedTerm(Fields):
    pod_affinity_term: _Term


class _Terms(Fields):
    required_during_scheduling_ignored_during_execution: tuple[_Term, ...] = ()
    preferred_during_scheduling_ignored_during_execution: tuple[_WeightedTerm, ...] = ()


class _Affinity(Fields):
    pod_affinity: _Terms | None = None
    pod_anti_affinity: _Terms | None = None


class _Spec(Fields):
    priority: Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)] = 0
    priority_class_name: str = ""
    runtime_class_name: str = ""
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    affinity: _Affinity | None = None
    topology_spread_constraints: tuple[_Term, ...] = ()


class _RequestMapping(Fields):
    resource_name: str


class _ExtendedClaim(Fields):
    resource_claim_name: str = ""
    request_mappings: tuple[_RequestMapping, ...] = ()


class _Status(Fields):
    extended_resource_claim_status: _ExtendedClaim | None = None


class _Pod(Fields):
    spec: _Spec
    status: _Status | None = None


class _WorkloadSpec(Fields):
    template: _Pod


class _Workload(Fields):
    spec: _WorkloadSpec


class _CronJobSpec(Fields):
    job_template: _Workload


class _CronJob(Fields):
    spec: _CronJobSpec


decode_pod = msgspec.json.Decoder(_Pod).decode
"""Also for a template."""

DECODERS: dict[tuple[str, str], Callable[[bytes], object]] = {
    ("v1", "Pod"): decode_pod,
    **{
        (each.api_version, each.kind): msgspec.json.Decoder(_Workload).decode
        for each in WORKLOADS
        if each not in OPERATED
    },
    (CRON_JOBS.api_version, CRON_JOBS.kind): msgspec.json.Decoder(_CronJob).decode,
}
"""By API version and kind."""
