"""A loopback proxy that puts faults between a client and a real API server.

It runs in its own thread, so its methods work from plain and from async tests:

    rule = proxy.on("POST", "/binding$").drop_reply()       # the next Binding only
    proxy.on("GET", "/nodes$", times=None).respond(429, headers={"Retry-After": "1"})
    proxy.cut_watches("/pods$", mid_line=True)

Paths are regular expressions, searched for in the path without its query.
"""

import asyncio
import itertools
import json
import re
import ssl
import threading
import time
from dataclasses import dataclass, field
from http import HTTPStatus

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from pyscheduler.testing.waiting import wait_for

PER_HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding"}


@dataclass(eq=False)
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    token: str
    time: float = field(default_factory=time.monotonic)
    status: int | None = None
    """What a rule or the API server answered, even if that never reached the client."""

    @property
    def is_watch(self):
        return self.query.get("watch", "").lower() in ("1", "true")

    def json(self):
        return json.loads(self.body)

    def matches(self, method, path, watch):
        return (
            method in (None, self.method)
            and re.search(path, self.path) is not None
            and watch in (None, self.is_watch)
        )


class Rule:
    """What happens to matching requests. Each action puts the rule in force and returns it."""

    def __init__(self, proxy, matches, times):
        self.requests = []
        self._proxy = proxy
        self._matches = matches
        self._times = times
        self._released = asyncio.Event()

    @property
    def hits(self):
        return len(self.requests)

    def wait(self, hits=1, timeout=30):
        """Block until this many requests have matched."""
        wait_for(lambda: self.hits >= hits, timeout, f"{hits} request(s) to match the rule")

    def remove(self):
        self._times = 0

    def release(self):
        """Let held requests go on, and hold no more."""
        self.remove()
        self._proxy._call(self._released.set)

    def respond(self, status, body=None, headers=None):
        """Answer without asking the API server. The default body is a Status object."""
        body = status_object(status) if body is None else body
        content = body if isinstance(body, bytes | str) else json.dumps(body)

        async def action(exchange):
            exchange.record.status = status
            all_headers = {"Content-Type": "application/json", **(headers or {})}
            return web.Response(status=status, body=content, headers=all_headers)

        return self._install(action)

    def delay(self, seconds):
        """Forward late, even if the client has given up by then."""

        async def action(exchange):
            await asyncio.sleep(seconds)
            return await exchange.forward()

        return self._install(action)

    def hold(self):
        """Forward on `release`, even if the client has given up by then."""

        async def action(exchange):
            await self._released.wait()
            return await exchange.forward()

        return self._install(action)

    def hold_reply(self):
        """Forward at once, and keep the reply back until `release`."""

        async def action(exchange):
            response = await exchange.forward()
            await self._released.wait()
            return response

        return self._install(action)

    def drop_reply(self):
        """Forward, then close the connection in place of the reply."""

        async def action(exchange):
            await exchange.forward()
            return exchange.disconnect()

        return self._install(action)

    def disconnect(self):
        """Close the connection without forwarding."""

        async def action(exchange):
            return exchange.disconnect()

        return self._install(action)

    def _install(self, action):
        self._action = action
        self._proxy._rules.append(self)
        return self

    def _claims(self, request):
        if (self._times is not None and self.hits >= self._times) or not self._matches(request):
            return False
        self.requests.append(request)
        return True


def status_object(code, reason=None, message="injected by the fault proxy"):
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason or HTTPStatus(code).phrase.replace(" ", ""),
        "message": message,
    }


