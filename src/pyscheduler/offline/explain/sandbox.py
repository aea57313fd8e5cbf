"""The engine on a copy of the cluster, where nothing is scheduled unless it is asked for."""

import asyncio
import time
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

from pyscheduler.framework import Pod, Remedy
from pyscheduler.framework.backend import ExtenderTransport
from pyscheduler.offline.world.devices import DeviceClaims
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import key_of
from pyscheduler.offline.world.scheduler import OfflineScheduler
from pyscheduler.offline.world.setup import Setup

T = TypeVar("T")

_TICK = 0.005


class Sandbox:
    """Other pending pods stay pending: plugins see them, and they keep their nominations."""

    def __init__(
        self,
        setup: Setup,
        objects: Iterable[Manifest],
        pod: Manifest,
        extenders: ExtenderTransport | None,
    ) -> None:
        self._offline = offline = OfflineScheduler(
            setup.configuration, setup.plugins, extenders=extenders, standby=True
        )
        offline.loop.epoch = datetime.now(UTC)
        self.cluster = offline.cluster
        self.cluster.graceful_deletion = True
        self._key = key_of(pod)
        for each in objects:
            if each["kind"] != "Pod" or key_of(each) != self._key:
                self.cluster.put(each)
        self._uid = self.cluster.put(pod)["metadata"]["uid"]
        DeviceClaims(self.cluster).generate(self._key)
        offline.run_for(0)
        self.runtime = offline.scheduler.runtime
        profiles = self.runtime.profiles
        self.profile = profiles.get(self.pod.spec.scheduler_name) or next(iter(profiles.values()))

    def close(self) -> None:
        self._offline.close()

    @property
    def pod(self) -> Pod:
        return self.runtime.pending[self._uid]

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run it as a cycle would run: no change is applied until it has ended."""
        done: asyncio.Future[T] = self._offline.loop.create_future()

        async def between_changes() -> None:
            try:
                done.set_result(await work)
            except Exception as error:
                done.set_exception(error)

        self.runtime.inbox.put(between_changes)
        self._offline.run_for(0)
        while not done.done():  # at the real pace, since a hook may be waiting for the network
            time.sleep(_TICK)
            self._offline.run_for(_TICK)
        return done.result()

    def apply(self, remedy: Remedy, node_name: str) -> None:
        cluster = self.cluster
        for target, patch in (
            (cluster.find("Pod", *self._key), remedy.pod_patch),
            (cluster.find("Node", "", node_name), remedy.node_patch),
        ):
            if target and patch:
                cluster.merge(target, patch)
        for other in remedy.remove:
            if other.uid != self._uid and cluster.find("Pod", other.namespace, other.name):
                cluster.remove("Pod", other.namespace, other.name)
        self._offline.run_for(0)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Puts back the objects that were changed or removed meanwhile."""
        originals: list[Manifest] = []

        def remember(old: Manifest | None, _new: Manifest | None) -> None:
            if old is not None:
                originals.append(old)

        self.cluster.listeners.append(remember)
        try:
            yield
        finally:
            self.cluster.listeners.remove(remember)
            for original in reversed(originals):
                self.cluster.put(original)
            self._offline.run_for(0)
