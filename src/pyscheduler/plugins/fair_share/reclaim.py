"""Who may be evicted for a workload.

Two queues are compared where their paths part. The asker's branch must be below its share, and
the victim's above it. The last victim may take its branch below its share only if the asker stays
within its own. So neither can take the room back, and reclaim cannot loop.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyscheduler.framework import Guarantees, Handle, Holding, Mask, Pod, Pods
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts, Size, covered, devices_or_all
from pyscheduler.plugins.fair_share.asks import Ask, Standing, branch
from pyscheduler.plugins.fair_share.jobs import VictimClass
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue

T = TypeVar("T", bool, int, float)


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


class _Classes:
    """Asks about each class of victim once, where a cluster has thousands of pods."""

    def __init__(self, accounts: Accounts, pods: Pods) -> None:
        class_of = accounts.victim_classes.get
        self._classes = [class_of(pod.uid) for pod in pods]
        self.distinct = set(filter(None, set(self._classes)))

    def map(self, answer: Callable[[VictimClass], T], in_no_queue: T) -> NDArray[Any]:
        answers: dict[VictimClass | None, T] = {like: answer(like) for like in self.distinct}
        answers[None] = in_no_queue
        return np.fromiter(map(answers.get, self._classes), type(in_no_queue), len(self._classes))


class Reclaim:
    """One search for victims. `ask` is None if the workload is in no queue."""

    def __init__(self, handle: Handle, accounts: Accounts, shares: Shares, ask: Ask | None) -> None:
        self.ask = ask
        self.retry_at = math.inf
        """When the first victim that was spared for its `minRuntime` is old enough."""
        self._handle, self._accounts, self._shares = handle, accounts, shares
        self._waits_for_the_young = False
        self._known: dict[tuple[Queue, Size], list[_Floor] | None] = {}
        self._known_as_of: object = None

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
            elif names and standing and self._has_donors(level, names, standing):
                return True
        return False

    def evictable(self, pod: Pod, pods: Pods, round_: Round) -> Mask:
        allowed = (pods.priority < pod.priority) & (round_ is Round.LOWER_PRIORITY)
        home = self.ask.queue.name if self.ask else ""
        if allowed.any():
            classes = _Classes(self._accounts, pods.subset(allowed))
            allowed[allowed] = classes.map(lambda like: like.queue_name == home, True)
        if len(pods) and any(map(self.is_worth, (Round.ABOVE_SHARE, Round.ABOVE_GUARANTEE))):
            allowed |= pods.leaving | self._reclaimable(pods, round_)
        return allowed

    def protected(self, pods: Pods, round_: Round) -> Guarantees:
        """How far each queue may be cut. It only narrows the search, and `allows` decides."""
        classes, numbers = _Classes(self._accounts, pods), dict[str, int]()
        most = classes.map(partial(self._count, round_=round_), math.inf)
        owners = classes.map(lambda like: numbers.setdefault(like.queue_name, len(numbers)), -1)
        owners[most == math.inf], most[most == math.inf] = -1, 0
        # The engine adds up what pods request, so those with claims are counted by the head.
        surplus, unmeasured = {}, np.ones(len(pods), bool)
        for name in {devices_or_all(like.size.names)[0] for like in classes.distinct}:
            amounts = classes.map(partial(_measure, name), 0.0)
            is_measured = (amounts > 0) & (amounts == pods.requests(name))
            surplus[name] = most * amounts * is_measured
            unmeasured &= ~is_measured
        return Guarantees(owners, surplus | {"pods": surplus.get("pods", 0) + most * unmeasured})

    def allows(self, victims: Sequence[Pod], round_: Round) -> bool:
        lost: dict[Queue, dict[Hashable, Amounts]] = {}
        classes: set[tuple[Queue, Size]] = set()
        for victim in victims:
            charge = self._accounts.charges.get(victim.uid)
            queue = self._accounts.queue_of(charge)
            if charge is None or queue is None or charge.holding is not Holding.PLACED:
                continue
            if charge.is_non_preemptible:
                return False
            classes.add((queue, charge.size))
            gang = self._handle.gang_of(victim) if len(victims) > 1 else None
            for each in queue.path:
                jobs = lost.setdefault(each, {})
                jobs.setdefault(gang.key if gang else charge, Amounts()).add(charge.size.amounts)
        for queue, size in classes:
            floors = self._floors(queue, size, round_)
            if floors is None or not all(f.holds(list(lost[f.queue].values())) for f in floors):
                return False
        return True

    def _has_donors(self, level: Queue, names: Sequence[str], standing: Standing) -> bool:
        if level.parent.running if level.parent else level.selector:  # there may be guests
            return True
        siblings = level.parent.children if level.parent else self._accounts.tree.tops
        for other, name in product(siblings, names):
            surplus = other.use[name] - other.share[name]
            if other is level or surplus + other.leaving[name] <= 0:
                continue
            sizes = (size.amounts[name] for each in other.subtree() for size in each.demand)
            is_enough = standing >= Standing.WITHIN_SHARE or any(0 < a <= surplus for a in sizes)
            if is_enough or other.leaving[name]:
                return True
        return False

    def _reclaimable(self, pods: Pods, round_: Round) -> Mask:
        classes, queues = _Classes(self._accounts, pods), self._accounts.tree.queues
        home = self.ask.queue.name if self.ask else ""
        allowed: Mask = classes.map(
            lambda k: k.queue_name != home and self._count(k, round_) > 0, False
        )
        min_runtime = classes.map(lambda like: float(queues[like.queue_name].min_runtime), 0.0)
        (timed,) = (allowed & (min_runtime > 0)).nonzero()
        started = [self._accounts.charges[each.uid].started or 0 for each in pods.subset(timed)]
        old_enough_at = min_runtime[timed] + started
        is_young = old_enough_at > self._handle.clock.now().timestamp()
        if is_young.any():
            allowed[timed[is_young]] = False
            self.retry_at = min(self.retry_at, old_enough_at[is_young].min())
            self._waits_for_the_young |= round_ is Round.ABOVE_SHARE
        return allowed

    def _count(self, like: VictimClass, round_: Round) -> float:
        """How many such pods their queue may lose."""
        floors = self._floors(self._accounts.tree.queues[like.queue_name], like.size, round_)
        if floors is None or like.is_non_preemptible:
            return 0.0
        return float(max(min((each.count(like.size) for each in floors), default=math.inf), 0))

    def _floors(self, queue: Queue, size: Size, round_: Round) -> list[_Floor] | None:
        """What must be left of the queues that such a victim counts in. None if it may not go."""
        as_of = self._accounts.bookings, round_, self._waits_for_the_young
        if as_of != self._known_as_of:
            self._known, self._known_as_of = {}, as_of
        if (queue, size) not in self._known:
            self._known[queue, size] = self._find_floors(queue, size, round_)
        return self._known[queue, size]

    def _find_floors(self, queue: Queue, size: Size, round_: Round) -> list[_Floor] | None:
        ask = self.ask
        if ask and queue is ask.queue:
            return []
        theirs = branch(queue, ask.queue if ask else None)
        floors = [
            _Floor(each, {name: each.staying(name) - each.guaranteed[name] for name in names})
            for each in theirs
            if (names := devices_or_all(covered(each.guaranteed, size.names)))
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


def _measure(name: str, like: VictimClass) -> float:
    return float(like.size.amounts[name] * (devices_or_all(like.size.names)[0] == name))
