"""Gives the jobs their expected starts: as their pods were told, or else as the engine finds."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from pyscheduler.framework import Pod
from pyscheduler.offline.explain.cluster_copy import ClusterCopy
from pyscheduler.offline.explain.promises import Promises
from pyscheduler.offline.world.starts import told_start
from pyscheduler.plugins.fair_share.naming import job_name
from pyscheduler.plugins.fair_share.report import QueueReport

_Starts = dict[str, list[tuple[Pod, datetime]]]
"""By queue."""


def add_starts(queues: Sequence[QueueReport], copy: ClusterCopy) -> bool:
    """Says whether any was worked out. That may evict from the copy, so call it last."""
    told, found = _told(copy), _worked_out(copy)
    for queue in queues:
        _add(queue, found.get(queue.name) or told.get(queue.name, ()))
    return bool(found)


def _told(copy: ClusterCopy) -> _Starts:
    assert copy.fair_share is not None
    starts: _Starts = {}
    for manifest in copy.cluster.objects("Pod"):
        if start := told_start(manifest):
            pod = Pod.from_dict(manifest)
            starts.setdefault(copy.fair_share.queue_name_of(pod), []).append((pod, start))
    return starts


def _worked_out(copy: ClusterCopy) -> _Starts:
    """For the queues whose first job no scheduler has looked at."""
    promises, starts = Promises(copy), _Starts()
    untold = {name for name, pods in promises.lines().items() if not promises.is_told(pods[0])}
    if untold:
        promises.make(may_evict=True)  # a job that can reclaim does not wait for any end
    for each in promises.made:
        if each.queue in untold and (start := promises.start_of(pods := list(each.nodes))):
            starts[each.queue] = [(pod, start) for pod in pods]
    return starts


def _add(queue: QueueReport, starts: Iterable[tuple[Pod, datetime]]) -> None:
    jobs = {(job.namespace, job.name): job for job in queue.jobs if job.waiting}
    for pod, start in starts:
        if job := jobs.get((pod.namespace, job_name(pod))):
            job.expected_start = min(job.expected_start or start, start)
