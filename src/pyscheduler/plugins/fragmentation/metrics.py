"""Gauges of the free GPUs, which only the leader exports."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from itertools import islice

from pyscheduler.framework import Handle
from pyscheduler.plugins.fragmentation.census import Census, FreeGpus

_PREFIX = "scheduler_fragmentation_"
_BY_RESOURCE = {
    "gpus": ("total", "All GPUs, with each card counted once."),
    "scattered_gpus": ("scattered", "Free GPUs on nodes that are in use."),
    "nodes": ("nodes", "Nodes that have GPUs."),
    "whole_free_nodes": ("whole_free_nodes", "Nodes that take pods, and whose GPUs are all free."),
}
_BY_REQUEST = "Free GPUs, by the largest request that they can serve."
_PERIOD = 5.0
_MAX_RESOURCES = 16
_EXACT_SIZES = 16


class FragmentationMetrics:
    """Make it in a plugin's `__init__`. Nothing is counted before the first scrape.

    So a simulation or a replay, which no one scrapes, pays nothing.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._is_scraped = asyncio.Event()
        self._gpus: Mapping[str, FreeGpus] = {}
        """A scrape reads it from its own thread, so it is replaced and never changed."""
        handle.spawn_on_leader(self._export)

    async def _export(self) -> None:
        gauge, loop = self._handle.metrics.read_on_scrape, asyncio.get_running_loop()
        with ExitStack() as stack:
            for name, (field, text) in _BY_RESOURCE.items():
                read = partial(self._by_resource, field)
                stack.enter_context(gauge(_PREFIX + name, text, ["resource"], read))
            labels, free = ["resource", "largest_request"], partial(self._by_request, loop)
            stack.enter_context(gauge(f"{_PREFIX}free_gpus", _BY_REQUEST, labels, free))
            await self._is_scraped.wait()
            while True:
                self._handle.submit(self._count)  # between cycles, when no plan is open
                await asyncio.sleep(_PERIOD)

    def _count(self) -> None:
        census = Census(self._handle.plugins_at("filter"))
        self._gpus = dict(islice(census.by_resource(self._handle.nodes).items(), _MAX_RESOURCES))

    def _by_resource(self, field: str) -> dict[tuple[str, ...], float]:
        return {(name,): getattr(each, field) for name, each in self._gpus.items()}

    def _by_request(self, loop: asyncio.AbstractEventLoop) -> dict[tuple[str, ...], float]:
        loop.call_soon_threadsafe(self._is_scraped.set)
        return {
            (name, request): free
            for name, each in self._gpus.items()
            for request, free in _by_largest_request(each).items()
        }


def _by_largest_request(gpus: FreeGpus) -> dict[str, float]:
    """Large ones are rounded down to a power of two, since time slicing can make hundreds."""
    sizes = Counter[str]()
    for size, free in gpus.by_largest_request.items():
        sizes[str(size if size <= _EXACT_SIZES else 2 ** (size.bit_length() - 1))] += free
    return {
        **sizes,
        "share": gpus.shares_only,
        "full_node": gpus.on_full_nodes,
        "unavailable": gpus.unavailable,
    }
