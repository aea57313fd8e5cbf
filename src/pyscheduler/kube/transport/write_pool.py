"""Keep-alive connections for writes, which are small, many, and most of the scheduler's CPU.

aiohttp spends about twice as long on one as a socket and llhttp's parser do.
"""

import asyncio
import math
import ssl
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import httptools
from yarl import URL

from pyscheduler.kube.transport.errors import Fenced

# An idle connection may have gone silent unnoticed. This bounds how late one can be picked up.
IDLE_TIMEOUT = 5.0
_MAX_REPLY_BYTES = 16 * 2**20


class ConnectFailed(OSError):
    """Nothing was sent. The cause is the error of the connection or the handshake."""


@dataclass(slots=True)
class Reply:
    """With as much of the interface of aiohttp's response as the client uses."""

    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)

    async def read(self) -> bytes:
        return bytes(self.body)


class _Connection(asyncio.Protocol):
    """Carries one request at a time. After any mishap it is closed, never reused."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._transport: asyncio.Transport | None = None
        self._outcome: asyncio.Future[Reply] | None = None
        self._reply = Reply()
        self._states_its_end = False
        self._deadline = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf
        self.idle_since = 0.0

    @property
    def is_open(self) -> bool:
        return self._transport is not None and not self._transport.is_closing()

    @property
    def _awaits_reply(self) -> bool:
        return self._outcome is not None and not self._outcome.done()

    def send(self, request: bytes, timeout: float) -> asyncio.Future[Reply]:
        assert self._transport is not None
        self._reply = Reply()
        self._outcome = self._loop.create_future()
        self._deadline = self._loop.time() + timeout
        if self._deadline < self._timer_due:  # else one that is set already will do
            self._set_timer()
        self._transport.write(request)
        return self._outcome

    def close(self, error: OSError | None = None) -> None:
        transport, self._transport = self._transport, None
        if self._timer:
            self._timer.cancel()
        if self._outcome is not None and not self._outcome.done():
            self._outcome.set_exception(error or ConnectionResetError("the connection was closed"))
        if transport is not None:
            transport.abort()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = self._deadline
        self._timer = self._loop.call_at(self._deadline, self._on_timer)

    def _on_timer(self) -> None:
        if not self._awaits_reply:
            self._timer_due = math.inf
        elif self._deadline > self._timer_due:  # it was set for an earlier request
            self._set_timer()
        else:
            self.close(TimeoutError("timed out"))

    # From the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]  # uvloop's is no subclass

    def data_received(self, data: bytes) -> None:
        if not self._awaits_reply:
            self.close()  # nothing was asked
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.close(ConnectionError(f"the reply is not HTTP: {error}"))

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        if exc is None and not self._states_its_end:
            self.on_message_complete()  # as with some proxies, the body ends with the connection
        self.close(exc if isinstance(exc, OSError) else None)

    # From the parser

    def on_message_begin(self) -> None:
        if self._reply.status:  # an interim one came first
            self._reply = Reply()
        self._states_its_end = False
        if not self._awaits_reply:
            self.close()  # a second reply to one request

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._states_its_end = True
        elif name == b"retry-after":
            self._reply.headers["Retry-After"] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._reply.status = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        self._reply.body += chunk
        if len(self._reply.body) > _MAX_REPLY_BYTES:
            self.close(ConnectionError("the reply is too large"))

    def on_message_complete(self) -> None:
        if self._reply.status >= 200 and self._outcome and not self._outcome.done():
            self._outcome.set_result(self._reply)
            if not self._parser.should_keep_alive():
                self.close()


class WritePool:
    """Belongs to one event loop. Failures are `OSError`s, or `Fenced`."""

    def __init__(self, server: str, tls_server_name: str | None, connect_timeout: float) -> None:
        self._server = URL(server)
        self._prefix = self._server.raw_path.rstrip("/")
        self._tls_server_name = tls_server_name or self._server.raw_host
        self._connect_timeout = connect_timeout
        self._tls: ssl.SSLContext | None = None
        self._headers = ""
        self._idle: list[_Connection] = []
        self._era = 0
        self._sweep: asyncio.TimerHandle | None = None

    def present(self, tls: ssl.SSLContext, headers: Iterable[tuple[str, str]]) -> None:
        """What later requests identify themselves with."""
        if tls is not self._tls:
            self.distrust_open_connections()
        self._tls = tls
        lines = [("Host", self._server.host_port_subcomponent or ""), *headers]
        self._headers = "".join(f"{name}: {' '.join(value.split())}\r\n" for name, value in lines)

    def distrust_open_connections(self) -> None:
        """Close the idle ones now, and the busy ones once they are done."""
        self._era += 1
        while self._idle:
            self._idle.pop().close()
        if self._sweep:
            self._sweep.cancel()
            self._sweep = None

    async def request(
        self,
        method: str,
        path: str,
        content_type: str,
        body: bytes,
        timeout: float,
        may_write: Callable[[], bool],
    ) -> Reply:
        loop, era = asyncio.get_running_loop(), self._era
        connection = self._take_idle(loop.time()) or await self._connect(timeout)
        head = (
            f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}"
            f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        try:
            if not may_write():  # with no await between this and the write
                raise Fenced
            reply = await connection.send(head.encode() + body, timeout)
        except BaseException:
            connection.close()
            raise
        if era == self._era and connection.is_open:
            connection.idle_since = loop.time()
            self._idle.append(connection)
            self._sweep = self._sweep or loop.call_later(IDLE_TIMEOUT, self._close_stale)
        else:
            connection.close()
        return reply

    def _take_idle(self, now: float) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.is_open and now - connection.idle_since < IDLE_TIMEOUT:
                return connection
            connection.close()
        return None

    def _close_stale(self) -> None:
        loop = asyncio.get_running_loop()
        while self._idle and loop.time() - self._idle[0].idle_since >= IDLE_TIMEOUT:
            self._idle.pop(0).close()
        self._sweep = loop.call_later(IDLE_TIMEOUT, self._close_stale) if self._idle else None

    async def _connect(self, timeout: float) -> _Connection:
        server, secure = self._server, self._server.scheme == "https"
        try:
            async with asyncio.timeout(min(timeout, self._connect_timeout)):
                _, connection = await asyncio.get_running_loop().create_connection(
                    _Connection,
                    server.raw_host or "",
                    server.port or 0,
                    ssl=self._tls if secure else None,
                    server_hostname=self._tls_server_name if secure else None,
                )
        except OSError as error:
            cause = str(error) or type(error).__name__
            raise ConnectFailed(f"{server.host_port_subcomponent}: {cause}") from error
        if not connection.is_open:
            raise ConnectFailed(f"{server.host_port_subcomponent} closed the connection")
        return connection
