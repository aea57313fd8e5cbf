"""How much was in use, and how much waited, at each moment."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pyscheduler.offline.replay.result import JobResult, Stay

POINTS = 240

Numbers = NDArray[np.float64]
Stretch = tuple[float, float, float]
"""A start, an end, and an amount that holds between them."""


@dataclass(frozen=True)
class Steps:
    """A sum of stretches. It is `levels[i]` from `times[i]` on, and 0 before and after them."""

    times: Numbers
    levels: Numbers

    @classmethod
    def of(cls, stretches: Iterable[Stretch]) -> "Steps":
        starts, ends, amounts = np.array(list(stretches), dtype=float).reshape(-1, 3).T
        times, places = np.unique(np.concatenate([starts, ends]), return_inverse=True)
        changes = np.bincount(places, np.concatenate([amounts, -amounts]))
        return cls(times, np.cumsum(changes, dtype=np.float64))

    def at(self, times: Numbers) -> Numbers:
        return np.append(0.0, self.levels)[np.searchsorted(self.times, times, side="right")]

    @property
    def area(self) -> float:
        return float((self.levels[:-1] * np.diff(self.times)).sum())

    def means(self, edges: Numbers) -> Numbers:
        """Between each two of the rising `edges`, weighted by time."""
        if not len(self.times):
            return np.zeros(len(edges) - 1)
        areas = np.append(0.0, np.cumsum(self.levels[:-1] * np.diff(self.times)))
        means: Numbers = np.diff(np.interp(edges, self.times, areas)) / np.diff(edges)
        return means


def edges_between(start: float, end: float) -> Numbers:
    """Of the steps in which figures over time are given."""
    return start + np.linspace(0, max(end - start, 1), POINTS + 1, dtype=np.float64)


def has_finished(job: JobResult) -> bool:
    return job.finished is not None


def times_in_line(job: JobResult) -> Iterator[tuple[float, float]]:
    since = job.submitted
    for run in job.runs:
        if run.started > since:
            yield since, run.started
        since = run.ended


def wait_of(job: JobResult) -> float:
    return sum((end - start for start, end in times_in_line(job)), 0.0)


def in_use(jobs: Iterable[JobResult], resource: str) -> Steps:
    return Steps.of(
        (run.started, run.ended, job.requests.get(resource, 0)) for job in jobs for run in job.runs
    )


def held(stays: Iterable[Stay], resource: str, end: float) -> Steps:
    """By the input's own pods, up to `end`."""
    return Steps.of(
        (each.started, end if each.ended is None else min(each.ended, end), amount)
        for each in stays
        if each.started < end and (amount := each.requests.get(resource))
    )


def backlog(jobs: Iterable[JobResult], resource: str | None = None) -> Steps:
    """What the waiting jobs ask for of `resource`, or else their number."""
    return Steps.of(
        (start, end, job.requests.get(resource, 0) if resource else 1)
        for job in filter(has_finished, jobs)
        for start, end in times_in_line(job)
    )
