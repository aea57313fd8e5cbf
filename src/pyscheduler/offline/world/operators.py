"""What the operators of batch and serving workloads make of each, with their names and labels."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from pyscheduler.offline.world import operator_kinds, volcano_jobs
from pyscheduler.offline.world.defaults import REQUIRED
from pyscheduler.offline.world.kinds import has_condition, type_of
from pyscheduler.offline.world.memory_cluster import Manifest, merged
from pyscheduler.offline.world.pods import controller_of, from_template, key_of, labelled, owned_by

VOLCANO_JOB = "Volcano Job"
"""How that kind is named, so that it is never taken for a Job of `batch/v1`."""

_JOBSET = "jobset.sigs.k8s.io/"
_LWS = "leaderworkerset.sigs.k8s.io/"
_KUBEFLOW = "training.kubeflow.org/"
_RAY = "ray.io/"
_VOLCANO = "volcano.sh/"
_JOBSET_EXCLUSIVE = f"alpha.{_JOBSET}exclusive-topology"
_LWS_EXCLUSIVE = f"{_LWS}exclusive-topology"
_VOLCANO_ENDS = ("Completing", "Completed", "Terminating", "Terminated", "Aborting", "Aborted")


class Replicas(NamedTuple):
    """Pods that the operator makes itself, named PREFIX-INDEX."""

    prefix: str
    wanted: int
    template: Callable[[int], Manifest]
    """For the pod of that index."""


class Part(NamedTuple):
    """The pods that have one role in a workload."""

    role: str
    source: Replicas | Iterable[Manifest]
    """The pods, or the Jobs or StatefulSets that make them."""
    after: Sequence[str] = ()
    """It is made once the pods of these roles run. A leader's name is a role too."""
    after_any: bool = False
    enough: int | None = None
    """How many of its pods those that come after it wait for, if not for all."""
    followers: Callable[[Manifest], "Part"] | None = None
    """What is made for each of its pods, which is their leader."""


def _job_set(job_set: Manifest) -> Iterator[Part]:
    spec, earlier, first_index = job_set["spec"], list[str](), 0
    in_order = spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    total = sum(each.get("replicas", 1) for each in spec["replicatedJobs"])
    for each in spec["replicatedJobs"]:
        indexes = range(each.get("replicas", 1))
        jobs = map(partial(_replicated_job, job_set, each, first_index, total), indexes)
        awaited = [dependency["name"] for dependency in each.get("dependsOn", ())]
        yield Part(each["name"], jobs, earlier if in_order else awaited)
        earlier, first_index = [each["name"]], first_index + len(indexes)


def _replicated_job(
    job_set: Manifest, replicated: Manifest, first_index: int, total: int, index: int
) -> Manifest:
    namespace, set_name = key_of(job_set)
    name, job = f"{set_name}-{replicated['name']}-{index}", replicated["template"]
    facts = {
        "jobset-name": set_name,
        "jobset-uid": job_set["metadata"].get("uid"),
        "replicatedjob-name": replicated["name"],
        "replicatedjob-replicas": replicated.get("replicas", 1),
        "global-replicas": total,
        "job-index": index,
        "job-global-index": first_index + index,
        "job-key": _digest(namespace, name),
        "group-name": replicated.get("groupName", "default"),
        "restart-attempt": job_set.get("status", {}).get("restarts", 0),
    }
    labels = {_JOBSET + key: str(value) for key, value in facts.items()}
    exclusive = _annotation(job_set, _JOBSET_EXCLUSIVE) | _annotation(job, _JOBSET_EXCLUSIVE)
    template = labelled(job["spec"]["template"], labels, labels | exclusive)
    template = _exclusive(template, _JOBSET_EXCLUSIVE, f"{_JOBSET}job-key")
    spec = {"completionMode": "Indexed"} | job["spec"] | {"template": template, "suspend": False}
    return labelled(_child(job_set, "Job", name, spec, job), labels, labels | exclusive)


