"""A workload's report for people to read. It stays short, however many pods there are."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from pyscheduler.offline.explain.report import GangReport, Waiting, WorkloadReport
from pyscheduler.offline.explain.text import (
    counted,
    evicting,
    footer,
    means,
    plain,
    promise_lines,
    rules_section,
    some_of,
    victim_lines,
)
from pyscheduler.offline.world.starts import with_start

_GANGS_OF_A_RESULT = 4
_NAMED = 8
# What is said of a gang, what is said of several gangs or of lone pods, and the colour.
_RESULTS = {
    "bound": ("has started", "have started", "green"),
    "fits": ("fits", "fit", "green"),
    "waits": ("fits, but would wait at Permit", "would wait at Permit", "green"),
    "preempts": ("does not fit now, but {} would make room", "would preempt", "yellow"),
    "unschedulable": ("cannot start", "cannot start", "red"),
    "error": ("cannot be scheduled", "cannot be scheduled", "red"),
}


def render_workload(report: WorkloadReport) -> Iterator[RenderableType]:
    """Blocks to print with a blank line between them."""
    subject = f"{report.kind} {report.namespace}/{report.name}"
    if not report.gangs:
        yield Group(plain(f"{subject} has no pods to place.", "bold"), plain(report.message))
    elif sum(gang.stage == 1 for gang in report.gangs) == 1:
        if (name := report.gangs[0].name) not in (None, report.name):
            subject += f', as the gang "{name}",'
        yield from _gangs(report, subject)
    else:
        yield plain(f"{subject} has {_tally(report.gangs)}.", "bold")
        yield from _gangs(report)
    yield from footer(report)


def _tally(gangs: Sequence[GangReport]) -> str:
    """Of a gang with several stages, the last counts."""
    results = Counter({gang.name: gang.result for gang in gangs if gang.name is not None}.values())
    by = means([victim for gang in gangs for victim in gang.victims])
    each = "; ".join(f"{n} {_RESULTS[result][n > 1].format(by)}" for result, n in results.items())
    return f"{counted(results.total(), 'gang')}: {each}"


def _gangs(report: WorkloadReport, only_subject: str = "") -> Iterator[RenderableType]:
    shown, left_out = Counter[tuple[str, bool]](), []
    for gang in report.gangs:
        subject = "Outside its gangs, it" if gang.name is None else f'Gang "{gang.name}"'
        if gang.stage > 1:
            whole = "it" if gang.name is None else f'gang "{gang.name}"'
            subject = f"Once those run, more pods are made. Then {whole}"
        elif only_subject:
            subject = only_subject
        sort = gang.result, gang.stage > 1
        shown[sort] += 1
        if shown[sort] <= _GANGS_OF_A_RESULT or any(each.rules for each in gang.waiting):
            yield from _gang(subject, gang, report.node_count)
        else:
            left_out.append(gang.name or "pods of no gang")
    if names := list(dict.fromkeys(left_out)):
        yield plain(f"-o json has the other answers too: {some_of(names, _NAMED)}.", "dim")


def _gang(subject: str, gang: GangReport, node_count: int) -> Iterator[RenderableType]:
    details = (plain(f"  {line}") for line in _details(gang))
    yield Group(*_headline(subject, gang), *details, *promise_lines(gang))
    for waiting in gang.waiting:
        is_held_by_gang = waiting.fitting_nodes and not waiting.message
        if waiting.rules:
            title = (
                f"Failing rules for {_pods(waiting)}; "
                f"{waiting.fitting_nodes} of {counted(node_count, 'node')} would take one"
            )
            if is_held_by_gang:
                title += ", but the gang as a whole waits"
            yield rules_section(title, waiting.rules)
        elif is_held_by_gang:
            yield plain(
                f"Taken singly, {_pods(waiting)} would fit on any node. "
                "It is the gang as a whole that waits, for the reason above."
            )


def _headline(subject: str, gang: GangReport) -> Iterator[Text]:
    if gate := gang.gate:
        gated = counted(gang.gated, "pod")
        yield plain(f"{subject} has {gated} gated by {gate.plugin}: {gate.message}", "bold yellow")
        subject = "Without the gate, it"
    text, _, style = _RESULTS[gang.result]
    text = text.format(means(gang.victims))
    text = _lone_counts(gang) if gang.name is None else f"{text}: {_member_counts(gang)}"
    yield plain(f"{subject} {text}.", f"bold {style}")
    if gang.message and not (gang.victims and gang.result == "preempts"):  # none is leaving yet
        yield plain(gang.message)


def _member_counts(gang: GangReport) -> str:
    text = f"{counted(gang.members, 'member')}, {gang.needed} needed, {len(gang.placed)} placed"
    return f"{text}, {gang.succeeded} succeeded" if gang.succeeded else text


def _lone_counts(group: GangReport) -> str:
    placed, planned = len(group.placed), len(group.planned)
    text = (
        f"has {counted(group.members, 'more pod' if group.stage > 1 else 'pod')}: {placed} placed"
    )
    if pending := group.members - placed:
        text += f", {planned} would get a node, {pending - planned} would wait"
    return text


def _details(gang: GangReport) -> Iterator[str]:
    if gang.placed and gang.stage == 1:
        yield f"Placed on {_nodes(gang.placed)}"
    if gang.planned:
        yield f"{counted(len(gang.planned), 'pod')} would go to {_nodes(gang.planned)}"
    if gang.victims:
        yield f"{evicting(gang.victims)} {counted(len(gang.victims), 'pod')}"
        yield from (f"  {line}" for line in victim_lines(gang.victims[:_NAMED]))
        if len(gang.victims) > _NAMED:
            yield f"  ... and {len(gang.victims) - _NAMED} more, which -o json lists"
    for waiting in gang.waiting[:_NAMED]:
        if waiting.message:
            has_minimum = gang.name is not None and gang.result in ("bound", "fits", "waits")
            spare = "Beyond its minimum, " if has_minimum else ""
            yield f"{spare}{_pods(waiting)} would wait: {with_start(waiting.message, None)}"


def _pods(waiting: Waiting) -> str:
    return waiting.example + (f" and {waiting.count - 1} like it" if waiting.count > 1 else "")


def _nodes(node_by_pod: Mapping[str, str]) -> str:
    counts = sorted(Counter(node_by_pod.values()).items())
    return some_of([f"{node} ({n})" if n > 1 else node for node, n in counts], _NAMED)
