"""The one way in for changes, so that a cycle sees one state even if it awaits."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")

# A relist can put the whole cluster in the inbox. Sockets and timers get a turn this often.
_BATCH = 512


class Inbox:
    def __init__(self) -> None:
        self._items: deque[tuple[Callable[..., Awaitable[None] | None], tuple[Any, ...]]] = deque()
        self._wakeup: asyncio.Future[None] | None = None

    def __len__(self) -> int:
        return len(self._items)

    def put(self, change: Callable[..., Awaitable[None] | None], *args: Any) -> None:
        self._items.append((change, args))
        if self._wakeup is not None:
            self._wake()

    async def call(self, change: Callable[[], T]) -> T:
        """Apply a change between two cycles, and return its result or raise its exception."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def apply() -> None:
            if not outcome.cancelled():
                try:
                    outcome.set_result(change())
                except Exception as error:
                    outcome.set_exception(error)

        self.put(apply)
        return await outcome

    async def drain(self) -> None:
        """Apply what is there now, and what that leads to. Later arrivals cannot hold up cycles."""
        for _ in range(3):  # a change, what a plugin submits for it, and the pods that this wakes
            if not self._items:
                return
            for applied in range(1, len(self._items) + 1):
                change, args = self._items.popleft()
                if (rest := change(*args)) is not None:
                    await rest
                if applied % _BATCH == 0:
                    await asyncio.sleep(0)

    async def wait(self, timeout: float) -> None:
        if self._items:
            await asyncio.sleep(0)
            return
        loop = asyncio.get_running_loop()
        self._wakeup = wakeup = loop.create_future()
        timer = loop.call_later(timeout, self._wake) if timeout < math.inf else None
        try:
            await wakeup
        finally:
            if timer:
                timer.cancel()

    def _wake(self) -> None:
        wakeup, self._wakeup = self._wakeup, None
        if wakeup is not None and not wakeup.done():
            wakeup.set_result(None)