def _leader_worker_set(lws: Manifest) -> Iterator[Part]:
    name, spec = key_of(lws)[1], lws["spec"]
    group, exclusive = spec["leaderWorkerTemplate"], _annotation(lws, _LWS_EXCLUSIVE)
    size, waits = group.get("size", 1), exclusive or spec.get("startupPolicy") == "LeaderReady"

    def stateful_set(
        owner: Manifest, template: Manifest, own: Manifest, **more: object
    ) -> Manifest:
        labels = {f"{_LWS}name": name} | own
        more |= {
            "template": labelled(template, labels, {f"{_LWS}size": str(size)} | exclusive),
            "selector": {"matchLabels": labels},
            "volumeClaimTemplates": group.get("volumeClaimTemplates", []),
        }
        return labelled(_child(owner, "StatefulSet", key_of(owner)[1], more, lws), labels)

    def workers(leader: Manifest) -> Part:
        pod_name = key_of(leader)[1]
        template = labelled(group["workerTemplate"], {}, {f"{_LWS}leader-name": pod_name})
        labels = _group_labels(leader)
        made = stateful_set(leader, template, labels, replicas=size - 1, ordinals={"start": 1})
        return Part(f"{pod_name} workers", [made], [pod_name] if waits else [])

    template, first = group.get("leaderTemplate", group["workerTemplate"]), f"{_LWS}worker-index"
    leaders = stateful_set(lws, template, {first: "0"}, replicas=spec.get("replicas", 1))
    yield Part("leaders", [leaders], followers=workers if size > 1 else None)


def with_group_identity(pod: Manifest, ordinal: int) -> Manifest:
    """What LeaderWorkerSet's webhook adds to a StatefulSet's pod, if it is one of its own."""
    labels = pod["metadata"].get("labels", {})
    if f"{_LWS}name" not in labels:
        return pod
    is_leader = labels.get(f"{_LWS}worker-index") == "0"
    more = _group_labels(pod) if is_leader else {f"{_LWS}worker-index": str(ordinal)}
    return _exclusive(labelled(pod, more), _LWS_EXCLUSIVE, f"{_LWS}group-key")


def _group_labels(leader: Manifest) -> dict[str, str]:
    namespace, name = key_of(leader)
    made = {"group-index": name.rpartition("-")[2], "group-key": _digest(namespace, name)}
    stated = leader["metadata"].get("labels", {})
    return {_LWS + key: stated.get(_LWS + key, value) for key, value in made.items()}


def _pytorch_job(job: Manifest) -> Iterator[Part]:
    name, statuses = key_of(job)[1], job.get("status", {}).get("replicaStatuses", {})
    specs = {role.lower(): each for role, each in job["spec"]["pytorchReplicaSpecs"].items()}

    def template(role: str, index: int) -> Manifest:
        labels = {"operator-name": "pytorchjob-controller", "job-name": name}
        labels |= {"replica-type": role, "replica-index": str(index)}
        if role == "master" or (index == 0 and "master" not in specs):
            labels["job-role"] = "master"
        return labelled(specs[role]["template"], _prefixed(_KUBEFLOW, labels))

    for role, each in specs.items():
        wanted = each.get("replicas", 1) - statuses.get(role.title(), {}).get("succeeded", 0)
        yield Part(role, Replicas(f"{name}-{role}", wanted, partial(template, role)))


def _mpi_job(job: Manifest) -> Iterator[Part]:
    name, spec = key_of(job)[1], job["spec"]
    specs, first_worker = spec["mpiReplicaSpecs"], int(spec.get("runLauncherAsWorker", False))

    def template(role: str, index: int) -> Manifest:
        labels = {"operator-name": "mpi-operator", "job-name": name, "job-role": role}
        if role == "worker" or first_worker:
            labels["replica-index"] = str(index + first_worker if role == "worker" else 0)
        return labelled(specs[role.title()]["template"], _prefixed(_KUBEFLOW, labels))

    wanted = specs.get("Worker", {}).get("replicas", 0)
    yield Part("worker", Replicas(f"{name}-worker", wanted, partial(template, "worker")))
    launcher = _child(job, "Job", f"{name}-launcher", {"template": template("launcher", 0)}, {})
    waits = spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
    yield Part("launcher", [labelled(launcher, {"app": name})], ["worker"] if waits else [])


