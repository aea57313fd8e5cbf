"""Expected starts as they were before a simulation let time pass in vain.

No pod ends in a simulation, so meanwhile the running ones overrun and the promises slip.
"""

from collections.abc import Iterable
from datetime import datetime

from pyscheduler.framework import Pod
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import Key, key_of
from pyscheduler.offline.world.starts import told_start, with_start
from pyscheduler.plugins.fair_share.naming import job_name
from pyscheduler.plugins.fair_share.report import QueueReport


class EarlierStarts:
    def __init__(self, pods: Iterable[Manifest] = ()) -> None:
        self._of_pods: dict[Key, datetime] = {}
        self._of_jobs: dict[Key, datetime] = {}
        for pod in pods:
            if start := told_start(pod):
                self._of_pods[key_of(pod)] = start
                job = key_of(pod)[0], job_name(Pod.from_dict(pod))
                self._of_jobs[job] = min(start, self._of_jobs.get(job, start))

    def in_message(self, pod: Key, message: str) -> str:
        return with_start(message, self._of_pods[pod]) if pod in self._of_pods else message

    def put_in(self, queues: Iterable[QueueReport]) -> bool:
        """Says whether any job has an expected start."""
        jobs = [job for queue in queues for job in queue.jobs if job.expected_start]
        for job in jobs:
            job.expected_start = self._of_jobs.get((job.namespace, job.name), job.expected_start)
        return bool(jobs)
