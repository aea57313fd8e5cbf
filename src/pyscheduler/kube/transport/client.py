"""HTTP requests to the API server."""

import asyncio
import copy
import math
import re
import ssl
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import cache
from typing import Any, Self, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from multidict import CIMultiDict
from prometheus_client import CollectorRegistry
from yarl import URL

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.auth.credentials import Credentials, Identity
from pyscheduler.kube.transport.connector import Connector
from pyscheduler.kube.transport.errors import (
    Fenced,
    NotSent,
    Silence,
    cannot_connect,
    error_from,
    is_throttling,
)
from pyscheduler.kube.transport.fence import FencedBody
from pyscheduler.kube.transport.pacing import LogLimiter, TokenBucket
from pyscheduler.kube.transport.slots import Slot
from pyscheduler.kube.transport.write_pool import ConnectFailed, Reply, WritePool
from pyscheduler.telemetry.logs import get_logger
from pyscheduler.telemetry.series import Counts, Distributions

T = TypeVar("T")

_log = get_logger()

JSON = "application/json"
PROTOBUF = "application/vnd.kubernetes.protobuf"
"""As the content type of a GET it asks for such a reply. Every other reply is JSON."""
PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}

_CONNECT_TIMEOUT = 5.0
_SECOND_LOOK = 0.1
# How far reading may run ahead of its consumer. A reply that is wanted whole is taken as fast as it
# comes, or the server could not encode a list's next page while this one is decoded.
_STREAM_BUFFER, _WHOLE_REPLY_BUFFER = 2**18, 2**26
_MAX_THROTTLED_RETRIES = 10
_MAX_RETRY_AFTER = 60.0
_DURATION_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)
_NETWORK_ERRORS = (aiohttp.ClientError, OSError)
_CONNECT_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    ConnectFailed,
)
_DENIAL = re.compile(r'cannot (\w+) resource "([^"]*)" in API group "([^"]*)"')


class _Metrics:
    def __init__(self, registry: CollectorRegistry, host: str) -> None:
        self._host = host
        self._requests = Counts(
            "rest_client_requests_total", "Requests to the API server.", ["code", "method", "host"]
        )
        self._durations = Distributions(
            "rest_client_request_duration_seconds",
            "Time until the API server's reply began.",
            ["verb", "host"],
            _DURATION_BUCKETS,
        )
        registry.register(self._requests)
        registry.register(self._durations)

    def record(self, method: str, code: int, seconds: float) -> None:
        self._requests[str(code or "<error>"), method, self._host].inc()
        self._durations[method, self._host].observe(seconds)


