"""Retries the jobs that no cluster event would wake: shares move, and victims come of age."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary

import msgspec

from pyscheduler.framework import Handle, Holding
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.dequeue import Overtaking
from pyscheduler.plugins.fair_share.jobs import Job, Obstacle
from pyscheduler.plugins.fair_share.objects import Dequeue
from pyscheduler.plugins.fair_share.reclaim import Reclaim
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue

_LONGEST_PAUSE, _TRIES_WHEN_STILL = 30.0, 8
_JOBS_LOOKED_AT, _SHAPES_TRIED = 1000, 8
# For each job that got room, this many like it are tried next.
_GROWTH = 8
_HOLDS_PER_REVIEW = 20


@dataclass
class _Probe:
    """The last retries in one queue."""

    woken: list[tuple[Hashable, Job]] = field(default_factory=list)
    share: object = None
    cluster: object = None
    """As it and `share` were then."""
    failures: int = 0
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
        accounts.on_change = self._look_soon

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
        if queue.spec.dequeue is Dequeue.STRICT:
            for job in self._overtaking.unblocked(queue):
                if job.obstacle is Obstacle.ORDER and not self._overtaking.blocker(queue, job):
                    job.obstacle = None
                    self.wake([job])

    def _owed(self, queue: Queue, probe: _Probe) -> list[Job]:
        """A few jobs that could reclaim, at growing pauses, until the cluster stands still."""
        clock, accounts = self._handle.clock, self._accounts
        served = Counter(shape for shape, job in probe.woken if _has_room(job))
        has_come_of_age = clock.now().timestamp() >= probe.young_until
        if served or has_come_of_age or probe.share != queue.share:
            probe.failures, probe.due, probe.cluster = 0, 0, None
        is_still = probe.cluster == (accounts.demand_version, accounts.starts)
        if clock.monotonic() < probe.due or (is_still and probe.failures >= _TRIES_WHEN_STILL):
            return []
        probe.woken = list(self._to_try(queue, served, probe.failures))
        probe.share, probe.cluster = queue.share, (accounts.demand_version, accounts.starts)
        probe.due = clock.monotonic() + min(2 ** min(probe.failures, 8), _LONGEST_PAUSE)
        probe.failures += bool(probe.woken)
        if has_come_of_age:
            probe.young_until = math.inf
        return [job for _, job in probe.woken]

    def _to_try(
        self, queue: Queue, served: Counter[Hashable], failures: int
    ) -> Iterator[tuple[Hashable, Job]]:
        """The first job of each shape, and more of a shape for which that has worked."""
        if not (queue.share.beyond(queue.use) or queue.guaranteed.beyond(queue.use)):
            return
        by_shape: dict[Hashable, list[Job]] = {}
        for job in islice(queue.line, _JOBS_LOOKED_AT):
            if job.has_failed and job.obstacle is not Obstacle.ORDER and not _has_room(job):
                by_shape.setdefault(_shape(job), []).append(job)
        for shape, jobs in islice(by_shape.items(), _SHAPES_TRIED):
            ask = Ask.of(queue, [jobs[0].first])  # the least that a gang could need
            if Reclaim(self._handle, self._accounts, self._shares, ask).may_reclaim:
                # The first may be stuck for a reason of its own, so the others take turns too.
                chosen = [*jobs[: max(_GROWTH * served[shape], 1)], jobs[failures % len(jobs)]]
                yield from ((shape, job) for job in dict.fromkeys(chosen))


def _has_room(job: Job) -> bool:
    return not job.waiting or job.has(Holding.NOMINATED)


def _shape(job: Job) -> Hashable:
    spec = job.first.pod.spec
    where = spec.node_selector, spec.affinity, spec.tolerations, spec.preemption_policy
    return job.first.size, len(job.waiting), msgspec.json.encode(where)
