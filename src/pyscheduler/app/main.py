"""The process: start-up in order, leadership, and shutdown."""

import asyncio
import resource
import signal
from collections.abc import Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from functools import cache
from random import Random
from typing import Any

import uvloop
from prometheus_client import GCCollector, PlatformCollector, ProcessCollector

from pyscheduler.app.endpoints import Endpoints
from pyscheduler.app.health import Health
from pyscheduler.app.kubernetes_version import choose_version, wait_for_server_version
from pyscheduler.app.leadership import Leadership
from pyscheduler.app.options import Options, StartupError
from pyscheduler.app.reload import Reloader
from pyscheduler.app.settings import Settings
from pyscheduler.config import ConfigError
from pyscheduler.engine import Backend, PluginSetupError, Scheduler
from pyscheduler.kube import (
    Client,
    ClusterApi,
    ClusterReporter,
    Credentials,
    CredentialsError,
    HttpExtenders,
    Informers,
    LoopThread,
    SystemClock,
)
from pyscheduler.kube.transport.http_get import http_get
from pyscheduler.loader import PluginLoadError
from pyscheduler.server import ServingError
from pyscheduler.server.access import Refusal
from pyscheduler.signals import StopRequest
from pyscheduler.telemetry import garbage
from pyscheduler.telemetry.logs import get_logger
from pyscheduler.telemetry.metrics import Metrics

log = get_logger()

# Within a pod's default grace period of 30 s.
_SETTLE_TIMEOUT = 20.0
# Events and conditions are not worth keeping a standby waiting for.
_FLUSH_TIMEOUT = 0.25
_FLUSH_TIMEOUT_WITHOUT_STANDBY = 5.0
# But a victim's event is: once the pod has gone, nothing else says why.
_FLUSH_TIMEOUT_FOR_VICTIMS = 5.0


def run(options: Options) -> int:
    """Returns the exit status. Raises `StartupError`."""
    _allow_all_open_files()
    try:
        return uvloop.run(_Application(options, Settings(options)).run())
    except (
        ConfigError,
        CredentialsError,
        PluginLoadError,
        PluginSetupError,
        ServingError,
    ) as error:
        raise StartupError(str(error)) from None


