"""A report for people to read. Everything from the cluster is shown as plain text."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from pyscheduler.offline.explain.report import GangReport, Report, Rule, Victim
from pyscheduler.offline.tables.times import how_soon, timestamp
from pyscheduler.offline.world.starts import with_start
from pyscheduler.plugins.fair_share.run_times import EXPECTED_RUNTIME
from pyscheduler.telemetry.logs import printable

_NODES_NAMED = 3
_FINDINGS_PER_RULE = 4
_NODES_SCORED = 5


def render(report: Report) -> Iterator[RenderableType]:
    """Blocks to print with a blank line between them."""
    yield Group(*_headline(report), *promise_lines(report))
    if report.victims:
        yield section(evicting(report.victims), victim_lines(report.victims))
    if report.scores:
        yield _score_table(report)
    if report.rules:
        yield rules_section("Failing rules", report.rules)
    if misses := report.nearest_misses:
        title = "Its node would not take it now" if report.result == "bound" else "Nearest misses"
        width = max(len(each.node) for each in misses)
        yield section(
            title,
            [
                f"{'' if index else each.node:{width}}  {text}"
                for each in misses
                for index, text in enumerate(each.findings)
            ],
        )
    if change := report.change:
        yield section(
            f"Smallest change, tried offline: it would fit on {change.node}", change.steps, "green"
        )
    elif report.nearest_misses and report.result != "bound" and not report.promised_room:
        yield plain("No small change was found that would let it fit.")
    yield from footer(report)


def promise_lines(report: Report | GangReport) -> Iterator[Text]:
    def when(time: datetime) -> str:
        return f"{timestamp(time)} ({how_soon(time, datetime.now(UTC))})"

    if start := report.expected_start:
        yield plain(f"Expected to start at {when(start)}.", "bold")
    if room := report.promised_room:
        yield plain(
            f"There is room for it now, but that is promised to job {room.job} of queue "
            f"{room.queue}, which is expected to start at {when(room.start)}.",
            "yellow",
        )
        yield plain(f"A job that ends by then, going by its {EXPECTED_RUNTIME}, could use it.")


def footer(report: Report) -> Iterator[RenderableType]:
    if report.notes:
        yield Group(*(plain(f"Note: {note}", "yellow") for note in report.notes))
    yield plain(f"This follows Kubernetes {report.kubernetes_version}.", "dim")


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def section(title: str, lines: Sequence[str], style: str = "") -> Group:
    return Group(plain(title, "bold"), *(plain(f"  {line}", style) for line in lines))


def rules_section(title: str, rules: Sequence[Rule]) -> Group:
    return Group(plain(title, "bold"), *(line for rule in rules for line in _rule(rule)))


def victim_lines(victims: Sequence[Victim]) -> list[str]:
    return [
        f"{each.pod} (priority {each.priority}) from {each.node}"
        + (f" to {each.moved_to}" if each.moved_to else "")
        for each in victims
    ]


def means(victims: Sequence[Victim]) -> str:
    """By which the room would be made."""
    return "defragmentation" if victims and all(v.moved_to for v in victims) else "preemption"


def evicting(victims: Sequence[Victim]) -> str:
    return (
        "Preemption would evict" if means(victims) == "preemption" else "Defragmentation would move"
    )


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def some_of(names: Sequence[str], at_most: int) -> str:
    more = f" and {len(names) - at_most} more" if len(names) > at_most else ""
    return ", ".join(names[:at_most]) + more


def _headline(report: Report) -> Iterator[Text]:
    subject = f"{report.namespace}/{report.name}"
    if gate := report.gate:
        yield plain(f"{subject} is gated by {gate.plugin}: {gate.message}", "bold yellow")
        subject = "Without the gate, it"
    total = counted(report.node_count, "node")
    fitting = f"{len(report.scores)} of {total}"
    own = next((each for each in report.scores if each.node == report.node), None)
    match report.result:
        case "bound":
            text, style = f"is on {report.node}", "green"
            if own:
                text += (
                    f". If it were scheduled again now, it would fit {fitting}, "
                    f"and {report.node} would have rank {own.rank}"
                )
        case "fits" | "waits":
            text, style = f"fits {fitting}, and would go to {report.node}", "green"
            if own and (ties := sum(each.rank == own.rank for each in report.scores) - 1):
                text += (
                    f" or one of the {ties} that tie with it"
                    if ties > 1
                    else " or the one that ties with it"
                )
        case "preempts":
            where = f" on {report.node}" if report.node else ""
            text, style = (
                f"fits none of {total} now, but {means(report.victims)} would make room{where}",
                "yellow",
            )
        case "unschedulable" if not report.scores:
            text, style = f"fits none of {total}", "red"
        case _:
            text, style = "cannot be scheduled", "red"
    yield plain(f"{subject} {text}.", f"bold {style}")
    if report.message:
        yield plain(with_start(report.message, None), "dim")


def _rule(rule: Rule) -> Iterator[Text]:
    count = counted(len(rule.nodes), "node")
    yield Text.assemble("  ", (count, "red"), plain(f"  {rule.plugin}: {rule.reason}"))
    nodes_by_text: dict[str, list[str]] = {}
    for node, texts in rule.nodes.items():
        for text in texts or [""]:
            nodes_by_text.setdefault(text, []).append(node)
    for text, nodes in list(nodes_by_text.items())[:_FINDINGS_PER_RULE]:
        names = some_of(nodes, _NODES_NAMED)
        yield Text.assemble("      ", plain(names, "cyan"), plain(text and f": {text}"))
    if (more := len(nodes_by_text) - _FINDINGS_PER_RULE) > 0:
        yield plain(f"      ... and {more} more, which -o json lists", "dim")


def _score_table(report: Report) -> Table:
    """A column for each of the best nodes, and for the pod's own."""
    ordered = sorted(report.scores, key=lambda each: (each.rank, each.node != report.node))
    shown = ordered[:_NODES_SCORED]
    shown += [each for each in ordered[_NODES_SCORED:] if each.node == report.node]
    table = Table("Weighted scores", box=None, pad_edge=False, header_style="bold")
    for each in shown:
        is_own = each.node == report.node
        title = plain(each.node + "*" * is_own)
        table.add_column(title, justify="right", overflow="fold", style="green" * is_own)
    for plugin in shown[0].plugins:
        table.add_row(plain(f"  {plugin}"), *(str(each.plugins[plugin]) for each in shown))
    table.add_row("  Total", *(str(each.total) for each in shown), style="bold")
    table.add_row("  Rank", *(str(each.rank) for each in shown))
    return table
