"""Each node's measured load, and the pods that the measurement cannot show yet, as arrays."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import median_low
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import ApiError, Floats, Handle, Mask, Node, Nodes, Pod, amount_of
from pyscheduler.plugins.load_aware.args import LoadArgs
from pyscheduler.plugins.load_aware.hosts import addresses_of, host_of
from pyscheduler.plugins.load_aware.providers import Reading, Readings, provider_for
from pyscheduler.plugins.stale_rows import StaleRows

# A pod that started less than this long before a measurement is not yet in it.
_REPORTING_DELAY = 60.0
_FIRST_FETCH_WAIT = 3.0
_FETCH_TIMEOUT = 30.0


class Load(NamedTuple):
    is_known: Mask
    """Elsewhere, the rest means nothing."""
    mean: Floats
    """As a share of `capacity`, and so is `deviation`."""
    deviation: Floats
    unmeasured: Floats
    """The estimated use of recent pods."""
    capacity: Floats


class NodeLoad:
    """The first pod to be scored starts the fetching, and waits a moment for its first result."""

    def __init__(
        self,
        handle: Handle,
        plugin: str,
        args: LoadArgs,
        resources: tuple[str, ...],
        estimate: Callable[[Pod, str], int],
    ) -> None:
        self._handle, self._args, self._estimate = handle, args, estimate
        self._fetch = provider_for(handle, args, resources)
        self._readings: dict[str, Readings] = {resource: {} for resource in resources}
        self._columns = {resource: np.zeros((len(Load._fields), 0)) for resource in resources}
        """Those of `Load`, but that the first is when the reading expires."""
        self._addresses: dict[str, list[str]] = {}
        """By node, and looked up anew after each fetch."""
        self._fetched_at = self._source_time = 0.0
        self._is_started = False
        self._stale = StaleRows(handle, _name_and_capacity)
        handle.index_pods(
            lambda pod: [_is_starting(pod)],
            on_change=lambda pod: self._stale.mark(pod.spec.node_name),
        )
        labels, values = ("plugin", "profile"), (plugin, handle.profile_name)
        self._failures = handle.metrics.counter(
            "scheduler_load_fetch_failures_total", "Fetches of node load that failed.", labels
        ).labels(*values)
        self._measured = handle.metrics.gauge(
            "scheduler_load_measured_nodes", "Nodes with a fresh reading at the last fetch.", labels
        ).labels(*values)

    def is_reported(self, resource: str) -> bool:
        """For any node."""
        return bool(self._readings[resource])

    async def on(self, nodes: Nodes) -> dict[str, Load]:
        if not self._is_started:
            await self._start()
        self._write_stale_rows()
        now, count = self._handle.clock.monotonic(), len(nodes.all)
        loads = {}
        for resource, columns in self._columns.items():
            expiry, *rest = (nodes.take(column) for column in columns[:, :count])
            loads[resource] = Load(expiry > now, *rest)
        return loads

    async def _start(self) -> None:
        self._is_started = True
        first: asyncio.Future[dict[str, Readings] | None]
        first = asyncio.get_running_loop().create_future()
        self._handle.spawn(self._keep_fetching(first))
        with suppress(TimeoutError):
            self._accept(await asyncio.wait_for(first, _FIRST_FETCH_WAIT))

    async def _keep_fetching(self, first: asyncio.Future[dict[str, Readings] | None]) -> None:
        while True:
            readings = None
            try:
                async with asyncio.timeout(_FETCH_TIMEOUT):
                    readings = await self._fetch()
            except (ApiError, ValueError, TimeoutError) as error:
                self._failures.inc()
                self._handle.log.warning("Could not fetch node load", err=str(error) or "timed out")
            if first.done():
                self._handle.submit(partial(self._accept, readings))
            else:
                first.set_result(readings)
            await asyncio.sleep(self._args.refresh_interval)

    def _accept(self, readings: dict[str, Readings] | None) -> None:
        """After a failed fetch, the old readings serve until they expire."""
        self._addresses.clear()
        if readings is not None:
            self._readings = {resource: _by_host(each) for resource, each in readings.items()}
            times = [r.measured_at for by_node in self._readings.values() for r in by_node.values()]
            # The source's clock may be ahead of ours, as a snapshot's is of a simulation's.
            now = self._handle.clock.now().timestamp()
            self._source_time = max(now, median_low(times or [now]))
            self._fetched_at = self._handle.clock.monotonic()
            self._stale.mark_all()
        self._write_stale_rows()
        count = len(self._handle.nodes)
        expiry = np.max([columns[0, :count] for columns in self._columns.values()], axis=0)
        measured = int((expiry > self._handle.clock.monotonic()).sum())
        self._measured.set(measured)
        if readings is not None and not measured:
            self._handle.log.warning("No node has a fresh reading of its load")

    def _write_stale_rows(self) -> None:
        stale, count = self._stale.take(), len(self._handle.nodes)
        for resource, columns in self._columns.items():
            if columns.shape[1] < count:
                columns = self._columns[resource] = np.pad(columns, ((0, 0), (0, count)))
            for node, (_, cpu, memory) in stale:
                capacity = cpu if resource == "cpu" else memory
                reading = self._reading(resource, node.node)
                if reading is None or capacity <= 0:
                    columns[:, node.row] = -math.inf, 0, 0, 0, 1
                    continue
                age = max(self._source_time - reading.measured_at, 0)
                since = reading.measured_at - _REPORTING_DELAY
                recent = (pod for pod in node.pods if _started_after(pod, since))
                columns[:, node.row] = (
                    self._fetched_at - age + self._args.max_age,
                    reading.mean if reading.is_share else reading.mean / capacity,
                    reading.deviation,
                    sum(self._estimate(pod, resource) for pod in recent),
                    capacity,
                )

    def _reading(self, resource: str, node: Node) -> Reading | None:
        readings = self._readings[resource]
        if reading := readings.get(host_of(node.name)):
            return reading
        if node.name not in self._addresses:
            self._addresses[node.name] = addresses_of(node)
        known = (each for each in self._addresses[node.name] if each in readings)
        # Cloned machines share a host name, which may be what one of them is called.
        own = (each for each in known if self._handle.node(each) is None)
        return next((readings[each] for each in own), None)


def _by_host(readings: Readings) -> Readings:
    """Of a host's usable readings, as from exporters on two ports, the latest."""
    usable = [
        (reading.measured_at, host_of(target), reading)
        for target, reading in readings.items()
        if all(0 <= number < math.inf for number in reading)
    ]
    return {host: reading for _, host, reading in sorted(usable)}


def _is_starting(pod: Pod) -> bool:
    return pod.status.phase == "Pending"


def _started_after(pod: Pod, moment: float) -> bool:
    started = pod.status.start_time
    return _is_starting(pod) or (started is not None and started.timestamp() > moment)


def _name_and_capacity(node: Node) -> tuple[str, int, int]:
    capacity = node.status.allocatable | (node.raw.get("status", {}).get("capacity") or {})
    cpu, memory = (amount_of(each, capacity.get(each, 0)) for each in ("cpu", "memory"))
    return node.name, cpu, memory
