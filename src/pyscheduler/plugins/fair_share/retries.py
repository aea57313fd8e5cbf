"""Retries the jobs that no cluster event would wake: shares move, and victims come of age."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary

from pyscheduler.framework import Handle, Holding
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.dequeue import Overtaking
from pyscheduler.plugins.fair_share.jobs import Job, Obstacle
from pyscheduler.plugins.fair_share.objects import Dequeue
from pyscheduler.plugins.fair_share.reclaim import Reclaim, Round
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue

_LONGEST_PAUSE = 30.0
_JOBS_LOOKED_AT, _SHAPES_TRIED = 1000, 8
# For each job that got room, this many like it are tried next.
_GROWTH = 8
_HOLDS_PER_REVIEW = 20


@dataclass
class _Probe:
    """The last retries in one queue."""

    woken: list[tuple[Hashable, Job]] = field(default_factory=list)
    share: object = None
    pause: float = 0.5
    due: float = 0
    young_until: float = math.inf


class Retries:
    def __init__(
        self, handle: Handle, accounts: Accounts, shares: Shares, overtaking: Overtaking
    ) -> None:
        self._handle, self._accounts = handle, accounts
        self._shares, self._overtaking = shares, overtaking
        self._probes = WeakKeyDictionary[Queue, _Probe]()
        self._moved = accounts.follow()
        self._closed: object = None
        self._will_look = False
        accounts.on_touch = self._look_soon

    def note_failure(self, queue: Queue, job: Job, young_until: float) -> None:
        if not job.has_failed:
            job.has_failed, job.starts_seen = True, self._accounts.starts
        probe = self._probes.setdefault(queue, _Probe())
        probe.young_until = min(probe.young_until, young_until)

    def wake(self, jobs: Iterable[Job]) -> None:
        if pods := [charge.pod for job in jobs for charge in job.waiting.values()]:
            self._handle.activate(pods)

    def review(self) -> None:
        """Call it each second."""
        self._follow_strict_lines()
        if not self._probes:
            return
        self._shares.refresh()
        closed = [pool.bottlenecks for pool in self._shares.pools[:-1]]
        has_opened, self._closed = closed != self._closed, closed
        to_hold: list[Job] = []
        for queue, probe in list(self._probes.items()):
            if not queue.line:
                del self._probes[queue]
                continue
            self._unblock(queue)
            self.wake(self._owed(queue, probe))
            if has_opened:
                self.wake(job for job in queue.line if job.obstacle is Obstacle.CLOSED_POOL)
            if job := self._overtaking.due_for_a_hold(queue):
                to_hold.append(job)
        to_hold.sort(key=lambda job: job.hold_tried_at)
        for job in to_hold[:_HOLDS_PER_REVIEW]:
            self._overtaking.ask_for_a_hold(job)
            self.wake([job])

    def _look_soon(self) -> None:
        if self._accounts.tree.has_strict and self._probes and not self._will_look:
            self._will_look = True
            self._handle.submit(self._follow_strict_lines)

    def _follow_strict_lines(self) -> None:
        self._will_look = False
        self._accounts.sync()
        while self._moved:
            self._unblock(self._moved.pop())

    def _unblock(self, queue: Queue) -> None:
        for job in (
            self._overtaking.unblocked(queue) if queue.spec.dequeue is Dequeue.STRICT else ()
        ):
            if job.obstacle is Obstacle.ORDER and not self._overtaking.blocker(queue, job):
                job.obstacle = None
                self.wake([job])

    def _owed(self, queue: Queue, probe: _Probe) -> list[Job]:
        """One job of each shape that could reclaim, and more of a shape for which that worked."""
        clock = self._handle.clock
        served = Counter(shape for shape, job in probe.woken if _has_room(job))
        has_come_of_age = clock.now().timestamp() >= probe.young_until
        if served or has_come_of_age or probe.share != queue.share:
            probe.pause, probe.due = 0.5, 0
        if clock.monotonic() < probe.due:
            return []
        probe.woken, probe.share = list(self._to_try(queue, served)), queue.share
        probe.pause = min(2 * probe.pause, _LONGEST_PAUSE) if probe.woken else probe.pause
        probe.due = clock.monotonic() + probe.pause
        if has_come_of_age:
            probe.young_until = math.inf
        return [job for _, job in probe.woken]

    def _to_try(self, queue: Queue, served: Counter[Hashable]) -> Iterator[tuple[Hashable, Job]]:
        if not (queue.share.beyond(queue.use) or queue.guaranteed.beyond(queue.use)):
            return
        left: dict[Hashable, int] = {}
        for job in islice(queue.line, _JOBS_LOOKED_AT):
            if not job.has_failed or job.obstacle is Obstacle.ORDER or _has_room(job):
                continue
            shape = _shape(job)
            if shape not in left and len(left) < _SHAPES_TRIED:
                reclaim = Reclaim(self._handle, self._accounts, self._shares, self._ask(queue, job))
                is_owed = reclaim.is_worth(Round.ABOVE_SHARE)
                left[shape] = max(_GROWTH * served[shape], 1) if is_owed else 0
            if left.get(shape):
                left[shape] -= 1
                yield shape, job

    def _ask(self, queue: Queue, job: Job) -> Ask:
        return Ask.of(queue, [job.first])  # the least that a gang could need


def _has_room(job: Job) -> bool:
    return not job.waiting or job.has(Holding.NOMINATED)


def _shape(job: Job) -> Hashable:
    pod = job.first.pod
    return (
        job.first.size,
        len(job.waiting),
        pod.spec.preemption_policy,
        *pod.spec.node_selector.items(),
    )
