"""Calls into plugins. Whatever a hook does, the caller gets a checked value or a Status."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from functools import cached_property
from time import perf_counter
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from pyscheduler.engine.errors import PluginError
from pyscheduler.framework import (
    ApiError,
    Code,
    CycleState,
    Plugin,
    Pod,
    Status,
    UnsupportedConstraint,
)
from pyscheduler.telemetry import garbage
from pyscheduler.telemetry.logs import get_logger
from pyscheduler.telemetry.metrics import Metrics
from pyscheduler.telemetry.series import Count

R = TypeVar("R")
T = TypeVar("T")

log = get_logger()

SLOW_HOOK_SECONDS = 0.25
_TIME_ONE_CALL_IN = 10
# Code that does not await cannot be cancelled, so its CancelledError is about some other task.
SYNC_FAILURES = (Exception, SystemExit, asyncio.CancelledError)


class BadResult(Exception):
    """A hook returned something that it may not."""


def status_only(result: object) -> Status | None:
    """None for success."""
    if result is None:
        return None
    if not isinstance(result, Status):
        raise BadResult(f"returned {result!r:.60}, not a Status or None")
    return None if result.code is Code.SUCCESS else result


class Hook(Generic[R]):
    """One plugin's method at one extension point."""

    def __init__(
        self,
        plugin: Plugin,
        point: str,
        function: Callable[..., Any],
        check: Callable[[Any], R | Status],
        metrics: Metrics,
        profile: str,
    ) -> None:
        self.plugin = plugin.name
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self._point = point
        self._check = check
        self._metrics = metrics
        self._profile = profile
        # A Bind that is cut short may still commit, so its reservation could not be released.
        self._timeout = None if point == "Bind" else plugin.timeout
        self._calls_until_timed = 1

    @cached_property
    def evaluations(self) -> Count:
        return self._metrics.evaluations[self.plugin, self._point, self._profile]

    def call(self, *args: Any) -> R | Status:
        """For a hook that is not async. Hot loops prefer it to `run`, which makes a coroutine."""
        started = perf_counter()
        try:
            result = self._check(self.function(*args))
        except SYNC_FAILURES as error:
            result = self.failure(error)
        elapsed = perf_counter() - started
        self._calls_until_timed -= 1
        if not self._calls_until_timed:
            self._observe(result, elapsed)
        if elapsed > SLOW_HOOK_SECONDS:
            self.report_slow(started, elapsed)
        return result

    async def run(self, *args: Any) -> R | Status:
        if not self.is_async:
            return self.call(*args)
        started = perf_counter()
        try:
            result = self._check(await self._within_limit(*args))
        except (Exception, SystemExit) as error:
            result = self.failure(error)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            result = Status.error("something that it awaited was cancelled")
        self._calls_until_timed -= 1
        if not self._calls_until_timed:
            self._observe(result, perf_counter() - started)
        return result

    def ask(self, *args: Any) -> R:
        """As `call`, for a hook that never answers with a Status. Raises `PluginError`."""
        if isinstance(result := self.call(*args), Status):
            raise plugin_error(self._point, self.plugin, result)
        return result

    def draw(self, answers: Iterator[T]) -> Iterator[T]:
        """For an answer that the plugin works out bit by bit. Raises `PluginError`."""
        try:
            yield from answers
        except SYNC_FAILURES as error:
            raise plugin_error(self._point, self.plugin, self.failure(error)) from None

    def check_length(self, count: int, *arrays: NDArray[Any]) -> None:
        if any(each.shape != (count,) for each in arrays):
            error = Status.error(f"an array must have one entry for each of the {count} pods")
            raise plugin_error(self._point, self.plugin, error)

    async def notify(self, state: CycleState, pod: Pod, node_name: str) -> None:
        """For the hooks whose failure changes nothing, so that only the log can show it."""
        if isinstance(status := await self.run(state, pod, node_name), Status):
            self.log_error(pod, status)

    def log_error(self, pod: Pod, status: Status) -> None:
        log.error(
            "Plugin failed", plugin=self.plugin, at=self._point, pod=pod.key, err=status.message
        )

    def failure(self, error: BaseException) -> Status:
        if isinstance(error, UnsupportedConstraint):
            return Status.unresolvable(str(error))
        if isinstance(error, ApiError | BadResult):
            return Status.error(str(error))
        log.error("Plugin raised an exception", plugin=self.plugin, at=self._point, exc_info=error)
        return Status.error(f"{type(error).__name__}: {error}")

    def report_slow(self, started: float, elapsed: float) -> None:
        elapsed -= garbage.pause_since(started)  # which is not the plugin's fault
        if elapsed <= SLOW_HOOK_SECONDS:
            return
        self._metrics.slow_hooks[self.plugin, self._point].inc()
        log.warning(
            "A plugin held up the scheduler; a hook that waits should be async",
            plugin=self.plugin,
            at=self._point,
            seconds=round(elapsed, 3),
        )

    async def _within_limit(self, *args: Any) -> Any:
        if self._timeout is None:
            return await self.function(*args)
        try:
            async with asyncio.timeout(self._timeout) as limit:
                return await self.function(*args)
        except TimeoutError:
            if limit.expired():
                raise BadResult(f"timed out after {self._timeout:g}s") from None
            raise

    def _observe(self, result: object, elapsed: float) -> None:
        self._calls_until_timed = _TIME_ONE_CALL_IN
        code = result.code if isinstance(result, Status) else Code.SUCCESS
        self._metrics.plugin_duration[self.plugin, self._point, code].observe(elapsed)


def describe(status: Status) -> str:
    """The text of a status that counts as an error."""
    return status.message or f"unexpected status {status.code.value}"


def plugin_error(point: str, plugin: str, status: Status) -> PluginError:
    return PluginError(f'running {point} plugin "{plugin}": {describe(status)}')
