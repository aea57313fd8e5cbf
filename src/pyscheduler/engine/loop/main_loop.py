"""The main loop: apply what has changed, schedule one pod or one gang, and again."""

import asyncio
import math
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from time import perf_counter

from pyscheduler.cache import Cache
from pyscheduler.engine.actions.allocate import Allocation
from pyscheduler.engine.actions.gang_cycle import GangCycle
from pyscheduler.engine.loop.slow_namespaces import SlowNamespaces
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.binding import Bindings
from pyscheduler.engine.plan.outcomes import Outcomes
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.framework import Clock
from pyscheduler.framework.backend import Reporter
from pyscheduler.queue import QueuedGang, QueuedPod, SchedulingQueue
from pyscheduler.telemetry.logs import get_logger, verbose

log = get_logger()

# Cycles run in bursts, which keeps the CPU's caches warm. Then Bindings and watches get a turn.
_BURST_CYCLES = 32
_BURST_SECONDS = 0.01
# A request needs many turns of the loop. After a slow plugin, one would leave it to time out.
_SLOW_BURST_SECONDS = 0.25
_EVICTION_PERIOD = 60.0


@dataclass
class MainLoop:
    cache: Cache
    queue: SchedulingQueue
    inbox: Inbox
    profiles: Mapping[str, Profile]
    allocation: Allocation
    gang_cycle: GangCycle
    bindings: Bindings
    outcomes: Outcomes
    reporter: Reporter
    clock: Clock
    is_ready: Callable[[], bool]
    """Whether cycles may start."""
    each_second: Callable[[], None]
    next_timer: Callable[[], float] = lambda: 0
    """Before then it need not go round for `each_second`. A live loop always does, as a pulse."""
    stopping: bool = False
    heartbeat: float = 0.0
    """When the loop last went round. Any thread may read it."""
    _next_second: float = 0.0
    _next_eviction: float = 0.0
    _slow: SlowNamespaces = field(default_factory=SlowNamespaces)

    async def run(self) -> None:
        while not self.stopping or self.bindings.running or len(self.inbox):
            await self._catch_up()
            started, really_started = self.heartbeat, perf_counter()
            if await self._burst():
                # By both clocks, so that it never counts in virtual time.
                took = min(self.heartbeat - started, perf_counter() - really_started)
                await asyncio.sleep(min(took / 10, 0.5) if took > _SLOW_BURST_SECONDS else 0)
            elif not self.stopping or self.bindings.running:
                await self.inbox.wait(self._idle_time())

    async def _catch_up(self) -> None:
        await self.inbox.drain()
        self.heartbeat = now = self.clock.monotonic()
        if now >= self._next_second:
            self._next_second = math.floor(now) + 1
            self.each_second()
        if now >= self._next_eviction:
            self._next_eviction = now + _EVICTION_PERIOD
            self.cache.evict_unused()

    async def _burst(self) -> bool:
        """Run some cycles, and say whether there were any."""
        if not (self.is_ready() and self.reporter.has_room):
            return False
        self.outcomes.report_started_gangs()
        deadline = self.heartbeat + _BURST_SECONDS
        backed_up = self.reporter.backed_up_namespaces
        for done in range(_BURST_CYCLES):
            queued = None if self.stopping else self._pop(backed_up)
            if queued is None:
                return done > 0
            await self._cycle(queued)
            await self._catch_up()
            if self.heartbeat > deadline:
                break
        return True

    def _pop(self, backed_up: Set[str]) -> QueuedPod | None:
        queue, slow = self.queue, self._slow.giving_way(self.heartbeat)
        queued = (queue.pop(backed_up | slow) if slow else None) or queue.pop(backed_up)
        if queued is None:
            self._slow.clear()  # no one is waiting, and a namespace may never come back
        return queued

    async def _cycle(self, queued: QueuedPod) -> None:
        pod, began, really_began = queued.pod, self.heartbeat, perf_counter()
        profile = self.profiles[pod.spec.scheduler_name]
        if pod.terminating:
            self.queue.delete(pod.uid)
            self.outcomes.warn(pod, profile.name, f"skip schedule deleting pod: {pod.key}")
            return
        if verbose(3):
            log.info("Attempting to schedule pod", pod=pod.key)
        self.cache.journal.begin_cycle()
        if isinstance(queued, QueuedGang):
            placed = await self.gang_cycle.run(queued, profile)
        elif failure := await self.allocation.for_pod(
            attempt := Attempt(pod, profile), queued.sort_failure
        ):
            placed = []
            self.inbox.put(self.outcomes.fail, queued, attempt, failure)
        else:
            placed = [(queued, attempt)]
        self.cache.journal.end_cycle()
        for each in placed:
            self.bindings.start(*each)
        # By both clocks, so that it never counts in virtual time.
        now = self.clock.monotonic()
        self._slow.record(pod.namespace, min(now - began, perf_counter() - really_began), now)

    def _idle_time(self) -> float:
        if self.stopping or not self.reporter.has_room:
            return _BURST_SECONDS
        return max(max(self._next_second, self.next_timer()) - self.clock.monotonic(), 0.001)
