"""Whose turn it is. From the top down, the queue that is furthest below its share."""

import math
from collections.abc import Container
from operator import attrgetter

from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts, covered, devices_or_all, dominant
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue

_NEXT_TO_NOTHING = 1e-9

_rank = attrgetter("rank")


class TurnOrder:
    def __init__(self, accounts: Accounts, shares: Shares) -> None:
        self._accounts, self._shares = accounts, shares
        self._version = -1
        self._moved = accounts.follow()

    def next_of(self, candidates: Container[str]) -> str | None:
        if len(self._accounts.membership.tree.queues) == 1:  # which needs no shares
            self._accounts.sync()
            return _first(self._accounts.tree.tops, candidates)
        self._shares.refresh()
        shares, tree = self._shares, self._accounts.tree
        if self._version != shares.version:
            self._version = shares.version
            self._moved.clear()
            for queue in tree:
                queue.rank = _rank_of(queue, shares.pool_of(queue).capacity)
        while self._moved:
            moved = self._moved.pop()
            capacity = shares.pool_of(moved).capacity
            for queue in moved.path:
                queue.rank = _rank_of(queue, capacity)
        return _first(tree.tops, candidates)


def _rank_of(queue: Queue, capacity: Amounts) -> float:
    use, waiting, guaranteed = queue.use, queue.waiting, queue.guaranteed
    if not waiting:
        return math.inf
    met = [use.get(name, 0) / amount for name, amount in guaranteed.items() if name in waiting]
    if met and (most := max(met)) < 1 and covered(guaranteed, waiting):
        return most - 1
    if queue.bottlenecks and (scarce := queue.bottlenecks.intersection(waiting)):
        return max(use[n] / (queue.share[n] or _NEXT_TO_NOTHING) for n in devices_or_all(scarce))
    # All will get what they ask for, so no backlog should keep a small team waiting.
    return dominant(use, capacity) / queue.spec.weight


def _first(siblings: list[Queue], candidates: Container[str]) -> str | None:
    for queue in sorted(siblings, key=_rank):
        if not queue.waiting:
            break
        if queue.children:
            if name := _first(queue.children, candidates):
                return name
        elif queue.name in candidates:
            return queue.name
    return None
