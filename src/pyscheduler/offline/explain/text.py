"""A report for people to read. Everything from the cluster is shown as plain text."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from pyscheduler.offline.explain.report import Report, Rule
from pyscheduler.telemetry.logs import printable

_NODES_NAMED = 3
_FINDINGS_PER_RULE = 4
_NODES_SCORED = 5


def render(report: Report) -> Iterator[RenderableType]:
    """Blocks to print with a blank line between them."""
    yield Group(*_headline(report))
    if report.victims:
        yield _section(
            "Preemption would evict",
            [f"{each.pod} (priority {each.priority}) from {each.node}" for each in report.victims],
        )
    if report.scores:
        yield _score_table(report)
    if report.rules:
        lines = [line for rule in report.rules for line in _rule(rule)]
        yield Group(_plain("Failing rules", "bold"), *lines)
    if misses := report.nearest_misses:
        title = "Its node would not take it now" if report.result == "bound" else "Nearest misses"
        width = max(len(each.node) for each in misses)
        yield _section(
            title,
            [
                f"{'' if index else each.node:{width}}  {text}"
                for each in misses
                for index, text in enumerate(each.findings)
            ],
        )
    if change := report.change:
        yield _section(
            f"Smallest change, tried offline: it would fit on {change.node}", change.steps, "green"
        )
    elif report.nearest_misses and report.result != "bound":
        yield _plain("No small change was found that would let it fit.")
    if report.notes:
        yield Group(*(_plain(f"Note: {note}", "yellow") for note in report.notes))
    yield _plain(f"This follows Kubernetes {report.kubernetes_version}.", "dim")


def _plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _section(title: str, lines: Sequence[str], style: str = "") -> Group:
    return Group(_plain(title, "bold"), *(_plain(f"  {line}", style) for line in lines))


def _headline(report: Report) -> Iterator[Text]:
    subject = f"{report.namespace}/{report.name}"
    if gate := report.gate:
        yield _plain(f"{subject} is gated by {gate.plugin}: {gate.message}", "bold yellow")
        subject = "Without the gate, it"
    total = f"{report.node_count} node{'s' * (report.node_count != 1)}"
    fitting = f"{len(report.scores)} of {total}"
    own = next((each for each in report.scores if each.node == report.node), None)
    match report.result:
        case "bound":
            text, style = f"is on {report.node}", "green"
            if own:
                text += f", which ranks {own.rank} now. Pending again, it would fit {fitting}"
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
                f"fits none of {total} now, but preemption would make room{where}",
                "yellow",
            )
        case "unschedulable" if not report.scores:
            text, style = f"fits none of {total}", "red"
        case _:
            text, style = "cannot be scheduled", "red"
    yield _plain(f"{subject} {text}.", f"bold {style}")
    if report.message:
        yield _plain(report.message, "dim")


def _rule(rule: Rule) -> Iterator[Text]:
    count = f"{len(rule.nodes)} node{'s' * (len(rule.nodes) != 1)}"
    yield Text.assemble("  ", (count, "red"), _plain(f"  {rule.plugin}: {rule.reason}"))
    nodes_by_text: dict[str, list[str]] = {}
    for node, texts in rule.nodes.items():
        for text in texts or [""]:
            nodes_by_text.setdefault(text, []).append(node)
    for text, nodes in list(nodes_by_text.items())[:_FINDINGS_PER_RULE]:
        names = ", ".join(nodes[:_NODES_NAMED])
        if len(nodes) > _NODES_NAMED:
            names += f" and {len(nodes) - _NODES_NAMED} more"
        yield Text.assemble("      ", _plain(names, "cyan"), _plain(text and f": {text}"))
    if (more := len(nodes_by_text) - _FINDINGS_PER_RULE) > 0:
        yield _plain(f"      ... and {more} more, which -o json lists", "dim")


def _score_table(report: Report) -> Table:
    """A column for each of the best nodes, and for the pod's own."""
    ordered = sorted(report.scores, key=lambda each: (each.rank, each.node != report.node))
    shown = ordered[:_NODES_SCORED]
    shown += [each for each in ordered[_NODES_SCORED:] if each.node == report.node]
    table = Table("Weighted scores", box=None, pad_edge=False, header_style="bold")
    for each in shown:
        is_own = each.node == report.node
        title = _plain(each.node + "*" * is_own)
        table.add_column(title, justify="right", overflow="fold", style="green" * is_own)
    for plugin in shown[0].plugins:
        table.add_row(_plain(f"  {plugin}"), *(str(each.plugins[plugin]) for each in shown))
    table.add_row("  Total", *(str(each.total) for each in shown), style="bold")
    table.add_row("  Rank", *(str(each.rank) for each in shown))
    return table
