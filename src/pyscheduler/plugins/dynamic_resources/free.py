"""Counts cards and what is free of them, each once, however many classes and partitions it has."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import add
from statistics import fmean
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Floats, Handle, Ints, Nodes
from pyscheduler.plugins.dynamic_resources.allocator import Allocator
from pyscheduler.plugins.dynamic_resources.columns import UNKNOWN, Column
from pyscheduler.plugins.dynamic_resources.devices import CounterSet, Device
from pyscheduler.plugins.dynamic_resources.extended import CLASS_PREFIX, ExtendedResources
from pyscheduler.plugins.dynamic_resources.inventory import Inventory, Site
from pyscheduler.plugins.dynamic_resources.objects import DEVICE_CLASSES
from pyscheduler.plugins.dynamic_resources.selection import Selection
from pyscheduler.plugins.dynamic_resources.shares import Amounts


class Cards(NamedTuple):
    """An entry for each node, or for each set of cards that several nodes reach."""

    total: Floats
    whole: Floats
    """Those that are not in use."""
    leftover: Floats
    """What can still be had of those that are shared or partitioned, in cards."""
    tainted: Floats
    """What would be free but for a taint."""


_TOTAL, _WHOLE, _LEFTOVER, _TAINTED = range(len(Cards._fields))


class FreeDevices:
    """A card is a device, or the counter set that partitions are cut from."""

    def __init__(
        self,
        handle: Handle,
        inventory: Inventory,
        allocator: Allocator,
        extended: ExtendedResources,
    ) -> None:
        self._inventory, self._allocator, self._extended = inventory, allocator, extended
        self._classes = handle.watch(DEVICE_CLASSES)
        self._counts = _Counts(inventory, [])
        self._recounts = 0
        """How often the classes have changed."""

    def resource_names(self) -> Mapping[str, str]:
        """By class, the extended resource that it serves, or else its implicit one."""
        served = {name: resource for resource, name in self._extended.explicit.items()}
        return {name: served.get(name, CLASS_PREFIX + name) for name in self._classes}

    def on_nodes(self, classes: Collection[str], nodes: Nodes) -> dict[str, Cards]:
        """By class, the cards that are each node's own."""
        by_slot = self._by_slot(classes)
        slots = self._inventory.slots(nodes)
        return {name: Cards(*each.take(slots, axis=1)) for name, each in by_slot.items()}

    def versions(self, classes: Collection[str], nodes: Nodes) -> Ints:
        """A node's changes whenever its entries in `on_nodes` may have."""
        self._count_for(classes)
        changed_at = self._inventory.site_changes.changed_at
        return changed_at.take(self._inventory.slots(nodes)) + self._recounts * 2**40

    def between_nodes(self, classes: Collection[str], nodes: Nodes) -> dict[str, Cards]:
        """By class, the cards that are no node's own, as far as any of those nodes reach them."""
        if not (classes and self._inventory.shared_sites):
            return {}
        by_slot = self._by_slot(classes)
        has_cards = np.any([each[_TOTAL] for each in by_slot.values()], axis=0)
        sites = self._inventory.shared(nodes, lambda: has_cards.astype(np.int64))
        slots = [site.slot for site, reached in sites if reached.any()]
        return {name: Cards(*each[:, slots]) for name, each in by_slot.items()}

    def _by_slot(self, classes: Collection[str]) -> dict[str, Floats]:
        names = self._count_for(classes)
        return dict(zip(names, self._counts.read(), strict=True))

    def _count_for(self, classes: Collection[str]) -> list[str]:
        """A card of several classes goes to one that serves a resource, and then to the widest."""
        selections = {name: self._allocator.selection_of(name) for name in classes}
        serving = self._extended.explicit.values()
        names = sorted(
            classes, key=lambda n: (n not in serving, -selections[n].relevant_slots().sum(), n)
        )
        if (in_order := [selections[name] for name in names]) != self._counts.selections:
            self._counts = _Counts(self._inventory, in_order)
            self._recounts += 1
        return names


class _Counts:
    """By selection, field of `Cards` and slot. A site is counted again only after a change."""

    def __init__(self, inventory: Inventory, selections: Sequence[Selection]) -> None:
        self.selections = selections
        self._inventory = inventory
        self._counted = Column(inventory.site_changes, np.int8)
        self._values: Floats = np.zeros((len(selections), len(Cards._fields), 0))

    def read(self) -> Floats:
        counted = self._counted.read()
        if missing := len(counted) - self._values.shape[2]:
            self._values = np.pad(self._values, ((0, 0), (0, 0), (0, missing)))
        stale = np.flatnonzero(counted == UNKNOWN)
        self._values[:, :, stale] = counted[stale] = 0
        matching = sum(each.relevant_slots()[stale] for each in self.selections)
        for slot in stale[np.flatnonzero(matching)].tolist():
            self._count(self._inventory.sites[slot])
        return self._values

    def _count(self, site: Site) -> None:
        counts = [[0.0] * len(Cards._fields) for _ in self.selections]
        for device, state, free in self._cards(site):
            owner = next(n for n, each in enumerate(self.selections) if each.is_selected(device))
            counts[owner][_TOTAL] += 1
            counts[owner][_TAINTED if device.traits.terms.taints else state] += free
        self._values[:, :, site.slot] = counts

    def _cards(self, site: Site) -> Iterator[tuple[Device, int, float]]:
        """For each, the device that stands for it, its state, and how much of it is free."""
        for device in site.devices:
            if not device.consumes and self._is_selected(device):
                yield device, _LEFTOVER if device.in_use else _WHOLE, device.fraction_left
        for card in dict.fromkeys(each for device in site.devices for each, _ in device.consumes):
            sizes = _sizes_of_partitions(card)
            selected = list(filter(self._is_selected, sizes))
            # Partitions may span nodes. The card is counted with the smallest, which does not.
            if selected and min(selected, key=sizes.__getitem__).reach == site.reach:
                used = [each for each in sizes if each.in_use]
                free = sum(sizes[each] * each.fraction_left for each in used)
                if any(each.is_free and not each.in_use for each in selected):
                    free += 1 - sum(map(sizes.__getitem__, used))
                yield max(selected, key=sizes.__getitem__), _LEFTOVER if used else _WHOLE, free

    def _is_selected(self, device: Device) -> bool:
        return any(each.is_selected(device) for each in self.selections)


def _sizes_of_partitions(card: CounterSet) -> dict[Device, float]:
    needs = {device: dict(device.consumes)[card] for device in card.devices}
    whole = card.left
    for device, needed in needs.items():
        if device.in_use:
            whole = tuple(map(add, whole, needed))
    return {device: _size(needed, whole) for device, needed in needs.items()}


@lru_cache(maxsize=1024)
def _size(needed: Amounts, whole: Amounts) -> float:
    """The mean over the counters, since some stand for a single slice of memory."""
    return fmean(_fractions(needed, whole) or [0])


def _fractions(parts: Amounts, wholes: Amounts) -> list[float]:
    return [part / whole for part, whole in zip(parts, wholes, strict=True) if whole]
