"""The pool of connections to the API server."""

from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection

# An idle connection may have gone silent unnoticed. This bounds how late one can be picked up.
_IDLE_TIMEOUT = 5.0


class Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=_IDLE_TIMEOUT)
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
                return connection
            if connection.transport:
                connection.transport.abort()
            connection.close()