def _ray_cluster(cluster: Manifest) -> Iterator[Part]:
    name, spec = key_of(cluster)[1], cluster["spec"]

    def part(group: Manifest, role: str, node_type: str, prefix: str, wanted: int) -> Part:
        labels = {"cluster": name, "node-type": node_type, "group": role}
        labels |= {"is-ray-node": "yes", "identifier": f"{name}-{node_type}"}
        template = labelled(group["template"], group.get("labels", {}) | _prefixed(_RAY, labels))
        return Part(role, Replicas(f"{prefix}-{node_type}".lower(), wanted, lambda _: template))

    head = spec["headGroupSpec"]
    if spec.get("enableInTreeAutoscaling"):
        usual = {"limits": {"cpu": "500m", "memory": "512Mi"}}
        resources = spec.get("autoscalerOptions", {}).get("resources", usual)
        containers = [*head["template"]["spec"].get("containers", ())]
        containers.append({"name": "autoscaler", "resources": resources})
        head = merged(head, {"template": {"spec": {"containers": containers}}})
    yield part(head, "headgroup", "head", name, 1)
    for group in spec.get("workerGroupSpecs", ()):
        replicas = group.get("replicas", 0)
        replicas = max(
            min(replicas, group.get("maxReplicas", replicas)), group.get("minReplicas", 0)
        )
        wanted = 0 if group.get("suspend") else replicas * group.get("numOfHosts", 1)
        yield part(group, group["groupName"], "worker", f"{name}-{group['groupName']}", wanted)


def _volcano_job(job: Manifest) -> Iterator[Part]:
    (namespace, name), spec = key_of(job), volcano_jobs.defaulted_spec(job)
    inherited = {key: spec[key] for key in ("schedulerName", "priorityClassName") if spec.get(key)}
    group = {"scheduling.k8s.io/group-name": volcano_jobs.group_name(job)}
    claims = dict.fromkeys(each["volumeClaimName"] for each in spec["volumes"])
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]

    def template(task: Manifest, index: int) -> Manifest:
        facts = {"job-name": name, "queue-name": spec["queue"], "task-spec": task["name"]}
        facts = _prefixed(_VOLCANO, facts | {"task-index": str(index)})
        own = task["template"]["spec"]
        own = own | {key: own.get(key) or value for key, value in inherited.items()}
        own["volumes"] = [*own.get("volumes", ()), *volumes]
        labels = facts | {f"{_VOLCANO}job-namespace": namespace}
        return labelled(task["template"], labels, facts | group) | {"spec": own}

    for task in spec["tasks"]:
        role, awaited = task["name"], task.get("dependsOn", {})
        counts = job.get("status", {}).get("taskStatusCount", {}).get(role, {}).get("phase", {})
        done = counts.get("Succeeded", 0)
        pods = Replicas(f"{name}-{role}", task["replicas"] - done, partial(template, task))
        after_any = awaited.get("iteration") == "any"
        yield Part(role, pods, awaited.get("name", ()), after_any, task["minAvailable"] - done)


class _Operator(NamedTuple):
    parts: Callable[[Manifest], Iterator[Part]]
    role_label: str = ""
    """On the pods that it makes itself."""


_OPERATORS = {
    (resource.api_version, resource.kind): operator
    for resource, operator in (
        (operator_kinds.JOB_SETS, _Operator(_job_set)),
        (operator_kinds.LEADER_WORKER_SETS, _Operator(_leader_worker_set)),
        (operator_kinds.PYTORCH_JOBS, _Operator(_pytorch_job, f"{_KUBEFLOW}replica-type")),
        (operator_kinds.MPI_JOBS, _Operator(_mpi_job, f"{_KUBEFLOW}job-role")),
        (operator_kinds.RAY_CLUSTERS, _Operator(_ray_cluster, f"{_RAY}group")),
        (operator_kinds.VOLCANO_JOBS, _Operator(_volcano_job, f"{_VOLCANO}task-spec")),
    )
}


def is_operated(manifest: Manifest) -> bool:
    return type_of(manifest) in _OPERATORS


def parts_of(workload: Manifest) -> list[Part]:
    """One that is suspended or has ended has none."""
    spec = workload["spec"]
    match workload["kind"]:
        case "JobSet" | "RayCluster":
            is_idle = spec.get("suspend") or has_condition(workload, "Completed", "Failed")
        case "PyTorchJob" | "MPIJob":
            is_suspended = spec.get("runPolicy", {}).get("suspend")
            is_idle = is_suspended or has_condition(workload, "Succeeded", "Failed")
        case "Job":
            phase = workload.get("status", {}).get("state", {}).get("phase")
            is_idle = phase in (*_VOLCANO_ENDS, "Failed")
        case _:
            is_idle = False
    return [] if is_idle else list(_OPERATORS[type_of(workload)].parts(workload))


