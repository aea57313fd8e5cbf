"""Plugins' patches. One may give out a device, so none may commit once another replica leads."""

import asyncio
import math
import time

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.client import Client
from pyscheduler.kube.errors import may_have_committed

_CONCURRENCY = 32


class Patcher:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(_CONCURRENCY)
        self._sending: set[asyncio.Task[bytes]] = set()
        self._may_commit_until = -math.inf

    async def patch(self, path: str, body: bytes, content_type: str) -> bytes:
        await self._slots.acquire()
        task = asyncio.create_task(self._send(path, body, content_type))
        self._sending.add(task)
        task.add_done_callback(self._ended)
        # Calling the request off would only lose its reply, not undo it.
        return await asyncio.shield(task)

    async def settle(self, timeout: float) -> bool:
        """Wait for replies, and say whether every patch is now known to be over."""
        if self._sending:
            await asyncio.wait(self._sending, timeout=timeout)
        return not self._sending and time.monotonic() > self._may_commit_until

    async def _send(self, path: str, body: bytes, content_type: str) -> bytes:
        timeout = int(max(min(self._client.timeout, self._client.until_takeover()), 1))
        try:
            return await self._client.request(
                "PATCH", f"{path}?timeout={timeout}s", body, content_type=content_type
            )
        except ApiError as error:
            if may_have_committed(error):
                self._may_commit_until = max(self._may_commit_until, time.monotonic() + timeout)
            raise

    def _ended(self, task: asyncio.Task[bytes]) -> None:
        self._sending.discard(task)
        self._slots.release()
        if not task.cancelled():
            task.exception()  # its caller may have gone, and asyncio would then log it
