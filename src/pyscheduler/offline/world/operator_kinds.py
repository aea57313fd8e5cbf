"""The kinds that `operators.py` stands in for, with the types of the fields that it reads."""

from collections import Counter
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal

import msgspec

from pyscheduler.config.errors import quote
from pyscheduler.framework import ApiObject, Fields, Quantity, Resource, storage
from pyscheduler.model.storage import ClaimSpec
from pyscheduler.offline.world.templates import (
    MAX_COPIES,
    Condition,
    ControllerSpec,
    Count,
    JobTemplate,
    Template,
)

_Positive = Annotated[int, msgspec.Meta(ge=1, le=MAX_COPIES)]
_FEW = msgspec.Meta(min_length=1, max_length=8)
_MANY = msgspec.Meta(max_length=1000)


def _limit(pods: Iterable[int]) -> None:
    if (total := sum(pods)) > MAX_COPIES:
        raise ValueError(f"it makes {total:,} pods, and a workload may have {MAX_COPIES:,}")


def _check_names(parts: Sequence[tuple[str, Sequence[str]]]) -> None:
    """Each name comes with those that it depends on."""
    names = Counter(name for name, _ in parts)
    for name, awaited in parts:
        if names[name] > 1:
            raise ValueError(f"the name {quote(name)} is used {names[name]} times")
        if unknown := set(awaited).difference(names):
            raise ValueError(f"{quote(name)} depends on {quote(min(unknown))}, which is not there")
    try:
        TopologicalSorter(dict(parts)).prepare()
    except CycleError as error:
        raise ValueError(f"{quote(error.args[1][0])} depends on itself") from None


class _Succeeded(Fields):
    succeeded: int = 0


class _Status(Fields):
    conditions: tuple[Condition, ...] = ()
    restarts: int = 0
    replica_statuses: dict[str, _Succeeded] = {}


class _Dependency(Fields):
    name: str


class _ReplicatedJob(Fields):
    name: str
    template: JobTemplate
    replicas: Count = 1
    depends_on: tuple[_Dependency, ...] = ()


class _StartupPolicy(Fields):
    startup_policy_order: Literal["AnyOrder", "InOrder"] = "AnyOrder"


class _JobSetSpec(Fields):
    replicated_jobs: Annotated[tuple[_ReplicatedJob, ...], _MANY]
    startup_policy: _StartupPolicy = _StartupPolicy()
    suspend: bool = False

    def __post_init__(self) -> None:
        jobs = self.replicated_jobs
        _check_names([(job.name, [each.name for each in job.depends_on]) for job in jobs])
        _limit(job.replicas * max(job.template.spec.parallelism, 1) for job in jobs)


class _JobSet(ApiObject):
    spec: _JobSetSpec
    status: _Status = _Status()


class _Group(Fields):
    worker_template: Template
    leader_template: Template | None = None
    size: _Positive = 1
    volume_claim_templates: tuple[storage.PersistentVolumeClaim, ...] = ()


class _LeaderWorkerSetSpec(Fields):
    leader_worker_template: _Group
    replicas: Count = 1
    startup_policy: Literal["LeaderCreated", "LeaderReady"] = "LeaderCreated"

    def __post_init__(self) -> None:
        _limit([self.replicas * self.leader_worker_template.size])


class _LeaderWorkerSet(ApiObject):
    spec: _LeaderWorkerSetSpec


class _RunPolicy(Fields):
    suspend: bool = False


class _PyTorchJobSpec(Fields):
    pytorch_replica_specs: Annotated[dict[str, ControllerSpec], _FEW]
    run_policy: _RunPolicy = _RunPolicy()

    def __post_init__(self) -> None:
        _limit(each.replicas for each in self.pytorch_replica_specs.values())


class _PyTorchJob(ApiObject):
    spec: _PyTorchJobSpec
    status: _Status = _Status()


