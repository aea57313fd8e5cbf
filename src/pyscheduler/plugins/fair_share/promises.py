"""Backfill by run times: which job is promised a start, and what will still be there by then."""

from collections.abc import Iterable

from pyscheduler.framework import PODS, Handle, NodeInfo, Outlook, Pod
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.dequeue import Overtaking
from pyscheduler.plugins.fair_share.jobs import Charge, Job
from pyscheduler.plugins.fair_share.run_times import expected_end, stated_end
from pyscheduler.plugins.fair_share.tree import Queue

ROUNDING = 0.001
"""In seconds. Times this close are the same."""


class Promises:
    def __init__(
        self, handle: Handle, accounts: Accounts, overtaking: Overtaking, evict_after: float | None
    ) -> None:
        self._handle, self._accounts, self._overtaking = handle, accounts, overtaking
        self._evict_after = evict_after
        self._backfilled: set[str] = set()
        """With `evict_after`, the UIDs of the pods that were bound in room that was promised."""
        if evict_after:
            handle.watch(PODS, self._pod_changed)

    def is_in_turn(self, ask: Ask) -> bool:
        """Whether it may be promised a start."""
        if ask.job is None or not (self._accounts.timed or self.start_of(ask.job)):
            return False
        return ask.job in self._overtaking.first_in_need(ask.queue)

    def outlook(self, pod: Pod, evictable: Iterable[Pod]) -> Outlook:
        now, running = self._now(), self._handle.nodes.pods()
        leaving = (each for each in running.subset(running.leaving) if each.terminating)
        pods = [*(each.pod for each in self._accounts.timed.values()), *leaving]
        ends = {each.uid: self._end_of(each, now) for each in pods}
        if gang := self._handle.gang_of(pod):
            for sibling in self._handle.placed_members(gang):
                ends.pop(sibling.uid, None)
        return Outlook(ends, [each for each in evictable if not each.terminating])

    def start_of(self, job: Job) -> float | None:
        held = next(job.held(), None)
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
            both = Amounts.sum_of([asked, *(each.size.amounts for each in holder.held())])
            for level in queue.path:
                limit = level.spec.limit
                tight = [n for n in asked if n in limit and level.use[n] + both[n] > limit[n]]
                use = self.use_at(level, start) if tight else Amounts()
                if any(use[name] + both[name] > limit[name] for name in tight):
                    return level
        return None

    def lets_in(self, holder: Job, start: float, runtime: float) -> bool:
        """Whether a job that begins now ends in time for that one."""
        return not holder.is_let_down and self._now() + runtime <= start + ROUNDING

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

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new is None:
            self._backfilled.discard(old.uid)
        is_binding = old and new and new.spec.node_name and not old.spec.node_name
        if new and is_binding and self._is_in_promised_room(new):
            self._backfilled.add(new.uid)

    def _is_in_promised_room(self, pod: Pod) -> bool:
        queue = self._accounts.queue_of(self._accounts.charges.get(pod.uid))
        holders = list(self._handle.nominated_pods(pod.spec.node_name))
        if queue and any(level.spec.limit for level in queue.path):
            holders += (each.first.pod for each in self._overtaking.first_in_need(queue))
        return any(map(self._handle.promised_start, holders))

    def _end_of(self, pod: Pod, now: float) -> float:
        return expected_end(pod, self._accounts.charges.get(pod.uid), now, self._evict_after)

    def _now(self) -> float:
        return self._handle.clock.now().timestamp()
