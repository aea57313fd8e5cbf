"""The pool of connections to the API server."""

import asyncio
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection

from pyscheduler.kube.write_pool import IDLE_TIMEOUT


class Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=IDLE_TIMEOUT)
        loop = asyncio.get_running_loop()
        if loop.get_exception_handler() is None:
            loop.set_exception_handler(_report_unless_closed)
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


def _report_unless_closed(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop may finish a TLS read after we have closed the connection, and calls that fatal."""
    on_tls = context["message"].startswith("Fatal error on SSL protocol")
    if not (on_tls and str(context.get("exception")).endswith("the handler is closed")):
        loop.default_exception_handler(context)
