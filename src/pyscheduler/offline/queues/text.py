"""The queues and their jobs, for people to read."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import RenderableType
from rich.text import Text

from pyscheduler.offline.queues.overview import Overview
from pyscheduler.offline.tables.cells import ROWS, Cell, amount, table
from pyscheduler.offline.tables.queue_tree import branches, render_tree
from pyscheduler.offline.tables.times import how_soon, timestamp
from pyscheduler.plugins.fair_share.report import JobReport, QueueReport
from pyscheduler.telemetry.logs import printable

_JOBS_AMONG_QUEUES = 5


def render(
    overview: Overview, resource: str, now: datetime | None = None, *, fancy: bool
) -> Iterator[RenderableType]:
    """Blocks to print with a blank line between them. Files have no `now`."""
    yield from render_tree(overview.queues, fancy=fancy, resource=resource, at_most=None)
    busy = [queue for queue, _ in branches(overview.queues) if queue.jobs]
    at_most = ROWS if len(busy) == 1 else _JOBS_AMONG_QUEUES
    rows = (row for q in busy for row in _job_rows(q, resource or q.resource, at_most, now))
    titles = ["Queue", "Job", "Place", "Pods", "Used", "Waiting"]
    if any(job.expected_start for each in busy for job in each.jobs):
        titles.append("Expected start")
    yield from table(titles, (row[: len(titles)] for row in rows), None)
    if overview.notes:
        yield Text("\n".join(map(printable, overview.notes)), "dim")


def _job_rows(
    queue: QueueReport, resource: str, at_most: int, now: datetime | None
) -> Iterator[list[Cell]]:
    running = [each for each in queue.jobs if not each.waiting]
    line = sorted((each for each in queue.jobs if each.waiting), key=_turn)
    name = queue.name
    for jobs, state in ((running, "running"), (line, "waiting")):
        for job in jobs[:at_most]:
            yield [name, f"{job.namespace}/{job.name}", *_figures(job, resource), _start(job, now)]
            name = ""
        if len(jobs) > at_most:
            yield ["", Text(f"... and {len(jobs) - at_most:,} more {state}", "dim")]


def _turn(job: JobReport) -> tuple[bool, int]:
    return job.place is None, job.place or 0


def _start(job: JobReport, now: datetime | None) -> str:
    if (start := job.expected_start) is None:
        return "-"
    return f"{timestamp(start)} ({how_soon(start, now)})" if now else timestamp(start)


def _figures(job: JobReport, resource: str) -> Sequence[Cell]:
    def of(amounts: dict[str, float], pods: int) -> str:
        return amount(resource, amounts.get(resource, 0)) if pods and resource else "-"

    place = Text("running", "green")
    if job.waiting:
        place = Text("waiting" if job.place is None else f"{job.place:,}", "yellow")
    pods = f"{job.running:,}/{job.running + job.waiting:,}"
    return [place, pods, of(job.used, job.running), of(job.asked, job.waiting)]
