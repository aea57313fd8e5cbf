"""How many GPUs are free, and how large a request they can serve."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from pyscheduler.framework import Floats, Mask, Node, Nodes
from pyscheduler.plugins.dynamic_resources import DynamicResources
from pyscheduler.plugins.dynamic_resources.free import Cards
from pyscheduler.plugins.fragmentation.names import all_of, find_gpus, listed_on, named_like_gpus

# With less a node is full. It is what scoring assumes of a container that asks for nothing.
_LEAST_ROOM = {"cpu": 100, "memory": 200 * 2**20, "pods": 1}
_TAINTS_FOR_CONDITIONS = "node.kubernetes.io/"


class FreeGpus(msgspec.Struct, rename="camel", frozen=True):
    """Of one resource. The four fields after `free` add up to it."""

    total: int = 0
    free: float = 0.0
    by_largest_request: dict[int, int] = {}
    """A node with 3 free GPUs adds 3 under the key 3."""
    shares_only: float = 0.0
    """What is left of cards that are shared or partitioned."""
    on_full_nodes: float = 0.0
    """Where CPU, memory or pod slots are used up."""
    unavailable: float = 0.0
    """On nodes that are cordoned or not ready, and tainted devices."""
    nodes: int = 0
    """Those that have any of the resource."""
    whole_free_nodes: int = 0
    """Those of them that can take a pod, and have all their GPUs of any resource free."""
    scattered: float = 0.0
    """The free GPUs of the other nodes, but for the unavailable ones."""


class GpusByNode(NamedTuple):
    """All GPU resources together. A card that is partly in use is free by its fraction."""

    total: Floats
    free: Floats


class Census:
    """It reads the cache and the devices as they are, so it follows an open plan."""

    def __init__(self, plugins: Iterable[object]) -> None:
        """Devices are counted if DynamicResources is among the plugins."""
        found = (each.free_devices for each in plugins if isinstance(each, DynamicResources))
        self._devices = next(found, None)

    def by_node(self, nodes: Nodes) -> GpusByNode:
        total, free = np.zeros(len(nodes)), np.zeros(len(nodes))
        for cards in self._cards(nodes, *self._resources(nodes)).values():
            total += cards.total
            free += cards.whole + cards.leftover + cards.tainted
        return GpusByNode(total, free)

    def by_resource(self, nodes: Nodes) -> dict[str, FreeGpus]:
        resources, classes = self._resources(nodes)
        own = self._cards(nodes, resources, classes)
        pooled = self._devices.between_nodes(classes, nodes) if self._devices else {}
        pools = {classes[name]: cards for name, cards in pooled.items()}
        is_open, is_full = are_open(nodes), are_full(nodes)
        is_whole = is_open & ~is_full
        for cards in own.values():
            is_whole &= cards.whole == cards.total
        records = {
            n: _record(own[n], pools.get(n), is_open, is_full, is_whole) for n in sorted(own)
        }
        return {name: each for name, each in records.items() if each.total}

    def _resources(self, nodes: Nodes) -> tuple[list[str], dict[str, str]]:
        served = self._devices.resource_names() if self._devices else {}
        return find_gpus(all_of(listed_on(nodes)), served, _gpus_among)

    def _cards(
        self, nodes: Nodes, resources: Iterable[str], classes: Mapping[str, str]
    ) -> dict[str, Cards]:
        cards, none = dict[str, Cards](), np.zeros(len(nodes))
        for name in resources:
            total = nodes.allocatable(name).astype(float)
            cards[name] = Cards(total, np.maximum(total - nodes.requested(name), 0), none, none)
        if self._devices and classes:
            for class_name, devices in self._devices.on_nodes(classes, nodes).items():
                name = classes[class_name]
                # A node that lists the resource serves it by a device plugin, from the same cards.
                listed = cards.get(name)
                cards[name] = Cards(*np.where(listed.total, listed, devices)) if listed else devices
        return cards


def are_open(nodes: Nodes) -> Mask:
    """Those that are not cordoned, nor tainted for a condition such as not being ready."""
    return nodes.memo(are_open, lambda every: np.array([_is_open(n.node) for n in every], bool))


def are_full(nodes: Nodes) -> Mask:
    is_full = np.zeros(len(nodes), bool)
    for name, least in _LEAST_ROOM.items():
        allocatable = nodes.allocatable(name)
        is_full |= (allocatable - nodes.requested(name) < least) & (allocatable > 0)
    return is_full


def _record(
    own: Cards, pools: Cards | None, is_open: Mask, is_full: Mask, is_whole: Mask
) -> FreeGpus:
    """Each pool of cards that several nodes reach serves requests as a node with room would."""
    has_any, has_room = own.total > 0, is_open & ~is_full
    untainted = own.whole + own.leftover
    on_full_nodes = untainted[is_open & is_full].sum()
    unavailable = untainted[~is_open].sum() + own.tainted.sum()
    total, whole, leftover = own.total.sum(), own.whole[has_room], own.leftover[has_room].sum()
    if pools:
        total, whole = total + pools.total.sum(), np.append(whole, pools.whole)
        leftover, unavailable = leftover + pools.leftover.sum(), unavailable + pools.tainted.sum()
    places = Counter(whole[whole > 0].tolist())
    return FreeGpus(
        int(total),
        _rounded(whole.sum() + leftover + on_full_nodes + unavailable),
        {int(size): int(size) * places[size] for size in sorted(places)},
        _rounded(leftover),
        _rounded(on_full_nodes),
        _rounded(unavailable),
        int(np.count_nonzero(has_any)),
        int(np.count_nonzero(has_any & is_whole)),
        _rounded(untainted[is_open & ~is_whole].sum()),
    )


def _rounded(gpus: float) -> float:
    return round(float(gpus), 4)


def _is_open(node: Node) -> bool:
    return not node.spec.unschedulable and not any(
        taint.key.startswith(_TAINTS_FOR_CONDITIONS) and taint.effect != "PreferNoSchedule"
        for taint in node.spec.taints
    )


@lru_cache(maxsize=8)
def _gpus_among(resources: frozenset[str]) -> frozenset[str]:
    return frozenset(named_like_gpus(resources))