class Client:
    """Belongs to the event loop that first uses it. Failures are raised as `ApiError`.

    `may_write` is asked just before each attempt at a write. A `qps` of 0 or less is no limit.
    """

    def __init__(
        self,
        credentials: Credentials,
        registry: CollectorRegistry,
        *,
        qps: float = 0.0,
        burst: int = 100,
        timeout: float = 20.0,
        may_write: Callable[[], bool] = lambda: True,
    ) -> None:
        self.credentials = credentials
        self.timeout = timeout
        self._server = str(URL(credentials.server)).rstrip("/")
        self._metrics = _Metrics(registry, URL(credentials.server).host_port_subcomponent or "")
        self._log_limiter = LogLimiter()
        self._start_afresh(may_write, qps, burst)

    def _start_afresh(self, may_write: Callable[[], bool], qps: float, burst: int) -> None:
        self.may_write = may_write
        self.until_takeover: Callable[[], float] = lambda: math.inf
        """The least time, in seconds, before another replica can lead."""
        # As in kube-scheduler, events have an allowance of their own and take none from Bindings.
        self._bucket = TokenBucket(qps, burst) if qps > 0 else None
        self._event_bucket = TokenBucket(qps, burst) if qps > 0 else None
        self._session: aiohttp.ClientSession | None = None
        self._writes = WritePool(self._server, self.credentials.tls_server_name, _CONNECT_TIMEOUT)
        self._identity: Identity | None = None
        self._headers: dict[str, CIMultiDict[str]] = {}
        self._reloading = asyncio.Lock()
        self._timed_reload: asyncio.Task[Identity] | None = None

    def separate(self) -> Self:
        """A client for any loop, with its own connections and neither fence nor rate limit."""
        other = copy.copy(self)
        other._start_afresh(lambda: True, 0.0, 0)
        return other

    async def close(self) -> None:
        if self._timed_reload:
            self._timed_reload.cancel()
        self._writes.distrust_open_connections()
        if self._session:
            await self._session.close()

    def distrust_open_connections(self) -> None:
        self._writes.distrust_open_connections()
        if self._session and isinstance(self._session.connector, Connector):
            self._session.connector.distrust_open_connections()

    async def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        content_type: str = JSON,
        timeout: float | None = None,
        slot: Slot | None = None,
    ) -> bytes:
        """The body of a 2xx reply. `path` is already encoded; `timeout` bounds each silence."""
        bucket = self._bucket
        if bucket and path.startswith("/apis/events.k8s.io/"):
            bucket = self._event_bucket
        response = await self._send(
            method, path, body, content_type, timeout or self.timeout, bucket, slot
        )
        return await self._read(response)

    async def post_json(self, path: str, body: Mapping[str, Any]) -> dict[str, Any]:
        reply = await self.request("POST", path, msgspec.json.encode(body))
        return decoded(reply, _decode_dict)

    async def lines(self, path: str, timeout: float) -> AsyncGenerator[list[bytes], None]:
        """The whole lines of a streamed reply, in batches as they arrive."""
        response = await self._send(
            "GET", path, None, JSON, min(timeout, self.timeout), buffer=_STREAM_BUFFER
        )
        assert isinstance(response, aiohttp.ClientResponse)
        unfinished: list[bytes] = []
        if response.connection and (protocol := response.connection.protocol) is not None:
            protocol.read_timeout = None  # `_next_chunk` keeps the time from here on
            protocol.start_timeout()
        try:
            while chunk := await _next_chunk(response, timeout):
                *lines, rest = chunk.split(b"\n")
                if lines and unfinished:
                    lines[0] = b"".join([*unfinished, lines[0]])
                    unfinished.clear()
                if rest:
                    unfinished.append(rest)
                yield lines
        except _NETWORK_ERRORS as error:
            raise self._no_reply(error) from None
        finally:
            response.close()
        if unfinished:
            raise ApiError(0, "the stream ended in the middle of a line")

    async def _send(
        self,
        method: str,
        path: str,
        body: bytes | None,
        content_type: str,
        timeout: float,
        bucket: TokenBucket | None = None,
        slot: Slot | None = None,
        buffer: int = _WHOLE_REPLY_BUFFER,
    ) -> aiohttp.ClientResponse | Reply:
        credentials = self.credentials
        response: aiohttp.ClientResponse | Reply
        throttled = 0
        reloaded = False
        while True:
            if bucket:
                await bucket.take()
            if slot:
                slot.sending()
            started = time.monotonic()
            if started >= credentials.reload_at and (
                self._timed_reload is None or self._timed_reload.done()
            ):
                self._timed_reload = asyncio.create_task(self._reload(None))
            identity = credentials.identity
            if identity is not self._identity:
                self._adopt(identity)
            try:
                if method == "GET" or credentials.proxy:
                    response = await self._by_aiohttp(
                        method, path, body, content_type, timeout, buffer
                    )
                else:
                    response = await self._writes.request(
                        method, path, content_type, body or b"", timeout, self.may_write
                    )
            except _NETWORK_ERRORS as network_error:
                if isinstance(network_error.__cause__, Fenced):
                    raise Fenced from None
                self._metrics.record(method, 0, time.monotonic() - started)
                error = self._no_reply(network_error)
                rejected = isinstance(network_error.__cause__, ssl.SSLError)
            else:
                self._metrics.record(method, response.status, time.monotonic() - started)
                if response.status < 300:
                    return response
                error = error_from(await self._read(response), response.status)
                if is_throttling(error) and "Retry-After" in response.headers:
                    if slot:
                        slot.throttled()
                    if throttled < _MAX_THROTTLED_RETRIES:
                        throttled += 1
                        await asyncio.sleep(_retry_after(response))
                        continue
                rejected = error.code == 401
            if rejected and not reloaded and await self._reload(identity) is not identity:
                reloaded = True
                continue
            if error.code == 403:
                self._name_missing_permission(error)
            raise error

    async def _by_aiohttp(
        self,
        method: str,
        path: str,
        body: bytes | None,
        content_type: str,
        timeout: float,
        buffer: int,
    ) -> aiohttp.ClientResponse:
        credentials = self.credentials
        headers = self._headers[content_type]
        if content_type == PROTOBUF and method == "GET":
            headers = headers.copy()
            headers["Accept"] = PROTOBUF
        return await (self._session or self._open_session()).request(
            method,
            URL(self._server + path, encoded=True),
            data=None if method == "GET" else FencedBody(body or b"", self.may_write),
            headers=headers,
            ssl=credentials.identity.tls,
            server_hostname=credentials.tls_server_name,
            proxy=credentials.proxy,
            timeout=_timeouts(timeout),
            allow_redirects=False,
            read_bufsize=buffer,
        )

    async def _read(self, response: aiohttp.ClientResponse | Reply) -> bytes:
        try:
            return await response.read()
        except _NETWORK_ERRORS as error:
            raise self._no_reply(error) from None

    def _open_session(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=Connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )
        return self._session

    def _adopt(self, identity: Identity) -> None:
        self._identity = identity
        common = [
            ("Accept", JSON),
            ("Accept-Encoding", "identity"),
            ("User-Agent", "pyscheduler"),
            *identity.headers,
        ]
        self._writes.present(identity.tls, common)
        self._headers = {
            content_type: CIMultiDict([*common, ("Content-Type", content_type)])
            for content_type in (JSON, PROTOBUF, *PATCH_TYPES.values())
        }

    async def _reload(self, rejected: Identity | None) -> Identity:
        async with self._reloading:
            return await asyncio.to_thread(self.credentials.reload, rejected)

    def _no_reply(self, error: Exception) -> ApiError:
        cause = str(error) or type(error).__name__
        if isinstance(error, aiohttp.ClientConnectorError):
            cause = cannot_connect(error)
        if isinstance(error, _CONNECT_ERRORS):
            return NotSent(f"cannot reach the API server: {cause}")
        message = f"no reply from the API server: {cause}"
        if isinstance(error, TimeoutError):
            self.distrust_open_connections()
            return Silence(0, message)
        return ApiError(0, message)

    def _name_missing_permission(self, error: ApiError) -> None:
        denial = _DENIAL.search(str(error))
        if denial and self._log_limiter.allows(denial.groups()):
            verb, resource, group = denial.groups()
            _log.error(
                "Forbidden: a permission is missing",
                verb=verb,
                resource=resource,
                apiGroup=group,
                err=str(error),
            )


