"""The pods that a job of a trace stands for, and the Queues that it needs."""

from collections.abc import Hashable, Iterable, Sequence

from pyscheduler.offline.replay.job import Job
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.queues import decoded_queues
from pyscheduler.plugins.coscheduling.minimum import GANG_SIZE
from pyscheduler.plugins.coscheduling.topology import REQUIRED
from pyscheduler.plugins.fair_share.objects import (
    ALL_NAMESPACES,
    DEFAULT_QUEUE,
    QUEUE_LABEL,
    QUEUES,
)
from pyscheduler.plugins.fair_share.run_times import EXPECTED_RUNTIME


def shape_of(job: Job) -> Hashable:
    """Jobs of one shape differ only in their names and times."""
    templates = tuple(map(id, job.templates))  # a trace shares those that are equal
    return job.queue, job.pods, job.priority, job.topology, *job.requests.items(), templates


def open_queues(jobs: Iterable[Job]) -> list[Manifest]:
    """For an input that has none: all of one weight, with no guarantee and no limit."""
    kind = {"apiVersion": QUEUES.api_version, "kind": QUEUES.kind}
    return [
        kind | {"metadata": {"name": name}, "spec": {"namespaces": [ALL_NAMESPACES]}}
        for name in sorted({job.queue for job in jobs} - {"", DEFAULT_QUEUE})
    ]


class JobPods:
    def __init__(self, objects: Iterable[Manifest], profile: str, namespace: str) -> None:
        """A job with no namespace gets that one, unless its queue lists only others."""
        self._profile, self._namespace = profile, namespace
        self._homes: dict[str, str] = {}
        for queue in decoded_queues(objects):
            listed = queue.read().namespaces
            is_welcome = namespace in listed or ALL_NAMESPACES in listed or not listed
            self._homes.setdefault(queue.name, namespace if is_welcome else min(listed))

    def of(self, job: Job, name: str, created: str) -> list[Manifest]:
        """`name` is one that no other run of a job has."""
        labels = {QUEUE_LABEL: job.queue} if job.queue else {}
        annotations, owned = {}, {}
        if job.expected:
            annotations[EXPECTED_RUNTIME] = f"{job.expected:f}s"
        if job.topology:
            annotations[REQUIRED] = job.topology
        if job.pods > 1:
            annotations[GANG_SIZE] = str(job.pods)
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name}
            owned = {"ownerReferences": [owner | {"controller": True}]}
        pods = []
        for index, template in enumerate(job.templates or self._templates(job)):
            stated = template["metadata"]
            metadata = {
                "namespace": stated.get("namespace") or self._namespace,
                "name": f"{name}-{index}",
                "creationTimestamp": created,
                "labels": stated.get("labels", {}) | labels,
                "annotations": stated.get("annotations", {}) | annotations,
            }
            spec = template["spec"] | {"schedulerName": self._profile}
            pods.append(
                {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | owned, "spec": spec}
            )
        return pods

    def _templates(self, job: Job) -> Sequence[Manifest]:
        # As the admission plugin ExtendedResourceToleration does, for nodes tainted for their GPUs.
        devices = [name for name in job.requests if "/" in name]
        spec: Manifest = {
            "containers": [{"name": "job", "resources": {"requests": dict(job.requests)}}],
            "tolerations": [{"key": name, "operator": "Exists"} for name in devices],
        }
        if job.priority:
            spec["priorityClassName" if isinstance(job.priority, str) else "priority"] = (
                job.priority
            )
        namespace = self._homes.get(job.queue or DEFAULT_QUEUE, self._namespace)
        return [{"metadata": {"namespace": namespace}, "spec": spec}] * job.pods
