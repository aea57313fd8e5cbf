"""What may overtake a job that does not fit, and whose room is held for it."""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice, takewhile
from operator import itemgetter

from pyscheduler.framework import Handle, Holding, Pod
from pyscheduler.plugins.coscheduling import Coscheduling
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.jobs import Charge, Job
from pyscheduler.plugins.fair_share.objects import Dequeue
from pyscheduler.plugins.fair_share.tree import Queue

# If no room can be held for the first job, this many get a try in all.
_HOLD_CANDIDATES = 4
_HOLD_RETRY = 30.0


class _Phase(Enum):
    INCOMPLETE = auto()
    READY = auto()
    SHORT = auto()
    """A running gang has lost a member. Those ahead of it may be waiting for that gang to end."""
    WHOLE = auto()
    """Only spare members wait."""


class Overtaking:
    def __init__(self, handle: Handle, accounts: Accounts) -> None:
        self._handle, self._accounts = handle, accounts

    # Strict.

    def blocker(self, queue: Queue, job: Job) -> Job | None:
        """The job that must start before this one.

        One of the same size that has its victims is no obstacle. Otherwise a team would get its
        share back one grace period at a time.
        """
        if queue.spec.dequeue is not Dequeue.STRICT or self._phase(job) is _Phase.SHORT:
            return None
        if self.has_had_its_turn(job):
            return None
        for ahead in takewhile(lambda each: each.order < job.order, queue.line):
            is_alike = (ahead.first.size, len(ahead.waiting)) == (job.first.size, len(job.waiting))
            if not (is_alike and ahead.has(Holding.NOMINATED)) and self._needs_room(ahead):
                return ahead
        return None

    def has_had_its_turn(self, job: Job) -> bool:
        """The replacement of a moved pod only takes that one's place."""
        return self._handle.is_replacement(job.first.pod)

    def would_block_a_newcomer(self, queue: Queue, but_for: Job | None) -> bool:
        is_strict = queue.spec.dequeue is Dequeue.STRICT
        return is_strict and any(job is not but_for and self._needs_room(job) for job in queue.line)

    def unblocked(self, queue: Queue) -> Iterator[Job]:
        """In a strict queue, those that may be tried."""
        for job in queue.line:
            yield job
            if not job.has(Holding.NOMINATED) and self._needs_room(job):
                return

    def _needs_room(self, job: Job) -> bool:
        """Whether it waits to start, and for nothing but room."""
        is_gated = self._handle.is_gated(job.first.pod) and not job.has(Holding.NOMINATED)
        return not is_gated and self._phase(job) in (_Phase.READY, _Phase.SHORT)

    def _phase(self, job: Job) -> _Phase:
        gang = self._handle.gang_of(job.first.pod)
        if gang is None:
            return _Phase.READY
        placed = len(self._handle.placed_members(gang))
        if gang.problem or placed + len(job.waiting) < gang.min_members:
            return _Phase.INCOMPLETE
        if placed >= gang.min_members:
            return _Phase.WHOLE
        return _Phase.SHORT if placed else _Phase.READY

    # Holding room.

    def next_for_a_hold(self, queue: Queue) -> tuple[float, Job] | None:
        """When and which, of the jobs that others may have overtaken since their last tries."""
        now, patience, due = self._handle.clock.monotonic(), self._patience(), []
        for job in self.first_in_need(queue):
            is_news = job.has_failed and job.starts_seen != self._accounts.starts
            if is_news and not job.has(Holding.HELD):
                due.append((max(job.since + patience, job.hold_tried_at + _HOLD_RETRY, now), job))
        return min(due, key=itemgetter(0), default=None)

    def ask_for_a_hold(self, job: Job) -> None:
        job.is_hold_due, job.starts_seen = True, self._accounts.starts
        job.hold_tried_at = self._handle.clock.monotonic()

    def awaited(self, ask: Ask, pod: Pod) -> list[Pod]:
        """Those that have overtaken it.

        Other queues' count only if its own would be below its share without its own overtakers.
        """
        job = ask.job
        if job is None or not (job.is_hold_due or job.has(Holding.HELD)):
            return []
        job.is_hold_due = False
        if job not in self._hold_candidates(ask.queue):
            return []
        gang = self._handle.gang_of(pod)
        siblings = {each.uid for each in self._handle.placed_members(gang)} if gang else set()

        def later_in(queue: Queue) -> list[Charge]:
            running = (each for uid, each in queue.running.items() if uid not in siblings)
            return [each for each in running if (each.started or 0) >= job.came_at]

        order_of = self._accounts.membership.order_of
        awaited = [each for each in later_in(ask.queue) if order_of(each.pod) > job.order]
        job.use_ahead = ask.use[ask.queue].beyond(Amounts.sum_of(c.size.amounts for c in awaited))
        ask = ask.if_its_queue_used(job.use_ahead)
        for queue in self._accounts.tree:
            if (
                queue is not ask.queue
                and (later := later_in(queue))
                and ask.standing_against(queue)
            ):
                awaited += later
        return [each.pod for each in awaited]

    def first_in_need(self, queue: Queue) -> Iterator[Job]:
        """Those that room may be held for: the first few, up to one for which it is."""
        if queue.spec.dequeue is Dequeue.GREEDY:
            return
        jobs = self.unblocked(queue) if queue.spec.dequeue is Dequeue.STRICT else queue.line
        needy = (
            each for each in jobs if not each.has(Holding.NOMINATED) and self._needs_room(each)
        )
        for job in islice(needy, _HOLD_CANDIDATES):
            yield job
            if job.has(Holding.HELD):
                return

    def _hold_candidates(self, queue: Queue) -> Iterator[Job]:
        """For a hold with no promised start, which costs more and so has to be waited for."""
        began_by = self._handle.clock.monotonic() - self._patience()
        return (job for job in self.first_in_need(queue) if job.since <= began_by)

    def _patience(self) -> float:
        plugins = self._handle.plugins_at("preFilter")
        args = next((p.args for p in plugins if isinstance(p, Coscheduling)), Coscheduling.Args())
        return args.reserve_after_seconds
