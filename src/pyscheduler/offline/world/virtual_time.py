"""An event loop whose clock moves only when told to, and jumps over idle time."""

import asyncio
import selectors
from collections.abc import Callable
from concurrent.futures import Executor
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

EPOCH = datetime(2025, 1, 1, tzinfo=UTC)


class _Selector(selectors.DefaultSelector):
    """The loop asks its selector to sleep just when nothing is ready to run."""

    def __init__(self, when_idle: Callable[[float | None], float]) -> None:
        super().__init__()
        self._when_idle = when_idle

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(0)
        if ready or timeout == 0:
            return ready
        return super().select(self._when_idle(timeout))


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """It is also the scheduler's `Clock`. Time stands still while work runs in a thread."""

    def __init__(self) -> None:
        super().__init__(_Selector(self._when_idle))
        self.epoch = EPOCH
        """The time of day at which the clock began."""
        self._now = self._until = 0.0
        # After some months, a float no longer tells the default of a nanosecond from nothing.
        self._clock_resolution = 1e-6
        self._in_threads: set[asyncio.Future[Any]] = set()

    def time(self) -> float:
        return self._now

    def monotonic(self) -> float:
        return self._now

    def now(self) -> datetime:
        return self.epoch + timedelta(seconds=self._now)

    def until_last_timer(self) -> float:
        """The seconds until every timer that is set now has gone off."""
        timers: list[asyncio.TimerHandle] = self._scheduled  # type: ignore[attr-defined]
        return max((each.when() - self._now for each in timers if not each.cancelled()), default=0)

    def run_for(self, seconds: float) -> None:
        """Run all that is due within that much time. With 0, run until nothing is ready."""
        self._until = self._now + seconds
        self.run_forever()

    def run_in_executor(
        self, executor: Executor | None, func: Callable[[*Ts], T], *args: *Ts
    ) -> asyncio.Future[T]:
        future = super().run_in_executor(executor, func, *args)
        self._in_threads.add(future)
        future.add_done_callback(self._in_threads.discard)
        return future

    def _when_idle(self, until_next_timer: float | None) -> float:
        """Returns how long to really sleep."""
        if self._in_threads:
            return 1.0  # a thread that finishes wakes the selector
        if self._now >= self._until:
            self.stop()
        elif until_next_timer is None:
            self._now = self._until
        else:
            self._now = min(self._now + until_next_timer, self._until)
        return 0.0
