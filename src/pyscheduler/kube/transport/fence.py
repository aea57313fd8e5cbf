"""Holds a write back at the last moment, if this replica no longer leads."""

from collections.abc import Callable

from aiohttp import BytesPayload
from aiohttp.abc import AbstractStreamWriter

from pyscheduler.kube.transport.errors import Fenced


class FencedBody(BytesPayload):
    """aiohttp sends the headers with the body, so nothing has left when this refuses.

    Any earlier check leaves a turn of the loop, in which a plugin may block past the deadline.
    """

    def __init__(self, body: bytes, may_write: Callable[[], bool]) -> None:
        super().__init__(body)
        self._may_write = may_write

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        if not self._may_write():
            raise Fenced
        await super().write_with_length(writer, content_length)
