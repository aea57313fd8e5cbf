"""Which job a pod is part of, and in what role, by the pod alone."""

from collections.abc import Mapping
from typing import NamedTuple

from pyscheduler.framework import Pod

_JOB_SET = "jobset.sigs.k8s.io/"
_LWS = "leaderworkerset.sigs.k8s.io/"
_KUBEFLOW = "training.kubeflow.org/"
_MOST_DIGITS = 9


class Membership(NamedTuple):
    namespace: str
    kind: str
    """Of the owner that states the size, if it is one of `OWNERS`."""
    owner: str
    owner_uid: str = ""
    """Empty if the pod does not tell."""
    instance: str = ""
    """Tells the gang from others whose owner has that name. The same for all its members."""
    role: str = ""
    run: str = ""
    """Where `instance` outlives a restart, what some members have that does not."""
    group_size: int = 0
    """What a LeaderWorkerSet's size was when the group was made."""

    @property
    def key(self) -> str:
        return f"{self.owner_key} ({self.kind} {self.instance})"

    @property
    def owner_key(self) -> str:
        return f"{self.namespace}/{self.owner}"

    @property
    def name(self) -> str:
        return f"{self.owner}-{self.instance}" if self.kind == "LeaderWorkerSet" else self.owner


def membership_of(pod: Pod) -> Membership:
    namespace, labels, controller = pod.namespace, pod.labels, pod.metadata.controller
    if controller is None:
        return Membership(namespace, "Pod", pod.name, instance=pod.uid)
    kind, name, uid = controller.kind, controller.name, controller.uid
    match controller.api_version, kind:
        case "batch/v1", "Job":
            return _of_job_pod(pod) or Membership(namespace, kind, name, uid, uid)
        case "apps/v1", "StatefulSet" if f"{_LWS}name" in labels:
            return _in_leader_worker_set(pod)
        case "kubeflow.org/v1", "PyTorchJob":
            role = labels.get(f"{_KUBEFLOW}replica-type", "worker").lower()
            return Membership(namespace, kind, name, uid, uid, role)
        case "kubeflow.org/v2beta1", "MPIJob":  # its launcher knows it only by name
            return Membership(namespace, kind, name, uid, role="worker", run=uid)
        case "ray.io/v1", "RayCluster":
            is_head = labels.get("ray.io/node-type") == "head"
            role = "head" if is_head else ray_workers(labels.get("ray.io/group", ""))
            return Membership(namespace, kind, name, uid, uid, role)
    return Membership(namespace, "", name, uid, uid)


def in_job_set(namespace: str, labels: Mapping[str, str]) -> Membership | None:
    """A JobSet gives the same labels to its Jobs and to their pods."""
    name, uid = labels.get(f"{_JOB_SET}jobset-name"), labels.get(f"{_JOB_SET}jobset-uid", "")
    if not name:
        return None
    instance = f"{uid} {labels.get(f'{_JOB_SET}restart-attempt', '0')}"
    role = labels.get(f"{_JOB_SET}replicatedjob-name", "")
    return Membership(namespace, "JobSet", name, uid, instance, role)


def has_followers(annotations: Mapping[str, str]) -> bool:
    """Whether JobSet's webhook refuses a Job's other pods until its first one is bound."""
    is_exclusive = f"alpha.{_JOB_SET}exclusive-topology" in annotations
    return is_exclusive and f"alpha.{_JOB_SET}node-selector" not in annotations


def followers(replicated_job: str) -> str:
    return f"{replicated_job}'s followers"


def ray_workers(group: str) -> str:
    return f"worker group {group}"


def size_in(text: str) -> int:
    """Or 0, if it is not a size."""
    return int(text) if len(text) <= _MOST_DIGITS and text.isascii() and text.isdigit() else 0


def _of_job_pod(pod: Pod) -> Membership | None:
    labels, annotations = pod.labels, pod.annotations
    if member := in_job_set(pod.namespace, labels):
        index = annotations.get("batch.kubernetes.io/job-completion-index", "0")
        is_follower = index != "0" and has_followers(annotations)
        return member._replace(role=followers(member.role)) if is_follower else member
    name = labels.get(f"{_KUBEFLOW}job-name")
    if name and labels.get(f"{_KUBEFLOW}job-role") == "launcher":
        return Membership(pod.namespace, "MPIJob", name, role="launcher")
    return None


def _in_leader_worker_set(pod: Pod) -> Membership:
    """The workers' StatefulSet belongs to the leader pod, so a new leader gets new workers."""
    is_leader = pod.labels.get(f"{_LWS}worker-index") == "0"
    return Membership(
        pod.namespace,
        "LeaderWorkerSet",
        pod.labels[f"{_LWS}name"],
        instance=pod.labels.get(f"{_LWS}group-index", ""),
        role="leader" if is_leader else "worker",
        run=pod.uid if is_leader else "",
        group_size=size_in(pod.annotations.get(f"{_LWS}size", "")),
    )
