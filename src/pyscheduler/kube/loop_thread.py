"""An event loop on its own thread, for work that a busy scheduling loop must not delay."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

import uvloop

R = TypeVar("R")


class LoopThread:
    """Runs from its creation until `close`."""

    def __init__(self, name: str) -> None:
        self._loop = uvloop.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def submit(self, coroutine: Coroutine[Any, Any, R]) -> Future[R]:
        """Start `coroutine` on this thread's loop. Any thread may call it."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def call(self, coroutine: Coroutine[Any, Any, R]) -> R:
        """Run `coroutine` on this thread's loop, and await its result from another loop."""
        return await asyncio.wrap_future(self.submit(coroutine))

    def close(self, timeout: float = 5.0) -> None:
        """Cancel what still runs, and block until the thread has ended or `timeout` has passed."""
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(timeout)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
