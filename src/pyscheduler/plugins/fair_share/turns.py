"""Whose turn it is. From the top down, the queue that is furthest below its share."""

from collections.abc import Container

from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import covered, devices_or_all, dominant
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue

_BELOW_GUARANTEE, _OTHERS = 0, 1


class _Ranks(dict[Queue, tuple[int, float]]):
    """The least goes first. A queue's rank is kept until its use or the shares change."""

    def __init__(self, shares: Shares) -> None:
        self._shares = shares

    def __missing__(self, queue: Queue) -> tuple[int, float]:
        rank = self[queue] = self._rank(queue)
        return rank

    def _rank(self, queue: Queue) -> tuple[int, float]:
        use, guaranteed = queue.use, queue.guaranteed
        if names := covered(guaranteed, queue.waiting):
            met = max(use[name] / guaranteed[name] for name in names)
            if met < 1:
                return _BELOW_GUARANTEE, met
        if scarce := queue.bottlenecks.intersection(queue.waiting):
            parts = (use[n] / (queue.share[n] or 1e-9) for n in devices_or_all(scarce))
            return _OTHERS, max(parts)
        # All will get what they ask for, so no backlog should keep a small team waiting.
        capacity = self._shares.pool_of(queue).capacity
        return _OTHERS, dominant(use, capacity) / queue.spec.weight


class TurnOrder:
    def __init__(self, accounts: Accounts, shares: Shares) -> None:
        self._accounts, self._shares = accounts, shares
        self._ranks = _Ranks(shares)
        self._version = -1
        self._moved = accounts.follow()

    def next_of(self, candidates: Container[str]) -> str | None:
        self._shares.refresh()
        if self._version != self._shares.version:
            self._version = self._shares.version
            self._ranks.clear()
        while self._moved:
            for queue in self._moved.pop().path:
                self._ranks.pop(queue, None)
        return self._first(self._accounts.tree.tops, candidates)

    def _first(self, siblings: list[Queue], candidates: Container[str]) -> str | None:
        for queue in sorted(
            [each for each in siblings if each.waiting], key=self._ranks.__getitem__
        ):
            if not queue.children and queue.name in candidates:
                return queue.name
            if queue.children and (name := self._first(queue.children, candidates)):
                return name
        return None
