"""The tree of queues, with a bar for each one's use of its share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from pyscheduler.offline.tables.cells import ROWS, Cell, amount, bar, count, left_out, table
from pyscheduler.plugins.fair_share.report import QueueReport
from pyscheduler.telemetry.logs import printable

NOT_PUBLISHED = "no Queue of pyscheduler.io has this name, so its numbers are not published"
_FIGURES = ("Used", "Share", "Guaranteed", "Limit", "Borrowed", "Waiting")
_DEEPEST_INDENT = 8


class Branch(NamedTuple):
    queue: QueueReport
    is_last: tuple[bool, ...]
    """For each level below its top queue, whether the way to it takes the last child."""


def branches(queues: Sequence[QueueReport]) -> Iterator[Branch]:
    """Each queue once, followed by those below it. A loop of parents is cut at its first queue."""
    children = defaultdict[str, list[QueueReport]](list)
    for each in queues:
        children[each.parent].append(each)
    names, seen = {each.name for each in queues}, set[str]()
    for top in sorted(queues, key=lambda each: each.parent in names):
        stack = [] if top.name in seen else [Branch(top, ())]
        while stack:
            yield (branch := stack.pop())
            seen.add(branch.queue.name)
            below = [each for each in children[branch.queue.name] if each.name not in seen]
            stack += [Branch(e, (*branch.is_last, e is below[-1])) for e in reversed(below)]


def render_tree(
    queues: Sequence[QueueReport],
    *,
    fancy: bool,
    title: str = "Queue",
    resource: str = "",
    at_most: int | None = ROWS,
) -> Iterator[RenderableType]:
    """Without a `resource`, each queue is shown by the one that says most about it."""
    shown = {resource or each.resource for each in queues} - {""}
    is_mixed = len(shown) > 1
    rows: list[list[Cell]] = []
    for queue, is_last in branches(queues):
        own = resource or queue.resource or ("" if is_mixed else min(shown, default=""))
        name = _indent(is_last, fancy) + queue.name
        rows.append([name, *[own or "-"] * is_mixed, *_figures(queue, own, fancy)])
    of_bar = ["Resource", ""] if is_mixed else [min(shown, default="")]
    yield from table([title, *of_bar, *_FIGURES], rows, at_most)
    problems = [f"Queue {each.name}: {each.problem}" for each in queues if each.problem]
    lines = [Text(printable(each), "yellow") for each in problems[:at_most]]
    if len(problems) > len(lines):
        lines.append(left_out(len(problems) - len(lines)))
    if lines:
        yield Text("\n").join(lines)


def _indent(is_last: Sequence[bool], fancy: bool) -> str:
    if not is_last:
        return ""
    trunk, fork, end = ("│  ", "├─ ", "└─ ") if fancy else ("|  ", "|- ", "`- ")
    above = "".join("   " if each else trunk for each in is_last[-_DEEPEST_INDENT:-1])
    return above + (end if is_last[-1] else fork)


def _figures(queue: QueueReport, resource: str, fancy: bool) -> list[Cell]:
    def stated(amounts: dict[str, float]) -> str:
        return amount(resource, amounts[resource]) if resource in amounts else "-"

    def measured(amounts: dict[str, float]) -> str:
        return amount(resource, amounts.get(resource, 0)) if resource else "-"

    if queue.problem == NOT_PUBLISHED:
        return ["-"] * (1 + len(_FIGURES))
    used, share = queue.used.get(resource, 0), queue.share.get(resource, 0)
    jobs = f" ({count(queue.waiting_jobs, 'job')})" * bool(queue.waiting_jobs)
    return [
        bar(used, share, fancy, "yellow" if used > share else "green"),
        measured(queue.used),
        measured(queue.share),
        stated(queue.guaranteed),
        stated(queue.limit),
        measured(queue.borrowed),
        measured(queue.waiting) + jobs,
    ]
