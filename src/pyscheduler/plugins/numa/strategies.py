"""The four scoring strategies."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np

from pyscheduler.framework import MAX_NODE_SCORE, Floats, Ints, Mask
from pyscheduler.plugins.numa.demand import Demand, Part
from pyscheduler.plugins.numa.zones import ABSENT, Zones


def score(zones: Zones, demand: Demand, strategy: str, weights: Mapping[str, int]) -> Ints:
    scores = np.zeros(len(zones.count), np.int64)
    for where, parts in zones.by_scope(demand):
        if strategy == "LeastNUMANodes":
            scores += _fewest_zones(zones, parts) * (where & (zones.count > 0))
        else:
            total = sum(_worst_zone(zones, part, strategy, weights) for part in parts)
            scores += total // len(parts) * (where & zones.is_enforced)
    return scores


def _worst_zone(zones: Zones, part: Part, strategy: str, weights: Mapping[str, int]) -> Ints:
    """The lowest score above 0, since the choice of zone is the kubelet's."""
    nothing = np.zeros((zones.depth, len(zones.count)), np.int64)
    names = list(part.requests)
    free = np.maximum([zones.free.get(name, nothing) for name in names], 0)
    asked = np.array([part.requests[name] for name in names])[:, None, None]
    if strategy == "BalancedAllocation":
        shares = np.where(free > 0, asked / np.maximum(free, 1), 1)
        balance = (1 - shares.var(axis=0, ddof=1)) * MAX_NODE_SCORE
        scores = np.where((shares > 1).any(axis=0), 0, balance).astype(np.int64)
    else:
        share = asked if strategy == "MostAllocated" else free - asked
        each = share * MAX_NODE_SCORE // np.maximum(free, 1) * ((free > 0) & (asked <= free))
        weight = np.array([weights.get(name, 1) for name in names])
        scores = (each * weight[:, None, None]).sum(axis=0) // weight.sum()
    counts = (scores > 0) & (np.arange(zones.depth)[:, None] < zones.count)
    lowest: Ints = np.where(counts, scores, MAX_NODE_SCORE).min(axis=0) * counts.any(axis=0)
    return lowest


def _fewest_zones(zones: Zones, parts: Sequence[Part]) -> Ints:
    free = {name: each[: len(zones.distance)].copy() for name, each in zones.free.items()}
    most = np.zeros(len(zones.count), np.int64)
    all_fit, all_closest = np.ones((2, len(zones.count)), bool)
    for part in parts:
        asked = {name: amount for name, amount in part.requests.items() if name in free}
        is_tied = np.zeros(len(most), bool)
        for name in asked:
            is_tied |= free[name].max(axis=0) != ABSENT
        chosen, is_closest = _smallest_set(zones, free, asked, is_tied)
        all_fit &= chosen.any(axis=0) | ~is_tied
        all_closest &= is_closest | ~is_tied
        most = np.maximum(most, chosen.sum(axis=0))
        for name, amount in asked.items() if part.lasts else ():
            offered = np.maximum(free[name], 0) * chosen
            free[name] -= np.clip(amount - (offered.cumsum(axis=0) - offered), 0, offered)
    step = MAX_NODE_SCORE // zones.max_count
    scores = np.maximum(MAX_NODE_SCORE - most * step + all_closest * (step // 2), 0)
    return np.where(most > 0, scores, MAX_NODE_SCORE) * all_fit


def _smallest_set(
    zones: Zones, free: Mapping[str, Ints], asked: Mapping[str, int], where: Mask
) -> tuple[Mask, Mask]:
    """The fewest zones that together have room, and whether no set of that size lies closer."""
    depth = len(zones.distance)
    chosen, is_closest = np.zeros((depth, len(where)), bool), np.zeros(len(where), bool)
    left = np.flatnonzero(where)
    for size in range(1, depth + 1):
        if not len(left):
            break
        sets, pairs = _sets_of(depth, size)
        exists = sets @ (np.arange(depth)[:, None] >= zones.count[left]) == 0
        fits = exists.copy()
        for name, amount in asked.items():
            amounts = free[name][:, left]
            enough = (sets @ np.maximum(amounts, 0) >= amount) & (sets @ (amounts == ABSENT) == 0)
            fits &= enough | (amounts.max(axis=0) == ABSENT)
        spans = pairs @ zones.distance[:, :, left].reshape(depth * depth, -1)
        fitting = np.where(fits, spans, np.inf)
        found = fits.any(axis=0)
        chosen[:, left] = (sets[fitting.argmin(axis=0)].T > 0) & found
        is_closest[left] = fitting.min(axis=0) == np.where(exists, spans, np.inf).min(axis=0)
        left = left[~found]
    return chosen, is_closest


@cache
def _sets_of(depth: int, size: int) -> tuple[Floats, Floats]:
    """A row of ones and zeros for each set: over the zones, and over the pairs of zones."""
    sets = np.array([np.isin(range(depth), each) for each in combinations(range(depth), size)])
    pairs = (sets[:, :, None] & sets[:, None, :]).reshape(len(sets), -1)
    return sets.astype(float), pairs.astype(float)
