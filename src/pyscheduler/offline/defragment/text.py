"""A proposal for people to read. Everything from the cluster is shown as plain text."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from pyscheduler.offline.defragment.proposal import Proposal
from pyscheduler.offline.tables.cells import Cell, count, listing, table
from pyscheduler.offline.tables.free_gpus import render_free_gpus
from pyscheduler.telemetry.logs import printable


def render(proposal: Proposal, *, fancy: bool) -> Iterator[RenderableType]:
    """Blocks to print with a blank line between them."""
    moves = ([f"{m.namespace}/{m.name}", m.source, m.destination] for m in proposal.moves)
    yield from table(["Move", "From", "To"], moves)
    if proposal.moves:
        yield from render_free_gpus([proposal.before, proposal.after], ["Before", "After"])
    else:
        yield from render_free_gpus([proposal.before])
    yield from table(["In the way", "Not moved, since"], _staying(proposal))
    yield Text(printable(_summary(proposal)), "bold")
    followed = f"Nothing was changed. This follows Kubernetes {proposal.kubernetes_version}."
    yield Text("\n".join(map(printable, [*proposal.notes, followed])), "dim")


def _staying(proposal: Proposal) -> Iterator[list[Cell]]:
    by_reason = defaultdict[str, dict[str, int]](dict)
    for each in proposal.staying:
        by_reason[each.reason][f"{each.namespace}/{each.name}"] = 1
    return ([listing(pods), reason] for reason, pods in by_reason.items())


def _summary(proposal: Proposal) -> str:
    job, moves = proposal.job, count(len(proposal.moves), "move")
    if job is None:
        freed = count(len(proposal.freed_nodes), "whole node")
        return f"{moves} would free {freed}." if proposal.moves else "No moves would free a node."
    if not job.nodes:
        return f"No moves were found that make room for {job.name}: {job.message.rstrip('.')}."
    where = listing(Counter(job.nodes.values()))
    if not proposal.moves:
        return f"{job.name} needs no moves. It fits on {where}."
    return f"{moves} would make room for {job.name} on {where}."
