"""Where the cluster's devices are, which are taken, and figures about them that stay current."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from weakref import WeakSet

import numpy as np

from pyscheduler.framework import Handle, Ints, Mask, NodeInfo, Nodes, NodeSelector
from pyscheduler.plugins.dynamic_resources.devices import Device, Reach, devices_of
from pyscheduler.plugins.dynamic_resources.objects import (
    RESOURCE_SLICES,
    Allocation,
    DeviceId,
    ResourceSlice,
)

_PoolId = tuple[str, str]


@dataclass(eq=False, slots=True)
class Site:
    """The devices that have one reach."""

    slot: int
    devices: list[Device] = field(default_factory=list)


class Inventory:
    def __init__(self, handle: Handle) -> None:
        self.taken = Counter[DeviceId]()
        self.sites = [Site(0)]
        """By slot. The first stays empty, and stands for the nodes with no devices of their own."""
        self.columns = WeakSet[Column]()
        self._local: dict[Reach, Site] = {}
        self._shared: dict[Reach, Site] = {}
        self._vacant: list[Site] = []
        self._layout = 0
        self._slices: dict[_PoolId, dict[str, ResourceSlice]] = {}
        self._pools: dict[_PoolId, list[Device]] = {}
        self._site_of: dict[DeviceId, Site] = {}
        handle.watch(RESOURCE_SLICES, self._slice_changed)

    def replace(self, old: Allocation | None, new: Allocation | None) -> None:
        """Free the devices of one allocation, and take those of another."""
        for allocation, change in ((old, -1), (new, +1)):
            for device in allocation.taken if allocation else ():
                self.taken[device] += change
                if not self.taken[device]:
                    del self.taken[device]
                if site := self._site_of.get(device):
                    self._touch(site)

    def slots(self, nodes: Nodes) -> Ints:
        """For each node, the slot of its own devices."""

        def look_up(nodes: Nodes) -> Ints:
            sites = (self._local.get(node.name, self.sites[0]) for node in nodes)
            return np.fromiter((site.slot for site in sites), np.int64, len(nodes))

        return nodes.memo((self, self._layout), look_up)

    def shared(self, nodes: Nodes) -> Iterator[tuple[Site, Mask]]:
        """The sites that are not one node's own, each with the nodes that reach it."""
        for reach, site in self._shared.items():
            if isinstance(reach, NodeSelector):
                yield site, nodes.matching(reach)
            else:
                yield site, np.ones(len(nodes), bool)

    def devices_at(self, node: NodeInfo, cluster: Nodes) -> list[Device]:
        """Its own come first, which leaves the shared ones for nodes that have none."""
        devices = list(self._local.get(node.name, self.sites[0]).devices)
        for site, reached in self.shared(cluster):
            if reached[node.row]:
                devices += site.devices
        return devices

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old:
            del self._slices[_pool_of(old)][old.name]
        if new:
            self._slices.setdefault(_pool_of(new), {})[new.name] = new
        for pool in {_pool_of(each) for each in (old, new) if each}:
            self._restock(pool)

    def _restock(self, pool: _PoolId) -> None:
        old, new = self._pools.pop(pool, []), list(devices_of(self._slices[pool].values()))
        if self._slices[pool]:
            self._pools[pool] = new
        else:
            del self._slices[pool]
        for device in old:
            self._site_of.pop(device.id, None)
        for reach in dict.fromkeys(device.reach for device in (*old, *new)):
            added = [device for device in new if device.reach == reach]
            site = self._stock(reach, pool, added)
            self._site_of.update((device.id, site) for device in added)

    def _stock(self, reach: Reach, pool: _PoolId, devices: Iterable[Device]) -> Site:
        sites = self._local if isinstance(reach, str) else self._shared
        site = sites.get(reach)
        if site is None:
            if not self._vacant:
                self.sites.append(Site(len(self.sites)))
                self._vacant.append(self.sites[-1])
            site = sites[reach] = self._vacant.pop()
            self._layout += 1
        others = [device for device in site.devices if device.id[:2] != pool]
        site.devices = sorted([*others, *devices], key=lambda device: device.id[:2])
        if not site.devices:
            self._vacant.append(sites.pop(reach))
            self._layout += 1
        self._touch(site)
        return site

    def _touch(self, site: Site) -> None:
        for column in self.columns:
            column.stale.add(site)


class Column:
    """Some integers for each site. They are worked out again only for sites that have changed."""

    def __init__(self, inventory: Inventory, width: int) -> None:
        self.stale = set(inventory.sites)
        self._inventory = inventory
        self._values: Ints = np.zeros((width, 0), np.int64)
        inventory.columns.add(self)

    def read(self, compute: Callable[[list[Device]], Sequence[int]]) -> Ints:
        """A row for each integer, indexed by slot. `compute` must always be the same."""
        if (lacking := len(self._inventory.sites) - self._values.shape[1]) > 0:
            self._values = np.pad(self._values, ((0, 0), (0, lacking)))
        for site in self.stale:
            self._values[:, site.slot] = compute(site.devices)
        self.stale.clear()
        return self._values


def _pool_of(resource_slice: ResourceSlice) -> _PoolId:
    return resource_slice.spec.driver, resource_slice.spec.pool.name
