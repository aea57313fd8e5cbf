"""The pool of connections to the API server."""

import asyncio
import socket
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection

from pyscheduler.kube.transport.write_pool import IDLE_TIMEOUT

# These probes find a dead peer within 25 s, and keep load balancers from dropping a quiet watch.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=IDLE_TIMEOUT, socket_factory=_probing_socket)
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


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    new = socket.socket(*address[:3])
    new.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):  # macOS lacks one
            new.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return new


def _report_unless_closed(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop may finish a TLS read after we have closed the connection, and calls that fatal."""
    on_tls = context["message"].startswith("Fatal error on SSL protocol")
    if not (on_tls and str(context.get("exception")).endswith("the handler is closed")):
        loop.default_exception_handler(context)
