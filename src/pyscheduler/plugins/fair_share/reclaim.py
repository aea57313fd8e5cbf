"""Who may be evicted for a workload.

Two queues are compared where their paths part. The asker's branch must be below its share, and
the victim's above it. The last victim may take its branch below its share only if the asker stays
within its own. So neither can take the room back, and reclaim cannot loop.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import IntEnum
from itertools import product
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Guarantees, Handle, Holding, Mask, Pod, Pods
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts, Size, covered, devices_first
from pyscheduler.plugins.fair_share.asks import Ask, Standing, branch
from pyscheduler.plugins.fair_share.jobs import Charge
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue


class Round(IntEnum):
    """Each allows the victims of those before it too."""

    ABOVE_SHARE = 0
    ABOVE_GUARANTEE = 1
    """For an asker within its guarantee, where those above their share are on the wrong nodes."""
    LOWER_PRIORITY = 2
    """In the asker's own queue, or in none."""


class _Floor(NamedTuple):
    """What a queue may lose, in any one of these resources."""

    queue: Queue
    surplus: dict[str, float]
    last_may_cross: bool = False

    def count(self, size: Size) -> int:
        whole = math.ceil if self.last_may_cross else math.floor
        return max(whole(amount / size.amounts[name]) for name, amount in self.surplus.items())

    def holds(self, lost: Sequence[Amounts]) -> bool:
        """If it loses these jobs."""
        for name, surplus in self.surplus.items():
            amounts = [each[name] for each in lost]
            if sum(amounts) <= surplus or (
                self.last_may_cross and sum(amounts) - max(amounts) < surplus
            ):
                return True
        return False


