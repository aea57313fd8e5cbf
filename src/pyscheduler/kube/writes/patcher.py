"""Plugins' writes. One may give out a device, so none may commit once another replica leads."""

import asyncio
import math
import time

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.transport.client import Client
from pyscheduler.kube.transport.errors import may_have_committed
from pyscheduler.kube.transport.slots import Slot, Slots

_USUAL_CONCURRENCY = 32


class Patcher:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots = Slots(_USUAL_CONCURRENCY)
        self._sending: set[asyncio.Task[bytes]] = set()
        self._may_commit_until = -math.inf

    async def patch(self, namespace: str, path: str, body: bytes, content_type: str) -> bytes:
        return await self._write("PATCH", namespace, path, body, content_type)

    async def post(self, namespace: str, path: str, body: bytes) -> bytes:
        return await self._write("POST", namespace, path, body, "application/json")

    async def _write(
        self, method: str, namespace: str, path: str, body: bytes, content_type: str
    ) -> bytes:
        slot = self._slots.take(namespace)
        await slot.acquire()
        task = asyncio.create_task(self._send(method, path, body, content_type, slot))
        self._sending.add(task)
        task.add_done_callback(lambda task: self._ended(task, slot))
        # Calling the request off would only lose its reply, not undo it.
        return await asyncio.shield(task)

    async def settle(self, timeout: float) -> bool:
        """Wait for replies, and say whether every write is now known to be over."""
        if self._sending:
            await asyncio.wait(self._sending, timeout=timeout)
        return not self._sending and time.monotonic() > self._may_commit_until

    async def _send(
        self, method: str, path: str, body: bytes, content_type: str, slot: Slot
    ) -> bytes:
        timeout = int(max(min(self._client.timeout, self._client.until_takeover()), 1))
        try:
            return await self._client.request(
                method, f"{path}?timeout={timeout}s", body, content_type=content_type, slot=slot
            )
        except ApiError as error:
            if may_have_committed(error):
                self._may_commit_until = max(self._may_commit_until, time.monotonic() + timeout)
            raise

    def _ended(self, task: asyncio.Task[bytes], slot: Slot) -> None:
        self._sending.discard(task)
        # Reading the error also keeps asyncio from logging it, should the caller have gone.
        slot.release(None if task.cancelled() else task.exception())
