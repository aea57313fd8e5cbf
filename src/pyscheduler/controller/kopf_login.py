"""kopf's connection to the API server."""

import asyncio
from collections.abc import Callable
from typing import Any

import aiohttp
import kopf

from pyscheduler.kube import Credentials
from pyscheduler.kube.auth.credentials import Identity

_LOGIN_PAUSE = 1.0


class KopfLogin:
    """Gives kopf a session with our credentials. It asks at its start, and after each 401.

    kopf does not tell whether its watches work, so the session does: `on_watch` is given each
    one's path, and whether the server accepted it.
    """

    def __init__(self, credentials: Credentials, on_watch: Callable[[str, bool], None]) -> None:
        self._credentials = credentials
        self._on_watch = on_watch
        self._identity: Identity | None = None
        self._session: aiohttp.ClientSession | None = None

    async def open_session(self, **_: Any) -> kopf.AiohttpSession:
        credentials, rejected = self._credentials, self._identity
        self._identity = identity = await asyncio.to_thread(credentials.reload, rejected)
        if identity is rejected:
            await asyncio.sleep(_LOGIN_PAUSE)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=identity.tls),
            headers=identity.headers,
            proxy=credentials.proxy,
            middlewares=[self._name_the_server, self._report_watches],
        )
        return kopf.AiohttpSession(server=credentials.server, aiohttp_session=self._session)

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    async def _name_the_server(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = self._credentials.tls_server_name
        return await send(request)

    async def _report_watches(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        response = await send(request)
        if "watch" in request.url.query:
            # The server's address may have a path of its own.
            _, marker, rest = request.url.path.rpartition("/apis/")
            self._on_watch(marker + rest, response.ok)
        return response
