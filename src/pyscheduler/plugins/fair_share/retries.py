"""Retries the jobs that no cluster event would wake: shares move, and victims come of age."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary

from pyscheduler.framework import Handle, Holding, Pod
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.dequeue import Overtaking
from pyscheduler.plugins.fair_share.jobs import Job, Obstacle, Shape
from pyscheduler.plugins.fair_share.objects import Dequeue
from pyscheduler.plugins.fair_share.promises import Promises
from pyscheduler.plugins.fair_share.pulse import Pulse
from pyscheduler.plugins.fair_share.reclaim import Reclaim
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.sleepers import Sleepers
from pyscheduler.plugins.fair_share.tree import Queue

_LONGEST_PAUSE, _TRIES_WHEN_STILL = 30.0, 8
_JOBS_LOOKED_AT, _SHAPES_LOOKED_AT, _SHAPES_TRIED = 1000, 64, 8
# For each job that got room, this many like it are tried next.
_GROWTH = 8
_HOLDS_PER_REVIEW = 20


@dataclass
class _Probe:
    """The last retries in one queue."""

    woken: list[tuple[Shape, Job]] = field(default_factory=list)
    share: object = None
    cluster: object = None
    """As it and `share` were then."""
    changed_at: float = 0
    """When either was last seen to have changed."""
    failures: int = 0
    due: float = 0
    young_until: float = math.inf


@dataclass
class Retries:
    handle: Handle
    accounts: Accounts
    shares: Shares
    overtaking: Overtaking
    promises: Promises
    sleepers: Sleepers
    pulse: Pulse

    def __post_init__(self) -> None:
        self._probes = WeakKeyDictionary[Queue, _Probe]()
        self._moved = self.accounts.follow()
        self._tree = self.accounts.tree
        self._closed: object = None
        self._will_look = False
        self.accounts.on_change = self.look_soon

    def note_failure(self, queue: Queue, job: Job, young_until: float) -> None:
        if not job.has_failed:
            job.has_failed, job.starts_seen = True, self.accounts.starts
        job.runtime = job.longest_runtime()
        probe = self._probes.setdefault(queue, _Probe())
        probe.young_until = min(probe.young_until, young_until)
        self.promises.note_failure(queue, job)
        self.sleepers.note_failure(queue, job)
        self._moved.add(queue)

    def room_freed(self, pod: Pod) -> None:
        self.promises.room_freed(pod)
        self.sleepers.room_freed(pod.spec.node_name)
        self.look_soon()

    def wake(self, jobs: Iterable[Job]) -> bool:
        """False if there were none."""
        if pods := [charge.pod for job in jobs for charge in job.waiting.values()]:
            self.handle.activate(pods)
        return bool(pods)

    def review(self) -> float:
        """Call it each second. If nothing changes, it has no work for the seconds that it gives."""
        self._look()
        if self._tree is not self.accounts.tree:
            self._tree = self.accounts.tree
            for queue in (each for each in self._tree if each.line.by_shape):
                self._probes.setdefault(queue, _Probe())
        self.wake(self.promises.stale())
        if not self._probes:
            return math.inf
        self.shares.refresh()
        closed = [pool.bottlenecks for pool in self.shares.pools[:-1]]
        has_opened, self._closed = closed != self._closed, closed
        now, times, to_hold = self.handle.clock.monotonic(), [math.inf], list[Job]()
        for queue, probe in list(self._probes.items()):
            if not queue.line:
                del self._probes[queue]
                continue
            self._unblock(queue)
            self.wake(self.promises.to_try(queue))
            self.wake(self._owed(queue, probe))
            times.append(self._next_probe(probe))
            if has_opened:
                self.wake(job for job in queue.line if job.obstacle is Obstacle.CLOSED_POOL)
            if hold := self.overtaking.next_for_a_hold(queue):
                times.append(hold[0])
                if hold[0] <= self.handle.clock.monotonic():
                    to_hold.append(hold[1])
        to_hold.sort(key=lambda job: job.hold_tried_at)
        for job in to_hold[:_HOLDS_PER_REVIEW]:
            self.overtaking.ask_for_a_hold(job)
            self.wake([job])
        return min(min(times) - now, self.promises.seconds_until_stale)

    def look_soon(self) -> None:
        """Before the next cycle."""
        accounts = self.accounts
        if not self.pulse.is_steady:
            self.pulse.beat_soon()
        follows_lines = self._probes and (accounts.tree.has_strict or accounts.timed)
        if (follows_lines or self.sleepers.freed) and not self._will_look:
            self._will_look = True
            self.handle.submit(self._look)

    def _look(self) -> None:
        self.accounts.sync()
        self._will_look = False
        has_woken = self.promises.has_news and self.wake(self.promises.stale())
        while self._moved:
            queue = self._moved.pop()
            self._unblock(queue)
            has_woken = self.wake(self.promises.to_try(queue)) or has_woken
        # A job that is about to be promised room comes before those that would take it.
        if not has_woken and (job := self.sleepers.next_to_wake()):
            self.wake([job])

    def _unblock(self, queue: Queue) -> None:
        if queue.spec.dequeue is Dequeue.STRICT:
            for job in self.overtaking.unblocked(queue):
                if job.obstacle is Obstacle.ORDER and not self.overtaking.blocker(queue, job):
                    job.obstacle = None
                    self.wake([job])

    def _owed(self, queue: Queue, probe: _Probe) -> list[Job]:
        """A few jobs that could reclaim, at growing pauses, until the cluster stands still."""
        clock, accounts = self.handle.clock, self.accounts
        served = Counter(shape for shape, job in probe.woken if _has_room(job))
        has_come_of_age = clock.now().timestamp() >= probe.young_until
        if served or has_come_of_age or probe.share != queue.share:
            probe.failures, probe.due, probe.cluster = 0, 0, None
        is_still = probe.cluster == (accounts.demand_version, accounts.starts)
        if clock.monotonic() < probe.due or (is_still and probe.failures >= _TRIES_WHEN_STILL):
            return []
        probe.changed_at = probe.changed_at if is_still else clock.monotonic()
        probe.woken = list(self._to_try(queue, served, probe))
        probe.share, probe.cluster = queue.share, (accounts.demand_version, accounts.starts)
        probe.due = clock.monotonic() + min(2 ** min(probe.failures, 8), _LONGEST_PAUSE)
        probe.failures += bool(probe.woken)
        if has_come_of_age:
            probe.young_until = math.inf
        return [job for _, job in probe.woken]

    def _next_probe(self, probe: _Probe) -> float:
        clock, accounts = self.handle.clock, self.accounts
        is_still = probe.cluster == (accounts.demand_version, accounts.starts)
        is_over = is_still and (probe.failures >= _TRIES_WHEN_STILL or not probe.woken)
        of_age = clock.monotonic() + probe.young_until - clock.now().timestamp()
        return min(math.inf if is_over else probe.due, of_age)

    def _to_try(
        self, queue: Queue, served: Counter[Shape], probe: _Probe
    ) -> Iterator[tuple[Shape, Job]]:
        """The first job of a few shapes, in turn, and more of a shape for which that has worked."""
        if not (queue.share.beyond(queue.use) or queue.guaranteed.beyond(queue.use)):
            return
        by_shape = queue.line.by_shape
        in_turn = sorted(by_shape, key=lambda s: (by_shape[s][0].probed_at, by_shape[s][0].order))
        in_turn.sort(key=lambda shape: shape not in served)
        left = _SHAPES_TRIED
        for shape in in_turn[:_SHAPES_LOOKED_AT]:
            alike = by_shape[shape]
            is_news = alike[0].probed_at < probe.changed_at
            alike[0].probed_at = self.handle.clock.monotonic()
            if not self._may_reclaim(queue, shape):
                continue
            if not (jobs := [job for job in alike[:_JOBS_LOOKED_AT] if not _has_room(job)]):
                continue
            # One that is asleep has failed as any of its shape would, and would do so again.
            chosen = jobs[: max(_GROWTH * served[shape], is_news or not jobs[0].is_asleep)]
            # Otherwise it may be stuck for a reason of its own, so the others take turns too.
            if not jobs[0].is_asleep or (shape.is_gang and probe.failures % len(jobs)):
                chosen.append(jobs[probe.failures % len(jobs)])
            yield from ((shape, job) for job in dict.fromkeys(chosen))
            if not (left := left - bool(chosen)):
                return

    def _may_reclaim(self, queue: Queue, shape: Shape) -> bool:
        members = queue.line.by_shape[shape][0].waiting.values()
        ask = Ask.of(queue, list(islice(members, shape.pods if shape.needs else 1)))
        search = Reclaim(self.handle, self.accounts, self.shares, ask)
        return search.may_reclaim and not search.is_out_of_reach(shape)


def _has_room(job: Job) -> bool:
    return not job.waiting or job.has(Holding.NOMINATED)
