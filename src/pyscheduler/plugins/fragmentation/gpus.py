"""The cluster's kinds of GPU, what each node has free of them, and what a pod asks for."""

from collections.abc import Collection, Iterator
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Categories, Handle, Ints, Nodes, Pod
from pyscheduler.plugins.dynamic_resources import DynamicResources
from pyscheduler.plugins.dynamic_resources.cards import CardsWithRoom
from pyscheduler.plugins.dynamic_resources.extended import CLASS_PREFIX
from pyscheduler.plugins.dynamic_resources.objects import ExactRequest
from pyscheduler.plugins.fragmentation.names import all_of, find_gpus, listed_on, worth_packing
from pyscheduler.plugins.fragmentation.waste import Room

DEVICES = "devices"
"""The kind of all GPUs that DRA serves, since classes overlap. Other kinds are resource names."""


class Ask(NamedTuple):
    """What a pod wants of one kind. Several requests count as that many cards like the first."""

    cards: int
    request: ExactRequest | None = None


class Gpus:
    """Call `look` before reading it."""

    def __init__(self, handle: Handle, named: Collection[str]) -> None:
        self.kinds: tuple[str, ...] = ()
        self._handle = handle
        self._named = named
        self._listed: Categories[frozenset[str]] | None = None
        self._dra: DynamicResources | None = None
        self._served: dict[str, str] = {}
        self._classes: list[str] = []
        self._class_of: dict[str, str] = {}
        """By each resource that GPUs of a class serve."""

    def look(self) -> None:
        plugins = self._handle.plugins_at("filter")  # a reload may have replaced them
        self._dra = next((each for each in plugins if isinstance(each, DynamicResources)), None)
        served = dict(self._dra.free_devices.resource_names()) if self._dra else {}
        listed = listed_on(self._handle.nodes)
        if listed is not self._listed or served != self._served:
            self._listed, self._served = listed, served
            self._name_kinds(all_of(listed))

    def _name_kinds(self, listed: set[str]) -> None:
        by_plugins, classes = find_gpus(
            listed, self._served, lambda names: self._named or worth_packing(names)
        )
        self._classes = sorted(classes)
        self._class_of = {CLASS_PREFIX + name: name for name in classes}
        self._class_of |= {resource: name for name, resource in classes.items()}
        self.kinds = (*by_plugins, DEVICES) if self._classes else tuple(by_plugins)

    def room(self, kind: str, nodes: Nodes) -> Room:
        if kind != DEVICES or self._dra is None:
            total = nodes.allocatable(kind).astype(float)
            whole = np.maximum(total - nodes.requested(kind), 0)
            return Room.on(nodes, total, whole, whole)
        by_class = self._dra.free_devices.on_nodes(self._classes, nodes)
        total, whole, leftover, _ = (
            reduce(add, each) for each in zip(*by_class.values(), strict=True)
        )
        for resource in self._class_of.keys() & self.kinds:
            is_ours = nodes.allocatable(resource) == 0  # else a device plugin serves the same cards
            total, whole, leftover = total * is_ours, whole * is_ours, leftover * is_ours
        return Room.on(nodes, total, whole, whole + leftover)

    def state_of_devices(self) -> list[Ints]:
        """Columns, of which one changes whenever a node's `room` of devices may have."""
        nodes, listed = self._handle.nodes, sorted(self._class_of.keys() & self.kinds)
        assert self._dra is not None
        return [
            self._dra.free_devices.versions(self._classes, nodes),
            *map(nodes.requested, ("cpu", "memory")),
            *map(nodes.allocatable, ("cpu", "memory", *listed)),
        ]

    def asks(self, pod: Pod, *, allocated_too: bool = False) -> dict[str, Ask]:
        """By kind. An extended resource is under both, if devices serve it on some nodes."""
        amounts = pod.requests
        asks = {kind: Ask(amounts[kind]) for kind in self.kinds if amounts.get(kind, 0) > 0}
        requests = [
            ExactRequest(device_class_name=name, count=amounts[resource])
            for resource, name in self._class_of.items()
            if amounts.get(resource, 0) > 0
        ]
        if self._dra and pod.spec.resource_claims:
            claimed = self._dra.shared_cards.requests(pod, allocated_too=allocated_too)
            requests += (each for each in claimed if each.device_class_name in self._classes)
        if requests:
            asks[DEVICES] = Ask(sum(max(each.count, 1) for each in requests), requests[0])
        return asks

    def most_on_a_node(self, kind: str) -> int:
        return int(self.room(kind, self._handle.nodes).total.max(initial=0))

    def least_share(self, ask: Ask) -> float:
        return self._dra.shared_cards.least_share(ask.request) if self._dra and ask.request else 1

    def cards_to_share(self, ask: Ask, nodes: Nodes) -> Iterator[CardsWithRoom]:
        if self._dra and ask.request:
            yield from self._dra.shared_cards.with_room(ask.request, nodes)
