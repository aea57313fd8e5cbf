"""Wakes the jobs that no cluster event does, each for one of these reasons.

| It has room now               | `Sleepers`   | Before the next cycle |
| Its turn has come, in Strict  | `Overtaking` | Before the next cycle |
| Its promise is due to be made | `Renewals`   | Then, or each second  |
| It may be able to reclaim     | `Probe`      | Each second           |
| It may need room held for it  | `Overtaking` | Each second           |
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from pyscheduler.framework import Handle, Pod
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.dequeue import Overtaking
from pyscheduler.plugins.fair_share.jobs import Job, Obstacle
from pyscheduler.plugins.fair_share.objects import Dequeue
from pyscheduler.plugins.fair_share.probes import Probe
from pyscheduler.plugins.fair_share.pulse import Pulse
from pyscheduler.plugins.fair_share.renewals import Renewals
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.sleepers import Sleepers
from pyscheduler.plugins.fair_share.tree import Queue

_HOLDS_PER_REVIEW = 20


@dataclass
class Retries:
    handle: Handle
    accounts: Accounts
    shares: Shares
    overtaking: Overtaking
    renewals: Renewals
    sleepers: Sleepers
    pulse: Pulse

    def __post_init__(self) -> None:
        self._probes = WeakKeyDictionary[Queue, Probe]()
        self._moved = self.accounts.follow()
        self._tree = self.accounts.tree
        self._closed: object = None
        self._standings: object = None
        self._will_look = False
        self.accounts.on_change = self.look_soon

    def note_failure(self, queue: Queue, job: Job, young_until: float) -> None:
        if not job.has_failed:
            job.has_failed, job.starts_seen = True, self.accounts.starts
        job.runtime = job.longest_runtime()
        probe = self._probe_of(queue)
        probe.young_until = min(probe.young_until, young_until)
        self.renewals.note_failure(queue, job)
        self.sleepers.note_failure(queue, job)
        self._moved.add(queue)

    def room_freed(self, pod: Pod) -> None:
        self.renewals.room_freed(pod)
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
                self._probe_of(queue)
        self.wake(self.renewals.stale())
        if not self._probes:
            return math.inf
        self.shares.refresh()
        closed = [pool.bottlenecks for pool in self.shares.pools[:-1]]
        has_opened, self._closed = closed != self._closed, closed
        self._offer_held_room_again()
        now, times, to_hold = self.handle.clock.monotonic(), [math.inf], list[Job]()
        for queue, probe in list(self._probes.items()):
            if not queue.line:
                del self._probes[queue]
                continue
            self._unblock(queue)
            self.wake(self.renewals.to_try(queue))
            self.wake(probe.jobs_to_wake(queue))
            times.append(probe.next_try)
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
        return min(min(times) - now, self.renewals.seconds_until_stale)

    def look_soon(self) -> None:
        """Before the next cycle."""
        accounts = self.accounts
        if not self.pulse.is_steady:
            self.pulse.beat_soon()
        follows_lines = (accounts.tree.has_strict or accounts.timed) and self._probes
        if (follows_lines or self.sleepers.freed) and not self._will_look:
            self._will_look = True
            self.handle.submit(self._look)

    def _offer_held_room_again(self) -> None:
        """Whether room is kept from another queue changes with their shares and their use."""
        accounts = self.accounts
        held = self.handle.nominated_pods() if len(accounts.tree.queues) > 1 else ()
        jobs = {each.job for each in filter(None, (accounts.charges.get(p.uid) for p in held))}
        standings = self.shares.version, accounts.starts, {j: j.use_ahead for j in jobs if j}
        if held and standings != self._standings:
            self._standings = standings
            for pod in held:
                self.sleepers.room_freed(pod.spec.node_name)
            self.handle.submit(self._look)

    def _probe_of(self, queue: Queue) -> Probe:
        if queue not in self._probes:
            self._probes[queue] = Probe(self.handle, self.accounts, self.shares)
        return self._probes[queue]

    def _look(self) -> None:
        self.accounts.sync()
        self._will_look = False
        has_woken = self.renewals.has_news and self.wake(self.renewals.stale())
        while self._moved:
            queue = self._moved.pop()
            self._unblock(queue)
            has_woken = self.wake(self.renewals.to_try(queue)) or has_woken
        # A job that is about to be promised room comes before those that would take it.
        if not has_woken and (job := self.sleepers.next_to_wake()):
            self.wake([job])

    def _unblock(self, queue: Queue) -> None:
        if queue.spec.dequeue is Dequeue.STRICT:
            for job in self.overtaking.unblocked(queue):
                if job.obstacle is Obstacle.ORDER and not self.overtaking.blocker(queue, job):
                    job.obstacle = None
                    self.wake([job])