class Reclaim:
    """One search for victims. `ask` is None if the workload is in no queue."""

    def __init__(self, handle: Handle, accounts: Accounts, shares: Shares, ask: Ask | None) -> None:
        self.ask = ask
        self.retry_at = math.inf
        """When the first victim that was spared for its `minRuntime` is old enough."""
        self._handle, self._accounts, self._shares = handle, accounts, shares
        self._waits_for_the_young = False

    def is_worth(self, round_: Round) -> bool:
        """A quick look, which spares most searches."""
        ask = self.ask
        if ask is None:
            return False
        # A victim is judged by the contested devices if it has any, and otherwise by the rest.
        for level, among in product(ask.queue.path, (None, ask.plain_names)):
            names = ask.contested(level, among)
            standing = ask.standing_among(level, names)
            if round_ is Round.ABOVE_GUARANTEE:
                if standing is Standing.WITHIN_GUARANTEE and not self._waits_for_the_young:
                    return True
            elif names and standing and any(self._donors(level, names)):
                return True
        return False

    def evictable(self, pod: Pod, pods: Pods, round_: Round) -> Mask:
        reclaims = any(map(self.is_worth, (Round.ABOVE_SHARE, Round.ABOVE_GUARANTEE)))
        by_priority = (pods.priority < pod.priority) & (round_ is Round.LOWER_PRIORITY)
        allowed = pods.leaving & reclaims
        (open_,) = (~allowed & (by_priority | reclaims)).nonzero()
        now, home = self._handle.clock.now().timestamp(), self.ask.queue if self.ask else None
        count = self._counter(round_)
        for index, victim in zip(open_.tolist(), pods.subset(open_), strict=True):
            charge = self._accounts.charges.get(victim.uid)
            queue = self._accounts.queue_of(charge)
            if charge is None or queue is None or queue is home:
                allowed[index] = by_priority[index]
            elif reclaims and not charge.is_pinned and count(queue, charge.size) > 0:
                old_enough_at = (charge.started or 0) + queue.min_runtime
                allowed[index] = not queue.min_runtime or old_enough_at <= now
                if not allowed[index]:
                    self.retry_at = min(self.retry_at, old_enough_at)
                    self._waits_for_the_young |= round_ is Round.ABOVE_SHARE
        return allowed

    def protected(self, pods: Pods, round_: Round) -> Guarantees:
        """How far each queue may be cut. It only narrows the search, and `allows` decides."""
        owners, surplus = np.full(len(pods), -1, np.int64), dict[str, np.ndarray]()
        numbers, count = dict[Queue, int](), self._counter(round_)
        for index, victim in enumerate(pods):
            charge = self._accounts.charges.get(victim.uid)
            if charge is None or (queue := self._accounts.queue_of(charge)) is None:
                continue
            most = 0 if charge.is_pinned else count(queue, charge.size)
            if most < math.inf:
                owners[index] = numbers.setdefault(queue, len(numbers))
                name = _measure(victim, charge)
                if name not in surplus:
                    surplus[name] = np.zeros(len(pods))
                surplus[name][index] = most * charge.size.amounts[name]
        return Guarantees(owners, surplus)

    def allows(self, victims: Sequence[Pod], round_: Round) -> bool:
        lost: dict[Queue, dict[Hashable, Amounts]] = {}
        kinds: set[tuple[Queue, Size]] = set()
        for victim in victims:
            charge = self._accounts.charges.get(victim.uid)
            queue = self._accounts.queue_of(charge)
            if charge is None or queue is None or charge.holding is not Holding.PLACED:
                continue
            if charge.is_pinned:
                return False
            kinds.add((queue, charge.size))
            gang = self._handle.gang_of(victim) if len(victims) > 1 else None
            for each in queue.path:
                jobs = lost.setdefault(each, {})
                jobs.setdefault(gang.key if gang else charge, Amounts()).add(charge.size.amounts)
        for queue, size in kinds:
            floors = self._floors(queue, size, round_)
            if floors is None or not all(f.holds(list(lost[f.queue].values())) for f in floors):
                return False
        return True

    def _donors(self, level: Queue, names: Sequence[str]) -> Iterator[bool]:
        yield bool(level.parent.running if level.parent else level.selector)  # perhaps guests
        for each in level.parent.children if level.parent else self._accounts.tree.tops:
            if each is not level:
                yield any(each.use[n] + each.leaving[n] > each.share[n] for n in names)

    def _counter(self, round_: Round) -> Callable[[Queue, Size], float]:
        """How many pods of a size a queue may lose."""
        known: dict[tuple[Queue, Size], float] = {}

        def count(queue: Queue, size: Size) -> float:
            if (queue, size) not in known:
                floors = self._floors(queue, size, round_)
                counts = [0] if floors is None else [floor.count(size) for floor in floors]
                known[queue, size] = max(min(counts, default=math.inf), 0)
            return known[queue, size]

        return count

    def _floors(self, queue: Queue, size: Size, round_: Round) -> list[_Floor] | None:
        """What must be left of the queues that such a victim counts in. None if it may not go."""
        ask = self.ask
        if ask and queue is ask.queue:
            return []
        theirs = branch(queue, ask.queue if ask else None)
        floors = [
            _Floor(each, {name: each.staying(name) - each.guaranteed[name] for name in names})
            for each in theirs
            if (names := devices_first(covered(each.guaranteed, size.names)))
        ]
        if ask is None:
            return floors

        level = branch(ask.queue, queue)[-1]
        own_pool, their_pool = self._shares.pool_of(level), self._shares.pool_of(queue)
        names = ask.contested(level, size.names)
        standing = ask.standing_among(level, names or ask.contested(level))
        is_reclaimable = all(each.spec.is_reclaimable for each in theirs)
        if not (standing and is_reclaimable) or their_pool.rank < own_pool.rank:
            return None
        is_owed = round_ >= Round.ABOVE_GUARANTEE and standing is Standing.WITHIN_GUARANTEE
        is_guest = their_pool is not own_pool or not theirs
        if is_guest or (is_owed and not self._waits_for_the_young):
            return floors
        if not names:
            return None
        for each in theirs:
            may_cross = each is not theirs[-1] or standing >= Standing.WITHIN_SHARE
            floors.append(_Floor(each, {n: each.use[n] - each.share[n] for n in names}, may_cross))
        return floors


def _measure(pod: Pod, charge: Charge) -> str:
    """A resource in which the engine can add up such pods. It knows nothing of claims."""
    name = devices_first(charge.size.names)[0]
    return name if pod.requests.get(name) == charge.size.amounts[name] else "pods"