async def _next_chunk(response: aiohttp.ClientResponse, timeout: float) -> bytes:
    # It looks twice: after this process was paused or busy, timers fire before sockets are read.
    for patience in (timeout, _SECOND_LOOK):
        try:
            async with asyncio.timeout(patience) as limit:
                return await response.content.readany()
        except TimeoutError:
            if not limit.expired():  # the socket's own, as from TCP keep-alive
                raise
    raise TimeoutError(f"nothing came for {timeout:g} s")


_decode_dict = msgspec.json.Decoder(dict[str, Any]).decode


def decoded(reply: bytes, decode: Callable[[bytes], T]) -> T:
    """A reply that cannot be decoded is as good as none."""
    try:
        return decode(reply)
    except ValueError as error:
        raise ApiError(0, f"cannot decode the API server's reply: {error}") from None


@cache
def _timeouts(silence: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(
        total=None,
        connect=min(silence, _CONNECT_TIMEOUT),
        sock_read=silence,
        ceil_threshold=math.inf,
    )


def _retry_after(response: aiohttp.ClientResponse | Reply) -> float:
    stated = response.headers["Retry-After"]
    return min(float(stated), _MAX_RETRY_AFTER) if stated.isdecimal() else 1.0


def with_query(path: str, query: dict[str, str | int]) -> str:
    return f"{path}?{urlencode({key: value for key, value in query.items() if value})}"
