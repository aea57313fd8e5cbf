"""The kinds of job whose gangs can be inferred, and how many pods of each role they make."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from pyscheduler.framework import ApiObject, Fields, Quantity, Resource, amount_of
from pyscheduler.plugins.coscheduling import membership
from pyscheduler.plugins.coscheduling.membership import Membership

_KEPT_ANNOTATIONS = ("pyscheduler.io/", "kai.scheduler/")
_LWS_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"


class Role(NamedTuple):
    size: int
    is_late: bool = False
    """Its pods are made only once others are placed or run, so the gang cannot wait for them."""
    spare: int = 0
    """How many more pods than `size` it may have."""
    requests: Mapping[str, int] = {}
    """Of each pod of a late role, if it is to run beside the earlier ones."""


Roles = Mapping[str, Role]


class Owner(ApiObject):
    """The little that is kept of one, since every Job of the cluster is."""

    roles: Roles = {}
    ended: int = 0
    """How many of a Job's first pods have ended for good, by its status."""
    part_of: Membership | None = None
    """For a Job of a JobSet, that of its pods."""
    problem: str = ""

    def gist(self) -> object:
        """All that a gang depends on, but for `ended`."""
        return self.metadata.uid, self.roles, self.annotations, self.problem


# The fields that are read.


class _Resources(Fields):
    requests: dict[str, Quantity] | None = None
    limits: dict[str, Quantity] | None = None


class _Container(Fields):
    resources: _Resources | None = None


class _PodSpec(Fields):
    containers: tuple[_Container, ...] = ()


class _PodTemplate(Fields):
    spec: _PodSpec = _PodSpec()

    @property
    def requests(self) -> Counter[str]:
        """An estimate. Only in a pod does the API server copy limits to requests."""
        total = Counter[str]()
        for each in filter(None, (container.resources for container in self.spec.containers)):
            asked = (each.limits or {}) | (each.requests or {})
            total.update({name: amount_of(name, quantity) for name, quantity in asked.items()})
        return +total


class _JobSpec(Fields):
    parallelism: int = 1
    completions: int | None = None

    @property
    def size(self) -> int:
        limit = self.parallelism if self.completions is None else self.completions
        return min(self.parallelism, limit)


class _JobStatus(Fields):
    succeeded: int = 0
    failed_indexes: str = ""


class _Job(ApiObject):
    spec: _JobSpec = _JobSpec()
    status: _JobStatus = _JobStatus()

    @property
    def ended(self) -> int:
        if self.spec.completions is None and self.status.succeeded:
            return self.spec.size  # a work queue gets no more pods after its first success
        spans = (each.split("-") for each in self.status.failed_indexes.split(",") if each)
        failed = sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
        return min(self.status.succeeded + failed, self.spec.size)


class _TemplateMeta(Fields):
    annotations: dict[str, str] = {}


class _JobTemplateSpec(_JobSpec):
    template: _PodTemplate = _PodTemplate()


class _JobTemplate(Fields):
    metadata: _TemplateMeta = msgspec.field(default_factory=_TemplateMeta)
    spec: _JobTemplateSpec = _JobTemplateSpec()


class _Dependency(Fields):
    status: str = ""


class _ReplicatedJob(Fields):
    name: str = ""
    replicas: int = 1
    depends_on: list[_Dependency] = []
    template: _JobTemplate = msgspec.field(default_factory=_JobTemplate)


class _StartupPolicy(Fields):
    startup_policy_order: str = ""


class _JobSetSpec(Fields):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: _StartupPolicy = _StartupPolicy()


class _JobSet(ApiObject):
    spec: _JobSetSpec = _JobSetSpec()


class _GroupTemplate(Fields):
    size: int = 1
    worker_template: _PodTemplate = _PodTemplate()


class _LeaderWorkerSetSpec(Fields):
    leader_worker_template: _GroupTemplate = _GroupTemplate()
    startup_policy: str = ""


class _LeaderWorkerSet(ApiObject):
    spec: _LeaderWorkerSetSpec = _LeaderWorkerSetSpec()


class _Replicas(Fields):
    replicas: int | None = None


class _SchedulingPolicy(Fields):
    min_available: int = 0


class _RunPolicy(Fields):
    scheduling_policy: _SchedulingPolicy = _SchedulingPolicy()


class _ElasticPolicy(Fields):
    min_replicas: int = 0
    max_replicas: int = 0


class _KubeflowSpec(Fields):
    pytorch_replica_specs: dict[str, _Replicas] = {}
    mpi_replica_specs: dict[str, _Replicas] = {}
    run_policy: _RunPolicy = _RunPolicy()
    elastic_policy: _ElasticPolicy = _ElasticPolicy()
    launcher_creation_policy: str = ""


class _KubeflowJob(ApiObject):
    spec: _KubeflowSpec = msgspec.field(default_factory=_KubeflowSpec)


class _WorkerGroup(Fields):
    group_name: str = ""
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1
    suspend: bool = False


