"""The controller's process: start-up in order, leadership, and shutdown.

The elector and the probes share the loop that does the work, so if that sticks they stop too.
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import uvloop
from prometheus_client import CollectorRegistry, ProcessCollector

from pyscheduler.controller.custom_resources import CustomResources
from pyscheduler.controller.deletion_cost import DeletionCosts
from pyscheduler.controller.permissions import Permissions, permissions_needed
from pyscheduler.controller.pods import ALL_PODS, PodIndex
from pyscheduler.controller.status_writer import StatusWriter
from pyscheduler.kube import Client, ClusterApi, Credentials, Elector, Informers, LeaseOptions
from pyscheduler.server import PROBE_PATHS, AccessControl, Server, ServingOptions
from pyscheduler.signals import StopRequest
from pyscheduler.telemetry.logs import get_logger

log = get_logger()

# Nothing that it writes is urgent, so it leaves the API server to the scheduler.
_QPS = 50.0
_READY_POLL = 0.1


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
        self._api = ClusterApi(self._client)
        self._writer = writer = StatusWriter(self._api, self._pods)
        self._pods.on_change = writer.pod_changed
        self._objects = CustomResources(self._client, writer.object_changed, writer.forget_objects)
        self._lease: LeaseOptions | None = None
        if options.lease_name is not None:
            self._lease = LeaseOptions(self._client.credentials.namespace, options.lease_name)
        self._reviewer = self._client.separate()
        self._permissions = Permissions(
            self._reviewer,
            lambda: permissions_needed(
                self._objects.served, self._lease, sets_costs=options.deletion_cost_interval > 0
            ),
        )
        self._leading = asyncio.Event()
        self._stop = StopRequest()

    async def run(self) -> int:
        self._stop.listen()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._client.close)
            stack.push_async_callback(self._reviewer.close)
            stack.push_async_callback(self._informers.close)
            self._informers.watch(ALL_PODS, self._pods)
            await self._serve(stack)
            # A standby watches too, so that a rollout sees whether it could take over.
            work = [self._stop.wait(), self._objects.run(), self._permissions.run(), self._write()]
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
        return 0 if self._stop.made else 1

    async def _serve(self, stack: AsyncExitStack) -> None:
        review = self._reviewer.post_json
        server = Server(
            self._options.serving,
            self._registry,
            AccessControl(review, review, PROBE_PATHS),
            live=lambda: None,
            ready=lambda: self._why_not_watching() or self._permissions.why_not_enough(),
        )
        await server.start()
        stack.push_async_callback(server.stop)

    def _why_not_watching(self) -> str | None:
        if not self._pods.is_synced.is_set():
            return "the pods are not synced"
        return self._objects.why_not_watching()

    def _elector(self) -> Elector | None:
        if self._lease is None:
            self._leading.set()
            return None
        elector = Elector(
            self._client,
            self._registry,
            self._lease,
            on_started_leading=self._leading.set,
            healthy=lambda: not self._stop.made,
        )
        self._client.may_write = elector.valid
        return elector

    async def _campaign(self, elector: Elector) -> None:
        # A replica that cannot list must not hold the Lease while another could work.
        while self._why_not_watching():  # noqa: ASYNC110  # it also depends on the clock
            await asyncio.sleep(_READY_POLL)
        await elector.run()

    async def _write(self) -> None:
        await self._pods.is_synced.wait()
        await self._leading.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._writer.run())
            if interval := self._options.deletion_cost_interval:
                costs = DeletionCosts(self._api, self._informers, self._pods)
                tasks.create_task(costs.run(interval))
