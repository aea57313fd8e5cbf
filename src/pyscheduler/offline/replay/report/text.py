"""A report for people to read. Names, problems and notes are shown as plain text."""

from collections.abc import Iterator, Sequence

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from pyscheduler.offline.replay.report import wording
from pyscheduler.offline.replay.report.summary import Group, Report
from pyscheduler.offline.tables.cells import ROWS, Cell, bar, left_out, table

_PERIODS = 6


def render(report: Report, *, fancy: bool) -> Iterator[RenderableType]:
    """Blocks to print with a blank line between them. `fancy` is for a terminal."""
    labels = wording.labels(report)
    yield Text(f"{wording.headline(report)}, replayed with {' and with '.join(labels)}.", "bold")
    yield from table(["", *labels], wording.figures(report), at_most=None)
    yield from table(["Utilisation", *labels], _utilisation(report, fancy))
    yield from table(["Mean over time", *labels], _free_gpus(report))
    yield from _over_time(report, labels)
    if queues := wording.listed_queues(report):
        yield from _groups("Queue", queues, [side.by_queue for side in report.sides], labels)
        if len(report.by_queue) > len(queues):
            yield left_out(len(report.by_queue) - len(queues))
    sizes = [group.name for group in report.by_size]
    title = f"{wording.unit(report)}s a job"
    yield from _groups(title, sizes, [side.by_size for side in report.sides], labels)
    for label, side in zip(labels, report.sides, strict=True):
        yield from _unfinished(side, "Never finished" + f" with {label}" * bool(report.compared))
    yield Text("\n".join(wording.notes(report)), "dim")


def _utilisation(report: Report, fancy: bool) -> Iterator[list[Cell]]:
    for name in report.utilisation:
        shares = (side.utilisation.get(name) for side in report.sides)
        # A full cluster is what a replay hopes for, so no colour warns of it.
        yield [name, *(bar(share or 0, share is not None, fancy, "green") for share in shares)]


def _free_gpus(report: Report) -> Iterator[list[Cell]]:
    uses = wording.uses_of_free_gpus(report)
    for name, *cells in wording.free_gpus(report):
        yield ["  " * (name in uses) + name, *cells]


def _over_time(report: Report, labels: Sequence[str]) -> Iterator[RenderableType]:
    """The means over a few equal periods."""
    several, starts = len(labels) > 1, report.edges[:-1].reshape(_PERIODS, -1)[:, 0] - report.start
    sides = [
        (label, side.fragmentation.over_time)
        for label, side in zip(labels, report.sides, strict=True)
        if side.fragmentation
    ]
    figures = {
        "Whole free nodes": [(label, each.whole_free_nodes) for label, each in sides],
        "Scattered GPUs": [(label, each.scattered) for label, each in sides],
    }
    rows: list[list[Cell]] = [
        [
            "" if place else name,
            *[label] * several,
            *map(wording.decimal, np.reshape(means, (_PERIODS, -1)).mean(axis=1)),
        ]
        for name, series in figures.items()
        for place, (label, means) in enumerate(series)
    ]
    return table(["From", *["With"] * several, *map(wording.duration, starts)], rows)


def _groups(
    title: str, names: Sequence[str], sides: Sequence[Sequence[Group]], labels: Sequence[str]
) -> Iterator[RenderableType]:
    """In a comparison each group has a row for each side, as two tables would be too wide."""
    several = len(sides) > 1
    named = [{group.name: group for group in groups} for groups in sides]
    rows: list[list[Cell]] = [
        [
            "" if place else wording.queue_name(name),
            *[labels[place]] * several,
            *wording.group_cells(groups[name]),
        ]
        for name in names
        for place, groups in enumerate(named)
        if name in groups
    ]
    titles = [title, *["With"] * several, *wording.GROUP_TITLES]
    return table(titles, rows, at_most=None)


def _unfinished(report: Report, title: str) -> Iterator[RenderableType]:
    problems = wording.problems(report)
    lines = [Text(title, "bold")]
    for jobs, problem in problems[:ROWS]:
        lines += [Text(jobs, "yellow"), Text(f"  {problem}")]
    if len(problems) > ROWS:
        lines.append(left_out(len(problems) - ROWS))
    if problems:
        yield Text("\n").join(lines)