class _RayClusterSpec(Fields):
    worker_group_specs: tuple[_WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False


class _RayCluster(ApiObject):
    spec: _RayClusterSpec = _RayClusterSpec()


# The readers.


def _job(job: _Job) -> Roles:
    return {"": Role(job.spec.size)}


def _job_set(job_set: _JobSet) -> Roles:
    roles, in_order = {}, job_set.spec.startup_policy.startup_policy_order == "InOrder"
    for job in job_set.spec.replicated_jobs:
        size, is_late = job.template.spec.size, in_order or bool(job.depends_on)
        if size > 1 and membership.has_followers(
            job_set.annotations | job.template.metadata.annotations
        ):
            roles[membership.followers(job.name)] = Role(job.replicas * (size - 1), is_late=True)
            size = 1
        roles[job.name] = Role(job.replicas * size, is_late)
        if is_late and all(each.status != "Complete" for each in job.depends_on):
            roles[job.name] = roles[job.name]._replace(requests=job.template.spec.template.requests)
    return roles


def _leader_worker_set(lws: _LeaderWorkerSet) -> Roles:
    is_late = lws.spec.startup_policy == "LeaderReady" or _LWS_EXCLUSIVE in lws.annotations
    group = lws.spec.leader_worker_template
    workers = Role(
        group.size - 1, is_late, requests=group.worker_template.requests if is_late else {}
    )
    return {"leader": Role(1), "worker": workers}


def _pytorch_job(job: _KubeflowJob) -> Roles:
    specs, elastic = job.spec.pytorch_replica_specs, job.spec.elastic_policy
    roles = {name: Role(_replicas(specs, name, default=1)) for name in ("master", "worker")}
    stated = job.spec.run_policy.scheduling_policy.min_available
    return _the_first(stated or elastic.min_replicas or elastic.max_replicas, roles)


def _mpi_job(job: _KubeflowJob) -> Roles:
    specs = job.spec.mpi_replica_specs
    is_late = job.spec.launcher_creation_policy == "WaitForWorkersReady"
    roles = {"launcher": Role(1, is_late), "worker": Role(_replicas(specs, "worker", default=0))}
    return _the_first(job.spec.run_policy.scheduling_policy.min_available, roles)


def _ray_cluster(cluster: _RayCluster) -> Roles:
    roles = {"head": Role(1)}
    for group in cluster.spec.worker_group_specs:
        # An autoscaler raises `replicas` for workers that are wanted, but not needed.
        is_elastic = group.min_replicas or cluster.spec.enable_in_tree_autoscaling
        replicas = group.min_replicas if is_elastic else min(group.replicas, group.max_replicas)
        size = 0 if group.suspend else replicas * group.num_of_hosts
        spare = 0 if group.suspend else max(group.replicas * group.num_of_hosts - size, 0)
        roles[membership.ray_workers(group.group_name)] = Role(size, spare=spare)
    return roles


def _replicas(specs: Mapping[str, _Replicas], role: str, default: int) -> int:
    counts = (spec.replicas for name, spec in specs.items() if name.lower() == role)
    return sum(default if count is None else count for count in counts)


def _the_first(count: int, roles: Roles) -> Roles:
    """Only `count` pods are needed, if that is stated: those of the earlier roles first."""
    if count <= 0:
        return roles
    needed = {}
    for name, role in roles.items():
        needed[name] = role._replace(size=min(role.size, count), spare=max(role.size - count, 0))
        count -= 0 if role.is_late else needed[name].size
    return needed


def _decode(fields: type[ApiObject], reader: Callable[[Any], Roles], json: bytes) -> Owner:
    try:
        whole = fields.from_json(json)
        roles, ended = reader(whole), whole.ended if isinstance(whole, _Job) else 0
    except ValueError as error:  # its pods are told, which they would not be if it were skipped
        return Owner(metadata=ApiObject.from_json(json).metadata, problem=str(error)[:200])
    kept = {k: v for k, v in whole.annotations.items() if k.startswith(_KEPT_ANNOTATIONS)}
    metadata = replace(whole.metadata, labels={}, annotations=kept, owner_references=())
    part_of = membership.in_job_set(whole.namespace, whole.labels) if ended else None
    return Owner(metadata=metadata, roles=roles, ended=ended, part_of=part_of)


_READERS: list[tuple[str, str, type[ApiObject], Callable[[Any], Roles]]] = [
    ("batch/v1", "Job", _Job, _job),
    ("jobset.x-k8s.io/v1alpha2", "JobSet", _JobSet, _job_set),
    ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", _LeaderWorkerSet, _leader_worker_set),
    ("kubeflow.org/v1", "PyTorchJob", _KubeflowJob, _pytorch_job),
    ("kubeflow.org/v2beta1", "MPIJob", _KubeflowJob, _mpi_job),
    ("ray.io/v1", "RayCluster", _RayCluster, _ray_cluster),
]
OWNERS = [
    Resource(api_version, kind, f"{kind.lower()}s", partial(_decode, fields, reader))
    for api_version, kind, fields, reader in _READERS
]
