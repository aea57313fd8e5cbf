"""Where the cluster's devices are, and which are taken."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from pyscheduler.framework import Behaviour, Handle, Ints, Mask, NodeInfo, Nodes, NodeSelector
from pyscheduler.plugins.dynamic_resources.columns import Changes
from pyscheduler.plugins.dynamic_resources.devices import Device, Reach
from pyscheduler.plugins.dynamic_resources.objects import (
    RESOURCE_SLICES,
    Allocation,
    DeviceId,
    ResourceSlice,
    TaintSelector,
)
from pyscheduler.plugins.dynamic_resources.pools import devices_of
from pyscheduler.plugins.dynamic_resources.table import DeviceTable
from pyscheduler.plugins.dynamic_resources.taint_rules import TaintRules
from pyscheduler.plugins.dynamic_resources.usage import Usage

_PoolId = tuple[str, str]


@dataclass(eq=False, slots=True)
class Site:
    """The devices that have one reach."""

    slot: int
    reach: Reach = None
    devices: list[Device] = field(default_factory=list)
    rows: Ints = field(default_factory=lambda: np.zeros(0, np.int64))


class Inventory:
    """Call `restock` before reading it."""

    def __init__(self, handle: Handle) -> None:
        self.kubernetes_version = handle.kubernetes_version
        self.table = DeviceTable(self.kubernetes_version.has(Behaviour.COMPLETE_POOLS_ONLY))
        self.version = 0
        """Changes with the slices, and with their taints."""
        self.sites = [Site(0)]
        """By slot. The first stays empty, and stands for the nodes with no devices of their own."""
        self.site_changes = Changes()
        self.site_changes.touch(0)
        self.devices: dict[DeviceId, Device] = {}
        self.local_sites: dict[Reach, Site] = {}
        self.shared_sites: dict[Reach, Site] = {}
        self._handle = handle
        self._shared_slots: Ints = np.zeros(0, np.int64)
        self._vacant: list[Site] = []
        self._layout = 0
        self._slices: dict[_PoolId, dict[str, ResourceSlice]] = {}
        self._pools: dict[_PoolId, list[Device]] = {}
        self._changed_pools: dict[_PoolId, None] = {}
        self._usage = Usage()
        handle.watch(RESOURCE_SLICES, self._slice_changed)
        self._taint_rules = TaintRules(handle, self._taints_changed)

    def replace(self, old: Allocation | None, new: Allocation | None) -> None:
        """Free the devices of one allocation, and take those of another."""
        for allocation, sign in ((old, -1), (new, +1)):
            for result in allocation.taken if allocation else ():
                if self._usage.count(result, sign) and (
                    device := self.devices.get(result.device_id)
                ):
                    self._apply_usage(device)

    def slots(self, nodes: Nodes) -> Ints:
        """For each node, the slot of its own devices."""

        def look_up(nodes: Nodes) -> Ints:
            sites = (self.local_sites.get(node.name, self.sites[0]) for node in nodes)
            return np.fromiter((site.slot for site in sites), np.int64, len(nodes))

        return nodes.memo((self, self._layout), look_up)

    def shared(self, nodes: Nodes, wanted: Callable[[], Ints]) -> Iterator[tuple[Site, Mask]]:
        """The sites that are not one node's own, each with the nodes that reach it.

        Only those for whose slots `wanted()` is not zero, since another driver may have thousands.
        """
        if not self.shared_sites:
            return
        for slot in self._shared_slots[wanted()[self._shared_slots] != 0].tolist():
            site = self.sites[slot]
            if isinstance(site.reach, NodeSelector):
                yield site, nodes.matching(site.reach)
            else:
                yield site, np.ones(len(nodes), bool)

    def sites_at(self, node: NodeInfo, cluster: Nodes, wanted: Callable[[], Ints]) -> list[Site]:
        """Its own comes first, which leaves the shared ones for nodes that have none."""
        shared = (site for site, reached in self.shared(cluster, wanted) if reached[node.row])
        return [self.local_sites.get(node.name, self.sites[0]), *shared]

    def restock(self) -> None:
        """A pool is read once for a whole run of changes to its slices, as when they are listed."""
        if self._changed_pools:
            for pool in self._changed_pools:
                self._restock(pool)
            self._changed_pools.clear()
            self._shared_slots = np.array([each.slot for each in self.shared_sites.values()], int)
            self.version += 1

    def _apply_usage(self, device: Device) -> None:
        for each in self._usage.apply_to(device):
            self.site_changes.touch(self.table.slot.item(each.row))
            self.table.update(each)

    def _mark_changed(self, pools: Iterable[_PoolId]) -> None:
        was_stocked = not self._changed_pools
        self._changed_pools.update(dict.fromkeys(pools))
        if was_stocked and self._changed_pools:
            self._handle.submit(self.restock)

    def _taints_changed(self, selector: TaintSelector) -> None:
        self._mark_changed(
            (driver, pool)
            for driver, pool in self._slices
            if selector.pool in ("", pool)
            and selector.driver in ("", driver)
            and (not selector.device or (driver, pool, selector.device) in self.devices)
        )

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old and new and old.spec == new.spec:
            return
        if old:
            del self._slices[_pool_of(old)][old.name]
        if new:
            self._slices.setdefault(_pool_of(new), {})[new.name] = new
        self._mark_changed(_pool_of(each) for each in (old, new) if each)

    def _restock(self, pool: _PoolId) -> None:
        old = self._pools.pop(pool, [])
        new = devices_of(self._slices[pool].values(), self._taint_rules.taints_of)
        if self._slices[pool]:
            self._pools[pool] = new
        else:
            del self._slices[pool]
        earlier = {each.id: each for each in old if self.devices.pop(each.id, None)}
        by_reach = defaultdict[Reach, list[Device]](list, {each.reach: [] for each in old})
        for device in new:
            by_reach[device.reach].append(device)
        for reach, devices in by_reach.items():
            site = self._stock(reach, pool, devices)
            for device in devices:
                self.table.add(device, site.slot, earlier.pop(device.id, None))
                self.devices[device.id] = device
            site.rows = np.array([device.row for device in site.devices], np.int64)
        rows = {device.row for device in new}
        for device in old:
            if device.row not in rows:
                self.table.remove(device)
        for device in new:
            if device.id in self._usage:
                self._apply_usage(device)

    def _stock(self, reach: Reach, pool: _PoolId, devices: list[Device]) -> Site:
        sites = self.local_sites if isinstance(reach, str) else self.shared_sites
        site = sites.get(reach)
        if site is None:
            if not self._vacant:
                self.sites.append(Site(len(self.sites)))
                self._vacant.append(self.sites[-1])
            site = sites[reach] = self._vacant.pop()
            site.reach = reach
            self._layout += 1
        others = [device for device in site.devices if device.id[:2] != pool]
        site.devices = sorted([*others, *devices], key=lambda device: device.rank)
        if not site.devices:
            self._vacant.append(sites.pop(reach))
            self._layout += 1
        self.site_changes.touch(site.slot)
        return site


def _pool_of(resource_slice: ResourceSlice) -> _PoolId:
    return resource_slice.spec.driver, resource_slice.spec.pool.name
