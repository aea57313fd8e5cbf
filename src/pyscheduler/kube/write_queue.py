"""A queue of writes that give way to Bindings, for a bounded time."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.errors import Fenced, is_transient
from pyscheduler.kube.pacing import LogLimiter, backoff
from pyscheduler.telemetry.logs import get_logger

K = TypeVar("K", bound=Hashable)

_log = get_logger()

_CONCURRENCY = 16
_POLL_INTERVAL = 0.02
_FIRST_BACKOFF = 0.2
_LONGEST_BACKOFF = 15.0


class WriteQueue(Generic[K]):
    """Calls `write` for each key that is added, never twice at once for one key.

    While `give_way()` holds, a key waits up to `max_delay`, unless `urgent_length` keys are
    waiting. A transient failure is retried, up to `max_attempts` if that is given; after any
    other, `abandon` is called.
    """

    def __init__(
        self,
        what: str,
        write: Callable[[K], Awaitable[None]],
        abandon: Callable[[K], None],
        *,
        give_way: Callable[[], bool],
        max_delay: float,
        urgent_length: int,
        max_attempts: int | None = None,
    ) -> None:
        self._what = what
        self._write = write
        self._abandon = abandon
        self._give_way = give_way
        self._max_delay = max_delay
        self._urgent_length = urgent_length
        self._max_attempts = max_attempts
        self.waiting: OrderedDict[K, float] = OrderedDict()
        self._writing: dict[K, bool] = {}
        """For each key being written, whether it has been added again since."""
        self._postponed: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._poll: asyncio.TimerHandle | None = None
        self._flushing = False
        self._closed = False
        self._log_limiter = LogLimiter()

    def __len__(self) -> int:
        return len(self.waiting) + len(self._writing) + len(self._postponed)

    def add(self, key: K, delay: float = 0.0) -> None:
        if key in self.waiting or key in self._postponed or self._closed:
            return
        if delay > 0:
            self._postponed[key] = asyncio.get_running_loop().call_later(delay, self._resume, key)
        elif key in self._writing:
            self._writing[key] = True
        else:
            self.waiting[key] = time.monotonic()
            if self._poll is None:
                self._poll = asyncio.get_running_loop().call_later(0, self._start_workers)

    async def flush(self) -> None:
        """Write everything now, and return once nothing is left."""
        self._flushing = True
        try:
            for key in list(self._postponed):
                self._resume(key)
            while len(self):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_INTERVAL)
        finally:
            self._flushing = False

    async def close(self) -> None:
        self._closed = True
        for pending in (self._poll, *self._postponed.values(), *self._workers):
            if pending:
                pending.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)
        self.waiting.clear()
        self._postponed.clear()

    def _resume(self, key: K) -> None:
        self._postponed.pop(key).cancel()
        self.add(key)

    def _is_due(self) -> bool:
        return bool(self.waiting) and (
            self._flushing
            or not self._give_way()
            or len(self.waiting) >= self._urgent_length
            or time.monotonic() - next(iter(self.waiting.values())) >= self._max_delay
        )

    def _start_workers(self) -> None:
        if self._is_due():
            for _ in range(min(len(self.waiting), _CONCURRENCY - len(self._workers))):
                worker = asyncio.create_task(self._work(), name=f"writer of {self._what}")
                self._workers.add(worker)
                worker.add_done_callback(self._workers.discard)
        loop = asyncio.get_running_loop()
        self._poll = loop.call_later(_POLL_INTERVAL, self._start_workers) if self.waiting else None

    async def _work(self) -> None:
        while self._is_due():
            key, _ = self.waiting.popitem(last=False)
            self._writing[key] = False
            try:
                retry_in = await self._attempt(key)
            finally:
                added_again = self._writing.pop(key)
            if retry_in or added_again:
                self.add(key, retry_in)

    async def _attempt(self, key: K) -> float:
        """Returns the pause before another attempt, or 0 if there is to be none."""
        failures = self._failures.pop(key, 0) + 1
        try:
            await self._write(key)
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
        if not self._writing[key]:
            self._abandon(key)
        return 0.0
