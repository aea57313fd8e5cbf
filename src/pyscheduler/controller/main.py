"""The controller's process: start-up in order, leadership, and shutdown.

The elector and the probes share the loop that does the work, so if that sticks they stop too.
"""

import asyncio
import signal
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import uvloop
from prometheus_client import CollectorRegistry, ProcessCollector

from pyscheduler.controller.custom_resources import CustomResources
from pyscheduler.controller.deletion_cost import DeletionCosts
from pyscheduler.controller.pods import ALL_PODS, PodIndex
from pyscheduler.controller.status_writer import StatusWriter
from pyscheduler.kube import Client, ClusterApi, Credentials, Elector, Informers, LeaseOptions
from pyscheduler.server import PROBE_PATHS, AccessControl, Server, ServingOptions
from pyscheduler.telemetry.logs import get_logger

log = get_logger()

# Nothing that it writes is urgent, so it leaves the API server to the scheduler.
_QPS = 50.0


@dataclass(frozen=True)
class Options:
    kubeconfig: Path | None
    lease_name: str | None
    """None for no election."""
    serving: ServingOptions
    deletion_cost_interval: float
    """0 turns deletion costs off."""


def run(options: Options) -> int:
    """Returns the exit status. Raises `CredentialsError` or `ServingError`."""
    return uvloop.run(_Controller(options).run())


class _Controller:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._client = Client(Credentials(options.kubeconfig), self._registry, qps=_QPS)
        self._informers = Informers(self._client)
        self._pods = PodIndex()
        self._leading = asyncio.Event()

    async def run(self) -> int:
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._client.close)
            stack.push_async_callback(self._informers.close)
            self._informers.watch(ALL_PODS, self._pods)
            await self._serve(stack)
            work = [signalled.wait(), self._work()]
            if elector := self._elector():
                # A write that commits after the hand-over does no harm: each has a guard.
                stack.push_async_callback(elector.stop)
                work.append(self._campaign(elector))
            tasks = [asyncio.create_task(each) for each in work]
            done, running = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in running:
                task.cancel()
            await asyncio.wait(tasks)
            for error in filter(None, (task.exception() for task in done)):
                log.error("The controller failed", exc_info=error)
        return 0 if signalled.is_set() else 1

    async def _serve(self, stack: AsyncExitStack) -> None:
        reviewer = self._client.separate()
        stack.push_async_callback(reviewer.close)
        server = Server(
            self._options.serving,
            self._registry,
            AccessControl(reviewer.post_json, reviewer.post_json, PROBE_PATHS),
            live=lambda: None,
            ready=lambda: None if self._pods.is_synced.is_set() else "the pods are not synced",
        )
        await server.start()
        stack.push_async_callback(server.stop)

    def _elector(self) -> Elector | None:
        if self._options.lease_name is None:
            self._leading.set()
            return None
        elector = Elector(
            self._client,
            self._registry,
            LeaseOptions(self._client.credentials.namespace, self._options.lease_name),
            on_started_leading=self._leading.set,
        )
        self._client.may_write = elector.valid
        return elector

    async def _campaign(self, elector: Elector) -> None:
        # A replica that cannot list must not hold the Lease while another could work.
        await self._pods.is_synced.wait()
        await elector.run()

    async def _work(self) -> None:
        await self._pods.is_synced.wait()
        await self._leading.wait()
        api = ClusterApi(self._client)
        writer = StatusWriter(api, self._pods)
        self._pods.on_change = writer.pod_changed
        objects = CustomResources(self._client, writer.object_changed, writer.forget_objects)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(writer.run())
            tasks.create_task(objects.run())
            if interval := self._options.deletion_cost_interval:
                tasks.create_task(DeletionCosts(api, self._informers, self._pods).run(interval))
