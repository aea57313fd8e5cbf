"""The pool of connections to the API server."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection

from pyscheduler.kube.errors import Fenced

# An idle connection may have gone silent unnoticed. This bounds how late one can be picked up.
_IDLE_TIMEOUT = 5.0


class Connector(aiohttp.TCPConnector):
    def __init__(self, may_write: Callable[[], bool]) -> None:
        super().__init__(limit=0, keepalive_timeout=_IDLE_TIMEOUT)
        self._may_write = may_write
        self._era = 0
        self._era_of: WeakKeyDictionary[Any, int] = WeakKeyDictionary()

    def distrust_open_connections(self) -> None:
        """Start no more requests on them: what silenced one has most likely silenced them all."""
        self._era += 1

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> Connection:
        while True:
            connection = await super().connect(req, traces, timeout)
            if self._era_of.setdefault(connection.protocol, self._era) == self._era:
                break
            if connection.transport:
                connection.transport.abort()
            connection.close()
        # Connecting is the last wait before the request's bytes leave.
        if req.method != "GET" and not self._may_write():
            connection.release()
            raise Fenced
        return connection
