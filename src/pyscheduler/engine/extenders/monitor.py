"""What is known of each extender's health. It outlives reloads."""

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

from pyscheduler.framework import Clock
from pyscheduler.telemetry.logs import get_logger
from pyscheduler.telemetry.metrics import Metrics, exponential_buckets

log = get_logger()

_RECENT_CALLS = 100
_BEAT_PERIOD = 1.0


class VerbHealth:
    """The calls of one verb of one extender."""

    def __init__(self, extender: str, verb: str, clock: Clock, metrics: Metrics) -> None:
        self._labels = {"extender": extender, "verb": verb}
        self._clock = clock
        counter = metrics.for_plugins.counter(
            "scheduler_extender_calls_total", "Calls of extenders.", [*self._labels, "result"]
        )
        self._succeeded = counter.labels(extender, verb, "success")
        self._failed = counter.labels(extender, verb, "error")
        self._duration = metrics.for_plugins.histogram(
            "scheduler_extender_call_duration_seconds",
            "Time taken by a call of an extender.",
            list(self._labels),
            exponential_buckets(0.001, 2, 15),
        ).labels(extender, verb)
        self._calls = self._failures = self._failures_in_a_row = 0
        self._latencies = deque[float](maxlen=_RECENT_CALLS)
        self._last_error: dict[str, str] | None = None

    @property
    def healthy(self) -> bool | None:
        """Whether the last call succeeded. None before the first."""
        return self._failures_in_a_row == 0 if self._calls else None

    def record(self, seconds: float, error: str | None) -> None:
        self._calls += 1
        self._latencies.append(seconds)
        self._duration.observe(seconds)
        if error is None:
            self._succeeded.inc()
            if self._failures_in_a_row:
                log.info("An extender has recovered", **self._labels)
            self._failures_in_a_row = 0
            return
        self._failed.inc()
        if not self._failures_in_a_row:
            log.warning("An extender is failing", **self._labels, err=error)
        self._failures += 1
        self._failures_in_a_row += 1
        self._last_error = {"message": error, "time": f"{self._clock.now():%Y-%m-%dT%H:%M:%SZ}"}

    def status(self) -> dict[str, Any]:
        recent = self._latencies
        latency = {"last": recent[-1], "mean": fmean(recent), "max": max(recent)} if recent else {}
        return {
            "healthy": self.healthy,
            "calls": self._calls,
            "failures": self._failures,
            "consecutiveFailures": self._failures_in_a_row,
            "latencySeconds": {key: round(value, 6) for key, value in latency.items()} or None,
            "lastError": self._last_error,
        }


class Monitor:
    def __init__(self, clock: Clock, metrics: Metrics) -> None:
        self._clock = clock
        self._metrics = metrics
        self._health: dict[tuple[str, str, str], VerbHealth] = {}
        self.heartbeat = -math.inf
        """When the loop was last seen to turn while a cycle waited for an extender."""

    def health(self, extender: str, verb: str, path: str) -> VerbHealth:
        key = extender, verb, path
        if key not in self._health:
            self._health[key] = VerbHealth(extender, verb, self._clock, self._metrics)
        return self._health[key]

    @contextmanager
    def cycle_waits(self) -> Iterator[None]:
        """Every call has a time limit, so a cycle that waits for one is slow and not stuck."""
        loop = asyncio.get_running_loop()
        timer: asyncio.Handle

        def beat() -> None:
            nonlocal timer
            self.heartbeat = self._clock.monotonic()
            timer = loop.call_later(_BEAT_PERIOD, beat)

        timer = loop.call_soon(beat)
        try:
            yield
        finally:
            timer.cancel()
