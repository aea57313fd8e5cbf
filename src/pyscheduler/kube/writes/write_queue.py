"""A queue of writes that give way to Bindings, for a bounded time."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.transport.errors import Fenced, is_transient
from pyscheduler.kube.transport.pacing import LogLimiter, backoff
from pyscheduler.kube.transport.slots import Backlog, Slot, Slots
from pyscheduler.telemetry.logs import get_logger

K = TypeVar("K", bound=Hashable)

_log = get_logger()

_USUAL_CONCURRENCY = 16
_POLL_INTERVAL = 0.02
_FIRST_BACKOFF = 0.2
_LONGEST_BACKOFF = 15.0


class WriteQueue(Generic[K]):
    """Calls `write` for each key that is added, never twice at once for one key.

    While `give_way()` holds, a key waits up to `max_delay`, unless `urgent_length` keys are
    waiting. Then it takes its namespace's turn for a slot. A transient failure is retried, up to
    `max_attempts` if that is given; after any other, `abandon` is called.
    """

    def __init__(
        self,
        what: str,
        write: Callable[[K, Slot], Awaitable[None]],
        abandon: Callable[[K], None],
        namespace_of: Callable[[K], str],
        *,
        give_way: Callable[[], bool],
        max_delay: float,
        urgent_length: int,
        max_attempts: int | None = None,
    ) -> None:
        self._what = what
        self._write = write
        self._abandon = abandon
        self._namespace_of = namespace_of
        self._give_way = give_way
        self._max_delay = max_delay
        self._urgent_length = urgent_length
        self._max_attempts = max_attempts
        self._slots = Slots(_USUAL_CONCURRENCY)
        self.unwritten = Backlog(self._slots)
        """Every key, which is waiting, started or postponed."""
        self._waiting: OrderedDict[K, float] = OrderedDict()
        self._started: dict[K, asyncio.Task[None]] = {}
        self._started_backlog = Backlog(self._slots)
        self._added_again: dict[K, float] = {}
        """Started keys that need another write, with the delay before it."""
        self._postponed: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._poll: asyncio.TimerHandle | None = None
        self._flushing = False
        self._closed = False
        self._log_limiter = LogLimiter()

    @property
    def pressure(self) -> int:
        """The keys that could be written now, but for those that a stall has left behind."""
        return len(self._waiting) + self._started_backlog.of_prompt_namespaces

    def add(self, key: K, delay: float = 0.0) -> None:
        if key in self._started:
            self._added_again[key] = delay
        elif not (key in self._waiting or key in self._postponed or self._closed):
            self.unwritten.add(self._namespace_of(key))
            self._schedule(key, delay)

    def withdraw(self, key: K) -> bool:
        """False if there is no such write, or it has started."""
        if timer := self._postponed.pop(key, None):
            timer.cancel()
        elif self._waiting.pop(key, None) is None:
            return False
        self._failures.pop(key, None)
        self.unwritten.remove(self._namespace_of(key))
        return True

    async def flush(self) -> None:
        """Write everything now, and return once nothing is left."""
        self._flushing = True
        try:
            for key in list(self._postponed):
                self._resume(key)
            while self.unwritten:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_INTERVAL)
        finally:
            self._flushing = False

    async def close(self) -> None:
        self._closed = True
        for pending in (self._poll, *self._postponed.values(), *self._started.values()):
            if pending:
                pending.cancel()
        self._waiting.clear()
        self._postponed.clear()
        await asyncio.gather(*self._started.values(), return_exceptions=True)

    def _schedule(self, key: K, delay: float) -> None:
        loop = asyncio.get_running_loop()
        if delay > 0:
            self._postponed[key] = loop.call_later(delay, self._resume, key)
        else:
            self._waiting[key] = time.monotonic()
            self._poll = self._poll or loop.call_later(0, self._on_poll)

    def _resume(self, key: K) -> None:
        self._postponed.pop(key).cancel()
        self._schedule(key, 0.0)

    def _on_poll(self) -> None:
        self._start_due()
        loop = asyncio.get_running_loop()
        self._poll = loop.call_later(_POLL_INTERVAL, self._on_poll) if self._waiting else None

    def _start_due(self) -> None:
        while self._waiting and self._is_due(next(iter(self._waiting.values()))):
            key, _ = self._waiting.popitem(last=False)
            namespace = self._namespace_of(key)
            self._started_backlog.add(namespace)
            self._started[key] = asyncio.create_task(self._run(key, namespace))

    def _is_due(self, waiting_since: float) -> bool:
        if time.monotonic() - waiting_since >= self._max_delay:
            return True
        # A key that has started can no longer give way, so start no more than can be sent.
        return self._started_backlog.of_prompt_namespaces < self._slots.window.size and (
            self._flushing or len(self._waiting) >= self._urgent_length or not self._give_way()
        )

    async def _run(self, key: K, namespace: str) -> None:
        retry_in = await self._attempt(key, namespace)
        del self._started[key]
        # What piles up behind stalled writes has no bound. If it counted again when they recover,
        # no cycle would start until all of it was written.
        counted, is_stalled = self._started_backlog[namespace], namespace in self._slots.stalled
        self._started_backlog.remove(namespace, counted if is_stalled else min(counted, 1))
        if retry_in or key in self._added_again:
            self._schedule(key, max(retry_in, self._added_again.pop(key, 0.0)))
        else:
            self.unwritten.remove(namespace)
        self._start_due()

    async def _attempt(self, key: K, namespace: str) -> float:
        """Returns the pause before another attempt, or 0 if there is to be none."""
        failures = self._failures.pop(key, 0) + 1
        try:
            async with self._slots.take(namespace) as slot:
                self._added_again.pop(key, None)  # this write has all that was added so far
                await self._write(key, slot)
            return 0.0
        except Fenced:
            pass
        except ApiError as error:
            retry = (is_transient(error) or error.code == 409) and failures != self._max_attempts
            if self._log_limiter.allows((error.code, retry)):
                _log.warning(f"Failed to write {self._what}", err=str(error), willRetry=retry)
            if retry:
                self._failures[key] = failures
                return backoff(failures, _FIRST_BACKOFF, _LONGEST_BACKOFF)
        except Exception:
            _log.exception(f"Failed to write {self._what}")
        if key not in self._added_again:
            self._abandon(key)
        return 0.0
