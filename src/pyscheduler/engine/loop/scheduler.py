"""The main loop: apply what has changed, schedule one pod, and again."""

import asyncio
import math
from collections.abc import Callable, Iterable, Set
from time import perf_counter
from typing import Any

from pyscheduler.cache import check as cache_check
from pyscheduler.config import Configuration
from pyscheduler.engine.cycle import Observer, scheduling_cycle
from pyscheduler.engine.loop.decision_log import log_decision
from pyscheduler.engine.loop.generations import Generations
from pyscheduler.engine.loop.slow_namespaces import SlowNamespaces
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.binding import Bindings
from pyscheduler.engine.runtime import Backend, Runtime
from pyscheduler.framework import NODES, PODS, Plugin
from pyscheduler.queue import QueuedPod, Tier, Timing
from pyscheduler.telemetry.logs import get_logger, verbose
from pyscheduler.telemetry.metrics import Metrics

log = get_logger()

# Cycles run in bursts, which keeps the CPU's caches warm. Then Bindings and watches get a turn.
_BURST_CYCLES = 32
_BURST_SECONDS = 0.01
# A request needs many turns of the loop. After a slow plugin, one would leave it to time out.
_SLOW_BURST_SECONDS = 0.25
_EVICTION_PERIOD = 60.0


class Scheduler:
    """Create it on the event loop that will `run` it. Raises `PluginSetupError`."""

    def __init__(
        self,
        configuration: Configuration,
        plugins: Iterable[type[Plugin]],
        backend: Backend,
        metrics: Metrics,
        max_parked: float = Timing.max_parked,
    ) -> None:
        self.runtime = runtime = Runtime(backend, metrics, Timing(max_parked=max_parked))
        self.observers: list[Observer] = [log_decision] if verbose(4) else []
        self.synced = asyncio.Event()
        self.heartbeat = backend.clock.monotonic()
        """When the loop last went round. Any thread may read it."""
        self._bindings = Bindings()
        self._slow = SlowNamespaces()
        self._scheduling = False
        self._stopping = False
        self._next_second = self._next_eviction = self.heartbeat

        runtime.watches.acquire(NODES)
        self._pods = runtime.watches.acquire(PODS).objects
        self._generations = Generations(runtime, self._bindings)
        self._generations.install(self._generations.build(configuration, plugins))
        self._export_gauges()

    @property
    def last_sign_of_life(self) -> float:
        """As `heartbeat`, but a cycle that waits for an extender counts as alive."""
        return max(self.heartbeat, self.runtime.extender_monitor.heartbeat)

    def extender_status(self) -> list[dict[str, Any]]:
        # All profiles have the same extenders, and share their health.
        return next(iter(self.runtime.profiles.values())).extenders.status()

    def pod_record(self, namespace: str, name: str) -> dict[str, Any] | None:
        return self.runtime.history.of_pod(f"{namespace}/{name}", self._pods)

    def start_scheduling(self) -> None:
        """Until now the loop has only kept the cache and the queue warm, as a standby does."""
        self.runtime.inbox.put(setattr, self, "_scheduling", True)

    async def reload(
        self,
        configuration: Configuration,
        plugins: Iterable[type[Plugin]],
        on_old_closed: Callable[[], None] = lambda: None,
        is_superseded: Callable[[], bool] = lambda: False,
    ) -> None:
        """Swap the profiles between two cycles, one reload at a time.

        On `PluginSetupError` nothing has changed. The old plugins end, and `on_old_closed` is
        called, once the pods that they have in flight are done. The wait for new watches ends
        early, as a failure, if `is_superseded()`.
        """
        await self._generations.replace(configuration, plugins, on_old_closed, is_superseded)

    def stop(self) -> None:
        """Start no more cycles. `run` returns once what is in flight is finished or undone."""
        self._stopping = True
        self.runtime.inbox.put(self._call_off_bindings)

    async def run(self) -> None:
        inbox = self.runtime.inbox
        try:
            while not self._stopping or self._bindings.running or len(inbox):
                await self._catch_up()
                started, really_started = self.heartbeat, perf_counter()
                if await self._burst():
                    # By both clocks, so that it never counts in virtual time.
                    took = min(self.heartbeat - started, perf_counter() - really_started)
                    await asyncio.sleep(min(took / 10, 0.5) if took > _SLOW_BURST_SECONDS else 0)
                elif not self._stopping or self._bindings.running:
                    await inbox.wait(self._idle_time())
        finally:
            self._close()

    def check(self) -> None:
        """Verify the cache and the queue against what they were told. For tests."""
        runtime = self.runtime
        cache_check.check(runtime.cache)
        runtime.queue.check()
        held = {q.pod.uid for q in runtime.queue if q.tier in (Tier.IN_FLIGHT, Tier.BINDING)}
        assert runtime.cache.assumed <= held, f"leaked: {runtime.cache.assumed - held}"
        for pod in runtime.pending.values():
            if pod.spec.scheduler_name in runtime.profiles and not pod.terminating:
                assert runtime.queue.get(pod.uid), f"lost: {pod}"

    async def _catch_up(self) -> None:
        runtime = self.runtime
        await runtime.inbox.drain()
        self.heartbeat = now = runtime.backend.clock.monotonic()
        if not self.synced.is_set() and not runtime.watches.unsynced:
            self.synced.set()
        if now >= self._next_second:
            self._next_second = math.floor(now) + 1
            runtime.queue.flush()
            self._generations.close_idle()
        if now >= self._next_eviction:
            self._next_eviction = now + _EVICTION_PERIOD
            runtime.cache.evict_unused()

    async def _burst(self) -> bool:
        """Run some cycles, and say whether there were any."""
        runtime = self.runtime
        if not (self._scheduling and self.synced.is_set() and runtime.backend.reporter.has_room):
            return False
        deadline = self.heartbeat + _BURST_SECONDS
        backed_up = runtime.backend.reporter.backed_up_namespaces
        for done in range(_BURST_CYCLES):
            queued = None if self._stopping else self._pop(backed_up)
            if queued is None:
                return done > 0
            await self._schedule_one(queued)
            await self._catch_up()
            if self.heartbeat > deadline:
                break
        return True

    def _pop(self, backed_up: Set[str]) -> QueuedPod | None:
        queue, slow = self.runtime.queue, self._slow.giving_way(self.heartbeat)
        queued = (queue.pop(backed_up | slow) if slow else None) or queue.pop(backed_up)
        if queued is None:
            self._slow.clear()  # no one is waiting, and a namespace may never come back
        return queued

    async def _schedule_one(self, queued: QueuedPod) -> None:
        runtime, pod = self.runtime, queued.pod
        attempt = Attempt(queued, pod, runtime.profiles[pod.spec.scheduler_name])
        if pod.terminating:
            runtime.queue.delete(pod.uid)
            attempt.warn(f"skip schedule deleting pod: {pod.key}")
            return
        if verbose(3):
            log.info("Attempting to schedule pod", pod=pod.key)
        if failure := await scheduling_cycle(attempt, self.observers):
            runtime.inbox.put(attempt.fail, failure)
        else:
            self._bindings.start(attempt)
        # By both clocks, so that it never counts in virtual time.
        now = runtime.backend.clock.monotonic()
        took = min(now - self.heartbeat, perf_counter() - attempt.started)
        self._slow.record(pod.namespace, took, now)

    def _idle_time(self) -> float:
        if self._stopping or not self.runtime.backend.reporter.has_room:
            return _BURST_SECONDS
        return max(self._next_second - self.runtime.backend.clock.monotonic(), 0.001)

    def _call_off_bindings(self) -> None:
        for task in self.runtime.preparing.values():
            task.cancel()

    def _close(self) -> None:
        for task in self._bindings.running:
            task.cancel()
        for waiting in self.runtime.waiting.values():
            waiting.stop_timers()
        self._generations.close()
        self.runtime.watches.release(NODES)
        self.runtime.watches.release(PODS)

    def _export_gauges(self) -> None:
        runtime, cache = self.runtime, self.runtime.cache
        gauge = runtime.metrics.read_on_scrape
        gauge("pending_pods", "Pending pods, by queue.", "queue", runtime.queue.sizes)
        gauge(
            "inflight_events",
            "Events kept for the pods that are being tried.",
            "event",
            runtime.queue.in_flight.event_counts,
        )
        gauge(
            "cache_size",
            "Nodes, pods and assumed pods in the cache.",
            "type",
            lambda: {
                "nodes": len(cache.nodes),
                "pods": len(cache.pod_table.homes),
                "assumed_pods": len(cache.assumed),
            },
        )
        gauge(
            "goroutines",
            "Binding cycles that are running.",
            "operation",
            lambda: {"binding": len(self._bindings.running)},
        )
