"""Backfill by run times: which job is promised a start, and when that promise must be made again.

The engine finds the time and holds the room, at each of the job's attempts. So to move a promise
is to wake its job. That is done once its time has passed, once its room is no longer sure to be
free then, and after a pod has ended early.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from pyscheduler.framework import NODES, PODS, Handle, Holding, Node, NodeInfo, Outlook, Pod
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.dequeue import Overtaking
from pyscheduler.plugins.fair_share.jobs import Charge, Job
from pyscheduler.plugins.fair_share.run_times import expected_end, stated_end
from pyscheduler.plugins.fair_share.tree import Queue

_ON_TIME, _ROUNDING = 1.0, 0.001
# An early end in another queue, on a node that is not held, seldom helps. It is looked into after
# this long, or after this part of the wait.
_LEAST_PAUSE, _PART_OF_THE_WAIT = 60.0, 0.1
# Early ends are not looked into for this many times as long as the last promises took to make.
_REST_FACTOR = 10


@dataclass
class _Try:
    """A job's last try for a promise. Times are in seconds since the epoch."""

    at: float
    start: float | None = None
    nodes: frozenset[str] = frozenset()
    due: float = math.inf
    """When to make the next."""
    is_under_way: bool = False


class Promises:
    def __init__(
        self, handle: Handle, accounts: Accounts, overtaking: Overtaking, evict_after: float | None
    ) -> None:
        self._handle, self._accounts, self._overtaking = handle, accounts, overtaking
        self._evict_after = evict_after
        self._tries = WeakKeyDictionary[Queue, dict[Job, _Try]]()
        self._in_doubt: set[str] = set()
        """The nodes on which room has been taken or promised since the last review."""
        self.has_news = False
        """Whether a pod has ended early since `stale` was last asked."""
        self._backfilled: set[str] = set()
        """With `evict_after`, the UIDs of the pods that were bound in room that was promised."""
        self._began = self._rests_until = 0.0
        handle.watch(NODES, self._node_changed)
        handle.watch(PODS, self._pod_changed)

    # What the engine and the other parts ask.

    def is_in_turn(self, ask: Ask) -> bool:
        """Whether it may be promised a start."""
        if ask.job is None or not (self._accounts.timed or self.start_of(ask.job)):
            return False
        return ask.job in self._overtaking.first_in_need(ask.queue)

    def outlook(self, pod: Pod, evictable: Iterable[Pod]) -> Outlook:
        now = self._began = self._now()
        running = self._handle.nodes.pods()
        leaving = (each for each in running.subset(running.leaving) if each.terminating)
        pods = [*(each.pod for each in self._accounts.timed.values()), *leaving]
        ends = {each.uid: self._end_of(each, now) for each in pods}
        if gang := self._handle.gang_of(pod):
            for sibling in self._handle.placed_members(gang):
                ends.pop(sibling.uid, None)
        return Outlook(ends, [each for each in evictable if not each.terminating])

    def start_of(self, job: Job) -> float | None:
        held = next(_held(job), None)
        return self._handle.promised_start(held.pod) if held else None

    def spare_on(self, node: NodeInfo, time: float) -> Amounts:
        """What will be left then, beside the pods that stay and all that room is kept for."""
        now, spare = self._now(), Amounts(node.node.allocatable)
        staying = (pod for pod in node.pods if self._end_of(pod, now) > time)
        for pod in (*staying, *self._handle.nominated_pods(node.name)):
            spare.add(pod.requests, -1)
            spare.add({"pods": 1}, -1)
        return spare

    def use_at(self, queue: Queue, time: float) -> Amounts:
        """Of the pods that run in it and below it now."""
        now, running = self._now(), (c for each in queue.subtree() for c in each.running.values())
        return Amounts.sum_of(c.size.amounts for c in running if self._end_of(c.pod, now) > time)

    def limit_needed_by_earlier_job(self, queue: Queue, job: Job, asked: Amounts) -> Queue | None:
        """Where the job would still be using what another of its queue needs for its start."""
        if not any(level.spec.limit for level in queue.path):
            return None
        for holder in self._overtaking.first_in_need(queue):
            start = self.start_of(holder) if holder.order < job.order else None
            if start is None or self.lets_in(holder, start, job.longest_runtime()):
                continue
            both = Amounts.sum_of([asked, *(each.size.amounts for each in _held(holder))])
            for level in queue.path:
                limit = level.spec.limit
                tight = [n for n in asked if n in limit and level.use[n] + both[n] > limit[n]]
                use = self.use_at(level, start) if tight else Amounts()
                if any(use[name] + both[name] > limit[name] for name in tight):
                    return level
        return None

    def lets_in(self, holder: Job, start: float, runtime: float) -> bool:
        """Whether a job that begins now ends in time for that one."""
        return not holder.is_let_down and self._now() + runtime <= start + _ROUNDING

    def overrunners(self, ask: Ask) -> list[Charge]:
        """The pods that were backfilled, and may now be evicted for the job."""
        job, grace, accounts = ask.job, self._evict_after, self._accounts
        if grace is None or job is None or not (self._backfilled and self.is_in_turn(ask)):
            return []

        def may_go(charge: Charge) -> bool:
            of_age = (charge.started or 0) + accounts.tree.queues[charge.queue_name].min_runtime
            is_late = self._now() >= max(stated_end(charge) + grace, of_age)
            # Only for an earlier job, or two that both overrun would evict each other for ever.
            is_later = accounts.membership.order_of(charge.pod) > job.order
            return is_late and is_later and not charge.is_non_preemptible

        return list(filter(may_go, filter(None, map(accounts.timed.get, self._backfilled))))

    # Keeping them fresh.

    def note_failure(self, queue: Queue, job: Job) -> None:
        start, now = self.start_of(job), self._now()
        if self._began:
            self._rests_until = max(self._rests_until, now) + _REST_FACTOR * (now - self._began)
            self._began = 0
        if start is not None:
            nodes = frozenset(each.node_name for each in _held(job))
            tries = self._tries.setdefault(queue, {})
            if job in tries:
                self._note_overruns(job, tries[job])
            self._in_doubt |= nodes - tries[job].nodes if job in tries else nodes
            tries[job] = _Try(now, start, nodes, start + _ON_TIME)
            job.use_ahead = self.use_at(queue, start)
        elif self._accounts.timed and job in self._overtaking.first_in_need(queue):
            self._tries.setdefault(queue, {})[job] = _Try(now)
        elif queue in self._tries:
            self._tries[queue].pop(job, None)

    def _note_overruns(self, job: Job, last: _Try) -> None:
        """Jobs that each overrun a little would otherwise let each other in without end."""
        now = self._now()
        if last.start and last.start < now:
            job.first_missed = min(job.first_missed, last.start)
            nodes = filter(None, map(self._handle.node, last.nodes))
            charges = (self._accounts.timed.get(pod.uid) for node in nodes for pod in node.pods)
            late = (each for each in charges if each and stated_end(each) < now)
            job.is_let_down |= any((each.started or 0) > job.first_missed for each in late)

    def to_try(self, queue: Queue) -> Iterator[Job]:
        """After a change in its line: who must give up a promise, and who has yet to ask."""
        if not (self._accounts.timed or queue in self._tries):
            return
        tries, first = self._tries.pop(queue, {}), list(self._overtaking.first_in_need(queue))
        for former in [each for each in tries if each not in first]:
            if tries.pop(former).start is not None and former.has(Holding.HELD):
                yield former
        job = next((each for each in first if each not in tries or tries[each].is_under_way), None)
        if job and job.has_failed and job not in tries and self._accounts.timed:
            tries[job] = _Try(self._now(), is_under_way=True)
            yield job
        if tries:
            self._tries[queue] = tries

    def stale(self) -> Iterator[Job]:
        now, in_doubt, self._in_doubt = self._now(), self._in_doubt, set()
        self.has_news = False
        for job, last in self._all_tries():
            if last.due <= now or any(self._is_short(each, last) for each in last.nodes & in_doubt):
                last.due, last.is_under_way = math.inf, True
                yield job

    @property
    def seconds_until_stale(self) -> float:
        return min((last.due for _, last in self._all_tries()), default=math.inf) - self._now()

    def room_freed(self, pod: Pod) -> None:
        """Or it has begun to terminate."""
        if not self._tries:
            return
        charge = self._accounts.charges.get(pod.uid)
        left = stated_end(charge) - self._now() if charge and charge.is_on_a_node else math.inf
        if -_ROUNDING <= left <= _ON_TIME:  # as every promise has assumed
            return
        self.has_news, its_queue = True, self._accounts.queue_of(charge)
        for queue, tries in self._tries.items():
            for last in tries.values():
                wait = (last.start or last.at) - last.at
                is_near = pod.spec.node_name in last.nodes or (queue is its_queue and wait)
                pause = 0 if is_near else max(_LEAST_PAUSE, _PART_OF_THE_WAIT * wait)
                last.due = min(last.due, max(last.at + pause, self._rests_until))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is None:
            self._backfilled.discard(old.uid if old else "")
        elif not new.spec.node_name:
            return
        elif not (old and old.spec.node_name):
            if self._tries:
                self._in_doubt.add(new.spec.node_name)
            if self._evict_after and self._is_in_promised_room(new):
                self._backfilled.add(new.uid)
        elif new.terminating and not old.terminating:
            self.room_freed(new)

    def _is_in_promised_room(self, pod: Pod) -> bool:
        queue = self._accounts.queue_of(self._accounts.charges.get(pod.uid))
        holders = list(self._handle.nominated_pods(pod.spec.node_name))
        if queue and any(level.spec.limit for level in queue.path):
            holders += (each.first.pod for each in self._overtaking.first_in_need(queue))
        return any(map(self._handle.promised_start, holders))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and self._tries and not (new and _terms(old) == _terms(new)):
            for _, last in self._all_tries():
                if old.name in last.nodes:
                    last.due = 0

    def _is_short(self, node_name: str, last: _Try) -> bool:
        node = self._handle.node(node_name)
        if node is None or last.start is None:
            return True
        spare = self.spare_on(node, last.start)
        return any(spare[name] < 0 for name in node.node.allocatable)

    def _all_tries(self) -> list[tuple[Job, _Try]]:
        return [each for tries in self._tries.values() for each in tries.items()]

    def _end_of(self, pod: Pod, now: float) -> float:
        return expected_end(pod, self._accounts.charges.get(pod.uid), now, self._evict_after)

    def _now(self) -> float:
        return self._handle.clock.now().timestamp()


def _held(job: Job) -> Iterator[Charge]:
    return (each for each in job.waiting.values() if each.holding is Holding.HELD)


def _terms(node: Node) -> object:
    """On which it takes pods."""
    return node.allocatable, node.labels, node.spec.taints, node.spec.unschedulable