def role_of(pod: Manifest, workload: Manifest) -> str:
    label = _OPERATORS[type_of(workload)].role_label
    return str(pod["metadata"].get("labels", {}).get(label, ""))


def kind_of(typed: Manifest) -> str:
    """Of an object or an owner reference."""
    kind: str = typed.get("kind", "")
    is_volcano = typed.get("apiVersion", "").startswith("batch.volcano.sh/")
    return VOLCANO_JOB if is_volcano and kind == "Job" else kind


def workload_behind(pod: Manifest) -> tuple[str, str] | None:
    """The kind and name of the operator's workload whose Job or StatefulSet made the pod.

    Labels tell it even where the input lacks the objects between the two.
    """
    labels, kind = pod["metadata"].get("labels", {}), kind_of(controller_of(pod))
    if kind == "StatefulSet" and (name := labels.get(f"{_LWS}name")):
        return "LeaderWorkerSet", name
    if kind == "Job" and (name := labels.get(f"{_JOBSET}jobset-name")):
        return "JobSet", name
    if kind == "Job" and labels.get(f"{_KUBEFLOW}operator-name") == "mpi-operator":
        return "MPIJob", labels.get(f"{_KUBEFLOW}job-name", "")
    return None


def owner_uids(manifest: Manifest) -> dict[tuple[str, str, str], str]:
    """Of its controller and its JobSet, by their kind, namespace and name."""
    namespace, labels = key_of(manifest)[0], manifest["metadata"].get("labels", {})
    uids = {}
    if (owner := controller_of(manifest)).get("uid"):
        uids[kind_of(owner), namespace, owner.get("name", "")] = owner["uid"]
    if uid := labels.get(f"{_JOBSET}jobset-uid"):
        uids["JobSet", namespace, labels.get(f"{_JOBSET}jobset-name", "")] = uid
    return uids


def _child(owner: Manifest, kind: str, name: str, spec: Manifest, like: Manifest) -> Manifest:
    """It has the labels and annotations of `like`."""
    api_version = "batch/v1" if kind == "Job" else "apps/v1"
    namespace, owners = key_of(owner)[0], owned_by(owner)
    template = like | {"spec": spec}
    return from_template(api_version, kind, template, namespace, name, ownerReferences=owners)


def _exclusive(pod: Manifest, annotation: str, label: str) -> Manifest:
    """Keeps the pods that share this label's value in one domain, and other such groups out.

    The operators give these terms to the leader, and its domain as a node selector to the others.
    """
    if not (topology_key := _annotation(pod, annotation).get(annotation)):
        return pod
    value, affinity = pod["metadata"]["labels"].get(label, ""), pod["spec"].get("affinity", {})
    same = [{"key": label, "operator": "In", "values": [value]}]
    others = [{"key": label, "operator": "Exists"}, same[0] | {"operator": "NotIn"}]
    for kind, expressions in (("podAffinity", same), ("podAntiAffinity", others)):
        term: Manifest = {"labelSelector": {"matchExpressions": expressions}}
        term["topologyKey"] = topology_key
        if annotation == _JOBSET_EXCLUSIVE:
            term["namespaceSelector"] = {}
        terms = [*affinity.get(kind, {}).get(REQUIRED, ()), term]
        affinity = merged(affinity, {kind: {REQUIRED: terms}})
    return pod | {"spec": pod["spec"] | {"affinity": affinity}}


def _annotation(manifest: Manifest, key: str) -> dict[str, str]:
    value = manifest.get("metadata", {}).get("annotations", {}).get(key)
    return {key: value} if value else {}


def _prefixed(prefix: str, labels: dict[str, str]) -> dict[str, str]:
    return {prefix + key: value for key, value in labels.items()}


def _digest(namespace: str, name: str) -> str:
    return hashlib.sha1(f"{namespace}/{name}".encode(), usedforsecurity=False).hexdigest()
