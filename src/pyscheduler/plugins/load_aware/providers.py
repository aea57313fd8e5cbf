"""The three sources of measurements. Each raises `ApiError` or `ValueError`."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple
from urllib.parse import urlencode

import msgspec

from pyscheduler.framework import ApiObject, Fields, Handle, Quantity, Resource, amount_of
from pyscheduler.plugins.load_aware.args import LoadArgs

_PROMETHEUS = "http://prometheus-k8s:9090"
_SERIES = {"cpu": "instance:node_cpu:ratio", "memory": "instance:node_memory_utilisation:ratio"}
_WATCHER_TYPES = {"cpu": "CPU", "memory": "Memory"}


class Reading(NamedTuple):
    mean: float
    deviation: float
    measured_at: float
    """In seconds since the epoch, by the source's clock."""
    is_share: bool = True
    """Whether it is a share of the node's capacity, or else an amount."""


Readings = dict[str, Reading]
"""By what the source calls a node: its name or an address, with or without a port."""
Provider = Callable[[], Awaitable[dict[str, Readings]]]
"""Gives readings by resource."""
_Get = Callable[[str], Awaitable[bytes]]


def provider_for(handle: Handle, args: LoadArgs, resources: tuple[str, ...]) -> Provider:
    spec = args.metric_provider
    get = partial(handle.http_get, ca_file=spec.ca_file, insecure=spec.insecure_skip_verify)
    if args.watcher_address:  # the token is the provider's, so it is not sent here
        return partial(_from_watcher, get, args.watcher_address.rstrip("/"), resources)
    if spec.type == "Prometheus":
        address = (spec.address or _PROMETHEUS).rstrip("/")
        authorized = partial(get, token=spec.token.strip())
        return partial(_from_prometheus, authorized, address, args.window, resources)
    return partial(_from_metrics_api, handle, handle.lister(NODE_METRICS), resources)


class NodeMetrics(ApiObject):
    timestamp: datetime | None = None
    usage: dict[str, Quantity] = {}

    def __post_init__(self) -> None:
        for resource, quantity in self.usage.items():
            amount_of(resource, quantity)


NODE_METRICS = Resource(
    "metrics.k8s.io/v1beta1", "NodeMetrics", "nodes", NodeMetrics.from_json, namespaced=False
)


async def _from_metrics_api(
    handle: Handle,
    list_metrics: Callable[[], Awaitable[list[NodeMetrics]]],
    resources: tuple[str, ...],
) -> dict[str, Readings]:
    found: dict[str, Readings] = {resource: {} for resource in resources}
    for each in await list_metrics():
        measured_at = (each.timestamp or handle.clock.now()).timestamp()
        for resource in each.usage.keys() & resources:
            amount = amount_of(resource, each.usage[resource])
            found[resource][each.name] = Reading(amount, 0, measured_at, is_share=False)
    return found


class _Sample(Fields):
    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(Fields):
    result: tuple[_Sample, ...]


class _QueryReply(Fields):
    status: Literal["success"]
    data: _Vector


async def _from_prometheus(
    get: _Get, address: str, window: float, resources: tuple[str, ...]
) -> dict[str, Readings]:
    async def query(expression: str) -> dict[str, float]:
        parameters = urlencode({"query": f"max by (instance) ({expression})"})
        body = await get(f"{address}/api/v1/query?{parameters}")
        return {
            sample.metric.get("instance", ""): float(sample.value[1])
            for sample in msgspec.json.decode(body, type=_QueryReply).data.result
        }

    async def read(series: str) -> Readings:
        span = f"{series}[{window:.0f}s]"
        # An average outlives its exporter by the whole window. The last sample's time tells.
        times, means, deviations = await asyncio.gather(
            query(f"timestamp({series})"),
            query(f"avg_over_time({span})"),
            query(f"stddev_over_time({span})"),
        )
        names = times.keys() & means.keys() & deviations.keys()
        return {name: Reading(means[name], deviations[name], times[name]) for name in names}

    readings = await asyncio.gather(*(read(_SERIES[resource]) for resource in resources))
    return dict(zip(resources, readings, strict=True))


class _Metric(Fields):
    type: str = ""
    operator: str = ""
    value: float = math.nan


class _Host(Fields):
    metrics: tuple[_Metric, ...] | None = None


class _Hosts(Fields):
    by_name: dict[str, _Host] = msgspec.field(name="NodeMetricsMap")


class _Window(Fields):
    end: float


class _WatcherReply(Fields):
    window: _Window
    data: _Hosts


async def _from_watcher(get: _Get, address: str, resources: tuple[str, ...]) -> dict[str, Readings]:
    reply = msgspec.json.decode(await get(f"{address}/watcher"), type=_WatcherReply)
    found: dict[str, Readings] = {resource: {} for resource in resources}
    for name, host in reply.data.by_name.items():
        for resource in resources:
            kind = _WATCHER_TYPES[resource]
            shares = {m.operator: m.value / 100 for m in host.metrics or () if m.type == kind}
            mean = shares.get("AVG", shares.get("Latest", shares.get("")))
            if mean is not None:
                found[resource][name] = Reading(mean, shares.get("STD", 0), reply.window.end)
    return found
