"""The figures of a replay, which are also its JSON. Times are in seconds."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from math import ceil

import numpy as np

from pyscheduler.offline.replay.report.fragmentation import Fragmentation, fragmentation
from pyscheduler.offline.replay.report.timeline import (
    Numbers,
    backlog,
    edges_between,
    has_finished,
    held,
    in_use,
    wait_of,
)
from pyscheduler.offline.replay.result import JobResult, Record, Result, Stay

HOUR = 3600
SIZES = ("0", "1", "2-3", "4-7", "8-15", "16-31", "32-63", "64-127", "128 or more")
_SMALLEST = (0, 1, 2, 4, 8, 16, 32, 64, 128)


class Waits(Record):
    mean: float
    median: float
    p95: float
    worst: float


class Group(Record):
    """Some jobs. Hours are of the main resource: GPU hours, or core hours."""

    name: str
    jobs: int
    finished: int
    waits: Waits | None
    """Of those that finished."""
    used_hours: float
    evictions: int
    lost_hours: float
    """The part of `used_hours` that went to runs which were evicted."""


class Idle(Record):
    """When some of the main resource was free while a job that asks for it waited."""

    seconds: float
    hours: float
    """Of the resource, and at no moment more than the waiting jobs asked for."""


class Report(Record):
    configuration: str
    profile: str
    kubernetes_version: str
    origin: datetime | None
    notes: list[str]
    main_resource: str
    capacity: dict[str, int]
    start: float
    """The first submission."""
    end: float
    """Of the last run, or `start` if nothing ran."""
    overall: Group
    by_queue: list[Group]
    by_size: list[Group]
    utilisation: dict[str, float | None]
    """From 0 to 1, for each resource that jobs ask for. None without capacity or without time."""
    idle_while_waiting: Idle
    jobs: list[JobResult]
    input_pods: list[Stay]
    fragmentation: Fragmentation | None = None
    """Of the main resource, if that is a GPU."""
    compared: "Report | None" = None

    @property
    def sides(self) -> list["Report"]:
        return [self, self.compared] if self.compared else [self]

    @property
    def edges(self) -> Numbers:
        """Of the steps over time, which both sides share."""
        return edges_between(self.start, max(side.end for side in self.sides))


def summarize(result: Result, compared: Result | None = None) -> Report:
    main = _main_resource(result.jobs)
    report = _report(result, main)
    report.compared = _report(compared, main) if compared else None
    for side, played in zip(report.sides, filter(None, (result, compared)), strict=True):
        if history := played.gpu_histories.get(main):
            side.fragmentation = fragmentation(history, side.start, side.end, report.edges)
    return report


def per_unit(resource: str) -> int:
    """How much of a request makes one GPU, or one core."""
    return 1000 if resource == "cpu" else 1


def _main_resource(jobs: Sequence[JobResult]) -> str:
    devices = Counter[str]()
    for job in jobs:
        for name, amount in job.requests.items():
            if amount and "/" in name:
                devices[name] += amount
    return max(sorted(devices), key=devices.__getitem__, default="cpu")


def _report(result: Result, main: str) -> Report:
    jobs = result.jobs
    start = min((job.submitted for job in jobs), default=0.0)
    end = max((run.ended for job in jobs for run in job.runs), default=start)
    queues, sizes = defaultdict[str, list[int]](list), defaultdict[int, list[int]](list)
    for index, job in enumerate(jobs):
        queues[job.queue].append(index)
        size = ceil(job.requests.get(main, 0) / per_unit(main))
        sizes[bisect_right(_SMALLEST, size) - 1].append(index)
    figures = _JobFigures(jobs, main)
    return Report(
        configuration=result.configuration,
        profile=result.profile,
        kubernetes_version=result.kubernetes_version,
        origin=result.origin,
        notes=result.notes,
        main_resource=main,
        capacity=result.capacity,
        start=start,
        end=end,
        overall=figures.group("", list(range(len(jobs)))),
        by_queue=[figures.group(name, queues[name]) for name in sorted(queues)],
        by_size=[figures.group(SIZES[size], sizes[size]) for size in sorted(sizes)],
        utilisation=_utilisation(result, main, start, end),
        idle_while_waiting=_idle(result, main, end),
        jobs=jobs,
        input_pods=result.input_pods,
    )


class _JobFigures:
    """Each job's share of the figures, worked out once for all the groups that it is in."""

    def __init__(self, jobs: Sequence[JobResult], main: str) -> None:
        hourly = np.array([job.requests.get(main, 0) / per_unit(main) / HOUR for job in jobs])
        self._finished = np.array([has_finished(job) for job in jobs], dtype=bool)
        self._waits = np.array([wait_of(job) for job in jobs])
        self._evictions = np.array([job.evictions for job in jobs])
        self._used = hourly * [_run_time(job) for job in jobs]
        self._lost = hourly * [_lost_time(job) for job in jobs]

    def group(self, name: str, members: list[int]) -> Group:
        chosen = np.array(members, dtype=int)
        waits = self._waits[chosen][self._finished[chosen]]
        spread = None
        if len(waits):
            spread = Waits(float(waits.mean()), *np.percentile(waits, [50, 95, 100]).tolist())
        return Group(
            name=name,
            jobs=len(members),
            finished=len(waits),
            waits=spread,
            used_hours=float(self._used[chosen].sum()),
            evictions=int(self._evictions[chosen].sum()),
            lost_hours=float(self._lost[chosen].sum()),
        )


def _run_time(job: JobResult) -> float:
    return sum(run.ended - run.started for run in job.runs)


def _lost_time(job: JobResult) -> float:
    return sum(run.ended - run.started for run in job.runs if run.evicted)


def _utilisation(result: Result, main: str, start: float, end: float) -> dict[str, float | None]:
    used = defaultdict[str, float](float)
    for job in result.jobs:
        seconds = _run_time(job)
        for name, amount in job.requests.items():
            if amount:
                used[name] += amount * seconds

    def part_used(name: str) -> float | None:
        whole = result.capacity.get(name, 0) * (end - start)
        return (used[name] + held(result.input_pods, name, end).area) / whole if whole else None

    return {name: part_used(name) for name in dict.fromkeys([main, *sorted(used)])}


def _idle(result: Result, main: str, end: float) -> Idle:
    used, asked = in_use(result.jobs, main), backlog(result.jobs, main)
    others = held(result.input_pods, main, end)
    times = np.unique(np.concatenate([used.times, asked.times, others.times]))
    taken = used.at(times[:-1]) + others.at(times[:-1])
    free = np.maximum(result.capacity.get(main, 0) - taken, 0)
    wanted, lengths = np.minimum(free, asked.at(times[:-1])), np.diff(times)
    hours = float((wanted * lengths).sum()) / per_unit(main) / HOUR
    return Idle(seconds=float(lengths[wanted > 0].sum()), hours=hours)
