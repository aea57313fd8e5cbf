"""The engine that `run` uses, on a cluster in memory."""

import asyncio
import time
from collections.abc import Coroutine, Iterable
from random import Random
from typing import Any, TypeVar

from pyscheduler.config import Configuration
from pyscheduler.engine import Backend, Scheduler
from pyscheduler.framework import Plugin
from pyscheduler.framework.backend import ExtenderTransport
from pyscheduler.offline.world.http_get import OfflineHttp
from pyscheduler.offline.world.memory_cluster import MemoryCluster
from pyscheduler.offline.world.virtual_time import VirtualTimeLoop
from pyscheduler.telemetry.metrics import Metrics

T = TypeVar("T")
_TICK = 0.005


class OfflineScheduler:
    """Nothing happens between calls of `run_for`. The same seed gives the same placements."""

    def __init__(
        self,
        configuration: Configuration,
        plugins: Iterable[type[Plugin]],
        *,
        seed: int = 0,
        max_parked: float = 300.0,
        extenders: ExtenderTransport | None = None,
        standby: bool = False,
    ) -> None:
        """A `standby` keeps its cache and queue current, but starts no cycle."""
        self.loop = VirtualTimeLoop()
        self.cluster = cluster = MemoryCluster(self.loop)
        self.metrics = Metrics()
        backend = Backend(
            cluster,
            cluster,
            cluster,
            self.loop,
            Random(seed),
            extenders=extenders,
            http_get=OfflineHttp().get,
        )

        async def create() -> Scheduler:
            return Scheduler(configuration, plugins, backend, self.metrics, max_parked)

        creation = self.loop.create_task(create())
        self.loop.run_for(0)
        if error := creation.exception():
            self.loop.close()
            raise error
        self.scheduler = creation.result()
        if not standby:
            self.scheduler.start_scheduling()
        self._main = self.loop.create_task(self.scheduler.run())

    def run_for(self, seconds: float = 0.0) -> None:
        self.loop.run_for(seconds)
        if self._main.done():
            self._main.result()

    def result_of(self, question: Coroutine[Any, Any, T]) -> T:
        self.run_for(0)
        answer = self.loop.create_task(question)
        self.run_for(0)
        while not answer.done():  # at the real pace, since a hook may be waiting for the network
            time.sleep(_TICK)
            self.run_for(_TICK)
        return answer.result()

    def close(self) -> None:
        if not self.loop.is_closed():
            self.loop.run_for(0)
            for task in asyncio.all_tasks(self.loop):
                task.cancel()
            self.loop.run_for(0)
            self.loop.close()
