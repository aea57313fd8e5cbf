"""Plays a trace under one configuration."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from pyscheduler.framework import Pod
from pyscheduler.offline.manifests.inputs import Inputs
from pyscheduler.offline.replay.attempts import Attempt, Attempts
from pyscheduler.offline.replay.job import Job, Trace
from pyscheduler.offline.replay.job_pods import JobPods, open_queues, shape_of
from pyscheduler.offline.replay.notes import notes_on
from pyscheduler.offline.replay.result import JobResult, Result, Run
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
    problem: str


@dataclass(frozen=True)
class Replay:
    inputs: Inputs
    setup: Setup
    trace: Trace
    what_ifs: WhatIfs = field(default_factory=WhatIfs)
    namespace: str = "default"
    seed: int = 0

    def play(self, on_progress: OnProgress | None = None) -> Result:
        """Raises `WhatIfError` and `PluginSetupError`."""
        jobs, inputs, setup = self.trace.jobs, self.inputs, self.setup
        has_no_queues = sharing_profiles(setup.configuration) and not any(
            map(is_queue, inputs.objects)
        )
        made = open_queues(jobs) if has_no_queues else []
        inputs = replace(inputs, objects=[*inputs.objects, *made])
        with self._staged(inputs) as (stage, attempts, _):
            trials = _try_each_shape(stage, attempts, jobs)
        results = [_as_result(job, trials[shape_of(job)]) for job in jobs]
        with self._staged(inputs) as (stage, attempts, profile):
            capacity = stage.capacity()
            notes = notes_on(stage, profile, jobs, made_queues=len(made))
            _Player(stage, attempts, jobs, results, on_progress).play()
            notes = [*self.trace.notes, *stage.notes, *notes]
        version = str(setup.configuration.kubernetes_version)
        return Result(setup.name, profile, version, results, capacity, self.trace.origin, notes)

    @contextmanager
    def _staged(self, inputs: Inputs) -> Iterator[tuple[TimedStage, Attempts, str]]:
        """With the profile that gets the jobs: the first that is best equipped for them."""
        steps = node_changes(inputs, self.what_ifs)
        with closing(TimedStage(self.setup, self.seed)) as stage:
            stage.set_up(inputs, self.trace.origin, steps)
            sharing, profiles = sharing_profiles(self.setup.configuration), stage.scheduler.profiles
            name = max(profiles, key=lambda each: (each in sharing, profiles[each].places_gangs))
            yield stage, Attempts(stage, JobPods(inputs.objects, name, self.namespace)), name


def _try_each_shape(
    stage: TimedStage, attempts: Attempts, jobs: Sequence[Job]
) -> dict[Hashable, _Trial]:
    """A job that could never start is not played, as in a strict queue it would stop the rest."""

    def try_alone(job: Job) -> _Trial:
        attempt = attempts.submit(replace(job, duration=0), lambda _: None)
        requests = Counter[str]()
        for pod in attempts.pods_of(attempt):
            requests.update(Pod.from_dict(pod).requests)
        stage.run(lambda: attempt.is_ending or attempt.refusal)
        problem = attempts.why_waiting(attempt) if attempt.started is None else ""
        attempts.end(attempt)
        return _Trial(dict(+requests), problem)

    stage.run()  # until the input's own pods have ended, where they do
    return {shape: try_alone(job) for shape, job in {shape_of(j): j for j in jobs}.items()}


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
        attempts: Attempts,
        jobs: Sequence[Job],
        results: Sequence[JobResult],
        on_progress: OnProgress | None,
    ) -> None:
        self._stage, self._attempts, self._on_progress = stage, attempts, on_progress
        playable = [each for each in zip(jobs, results, strict=True) if not each[1].problem]
        self._to_come = sorted(playable, key=lambda each: each[0].submitted)[::-1]
        self._zero = min(job.submitted for job in jobs)
        self._total, self._done = len(playable), 0
        self._under_way: dict[Attempt, JobResult] = {}
        self._evicted_in_vain = Counter[int]()

    def play(self) -> None:
        self._await_next()
        self._stage.run(lambda: self._done == self._total)
        for attempt, result in self._under_way.items():
            result.problem = self._attempts.why_waiting(attempt)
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
        self._under_way[self._attempts.submit(job, partial(self._ended, job))] = result

    def _ended(self, job: Job, attempt: Attempt) -> None:
        result, now = self._under_way.pop(attempt), self._in_trace_time(self._stage.loop.time())
        if attempt.started is not None:
            result.runs.append(Run(self._in_trace_time(attempt.started), now, attempt.is_evicted))
        if attempt.is_evicted:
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

    def _in_trace_time(self, time: float) -> float:
        return round(self._zero + time, 3)
