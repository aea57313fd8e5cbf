"""Keeps a member that is scheduled alone, as a spare one is, with the rest of its gang."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Handle, Mask, Nodes, Pod
from pyscheduler.plugins.coscheduling.fewest import totals
from pyscheduler.plugins.coscheduling.record import GangRecord
from pyscheduler.plugins.coscheduling.topology import Level, may_ask, name_of


class Confinement(NamedTuple):
    inside: Mask
    """For each node of the cluster."""
    reason: str
    """Why the others are rejected."""


def nodes_in_use(handle: Handle, record: GangRecord, widest: Level) -> Mask:
    """Those of the members that ask for a topology, in the domain that has the most of them.

    They can be in several, if labels or annotations have changed since they were placed.
    """
    nodes, placed = handle.nodes, handle.placed_members(record.gang)
    if not record.ask:
        placed = placed.subset(np.array([may_ask(pod.annotations) for pod in placed], bool))
    rows, codes = nodes.positions(placed), widest.domains(nodes).codes
    members = np.bincount(rows[rows >= 0], minlength=len(nodes)) * (codes > 0)
    is_home: Mask = codes == totals(codes, members).argmax()
    return is_home & (members > 0)


async def confine(
    handle: Handle, pod: Pod, record: GangRecord, levels: Sequence[Level]
) -> Confinement:
    """To the nearest nodes where it fits, or else to all where it may preempt or wait.

    A score could be outweighed by others, so a preference is settled by a trial.
    """
    nodes = handle.nodes
    if (used := nodes_in_use(handle, record, levels[-1])).any():
        *preferred, required = (_around(used, level, nodes) for level in levels)
    else:
        size = max(record.gang.min_members, record.full_size)
        *preferred, required = _for_a_new_start(levels, nodes, pod, size)
    if preferred and not handle.in_what_if:
        with handle.what_if() as trial:
            fits = (await trial.filter(pod)).passed
        return next((each for each in preferred if (each.inside & fits).any()), required)
    return required


def _around(used: Mask, level: Level, nodes: Nodes) -> Confinement:
    codes, paths = level.domains(nodes)
    (held,) = totals(codes, used).nonzero()
    names = ", ".join(name_of(paths[domain]) for domain in held[:3]) + "..." * (len(held) > 3)
    reason = f"node(s) were outside the {level.noun} of the pod's gang ({names})"
    return Confinement(np.isin(codes, held), reason)


def _for_a_new_start(
    levels: Sequence[Level], nodes: Nodes, pod: Pod, size: int
) -> Iterator[Confinement]:
    """Members that have succeeded make up the minimum, and as many again may follow this one."""
    copies = np.full(len(nodes), size)
    for name, amount in pod.requests.items():
        if amount and (allocatable := nodes.allocatable(name)).any():
            copies = np.minimum(copies, (allocatable - nodes.requested(name)).clip(0) // amount)
    for level in levels:
        codes = level.domains(nodes).codes
        room = totals(codes, copies)
        if level.labels and (best := np.lexsort((room, (size - room).clip(0)))[0]):
            yield Confinement(codes == best, f"node(s) were outside the best {level.noun}")
    reason = f"node(s) didn't have the label {' and '.join(levels[-1].labels)}"
    yield Confinement(levels[-1].domains(nodes).codes > 0, reason)
