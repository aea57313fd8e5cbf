"""The fewest domains that have some amount of room between them, and of those the tightest."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from pyscheduler.framework import Ints, Mask


def totals(domains: Ints, per_node: Ints | Mask, size: int = 1) -> Ints:
    """By domain. Code 0, for the nodes that are in none, gets nothing."""
    sums = np.bincount(domains, per_node, size).astype(np.int64)
    sums[0] = 0
    return sums


def fewest_domains(wanted: int, room: Ints, used: Mask, levels: Sequence[Ints]) -> tuple[int, Mask]:
    """How many domains of `levels[0]` must be opened, and the nodes to place `wanted` members on.

    The arrays have an entry per node, and `room` must add up to `wanted`. Domains that have a
    `used` node are open already. As few domains of the wider levels are spanned as that allows.
    """
    domains = levels[0]
    is_open = totals(domains, used)[domains] > 0
    wanted -= int(room[is_open].sum())
    if wanted <= 0:
        return 0, is_open
    room = room * ~is_open
    count = _count(wanted, totals(domains, room))
    for wider in reversed(levels[1:]):
        in_turn = np.lexsort((-totals(wider, room), totals(wider, used) == 0))
        turn = np.argsort(in_turn)[wider]

        def will_do(last: int, turn: Ints = turn, room: Ints = room) -> bool:
            return _count(wanted, totals(domains, room * (turn <= last))) <= count

        room = room * (turn <= bisect_left(range(len(in_turn)), True, key=will_do))
    return count, is_open | np.isin(domains, _tightest(wanted, totals(domains, room), count))


def _count(wanted: int, room: Ints) -> int:
    """How many of the largest it takes. If all are too few, more than there can be."""
    sums = np.cumsum(np.sort(room)[::-1])
    return int(np.searchsorted(sums, wanted)) + 1 if sums[-1] >= wanted else np.iinfo(np.int64).max


def _tightest(wanted: int, room: Ints, count: int) -> list[int]:
    """Each is the smallest after which the largest could still make up the rest."""
    order = np.argsort(room, kind="stable")
    domains, sizes = order.tolist(), room[order].tolist()
    chosen = []
    for others in reversed(range(count)):
        position = bisect_left(sizes, wanted - sum(sizes[len(sizes) - others :]))
        chosen.append(domains.pop(position))
        wanted -= sizes.pop(position)
    return chosen
