"""The HTTP side of extenders."""

import asyncio
import io
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from pyscheduler.config import Extender
from pyscheduler.config.redact import redact
from pyscheduler.config.schema import ExtenderTLSConfig
from pyscheduler.framework.backend import ExtenderError, NotLeader
from pyscheduler.kube.auth.credentials import Pem, tls_context
from pyscheduler.kube.auth.kubeconfig import CredentialsError
from pyscheduler.kube.transport.connector import Connector
from pyscheduler.kube.transport.errors import cannot_connect
from pyscheduler.kube.transport.fence import FencedBody
from pyscheduler.kube.transport.pacing import LogLimiter
from pyscheduler.kube.transport.replies import ReplyTooLong, read_at_most
from pyscheduler.kube.transport.slots import Slots
from pyscheduler.telemetry.logs import get_logger

_log = get_logger()

_CONCURRENT_BINDS = 32
# A reply may echo every node, and indent it.
_REPLY_ALLOWANCE = 8 * 2**20
_REPLY_BYTES_PER_REQUEST_BYTE = 4
_REREAD_FILES_AFTER = 60.0
_HEADERS = {
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",
    "User-Agent": "pyscheduler",
}


class HttpExtenders:
    """The live `ExtenderTransport`. It belongs to the event loop that first posts through it.

    `may_write` is asked just before each bind leaves. Without it, no bind is ever sent.
    """

    def __init__(self, may_write: Callable[[], bool] | None = None) -> None:
        self.may_bind = may_write is not None
        self._may_write = may_write or (lambda: False)
        self._open: set[HttpConnection] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self._log_limiter = LogLimiter()

    def connect(self, extender: Extender) -> "HttpConnection":
        connection = HttpConnection(extender, self._may_write, self._release)
        self._open.add(connection)
        name = redact(extender.url_prefix)
        if connection.tls and connection.tls.insecure and self._log_limiter.allows(name):
            _log.warning(
                "An extender's certificate is not verified; set tlsConfig.caFile", extender=name
            )
        return connection

    async def close(self) -> None:
        for connection in list(self._open):
            connection.close()
        await asyncio.gather(*self._closing)

    def _release(self, connection: "HttpConnection") -> None:
        self._open.discard(connection)
        if session := connection.session:
            connection.session = None
            closing = asyncio.create_task(session.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)


class _BindRequest(msgspec.Struct):
    namespace: str = msgspec.field(default="", name="PodNamespace")


@dataclass
class _Progress:
    sent: bool = False
    reused_connection: bool = False
    fenced: bool = False


class HttpConnection:
    def __init__(
        self,
        extender: Extender,
        may_write: Callable[[], bool],
        release: Callable[["HttpConnection"], None],
    ) -> None:
        self._prefix = extender.url_prefix.rstrip("/")
        self._timeout = float(extender.http_timeout)
        self._may_write = may_write
        self._release = release
        self._bind_slots = Slots(_CONCURRENT_BINDS)
        self.tls = _Tls(extender) if self._prefix.lower().startswith("https:") else None
        self.session: aiohttp.ClientSession | None = None

    def close(self) -> None:
        self._release(self)

    async def post(self, path: str, body: bytes, *, binds: bool) -> bytes:
        if not binds:
            return await self._post(path, body, binds)
        namespace = msgspec.json.decode(body, type=_BindRequest).namespace
        async with self._bind_slots.take(namespace) as slot:
            slot.sending()
            return await self._post(path, body, binds)

    async def _post(self, path: str, body: bytes, binds: bool) -> bytes:
        progress = _Progress()
        try:
            async with asyncio.timeout(self._timeout):
                try:
                    return await self._exchange(path, body, binds, progress)
                except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                    # The server may close an idle connection just as we pick it up.
                    if binds or not progress.reused_connection:
                        raise
                    self._distrust_open_connections()
                    return await self._exchange(path, body, binds, progress)
        except ReplyTooLong as error:
            raise ExtenderError(str(error), code=200) from None
        except TimeoutError:
            self._distrust_open_connections()
            message = f"no reply within {self._timeout:g}s"
        except aiohttp.ClientConnectorError as error:
            message = cannot_connect(error)
        except aiohttp.ClientResponseError:  # its text would quote the URL
            message = "the reply is not valid HTTP"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            message = str(error) or type(error).__name__
        raise NotLeader if progress.fenced else ExtenderError(message, sent=progress.sent)

    async def _exchange(self, path: str, body: bytes, binds: bool, progress: _Progress) -> bytes:
        def may_leave() -> bool:
            progress.fenced = binds and not self._may_write()
            return not progress.fenced

        if not may_leave():
            raise NotLeader
        limit = _REPLY_ALLOWANCE + _REPLY_BYTES_PER_REQUEST_BYTE * len(body)
        async with (self.session or self._open_session()).post(
            f"{self._prefix}/{path}",
            data=FencedBody(body, may_leave) if binds else io.BytesIO(body),
            ssl=self.tls.context() if self.tls else True,
            server_hostname=self.tls.server_name if self.tls else None,
            allow_redirects=False,
            trace_request_ctx=progress,
        ) as response:
            if response.status != 200:
                raise ExtenderError(f"HTTP status {response.status}", code=response.status)
            return await read_at_most(response, limit)

    def _open_session(self) -> aiohttp.ClientSession:
        trace = aiohttp.TraceConfig()
        trace.on_request_headers_sent.append(_note("sent"))
        trace.on_connection_reuseconn.append(_note("reused_connection"))
        self.session = aiohttp.ClientSession(
            connector=Connector(),
            headers=_HEADERS,
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            trace_configs=[trace],
        )
        return self.session

    def _distrust_open_connections(self) -> None:
        if self.session and isinstance(self.session.connector, Connector):
            self.session.connector.distrust_open_connections()


def _note(step: str) -> Any:
    async def note(_session: object, context: Any, _parameters: object) -> None:
        setattr(context.trace_request_ctx, step, True)

    return note


class _Tls:
    """Its files are read again now and then, since certificates are rotated in place."""

    def __init__(self, extender: Extender) -> None:
        self._config = config = extender.tls_config or ExtenderTLSConfig()
        has_authority = bool(config.ca_file or config.ca_data)
        self.insecure = config.insecure or (extender.enable_https and not has_authority)
        self.server_name = config.server_name or None
        self._pem: Pem | None = None
        self._load()

    def context(self) -> ssl.SSLContext:
        if time.monotonic() >= self._reread_at:
            try:
                self._load()
            except ExtenderError as error:
                _log.warning("Keeping an extender's earlier certificates", err=str(error))
        return self._context

    def _load(self) -> None:
        self._reread_at = time.monotonic() + _REREAD_FILES_AFTER
        config = self._config
        try:
            pem = Pem(
                authority=_read(config.ca_data, config.ca_file),
                certificate=_read(config.cert_data, config.cert_file),
                key=_read(config.key_data, config.key_file),
            )
            if config.ca_file and not pem.authority:  # or the system's would be trusted instead
                raise CredentialsError("the certificate authority's file is empty")
            if pem != self._pem:
                self._context, self._pem = tls_context(pem, self.insecure), pem
        except (OSError, CredentialsError) as error:
            raise ExtenderError(f"tlsConfig: {error}", sent=False) from None


def _read(data: bytes, file: str) -> bytes:
    return data or (Path(file).read_bytes() if file else b"")