class _MpiReplicaSpecs(Fields, rename="pascal", forbid_unknown_fields=True):
    launcher: ControllerSpec
    worker: ControllerSpec | None = None


class _MpiJobSpec(Fields):
    mpi_replica_specs: _MpiReplicaSpecs
    run_policy: _RunPolicy = _RunPolicy()
    launcher_creation_policy: Literal["", "AtStartup", "WaitForWorkersReady"] = ""
    run_launcher_as_worker: bool = False

    def __post_init__(self) -> None:
        worker = self.mpi_replica_specs.worker
        _limit([1, worker.replicas if worker else 0])


class _MpiJob(ApiObject):
    spec: _MpiJobSpec
    status: _Status = _Status()


class _HeadGroup(Fields):
    template: Template
    labels: dict[str, str] = {}


class _WorkerGroup(_HeadGroup, kw_only=True):
    group_name: str
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Annotated[int, msgspec.Meta(ge=0)] = MAX_COPIES
    num_of_hosts: Count = 1
    suspend: bool = False


class _Resources(Fields):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class _Autoscaler(Fields):
    resources: _Resources | None = None


class _RayClusterSpec(Fields):
    head_group_spec: _HeadGroup
    worker_group_specs: Annotated[tuple[_WorkerGroup, ...], _MANY] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _Autoscaler = _Autoscaler()
    suspend: bool = False

    def __post_init__(self) -> None:
        groups = self.worker_group_specs
        _check_names([(group.group_name, ()) for group in groups])
        _limit(max(group.replicas, group.min_replicas) * group.num_of_hosts for group in groups)


class _RayCluster(ApiObject):
    spec: _RayClusterSpec
    status: _Status = _Status()


class _DependsOn(Fields):
    name: tuple[str, ...] = ()


class _Task(Fields):
    template: Template
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    depends_on: _DependsOn = _DependsOn()


class _Volume(Fields):
    volume_claim_name: str = ""
    volume_claim: ClaimSpec | None = None


class _NetworkTopology(Fields):
    mode: str = "hard"


class _VolcanoJobSpec(Fields):
    tasks: Annotated[tuple[_Task, ...], _MANY]
    min_available: Count = 0
    queue: str = ""
    scheduler_name: str = ""
    priority_class_name: str = ""
    volumes: tuple[_Volume, ...] = ()
    network_topology: _NetworkTopology | None = None

    def __post_init__(self) -> None:
        tasks = enumerate(self.tasks)
        _check_names([(task.name or f"default{i}", task.depends_on.name) for i, task in tasks])
        total = sum(task.replicas for task in self.tasks)
        _limit([total])
        if self.min_available > total:
            raise ValueError(f"minAvailable is {self.min_available}, but it has {total} replicas")


class _State(Fields):
    phase: str = ""


class _TaskState(Fields):
    phase: dict[str, int] = {}


class _VolcanoStatus(Fields):
    state: _State = _State()
    task_status_count: dict[str, _TaskState] = {}


class _VolcanoJob(ApiObject):
    spec: _VolcanoJobSpec
    status: _VolcanoStatus = _VolcanoStatus()


JOB_SETS = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", _JobSet.from_json)
LEADER_WORKER_SETS = Resource(
    "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", _LeaderWorkerSet.from_json
)
PYTORCH_JOBS = Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs", _PyTorchJob.from_json)
MPI_JOBS = Resource("kubeflow.org/v2beta1", "MPIJob", "mpijobs", _MpiJob.from_json)
RAY_CLUSTERS = Resource("ray.io/v1", "RayCluster", "rayclusters", _RayCluster.from_json)
VOLCANO_JOBS = Resource("batch.volcano.sh/v1alpha1", "Job", "jobs", _VolcanoJob.from_json)

OPERATED: tuple[Resource[Any], ...] = (
    *(JOB_SETS, LEADER_WORKER_SETS, PYTORCH_JOBS),
    *(MPI_JOBS, RAY_CLUSTERS, VOLCANO_JOBS),
)
