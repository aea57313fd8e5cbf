"""An outcome for people to read. Everything from the cluster is shown as plain text."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from pyscheduler.offline.simulate.outcome import NodeUse, Outcome
from pyscheduler.offline.tables.cells import (
    ROWS,
    Cell,
    amount,
    bar,
    count,
    left_out,
    listing,
    table,
)
from pyscheduler.offline.tables.free_gpus import render_free_gpus
from pyscheduler.offline.tables.queue_tree import render_tree
from pyscheduler.telemetry.logs import printable


def render(outcome: Outcome, *, fancy: bool) -> Iterator[RenderableType]:
    """Blocks to print with a blank line between them. `fancy` is for a terminal."""
    if outcome.compared:
        sides = [outcome, outcome.compared]
        yield _comparison(sides)
        yield from render_free_gpus([s.free_gpus or {} for s in sides], [s.config for s in sides])
        for each in sides:
            title = f"Queue with {each.config}"
            yield from render_tree(each.queues or [], fancy=fancy, title=title)
        for each in sides:
            yield from _pending(each, f"Pending with {each.config}")
    else:
        yield from table(["Node", *_shown(outcome)], _node_rows(outcome, fancy))
        yield from table(
            ["Resource", "Requested", "", "Allocatable", "Stranded"], _totals(outcome, fancy)
        )
        yield from render_free_gpus([outcome.free_gpus or {}])
        yield from render_tree(outcome.queues or [], fancy=fancy)
        yield from table(["Placed", "Pods", "Nodes"], _placed(outcome))
        yield from table(["Allocated to", "Devices"], _devices(outcome))
        yield from table(["Evicted", "From", "Reason", "Now"], _evicted(outcome))
        yield from _preempted(outcome)
        yield from _pending(outcome, "Pending")
        yield _summary(outcome)
    notes = dict.fromkeys(outcome.notes + (outcome.compared or outcome).notes)
    followed = f"This follows Kubernetes {outcome.kubernetes_version}."
    yield Text("\n".join(map(printable, [*notes, followed])), "dim")


def _shown(outcome: Outcome) -> list[str]:
    """The resources that pods ask for."""
    asked = {name for name, use in outcome.resources.items() if use.requested}
    return [name for name in outcome.resources if name in asked | {"cpu", "memory"}]


def _node_rows(outcome: Outcome, fancy: bool) -> Iterator[list[Cell]]:
    def fullness(node: NodeUse) -> float:
        return max(
            (node.requested.get(n, 0) / a for n, a in node.allocatable.items() if a), default=0
        )

    nodes, shown = outcome.nodes, _shown(outcome)
    for node in sorted(nodes, key=fullness, reverse=True) if len(nodes) > ROWS else nodes:
        yield [
            node.name + " (cordoned)" * node.unschedulable,
            *(
                f"{node.requested.get(name, 0)}/{node.allocatable.get(name, 0)}"
                if name == "pods"
                else bar(node.requested.get(name, 0), node.allocatable.get(name, 0), fancy)
                for name in shown
            ),
        ]


def _totals(outcome: Outcome, fancy: bool) -> Iterator[list[Cell]]:
    for name in _shown(outcome):
        use = outcome.resources[name]
        if name != "pods":
            drawn = bar(use.requested, use.allocatable, fancy)
            rest = (amount(name, each) for each in (use.allocatable, use.stranded))
            yield [name, amount(name, use.requested), drawn, *rest]


def _placed(outcome: Outcome) -> Iterator[list[Cell]]:
    for each in outcome.workloads:
        if each.nodes:
            name = f"{each.kind} {each.namespace}/{each.name}"
            yield [name, f"{sum(each.nodes.values()):,}", listing(each.nodes)]


def _devices(outcome: Outcome) -> Iterator[list[Cell]]:
    for each in outcome.workloads:
        if each.devices:
            yield [f"{each.kind} {each.namespace}/{each.name}", listing(each.devices)]


def _evicted(outcome: Outcome) -> Iterator[list[Cell]]:
    nodes = {(pod.namespace, pod.name): pod.node for pod in outcome.pods}
    for each in outcome.evictions:
        now = nodes.get((each.namespace, each.name)) or Text("pending", "yellow")
        gone = Text("gone: nothing replaces it", "red")
        name = f"{each.namespace}/{each.name}"
        yield [name, each.node, each.reason.lower(), now if each.replaced else gone]


def _preempted(outcome: Outcome) -> Iterator[RenderableType]:
    victims = defaultdict[str, Counter[str]](Counter)
    for each in outcome.evictions:
        if each.message and each.reason == "Preempted":
            victims[each.message][f"{each.namespace}/{each.name}"] += 1
    yield from _messages("Preempted", [(listing(pods), why) for why, pods in victims.items()])


def _pending(outcome: Outcome, title: str) -> Iterator[RenderableType]:
    groups = [
        (f"{each.kind} {each.namespace}/{each.name}: {count(pods, 'pod')}", message)
        for each in outcome.workloads
        for message, pods in each.pending.items()
    ]
    yield from _messages(title, groups)


def _messages(title: str, groups: Sequence[tuple[str, str]]) -> Iterator[RenderableType]:
    """Each group is some pods, and what they were told."""
    lines = [Text(printable(title), "bold")]
    for pods, message in groups[:ROWS]:
        lines += [Text(printable(pods), "yellow"), Text(f"  {printable(message)}")]
    if len(groups) > ROWS:
        lines.append(left_out(len(groups) - ROWS))
    if groups:
        yield Text("\n").join(lines)


def _nodes_used(outcome: Outcome) -> str:
    return f"{sum(node.used for node in outcome.nodes):,} of {len(outcome.nodes):,}"


def _summary(outcome: Outcome) -> Text:
    placed = sum(sum(each.nodes.values()) for each in outcome.workloads)
    stayed = len(outcome.pods) - outcome.pending - placed
    summary = Text(
        f"{count(placed, 'pod')} placed, {f'{stayed:,} already on nodes, ' * bool(stayed)}"
        f"{outcome.pending:,} pending, {len(outcome.evictions):,} evicted. "
        f"Nodes used: {_nodes_used(outcome)}.",
        "bold",
    )
    if fit := outcome.fit:
        where = f": {listing(fit.nodes)}" * bool(fit.copies)
        copies = count(fit.copies, "more copy fits", "more copies fit")
        summary.append(f"\n{copies}{printable(where)}.")
        summary.append(f"\n  {printable(fit.message)}", "not bold")
    return summary


def _comparison(outcomes: Sequence[Outcome]) -> RenderableType:
    rows = [
        ["Nodes used", *map(_nodes_used, outcomes)],
        ["Pending pods", *(f"{each.pending:,}" for each in outcomes)],
        ["Evictions", *(f"{len(each.evictions):,}" for each in outcomes)],
    ]
    if copies := [f"{each.fit.copies:,}" for each in outcomes if each.fit]:
        rows.append(["More copies that fit", *copies])
    for name in dict.fromkeys(n for each in outcomes for n in _shown(each) if n != "pods"):
        uses = [each.resources[name] for each in outcomes]
        in_use = (
            sum(node.allocatable.get(name, 0) for node in each.nodes if node.used)
            and sum(node.requested.get(name, 0) for node in each.nodes if node.used)
            / sum(node.allocatable.get(name, 0) for node in each.nodes if node.used)
            for each in outcomes
        )
        rows += [
            [f"{name} requested", *(f"{use.requested / use.allocatable:.0%}" for use in uses)],
            ["  of the nodes used", *(f"{share:.0%}" for share in in_use)],
            ["  stranded", *(amount(name, use.stranded) for use in uses)],
        ]
    return next(table(["", *(each.config for each in outcomes)], rows))
