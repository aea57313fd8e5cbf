"""Who may be evicted for a workload, given the floors and each pod's gang, claims and age."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyscheduler.framework import Guarantees, Handle, Holding, Mask, Pod, Pods
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts, Size, devices_or_all, is_device, size_of
from pyscheduler.plugins.fair_share.asks import Ask, Standing
from pyscheduler.plugins.fair_share.floors import Floor, Round, floors_for
from pyscheduler.plugins.fair_share.jobs import Charge, Shape, VictimClass
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue

T = TypeVar("T", bool, int, float)


class _Classes:
    """Asks about each class of victim once, where a cluster has thousands of pods."""

    def __init__(self, accounts: Accounts, pods: Pods) -> None:
        class_of = accounts.victim_classes.get
        self.pods, self._classes = pods, [class_of(pod.uid) for pod in pods]
        self.distinct = set(filter(None, set(self._classes)))

    def map(self, answer: Callable[[VictimClass], T], in_no_queue: T) -> NDArray[Any]:
        answers: dict[VictimClass | None, T] = {each: answer(each) for each in self.distinct}
        answers[None] = in_no_queue
        return np.fromiter(map(answers.get, self._classes), type(in_no_queue), len(self._classes))


class Reclaim:
    """One search for victims. `ask` is None if the workload is in no queue.

    The `overrunners` may go whatever their queues' shares, but not below a guarantee.
    """

    def __init__(
        self,
        handle: Handle,
        accounts: Accounts,
        shares: Shares,
        ask: Ask | None,
        overrunners: Collection[Charge] = (),
    ) -> None:
        self.ask, self.overrunners = ask, frozenset(overrunners)
        self.retry_at = math.inf
        """When the first victim that was spared for its `minRuntime` is old enough."""
        self._handle, self._accounts, self._shares = handle, accounts, shares
        self._home = ask.queue.name if ask else ""
        self._waits_for_the_young = False
        self._known: dict[tuple[Queue, Size, Round], list[Floor] | None] = {}
        self._known_as_of = -1

    def is_worth(self, round_: Round) -> bool:
        """A quick look, which spares most searches."""
        ask = self.ask
        if ask is None:
            return False
        if round_ is Round.DOWN_TO_GUARANTEE:
            return ask.is_guaranteed_below(ask.queue.top) and not self._waits_for_the_young
        # A victim is judged by the contested devices if it has any, and otherwise by the rest.
        for level, among in product(ask.queue.path, (None, ask.plain_names)):
            names = ask.contested(level, among)
            standing = ask.standing_among(level, names)
            may_cross = round_ is Round.ACROSS_SHARE and standing >= Standing.WITHIN_SHARE
            if names and standing and self._has_donors(level, names, may_cross):
                return True
        return False

    @property
    def may_reclaim(self) -> bool:
        return self.is_worth(Round.ACROSS_SHARE) or self.is_worth(Round.DOWN_TO_GUARANTEE)

    def is_out_of_reach(self, shape: Shape) -> bool:
        """Whether sums rule it out. One that would pass its share gets only others' surpluses."""
        ask, tree, nodes = self.ask, self._accounts.tree, self._handle.nodes
        if ask is None or tree.has_pools or any(each.running for each in ask.queue.path[1:]):
            return False
        name, *others = {name for level in ask.queue.path for name in ask.contested(level)} or [""]
        standings = (ask.standing(level, [name]) for level in ask.queue.path)
        if others or name not in dict(shape.needs) or max(standings) >= Standing.WITHIN_SHARE:
            return False
        pods = nodes.pods()
        may_go = pods.subset(pods.leaving | (pods.priority < (shape.priority or 0)))
        free = nodes.allocatable(name) - nodes.without_pods(may_go).requested(name)
        donors = (
            other
            for level in ask.queue.path
            for other in (level.parent.children if level.parent else tree.tops)
            if other is not level
        )
        surplus = sum(max(each.use[name] - each.share[name], 0) for each in donors)
        return bool(free.clip(min=0).sum() + surplus < ask.amounts[name])

    def evictable(self, pod: Pod, pods: Pods, round_: Round) -> Mask:
        is_last = round_ is Round.LOWER_PRIORITY
        allowed = self._lower_in_its_queue(pod, pods) if is_last else np.zeros(len(pods), bool)
        if len(pods) and self.may_reclaim:
            classes = _Classes(self._accounts, pods)
            reclaimable = classes.map(partial(self._is_reclaimable, round_=round_), False)
            reclaimable |= self._companions(classes, round_)
            allowed |= pods.leaving | self._old_enough(classes, reclaimable, round_)
        return allowed | self._have_overrun(pods)

    def likely_victims(self, pod: Pod) -> Iterable[Pod]:
        """Those that it could evict, once enough others had ended."""
        ask, pods = self.ask, self._handle.nodes.pods()
        if ask is None or pod.spec.preemption_policy == "Never":
            return ()
        top = ask.queue.top
        if ask.standing_among(top, ask.contested(top)) >= Standing.WITHIN_SHARE:
            pods = pods.subset(self.evictable(pod, pods, Round.LOWER_PRIORITY))
        else:
            pods = pods.subset(self._lower_in_its_queue(pod, pods))
        return pods.subset(
            _Classes(self._accounts, pods).map(lambda c: not c.is_non_preemptible, True)
        )

    def _lower_in_its_queue(self, pod: Pod, pods: Pods) -> Mask:
        """Or in none."""
        lower = pods.priority < pod.priority
        if lower.any():
            classes = _Classes(self._accounts, pods.subset(lower))
            lower[lower] = classes.map(lambda each: each.queue_name == self._home, True)
        return lower

    def protected(self, pods: Pods, round_: Round) -> Guarantees:
        """How far each queue may be cut. It only narrows the search, and `allows` decides."""
        classes, numbers = _Classes(self._accounts, pods), dict[str, int]()
        most = classes.map(partial(self._count, round_=round_), math.inf)
        owners = classes.map(lambda each: numbers.setdefault(each.queue_name, len(numbers)), -1)
        is_open = (most == math.inf) | self._companions(classes, round_)
        is_open |= self._have_overrun(pods)
        owners[is_open], most[is_open] = -1, 0
        # The engine adds up what pods request, so those with claims are counted by the head.
        surplus, unmeasured = {}, np.ones(len(pods), bool)
        for name in {_measure(each) for each in classes.distinct}:
            amounts = classes.map(partial(_measured_in, name), 0.0)
            is_measured = (amounts > 0) & (amounts == pods.requests(name))
            surplus[name] = most * amounts * is_measured
            unmeasured &= ~is_measured
        return Guarantees(owners, surplus | {"pods": surplus.get("pods", 0) + most * unmeasured})

    def allows(self, victims: Sequence[Pod], round_: Round) -> bool:
        """The members of a gang, or the users of a claim, are judged as one job."""
        jobs: dict[tuple[Queue, Hashable], set[Charge]] = {}
        for victim in victims:
            charge = self._accounts.charges.get(victim.uid)
            queue = self._accounts.queue_of(charge)
            if charge and queue and charge.holding is Holding.PLACED:
                if charge.is_non_preemptible:
                    return False
                gang = self._handle.gang_of(victim) if len(victims) > 1 else None
                payers = self._accounts.devices.payers_for(charge)
                key = gang.key if gang else next(iter(payers), charge)
                jobs.setdefault((queue, key), set()).update([charge, *payers])
        lost: dict[Queue, list[Amounts]] = {}
        floors: list[Floor] = []
        for (queue, _), charges in jobs.items():
            size = _total(charges)
            own = self._floors(queue, size, round_)
            if queue.name != self._home and not self.overrunners.isdisjoint(charges):
                own = floors_for(None, queue, size, round_, self._shares)
            if own is None:
                return False
            floors += own
            for each in queue.path:
                lost.setdefault(each, []).append(size.amounts)
        return all(floor.holds(lost[floor.queue]) for floor in floors)

    def _have_overrun(self, pods: Pods) -> Mask | bool:
        return pods.isin(each.pod for each in self.overrunners) if self.overrunners else False

    def _has_donors(self, level: Queue, names: Sequence[str], may_cross: bool) -> bool:
        if level.parent.running if level.parent else level.selector:  # there may be guests
            return True
        siblings = level.parent.children if level.parent else self._accounts.tree.tops
        for other, name in product(siblings, names):
            surplus = other.use[name] - other.share[name]
            if other is level or surplus + other.leaving[name] <= 0:
                continue
            sizes = (size.amounts[name] for each in other.subtree() for size in each.demand)
            if may_cross or other.leaving[name] or any(0 < each <= surplus for each in sizes):
                return True
        return False

    def _is_reclaimable(self, victims: VictimClass, round_: Round) -> bool:
        return victims.queue_name != self._home and self._count(victims, round_) > 0

    def _companions(self, classes: _Classes, round_: Round) -> Mask:
        """Those with no device that go with a pod that has: a launcher, or a claim's other user."""
        with_devices = {each for each in classes.distinct if any(map(is_device, each.size.names))}
        donors = {each.queue_name for each in with_devices if self._is_reclaimable(each, round_)}
        plain = {
            each
            for each in classes.distinct - with_devices
            if each.queue_name in donors and not each.is_non_preemptible
        }
        if not plain:
            return np.zeros(len(classes.pods), bool)
        mask: Mask = classes.map(plain.__contains__, False)
        pods = classes.pods.subset(mask)
        mask[mask] = [bool(pod.spec.resource_claims or self._handle.gang_of(pod)) for pod in pods]
        return mask

    def _old_enough(self, classes: _Classes, among: Mask, round_: Round) -> Mask:
        queues, charges = self._accounts.tree.queues, self._accounts.charges
        if not any(queues[each.queue_name].min_runtime for each in classes.distinct):
            return among
        min_runtime = classes.map(lambda each: float(queues[each.queue_name].min_runtime), 0.0)
        (timed,) = (among & (min_runtime > 0)).nonzero()
        started = np.array([charges[pod.uid].started or 0 for pod in classes.pods.subset(timed)])
        old_enough_at = started + min_runtime[timed]
        is_young = old_enough_at > self._handle.clock.now().timestamp()
        if is_young.any():
            among[timed[is_young]] = False
            self.retry_at = min(self.retry_at, float(old_enough_at[is_young].min()))
            # Not for those that started later, or under churn it would wait for ever.
            came_at = self.ask.job.came_at if self.ask and self.ask.job else math.inf
            is_by_share = round_ < Round.DOWN_TO_GUARANTEE
            self._waits_for_the_young |= is_by_share and bool(started[is_young].min() <= came_at)
        return among

    def _count(self, victims: VictimClass, round_: Round) -> float:
        """How many such pods their queue may lose."""
        floors = self._floors(self._accounts.tree.queues[victims.queue_name], victims.size, round_)
        if floors is None or victims.is_non_preemptible:
            return 0
        return min((each.count(victims.size) for each in floors), default=math.inf)

    def _floors(self, queue: Queue, size: Size, round_: Round) -> list[Floor] | None:
        if self._known_as_of != self._accounts.bookings:
            self._known, self._known_as_of = {}, self._accounts.bookings
        key = queue, size, min(round_, Round.ACROSS_SHARE) if self._waits_for_the_young else round_
        if key not in self._known:
            self._known[key] = floors_for(self.ask, *key, self._shares)
        return self._known[key]


def _total(charges: set[Charge]) -> Size:
    if len(charges) == 1:
        return next(iter(charges)).size
    return size_of(tuple(Amounts.sum_of(each.size.amounts for each in charges).items()))


def _measure(victims: VictimClass) -> str:
    return devices_or_all(victims.size.names)[0]


def _measured_in(name: str, victims: VictimClass) -> float:
    return victims.size.amounts[name] if _measure(victims) == name else 0
