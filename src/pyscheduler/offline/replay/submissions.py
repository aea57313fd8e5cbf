"""Stands in for a job's controller and kubelets: it starts, ends, and after an eviction returns."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from pyscheduler.offline.replay.job import Job
from pyscheduler.offline.replay.job_pods import JobPods
from pyscheduler.offline.replay.timed_stage import TimedStage
from pyscheduler.offline.world.kinds import scheduled_condition
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import Key, is_binding, key_of
from pyscheduler.plugins.fair_share.wording import without_place

_NAME = "replayed-job-"
_MADE_UP_NAME = re.compile(f'gang "{_NAME}[0-9]+"')


@dataclass(eq=False, slots=True)
class Submission:
    """One set of a job's pods. It starts once they all have nodes."""

    duration: float
    on_end: Callable[["Submission"], None]
    """Called once its pods have all gone."""
    pods: set[Key] = field(default_factory=set)
    unbound: int = 0
    started: float | None = None
    is_evicted: bool = False
    is_ending: bool = False
    refusal: str = ""
    """Why the API server would not take its pods."""
    cancel_end: Callable[[], None] = lambda: None


class Submissions:
    def __init__(self, stage: TimedStage, job_pods: JobPods) -> None:
        self._stage, self._job_pods = stage, job_pods
        self._numbers = count(1)
        self._namespaces: set[str] = set()

    def submit(self, job: Job, on_end: Callable[[Submission], None]) -> Submission:
        stage, submission = self._stage, Submission(job.duration, on_end, unbound=job.pods)
        created = f"{stage.loop.now():%Y-%m-%dT%H:%M:%SZ}"
        for pod in self._job_pods.of(job, f"{_NAME}{next(self._numbers)}", created):
            namespace, name = key = key_of(pod)
            if namespace not in self._namespaces:
                self._namespaces.add(namespace)
                stage.ensure_namespace(namespace)
            stage.played[name] = lambda old, new: self._follow(submission, old, new)
            stage.pods.create(pod)
            if refused := stage.pods.refused.pop(key, None):
                submission.refusal = refused.message
                del stage.played[name]
            else:
                submission.pods.add(key)
        return submission

    def end(self, submission: Submission) -> None:
        submission.is_ending = True
        for pod in self.pods_of(submission):
            self._stage.remove(pod)

    def pods_of(self, submission: Submission) -> list[Manifest]:
        found = (self._stage.cluster.find("Pod", *key) for key in sorted(submission.pods))
        return [pod for pod in found if pod]

    def why_waiting(self, submission: Submission) -> str:
        if submission.started is not None:
            return "it would end more than a century after the first job came"
        pods = (pod for pod in self.pods_of(submission) if not pod["spec"].get("nodeName"))
        messages = (scheduled_condition(pod).get("message", "") for pod in pods)
        told = without_place(next(filter(None, messages), ""))
        told = _MADE_UP_NAME.sub("the gang", told)
        return submission.refusal or told or "it was still waiting at the end"

    def _follow(self, submission: Submission, old: Manifest | None, new: Manifest | None) -> None:
        stage, loop = self._stage, self._stage.loop
        if old and new and is_binding(old, new):
            submission.unbound -= 1
            if not (submission.unbound or submission.is_ending):
                submission.started = loop.time()
                end = loop.time() + submission.duration
                submission.cancel_end = stage.call_at(end, lambda: self.end(submission))
        elif old and not submission.is_ending:
            submission.is_evicted = submission.is_ending = True
            submission.cancel_end()
            loop.call_soon(self._stop_the_rest, submission)
        if old and new is None:
            submission.pods.discard(key_of(old))
            del stage.played[old["metadata"]["name"]]
            if not submission.pods:
                loop.call_soon(submission.on_end, submission)

    def _stop_the_rest(self, submission: Submission) -> None:
        for pod in self.pods_of(submission):
            if "deletionTimestamp" not in pod["metadata"]:
                self._stage.cluster.delete_pod(pod)
