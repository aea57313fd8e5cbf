"""The words and the rows that the tables and the page share. Names in them are printable."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from pyscheduler.offline.replay.report.fragmentation import Fragmentation, GpuFigures
from pyscheduler.offline.replay.report.summary import HOUR, Group, Report, Waits
from pyscheduler.offline.replay.report.timeline import has_finished
from pyscheduler.offline.tables.cells import ROWS, count
from pyscheduler.offline.tables.free_gpus import OTHER_USES, for_requests
from pyscheduler.telemetry.logs import printable

T = TypeVar("T")

NOTHING = "-"
GROUP_TITLES = ("Jobs", "Mean wait", "Median", "95th pct", "Worst", "Evictions")
_NAMED_JOBS = 3


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.0f} s"
    if seconds < 59.5 * 60:
        return f"{seconds / 60:.0f} min"
    if seconds < 99.95 * HOUR:
        return f"{seconds / HOUR:.1f} h"
    return f"{seconds / HOUR / 24:,.1f} d"


def decimal(number: float) -> str:
    if 0 < number < 0.05:
        return "<0.1"
    return f"{number:,.1f}" if 0 < number < 99.95 else f"{number:,.0f}"


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}"


def unit(report: Report) -> str:
    """What one of the main resource is called."""
    if report.main_resource == "cpu":
        return "CPU"
    return "GPU" if "gpu" in report.main_resource.lower() else "Device"


def queue_name(name: str) -> str:
    return printable(name) or "(no queue)"


def labels(report: Report) -> list[str]:
    """A name for each side that tells it from the other."""
    names = [printable(side.configuration) for side in report.sides]
    if len(set(names)) == len(names):
        return names
    return [f"{name} ({place})" for name, place in zip(names, ("first", "second"), strict=True)]


def headline(report: Report) -> str:
    jobs, resource = count(report.overall.jobs, "job"), printable(report.main_resource)
    size = " or ".join(dict.fromkeys(map(_capacity, report.sides)))
    return f"{jobs} on {size} {unit(report)}{'s' * (size != '1')} ({resource})"


def _capacity(report: Report) -> str:
    capacity = report.capacity.get(report.main_resource, 0)
    return f"{capacity / 1000:,g}" if report.main_resource == "cpu" else f"{capacity:,}"


def wait_cells(waits: Waits | None) -> list[str]:
    if not waits:
        return [NOTHING] * 4
    return [duration(each) for each in (waits.mean, waits.median, waits.p95, waits.worst)]


def figures(report: Report) -> list[list[str]]:
    """A row for each overall figure: its name, then its value on each side."""
    sides = [_figures(side) for side in report.sides]
    return [[name, *(side.get(name, NOTHING) for side in sides)] for name in sides[0]]


def _figures(report: Report) -> dict[str, str]:
    overall, idle, one = report.overall, report.idle_while_waiting, unit(report)
    waits = ("Mean wait", "Median wait", "95th percentile wait", "Worst wait")
    return {
        "Jobs finished": f"{overall.finished:,} of {overall.jobs:,}",
        "First submission to last end": duration(report.end - report.start),
        **dict(zip(waits, wait_cells(overall.waits), strict=True)),
        f"{one}s idle while jobs waited": duration(idle.seconds),
        f"{one} hours idle then": decimal(idle.hours),
        "Evictions": f"{overall.evictions:,}",
        f"{one} hours lost to evictions": decimal(overall.lost_hours),
    }


def free_gpus(report: Report) -> list[list[str]]:
    """A row for each mean: its name, then its value on each side. None without GPUs."""
    sides = [_free_gpus(s.fragmentation) if s.fragmentation else {} for s in report.sides]
    names = ["Whole free nodes", "Scattered GPUs", "Free GPUs", *uses_of_free_gpus(report)]
    return [
        [name, *(side.get(name, "0") if side else NOTHING for side in sides)]
        for name in names
        if any(sides)
    ]


def _free_gpus(fragmentation: Fragmentation) -> dict[str, str]:
    mean = fragmentation.mean
    return {
        "Whole free nodes": f"{decimal(mean.whole_free_nodes)} of {fragmentation.nodes:,}",
        "Scattered GPUs": decimal(mean.scattered),
        "Free GPUs": decimal(mean.free),
        **{name: decimal(gpus) for name, gpus in by_use(mean).items()},
    }


def uses_of_free_gpus(report: Report) -> list[str]:
    """The keys of `by_use` that either side ever had GPUs under, from the best use to none."""
    sides = [side.fragmentation.over_time for side in report.sides if side.fragmentation]
    sizes = sorted({size for side in sides for size in side.by_largest_request}, reverse=True)
    had = {name for side in sides for name, gpus in by_use(side).items() if any(gpus)}
    return [name for name in (*map(for_requests, sizes), *OTHER_USES) if name in had]


def by_use(gpus: GpuFigures[T]) -> dict[str, T]:
    others = (gpus.shares_only, gpus.on_full_nodes, gpus.unavailable)
    by_size = {for_requests(size): each for size, each in gpus.by_largest_request.items()}
    return by_size | dict(zip(OTHER_USES, others, strict=True))


def group_cells(group: Group) -> list[str]:
    """One for each of `GROUP_TITLES`."""
    jobs = f"{group.finished:,}" + f" of {group.jobs:,}" * (group.finished < group.jobs)
    return [jobs, *wait_cells(group.waits), f"{group.evictions:,}"]


def listed_queues(report: Report) -> list[str]:
    """Those with the most jobs, in the order of their names. None if no job has a queue."""
    if not any(group.name for group in report.by_queue):
        return []
    return sorted(group.name for group in sorted(report.by_queue, key=lambda g: -g.jobs)[:ROWS])


def problems(report: Report) -> list[tuple[str, str]]:
    """The jobs that never finished, and why, with the commonest reason first."""
    names = defaultdict[str, list[str]](list)
    for job in report.jobs:
        if not has_finished(job):
            names[job.problem].append(job.name)
    commonest = sorted(names, key=lambda problem: -len(names[problem]))
    return [(_job_names(names[problem]), printable(problem)) for problem in commonest]


def _job_names(names: Sequence[str]) -> str:
    rest = len(names) - _NAMED_JOBS
    return printable(", ".join(names[:_NAMED_JOBS])) + f" and {rest:,} more" * (rest > 0)


def notes(report: Report) -> list[str]:
    """A note that only one side of a comparison has is told with that side's name."""
    shared = [note for note in report.notes if all(note in each.notes for each in report.sides)]
    own = [
        f"With {label}: {note}"
        for label, side in zip(labels(report), report.sides, strict=True)
        for note in side.notes
        if note not in shared
    ]
    followed = f"This follows Kubernetes {report.kubernetes_version}."
    return [printable(note) for note in dict.fromkeys([*shared, *own, followed])]
