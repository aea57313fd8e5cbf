"""The HTTPS server, which runs on the side thread, with the clients for its access reviews."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry

from pyscheduler.app.health import Health
from pyscheduler.app.options import Options
from pyscheduler.kube import Client, Credentials
from pyscheduler.server import AccessControl, Server

Answer = Callable[[Mapping[str, str]], Any]


class Endpoints:
    """Create it on the scheduling loop. `start` and `stop` belong on the side thread."""

    def __init__(
        self, options: Options, client: Client, registry: CollectorRegistry, health: Health
    ) -> None:
        def reviewer(kubeconfig: Path | None) -> Client:
            if kubeconfig is None:
                return client.separate()
            return Client(Credentials(kubeconfig), CollectorRegistry())

        self._scheduling_loop = asyncio.get_running_loop()
        self._authentication = reviewer(options.authentication_kubeconfig)
        self._authorization = reviewer(options.authorization_kubeconfig)
        access = AccessControl(
            self._authentication.post_json,
            self._authorization.post_json,
            options.always_allow_paths,
        )
        self._server = Server(
            options.serving, registry, access, live=health.why_not_live, ready=health.why_not_ready
        )

    def add_route(self, path: str, answer: Answer) -> None:
        """`answer` is called on the scheduling loop, so it may read the scheduler's state."""

        async def on_scheduling_loop(parameters: Mapping[str, str]) -> Any:
            return answer(parameters)

        async def route(parameters: Mapping[str, str]) -> Any:
            work = on_scheduling_loop(parameters)
            return await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(work, self._scheduling_loop)
            )

        self._server.add_json_route(path, route)

    async def start(self) -> None:
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop()
        await self._authentication.close()
        await self._authorization.close()