def _allow_all_open_files() -> None:
    """Each namespace whose writes hang keeps a connection, and the soft limit may be only 1,024."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports a limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


class _Application:
    def __init__(self, options: Options, settings: Settings) -> None:
        self._options = options
        self._settings = settings
        self._configuration = configuration = settings.configuration
        self._metrics = Metrics()
        garbage.record_pauses(self._metrics.gc_pauses.observe)
        for collector in (ProcessCollector, PlatformCollector, GCCollector):
            collector(registry=self._metrics.registry)
        connection = configuration.client_connection
        self._client = Client(
            Credentials(options.kubeconfig or connection.kubeconfig or None),
            self._metrics.registry,
            qps=connection.qps or 0.0,
            burst=connection.burst,
        )
        self._informers = Informers(self._client)
        self._api = ClusterApi(self._client)
        self._reporter = ClusterReporter(self._api)
        self._extenders = HttpExtenders(lambda: self._client.may_write())
        self._health = Health()
        self._reloader = Reloader(settings, self._metrics)
        self._stop = StopRequest()
        self._stack = AsyncExitStack()

    async def run(self) -> int:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._reloader.request)
        async with self._stack as stack:
            side = LoopThread("elector and probes")
            stack.callback(side.close)
            stack.push_async_callback(self._client.close)
            stack.push_async_callback(self._informers.close)
            stack.push_async_callback(self._reporter.close)
            stack.push_async_callback(self._extenders.close)

            endpoints = Endpoints(self._options, self._client, self._metrics.registry, self._health)
            endpoints.add_route(
                "/configz", lambda _: {"componentconfig": self._settings.configuration.redacted()}
            )
            endpoints.add_route("/scheduler/v1/extenders/status", self._extender_status)
            endpoints.add_route("/scheduler/v1/pods/{namespace}/{name}", self._pod_record)
            endpoints.add_route("/scheduler/v1/queue", self._queue_contents)
            await side.call(endpoints.start())
            stack.push_async_callback(lambda: side.call(endpoints.stop()))

            # Probes are answered meanwhile, and a signal simply ends the process.
            server_version = self._start(wait_for_server_version(self._client))
            version = await choose_version(self._options.kubernetes_version, server_version)
            self._configuration = self._settings.follow(version)

            leadership = Leadership(side, self._client, self._metrics.registry, self._health)
            stack.push_async_callback(leadership.close)
            if self._configuration.leader_election.leader_elect:
                leadership.prepare(self._configuration.leader_election, self._stop)
            return await self._schedule(leadership)

    def _extender_status(self, _parameters: object) -> dict[str, Any]:
        scheduler = self._health.scheduler
        return {"extenders": scheduler.extender_status() if scheduler else []}

    def _pod_record(self, parameters: Mapping[str, str]) -> dict[str, Any] | None:
        return self._synced_scheduler().pod_record(parameters["namespace"], parameters["name"])

    def _queue_contents(self, parameters: Mapping[str, str]) -> dict[str, Any]:
        offset = parameters.get("offset", "0")
        if not (offset.isdecimal() and len(offset) < 10):
            raise Refusal(400, "BadRequest", "offset must be a number from 0 to 999999999")
        return self._synced_scheduler().history.of_queue(int(offset))

    def _synced_scheduler(self) -> Scheduler:
        scheduler = self._health.scheduler
        if scheduler is None or not scheduler.synced.is_set():
            raise Refusal(503, "ServiceUnavailable", "this replica has not read the cluster yet")
        return scheduler

    async def _schedule(self, leadership: Leadership) -> int:
        signalled = self._start(self._stop.wait())
        lost = self._start(leadership.lost.wait())
        if self._configuration.delay_cache_until_active:
            self._health.waits_for_cache = False
            self._stop.listen()
            await _first_of(self._start(leadership.acquire()), signalled)
            if self._stop.made:
                await leadership.release()
                return 0

        client = self._client
        api_client = cache(lambda: client.credentials.official_client(client.may_write))
        backend = Backend(
            self._informers,
            self._api,
            self._reporter,
            SystemClock(),
            Random(),
            api_client,
            self._extenders,
            http_get,
        )
        self._health.scheduler = scheduler = Scheduler(
            self._configuration,
            self._settings.registry.classes,
            backend,
            self._metrics,
            self._options.max_parked,
        )
        # No sooner, since there was nothing to finish, and a plugin may take long to set up.
        self._stop.listen()
        main_loop = self._start(self._work(scheduler, leadership))
        await _first_of(main_loop, lost, signalled)
        if not (main_loop.done() or lost.done()):
            log.info("Shutting down")
            scheduler.stop()
            self._api.binder.stop()
            await leadership.withdraw()
            await _first_of(main_loop, lost, timeout=_SETTLE_TIMEOUT)

        if main_loop.done() and (error := main_loop.exception()):
            self._health.died = True
            log.error("The scheduling loop died", exc_info=error)
        elif main_loop.done():
            timeout = _FLUSH_TIMEOUT if leadership.is_contested else _FLUSH_TIMEOUT_WITHOUT_STANDBY
            await self._reporter.flush(timeout, for_victims=_FLUSH_TIMEOUT_FOR_VICTIMS)
            if await self._api.patcher.settle(timeout):
                await leadership.release()
            elif leadership.is_contested:
                log.warning("A plugin's write is unanswered, so the Lease is left to expire")
            return 0
        elif not lost.done():
            log.error("Bindings are still unsettled, so the Lease is left to expire")
        return 1

    async def _work(self, scheduler: Scheduler, leadership: Leadership) -> None:
        # One group, so that a failed takeover cannot leave an idle replica holding the Lease.
        async with asyncio.TaskGroup() as tasks:
            takeover = tasks.create_task(self._take_over(scheduler, leadership))
            reloading = tasks.create_task(self._reloader.run(scheduler))
            await scheduler.run()
            takeover.cancel()
            reloading.cancel()

    async def _take_over(self, scheduler: Scheduler, leadership: Leadership) -> None:
        # A replica that cannot list must not hold the Lease while another could work.
        await scheduler.synced.wait()
        self._start(garbage.collect_on_a_timer())
        log.info("Caches are synced", nodes=len(scheduler.cache.nodes))
        await leadership.acquire()
        if leadership.is_contested:
            # With the last leader's writes. A reload may have added a watch that can never list.
            await self._informers.catch_up(self._informers.synced())
        scheduler.start_scheduling()

    def _start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A task that ends with the application."""
        task = asyncio.create_task(work)
        self._stack.push_async_callback(asyncio.wait, [task])
        self._stack.callback(task.cancel)
        return task


async def _first_of(*tasks: asyncio.Task[Any], timeout: float | None = None) -> None:
    await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
