"""What may overtake a job that does not fit, and whose room is held for it."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from pyscheduler.framework import Handle, HeldRoom, Holding, Mask, Pod
from pyscheduler.plugins.coscheduling import Coscheduling
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.jobs import Job
from pyscheduler.plugins.fair_share.objects import Dequeue
from pyscheduler.plugins.fair_share.tree import Queue

# If no room can be held for the first job, this many get a try in all.
_HOLD_CANDIDATES = 4
_HOLD_RETRY = 30.0


class Overtaking:
    def __init__(self, handle: Handle, accounts: Accounts) -> None:
        self._handle, self._accounts = handle, accounts

    # Strict.

    def blocker(self, queue: Queue, job: Job) -> Job | None:
        """The job that must start before this one.

        One of the same size that has its victims is no obstacle. Otherwise a team would get its
        share back one grace period at a time.
        """
        if queue.spec.dequeue is Dequeue.STRICT:
            for ahead in self._ready(queue):
                if ahead.order >= job.order:
                    break
                is_alike = ahead.first.size is job.first.size and len(ahead.waiting) == len(
                    job.waiting
                )
                if not (is_alike and ahead.has(Holding.NOMINATED)):
                    return ahead
        return None

    def unblocked(self, queue: Queue) -> Iterator[Job]:
        """In a strict queue, those that may be tried."""
        for job in self._ready(queue):
            yield job
            if not job.has(Holding.NOMINATED):
                return

    def _ready(self, queue: Queue) -> Iterator[Job]:
        """Without the jobs that wait for something other than room."""
        for job in queue.line:
            pod = job.first.pod
            if self._handle.is_gated(pod) and not job.has(Holding.NOMINATED):
                continue
            gang = self._handle.gang_of(pod)
            missing = gang.min_members - len(job.waiting) if gang else 0
            if gang and (
                gang.problem or (missing > 0 and missing > len(self._handle.placed_members(gang)))
            ):
                continue
            yield job

    # Holding room.

    def due_for_a_hold(self, queue: Queue) -> Job | None:
        """The first job that has waited, and that others may have overtaken since its last try."""
        rested_by = self._handle.clock.monotonic() - _HOLD_RETRY
        for job in self._hold_candidates(queue):
            is_news = job.has_failed and job.starts_seen != self._accounts.starts
            if is_news and job.hold_tried_at <= rested_by and not job.has(Holding.HELD):
                return job
        return None

    def ask_for_a_hold(self, job: Job) -> None:
        job.is_hold_due, job.starts_seen = True, self._accounts.starts
        job.hold_tried_at = self._handle.clock.monotonic()

    def awaited(self, ask: Ask, pod: Pod) -> list[Pod]:
        """Those that have overtaken it. Other queues' count only while it is below its share."""
        job, accounts, clock = ask.job, self._accounts, self._handle.clock
        if job is None or not (job.is_hold_due or job.has(Holding.HELD)):
            return []
        job.is_hold_due = False
        if job not in self._hold_candidates(ask.queue):
            return []
        # In whole seconds, as a kubelet reports a start.
        since = int(clock.now().timestamp() - (clock.monotonic() - job.since))
        awaited: list[Pod] = []
        for queue in accounts.tree:
            later = [each.pod for each in queue.running.values() if (each.started or 0) >= since]
            if queue is ask.queue:
                awaited += (each for each in later if accounts.order_of(each) > job.order)
            elif later and ask.standing_against(queue):
                awaited += later
        gang = self._handle.gang_of(pod)
        siblings = {each.uid for each in self._handle.placed_members(gang)} if gang else set()
        return [each for each in awaited if each.uid not in siblings]

    def kept_from(self, ask: Ask | None, held: HeldRoom) -> Mask:
        """Within a queue, priority decides. Between queues, who is owed more does."""
        kept, accounts = np.array(held.kept), self._accounts
        by_job: dict[Job | None, bool] = {}
        for index, pod in enumerate(held.pods):
            charge = accounts.charges.get(pod.uid)
            queue = accounts.queue_of(charge)
            if charge is None or queue is None or (ask and queue is ask.queue):
                continue
            if held.nominated[index]:
                kept[index] = True
            elif ask:
                if charge.job not in by_job:
                    members = charge.job.waiting.values() if charge.job else ()
                    theirs = Ask.of(queue, [*members] or [charge]).standing_against(ask.queue)
                    by_job[charge.job] = theirs >= ask.standing_against(queue)
                kept[index] = by_job[charge.job]
        return kept

    def _hold_candidates(self, queue: Queue) -> Iterator[Job]:
        if queue.spec.dequeue is Dequeue.GREEDY:
            return
        began_by = self._handle.clock.monotonic() - self._patience()
        is_strict = queue.spec.dequeue is Dequeue.STRICT
        jobs = self.unblocked(queue) if is_strict else self._ready(queue)
        for job in islice(
            (each for each in jobs if not each.has(Holding.NOMINATED)), _HOLD_CANDIDATES
        ):
            if job.since <= began_by:
                yield job
                if job.has(Holding.HELD):
                    return

    def _patience(self) -> float:
        plugins = self._handle.plugins_at("preFilter")
        args = next((p.args for p in plugins if isinstance(p, Coscheduling)), Coscheduling.Args())
        return args.reserve_after_seconds
