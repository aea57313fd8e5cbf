"""How much each queue may lose to one workload.

Two queues are compared where their paths part. The asker's branch must be below its share, and
the victim's above it. The last victim may take its branch below its share only if the asker stays
within its own. So neither can take the room back, and reclaim cannot loop.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from pyscheduler.plugins.fair_share.amounts import Amounts, Size, covered, devices_or_all
from pyscheduler.plugins.fair_share.asks import Ask, Standing, branch
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue


class Round(IntEnum):
    """Each allows the victims of those before it too."""

    DOWN_TO_SHARE = 0
    ACROSS_SHARE = 1
    """The last victim may be larger than what its queue has above its share."""
    DOWN_TO_GUARANTEE = 2
    """For an asker within its guarantee, where those above their share are on the wrong nodes."""
    LOWER_PRIORITY = 3
    """In the asker's own queue, or in none."""


class Floor(NamedTuple):
    """What a queue may lose, in any one of these resources."""

    queue: Queue
    surplus: dict[str, float]
    last_may_cross: bool = False

    def count(self, size: Size) -> int:
        """How many pods of that size it may lose."""
        whole = math.ceil if self.last_may_cross else math.floor
        return max(0, *(whole(a / size.amounts[name]) for name, a in self.surplus.items()))

    def holds(self, lost: Sequence[Amounts]) -> bool:
        """If it loses these jobs."""
        for name, surplus in self.surplus.items():
            amounts = [each[name] for each in lost]
            is_above_until_the_last = sum(amounts) - max(amounts) < surplus
            if sum(amounts) <= surplus or (self.last_may_cross and is_above_until_the_last):
                return True
        return False


def floors_for(
    ask: Ask | None, queue: Queue, size: Size, round_: Round, shares: Shares
) -> list[Floor] | None:
    """Those of the queues that a victim counts in. None if it may not go at all."""
    if ask and queue is ask.queue:
        return []
    theirs = branch(queue, ask.queue if ask else None)
    guarantees = [
        Floor(each, {name: each.staying(name) - each.guaranteed[name] for name in names})
        for each in theirs
        if (names := devices_or_all(covered(each.guaranteed, size.names)))
    ]
    if ask is None:
        return guarantees

    level = branch(ask.queue, queue)[-1]
    own_pool, their_pool = shares.pool_of(level), shares.pool_of(queue)
    if their_pool.rank < own_pool.rank or not all(each.spec.is_reclaimable for each in theirs):
        return None
    if round_ >= Round.DOWN_TO_GUARANTEE and ask.is_guaranteed_below(level):
        return guarantees
    names = ask.contested(level, size.names)
    standing = ask.standing_among(level, names or ask.contested(level))
    is_guest = their_pool is not own_pool or not theirs
    if not (standing and (names or is_guest)):
        return None
    if is_guest:
        return guarantees
    floors = guarantees
    for each in theirs:
        may_cross = each is not theirs[-1] or standing >= Standing.WITHIN_SHARE
        surplus = {name: each.use[name] - each.share[name] for name in names}
        floors.append(Floor(each, surplus, may_cross and round_ >= Round.ACROSS_SHARE))
    return floors
