"""What clearing each placement would cost, by counts, so that only the cheapest are rehearsed."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.plan.victims import Victims
from pyscheduler.framework import Floats, Ints, Placement, Pods

_MAX_PRIORITIES = 16


def cheapest_first(
    placements: Sequence[Placement], counts: Counts, victims: Victims, evictable: Pods
) -> list[int]:
    """Their positions: by whether a budget must break, the top priority to go, and how many go."""
    if len(placements) < 2 or not len(evictable):
        return list(range(len(placements)))
    nodes, weights = victims.cache.nodes, victims.weights(evictable)
    priority = np.where(evictable.leaving, -np.inf, evictable.priority)
    order: list[int] = []
    left = set(range(len(placements)))
    is_within = victims.within_budgets(evictable)
    rounds = [is_within] if is_within.all() else [is_within, np.ones(len(evictable), bool)]
    rows, before = nodes.positions(evictable), counts.copies_of_commonest()
    for may_go, top in product(rounds, _some_of(np.unique(priority))):
        if not left:
            break
        goes = may_go & (priority <= top)
        after = counts.without(evictable.subset(goes))
        gain = after.copies_of_commonest() - before
        loss = np.zeros(len(nodes), np.int64)
        np.add.at(loss, rows[goes], weights[goes])
        costs = {
            position: _least_loss(counts.missing(it), it.nodes.take(gain), it.nodes.take(loss))
            for position in sorted(left)
            if not after.missing(it := placements[position])
        }
        order += sorted(costs, key=costs.__getitem__)
        left -= costs.keys()
    return order


def _some_of(priorities: Floats) -> Floats:
    """The highest is always among them."""
    step = -(-len(priorities) // _MAX_PRIORITIES)
    return priorities[::-step][::-1]


def _least_loss(missing: int, gain: Ints, loss: Ints) -> float:
    """As if a part of a node's loss bought that part of its gain."""
    (useful,) = gain.nonzero()
    best_first = useful[np.argsort(loss[useful] / gain[useful])]
    gained, lost = (np.append(0, np.cumsum(each[best_first])) for each in (gain, loss))
    return round(float(np.interp(missing, gained, lost)), 6)
