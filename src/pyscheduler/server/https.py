"""The HTTPS endpoints: probes, metrics and JSON routes."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from pyscheduler.server.access import AccessControl, Refusal
from pyscheduler.server.tls import ServingError, serving_context
from pyscheduler.telemetry.logs import get_logger, printable

_log = get_logger()

Probe = Callable[[], str | None]
"""Returns what is wrong, or None. It is called on the server's thread."""
JsonRoute = Callable[[Mapping[str, str]], Awaitable[Any]]
"""Given the path's and the query's parameters, returns what to send as JSON, or None for a 404."""


@dataclass(frozen=True)
class ServingOptions:
    port: int = 10259
    """0 turns serving off."""
    bind_address: str = "0.0.0.0"
    cert_file: Path | None = None
    key_file: Path | None = None


class Server:
    """Answers on the loop that runs `start`."""

    def __init__(
        self,
        options: ServingOptions,
        registry: CollectorRegistry,
        access: AccessControl,
        *,
        live: Probe,
        ready: Probe,
    ) -> None:
        self._options = options
        self._registry = registry
        self._access = access
        self._runner: web.AppRunner | None = None
        self._routes: dict[str, Callable[[web.Request], Awaitable[web.Response]]] = {
            "/healthz": _probe_handler(live),
            "/livez": _probe_handler(live),
            "/readyz": _probe_handler(lambda: live() or ready()),
            "/metrics": self._metrics,
        }

    def add_json_route(self, path: str, route: JsonRoute) -> None:
        """Serve GET on `path`, which may have parameters: `/pods/{namespace}/{name}`.

        Call it before `start`.
        """

        async def handle(request: web.Request) -> web.Response:
            value = await route({**request.query, **request.match_info})
            if value is None:
                raise Refusal(404, "NotFound", f"{request.path} not found")
            return _json(value)

        self._routes[path] = handle

    async def start(self) -> None:
        """Raises `ServingError`."""
        options = self._options
        if options.port == 0:
            return
        context = serving_context(options.cert_file, options.key_file)
        application = web.Application(middlewares=[self._guard])
        application.add_routes([web.get(path, handle) for path, handle in self._routes.items()])
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=1.0)
        await self._runner.setup()
        site = web.TCPSite(self._runner, options.bind_address, options.port, ssl_context=context)
        try:
            await site.start()
        except (OSError, OverflowError, UnicodeError) as error:
            await self.stop()
            number = getattr(error, "errno", None) or 0
            raise ServingError(
                f"cannot listen on {options.bind_address}:{options.port}: "
                f"{os.strerror(number) if number > 0 else error}; "
                "change --secure-port (0 turns serving off) or --bind-address"
            ) from None
        _log.info("Serving securely", address=f"{options.bind_address}:{options.port}")

    async def stop(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            await self._access.check(
                request.method,
                printable(request.path),
                request.headers.get("Authorization", ""),
            )
            return await handler(request)
        except Refusal as refusal:
            status = {
                "kind": "Status",
                "apiVersion": "v1",
                "status": "Failure",
                "message": printable(str(refusal)),
                "reason": refusal.reason,
                "code": refusal.code,
            }
            return _json(status, refusal.code)

    async def _metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._registry), headers={"Content-Type": content_type})


def _probe_handler(probe: Probe) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(_request: web.Request) -> web.Response:
        problem = probe()
        return web.Response(status=500 if problem else 200, text=problem or "ok")

    return handle


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(
        status=status,
        body=msgspec.json.encode(value),
        content_type="application/json",
        headers={"X-Content-Type-Options": "nosniff"},
    )
