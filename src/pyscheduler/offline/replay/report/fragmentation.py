"""The free GPUs of a replay: their means, and how they went over time."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from pyscheduler.offline.replay.gpu_history import FIELDS, Figure, GpuHistory
from pyscheduler.offline.replay.report.timeline import Numbers, Steps
from pyscheduler.offline.replay.result import Record

T = TypeVar("T")


class GpuFigures(Record, Generic[T]):
    """They mean what they do in `FreeGpus`."""

    whole_free_nodes: T
    free: T
    scattered: T
    by_largest_request: dict[int, T]
    shares_only: T
    on_full_nodes: T
    unavailable: T


class Fragmentation(Record):
    nodes: int
    mean: GpuFigures[float]
    """Weighted by time, from the first submission to the last end."""
    step: float
    over_time: GpuFigures[list[float]]
    """The mean over each `step`, from the first submission to the last end of either side."""


def fragmentation(history: GpuHistory, start: float, end: float, edges: Numbers) -> Fragmentation:
    def steps(figure: Figure) -> Steps:
        changes = [*history.changes.get(figure, ()), np.inf, 0]
        times, levels = np.array(changes).reshape(-1, 2).T
        return Steps(times.clip(max=edges[-1]), levels)

    def figures(measure: Callable[[Steps], T]) -> GpuFigures[T]:
        sizes = sorted(each for each in history.changes if isinstance(each, int))
        by_size = {size: measure(steps(size)) for size in sizes}
        return GpuFigures(by_largest_request=by_size, **{n: measure(steps(n)) for n in FIELDS})

    span = np.array([start, end if end > start else edges[-1]])
    return Fragmentation(
        history.nodes,
        figures(lambda each: _rounded(each.means(span))[0]),
        float(edges[1] - edges[0]),
        figures(lambda each: _rounded(each.means(edges))),
    )


def _rounded(means: Numbers) -> list[float]:
    rounded: list[float] = means.round(3).tolist()
    return rounded