class FaultProxy:
    """A context manager. Point clients at `kubeconfig`, or at `url` with the cluster's CA."""

    def __init__(self, cluster):
        self.requests = []
        self._cluster = cluster
        self._rules = []
        self._tokens = {}
        self._watches = set()
        self._silenced = set()
        self._silence_new = False

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self.url = f"https://127.0.0.1:{self._await(self._start())}"
        self.kubeconfig = self._cluster.write_kubeconfig(server=self.url)
        return self

    def __exit__(self, *_exception):
        self._await(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def on(self, method=None, path="", *, watch=None, where=None, times=1):
        """A rule for the next `times` such requests, or with None for all. The oldest wins."""

        def matches(request):
            return request.matches(method, path, watch) and (where is None or where(request))

        return Rule(self, matches, times)

    def seen(self, method=None, path="", *, watch=None):
        """The requests so far, oldest first."""
        return [request for request in self.requests if request.matches(method, path, watch)]

    def refuse_token(self, token):
        return self.on(where=lambda request: request.token == token, times=None).respond(401)

    def accept_token(self, token, as_token=None):
        """Rewrite a made-up token to a real one: by default the administrator's."""
        self._tokens[token] = as_token or self._cluster.token

    def serve_certificate(self, certificate, key):
        """Present this one on new connections."""
        self._call(lambda: self._serving.load_cert_chain(certificate, key))

    def open_watches(self, path=""):
        return [watch.record for watch in self._call(lambda: self._live_watches(path))]

    def cut_watches(self, path="", *, mid_line=False, keep_down=False):
        """Break the open watches, waiting for one if there is none.

        With `keep_down`, new ones are broken too until the returned rule is removed.
        """
        self._wait_for_watch(path)
        rule = self.on("GET", path, watch=True, times=None).disconnect() if keep_down else None
        last_words = b'{"type":"ADDED","object":{"metadata":{"na' if mid_line else b""
        self._tell_watches(path, last_words, _Exchange.CUT)
        return rule

    def inject(self, path, line, *, end=False):
        """Add a line (bytes, or an event as a dict) to the open watches, waiting for one."""
        content = line if isinstance(line, bytes) else json.dumps(line).encode()
        items = (content + b"\n", *([_Exchange.END] if end else []))
        wait_for(lambda: self._tell_watches(path, *items), what=f"a watch on {path!r}")

    def expire_watches(self, path=""):
        """End the open watches as the API server does when their resourceVersion is too old."""
        status = status_object(410, "Expired", "too old resource version")
        self.inject(path, {"type": "ERROR", "object": status}, end=True)

    def go_silent(self, *, new_connections=False):
        """The open connections stay open and never carry anything again.

        With `new_connections`, neither do those that are used before `end_silence`.
        """

        def silence():
            self._silenced.update(self._runner.server.connections)
            self._silence_new = new_connections

        self._call(silence)

    def end_silence(self):
        self._silence_new = False

    def _wait_for_watch(self, path):
        wait_for(lambda: self.open_watches(path), what=f"a watch on {path!r}")

    def _live_watches(self, path):
        return [w for w in self._watches if w.live and re.search(path, w.record.path)]

    def _tell_watches(self, path, *items):
        """Whether there were any. One that was just seen may have reached its time."""

        def tell():
            watches = self._live_watches(path)
            for watch, item in itertools.product(watches, items):
                watch.send(item)
            return bool(watches)

        return self._call(tell)

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    def _call(self, function):
        async def call():
            return function()

        return self._await(call())

    async def _start(self):
        trust = ssl.create_default_context(cafile=self._cluster.ca_file)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=0),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=["Accept-Encoding", "Content-Type"],
        )
        self._serving = serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        serving.load_cert_chain(self._cluster.ca_file, self._cluster.key_file)
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None))
        await self._runner.setup()
        self._site = web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=serving)
        await self._site.start()
        return self._runner.addresses[0][1]

    async def _stop(self):
        await self._site.stop()
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._session.close()

    async def _handle(self, request):
        try:
            body = await request.content.read()
        except ConnectionError:
            return web.Response()
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        record = Request(
            request.method, request.path, dict(request.query), dict(request.headers), body, token
        )
        self.requests.append(record)
        if self._silence_new:
            self._silenced.add(request.protocol)
        exchange = _Exchange(self, request, record)
        await exchange.hang_if_silenced()
        rule = next((rule for rule in self._rules if rule._claims(record)), None)
        response = await (rule._action(exchange) if rule else exchange.forward())
        await exchange.hang_if_silenced()
        return response


class _Exchange:
    """One request on its way through the proxy."""

    END = object()
    CUT = object()

    def __init__(self, proxy, request, record):
        self.record = record
        self._proxy = proxy
        self._request = request
        self._outbox = asyncio.Queue()
        self._ending = False

    @property
    def live(self):
        silenced = self._request.protocol in self._proxy._silenced
        return self._request.transport is not None and not silenced and not self._ending

    def send(self, item):
        self._ending |= item in (self.END, self.CUT)
        self._outbox.put_nowait(item)

    async def hang_if_silenced(self):
        if self._request.protocol in self._proxy._silenced:
            await asyncio.Event().wait()

    def disconnect(self):
        if self._request.transport:
            self._request.transport.abort()
        return web.Response()

    async def forward(self):
        proxy, record = self._proxy, self.record
        headers = _end_to_end(self._request.headers)
        if record.token in proxy._tokens:
            headers["authorization"] = f"Bearer {proxy._tokens[record.token]}"
        url = URL(proxy._cluster.url + self._request.raw_path, encoded=True)
        try:
            async with proxy._session.request(
                record.method, url, headers=headers, data=record.body or None
            ) as reply:
                record.status = reply.status
                if record.is_watch and reply.status == 200:
                    return await self._stream(reply)
                return web.Response(
                    status=reply.status, headers=_end_to_end(reply.headers), body=await reply.read()
                )
        except (aiohttp.ClientError, ConnectionError):
            await self.hang_if_silenced()
            return self.disconnect()

    async def _stream(self, reply):
        response = web.StreamResponse(headers=_end_to_end(reply.headers))
        await self.hang_if_silenced()
        await response.prepare(self._request)
        self._proxy._watches.add(self)
        reader = asyncio.create_task(self._read_events(reply))
        try:
            while True:
                item = await self._outbox.get()
                await self.hang_if_silenced()
                if item is self.CUT:
                    self.disconnect()
                if item in (self.CUT, self.END):
                    return response
                await response.write(item)
        finally:
            self._proxy._watches.discard(self)
            reader.cancel()

    async def _read_events(self, reply):
        # JSON goes on in whole lines, so that an injected line never lands inside another.
        is_json = reply.content_type == "application/json"
        pending = b""
        try:
            async for chunk in reply.content.iter_any():
                pending += chunk
                whole = pending.rfind(b"\n") + 1 if is_json else len(pending)
                self.send(pending[:whole])
                pending = pending[whole:]
        except aiohttp.ClientError:
            self.send(self.CUT)
        else:
            self.send(self.END)


def _end_to_end(headers):
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in PER_HOP_HEADERS)
