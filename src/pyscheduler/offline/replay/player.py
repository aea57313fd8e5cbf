"""Plays a trace under one configuration."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from pyscheduler.framework import Pod, Toleration
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.replay.capacity import capacity_of, open_nodes, stays
from pyscheduler.offline.replay.dates import first_submission, moved_to_the_start
from pyscheduler.offline.replay.gpu_recorder import GpuRecorder
from pyscheduler.offline.replay.job import Job, Trace
from pyscheduler.offline.replay.job_pods import JobPods, open_queues, shape_of
from pyscheduler.offline.replay.notes import notes_on_the_end, notes_on_the_start
from pyscheduler.offline.replay.result import JobResult, Result, Run
from pyscheduler.offline.replay.submissions import Submission, Submissions
from pyscheduler.offline.replay.timed_stage import TimedStage
from pyscheduler.offline.simulate.stage import OnProgress
from pyscheduler.offline.simulate.what_ifs import WhatIfs, node_changes
from pyscheduler.offline.world.queues import is_queue, sharing_profiles
from pyscheduler.offline.world.setup import Setup

# While no job comes or finishes. Jobs that evict each other in turn would go on for ever.
_MAX_EVICTIONS_IN_VAIN = 50
_JOBS_PER_REPORT = 128


class _Trial(NamedTuple):
    """What is learnt of a shape from one job of it, alone in the cluster."""

    requests: dict[str, int]
    tolerations: set[Toleration]
    problem: str


@dataclass(frozen=True)
class Replay:
    inputs: Inputs
    setup: Setup
    trace: Trace
    changes: WhatIfs = field(default_factory=WhatIfs)
    namespace: str = "default"
    seed: int = 0

    def play(self, on_progress: OnProgress | None = None) -> Result:
        """Raises `WhatIfError` and `PluginSetupError`."""
        jobs, inputs, setup = self.trace.jobs, self.inputs, self.setup
        has_queues = any(map(is_queue, inputs.objects))
        made = open_queues(jobs) if sharing_profiles(setup.configuration) and not has_queues else []
        inputs = replace(inputs, objects=[*inputs.objects, *made])
        inputs = moved_to_the_start(self.trace, inputs)
        trials = self._try_each_shape(inputs)
        results = [_as_result(job, trials[shape_of(job)]) for job in jobs]
        tolerations = {each for trial in trials.values() for each in trial.tolerations}
        with self._staged(inputs) as (stage, submissions, profile):
            nodes = open_nodes(stage.scheduler, tolerations)
            capacity = capacity_of(stage.scheduler, profile, nodes)
            notes = notes_on_the_start(stage, profile, jobs, has_made_queues=bool(made))
            player = _Player(stage, submissions, jobs, results, on_progress)
            gpus = GpuRecorder(stage, nodes, player.in_trace_time).histories
            player.play()
            notes = [*self.trace.notes, *stage.notes, *notes, *notes_on_the_end(stage)]
            others = list(stays(stage.tenancies.values(), nodes, player.in_trace_time))
        version, origin = str(setup.configuration.kubernetes_version), self.trace.origin
        return Result(setup.name, profile, version, results, capacity, origin, notes, others, gpus)

    def _try_each_shape(self, inputs: Inputs) -> dict[Hashable, _Trial]:
        """A job that can never start is not played, as in a strict queue it would stop the rest."""
        untried, trials = {shape_of(job): job for job in self.trace.jobs}, {}
        while untried:
            with self._staged(inputs) as (stage, submissions, _):
                stage.run()  # until the input's own pods have ended, where they do
                evicted = stage.evicted_tenants
                while untried and stage.evicted_tenants == evicted:  # else it is another cluster
                    shape, job = untried.popitem()
                    trials[shape] = _try_alone(stage, submissions, job)
        return trials

    @contextmanager
    def _staged(self, inputs: Inputs) -> Iterator[tuple[TimedStage, Submissions, str]]:
        """With the profile that gets the jobs: the first that is best equipped for them."""
        steps = node_changes(inputs, self.changes)
        with closing(TimedStage(self.setup, self.seed)) as stage:
            stage.set_up(inputs, first_submission(self.trace), steps)
            sharing, profiles = sharing_profiles(self.setup.configuration), stage.scheduler.profiles
            name = max(profiles, key=lambda each: (each in sharing, profiles[each].places_gangs))
            yield stage, Submissions(stage, JobPods(inputs.objects, name, self.namespace)), name


def _try_alone(stage: TimedStage, submissions: Submissions, job: Job) -> _Trial:
    submission = submissions.submit(replace(job, duration=0), lambda _: None)
    requests, tolerations = Counter[str](), set[Toleration]()
    for pod in map(Pod.from_dict, submissions.pods_of(submission)):
        requests.update(pod.requests)
        tolerations.update(pod.spec.tolerations)
    stage.run(lambda: submission.is_ending or submission.refusal)
    problem = submissions.why_waiting(submission) if submission.started is None else ""
    submissions.end(submission)
    return _Trial(dict(sorted((+requests).items())), tolerations, problem)


def _as_result(job: Job, trial: _Trial) -> JobResult:
    return JobResult(
        job.name,
        job.submitted,
        queue=job.queue,
        pods=job.pods,
        requests=trial.requests,
        problem=trial.problem,
    )


class _Player:
    """Fills in the results. The stage's clock starts at the first submission."""

    def __init__(
        self,
        stage: TimedStage,
        submissions: Submissions,
        jobs: Sequence[Job],
        results: Sequence[JobResult],
        on_progress: OnProgress | None,
    ) -> None:
        self._stage, self._submissions, self._on_progress = stage, submissions, on_progress
        playable = [each for each in zip(jobs, results, strict=True) if not each[1].problem]
        self._to_come = sorted(playable, key=lambda each: each[0].submitted)[::-1]
        self._zero = min(job.submitted for job in jobs)
        self._total, self._done = len(playable), 0
        self._under_way: dict[Submission, JobResult] = {}
        self._evicted_in_vain = Counter[int]()

    def play(self) -> None:
        self._await_next()
        self._stage.run(lambda: self._done == self._total)
        for submission, result in self._under_way.items():
            result.problem = self._submissions.why_waiting(submission)
        for _, result in self._to_come:
            result.problem = "the replay was stopped before it came"

    def _await_next(self) -> None:
        if self._to_come:
            self._stage.call_at(self._to_come[-1][0].submitted - self._zero, self._admit)

    def _admit(self) -> None:
        time = self._to_come[-1][0].submitted
        while self._to_come and self._to_come[-1][0].submitted == time:
            self._submit(*self._to_come.pop())
        self._evicted_in_vain.clear()
        self._await_next()

    def _submit(self, job: Job, result: JobResult) -> None:
        self._under_way[self._submissions.submit(job, partial(self._ended, job))] = result

    def _ended(self, job: Job, submission: Submission) -> None:
        result, now = self._under_way.pop(submission), self.in_trace_time(self._stage.loop.time())
        if submission.started is not None:
            result.runs.append(
                Run(self.in_trace_time(submission.started), now, submission.is_evicted)
            )
        if submission.is_evicted:
            result.evictions += 1
            self._evicted_in_vain[id(result)] += 1
            if self._evicted_in_vain[id(result)] < _MAX_EVICTIONS_IN_VAIN:
                self._submit(job, result)
                return
            result.problem = "it was evicted over and over, while no other job finished"
        else:
            result.started, result.finished = result.runs[-1].started, now
            self._evicted_in_vain.clear()
        self._done += 1
        if self._on_progress and not self._done % _JOBS_PER_REPORT:
            self._on_progress(self._done, self._total)

    def in_trace_time(self, time: float) -> float:
        return round(self._zero + time, 3)
