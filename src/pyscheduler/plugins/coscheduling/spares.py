"""Keeps a member that is scheduled alone, as a spare one is, with the rest of its gang."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Handle, Mask, Nodes, Pod
from pyscheduler.plugins.coscheduling.fewest import totals
from pyscheduler.plugins.coscheduling.record import GangRecord
from pyscheduler.plugins.coscheduling.sizes import Demand, copies_by_requests, repel_each_other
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
    used = nodes_in_use(handle, record, levels[-1])
    if not used.any():
        used = _nominated_for_others(handle, pod, record) & (levels[-1].domains(nodes).codes > 0)
    if used.any() and len(levels) == 1:
        return _around(used, levels[0], nodes)
    fits = np.zeros(len(nodes), bool)
    if not handle.in_what_if:
        with handle.what_if() as trial:
            fits = (await trial.filter(pod)).passed
    if used.any():
        *preferred, required = (_around(used, level, nodes) for level in levels)
    else:
        to_come = record.full_size - len(handle.placed_members(record.gang))
        size = max(record.gang.min_members, to_come)
        most_per_node = 1 if repel_each_other([pod]) else size
        slots = copies_by_requests(pod.requests, nodes).clip(1, most_per_node)
        *preferred, required = _for_a_new_start(levels, nodes, Demand(slots * fits, size))
    return next((each for each in preferred if (each.inside & fits).any()), required)


def _nominated_for_others(handle: Handle, pod: Pod, record: GangRecord) -> Mask:
    """Where members have preempted, so that the rest do not each clear another domain."""
    others = (each for each in handle.nominated_pods() if each.uid != pod.uid)
    siblings = (it for it in others if (gang := handle.gang_of(it)) and gang.key == record.gang.key)
    return handle.nodes.named(handle.nominated_node(it) for it in siblings if record.ask_of(it))


def _around(used: Mask, level: Level, nodes: Nodes) -> Confinement:
    codes, paths = level.domains(nodes)
    (held,) = totals(codes, used).nonzero()
    names = ", ".join(name_of(paths[domain]) for domain in held[:3]) + "..." * (len(held) > 3)
    reason = f"node(s) were outside the {level.noun} of the pod's gang ({names})"
    return Confinement(np.isin(codes, held), reason)


def _for_a_new_start(
    levels: Sequence[Level], nodes: Nodes, demand: Demand
) -> Iterator[Confinement]:
    """Members that have succeeded, or do not ask, make up the minimum. More may follow this one."""
    for level in levels:
        codes = level.domains(nodes).codes
        if level.labels and (best := np.lexsort(demand.ranking(codes))[0]):
            yield Confinement(codes == best, f"node(s) were outside the best {level.noun}")
    reason = f"node(s) didn't have the label {' and '.join(levels[-1].labels)}"
    yield Confinement(levels[-1].domains(nodes).codes > 0, reason)
