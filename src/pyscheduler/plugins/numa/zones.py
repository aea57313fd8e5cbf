"""Nodes' NUMA zones as arrays, and the kubelet's admission under single-numa-node."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyscheduler.framework import Ints, Mask
from pyscheduler.plugins.numa.demand import Demand, Part, is_memory
from pyscheduler.plugins.numa.topology import Topology

ABSENT = -1
"""In `Zones.free`: the zone does not have the resource."""
COMBINED_ZONES = 8
"""Distances are kept among this many zones of a node, which is the kubelet's default limit."""
_UNKNOWN_DISTANCE = 255


@dataclass
class Zones:
    """The last axis of each array is the node."""

    count: Ints
    max_count: Ints
    is_enforced: Mask
    has_pod_scope: Mask
    is_unreadable: Mask
    is_reserved: Mask
    distance: Ints
    """From zone to zone. It has no zones unless it was asked for."""
    free: dict[str, Ints]
    """For each resource that is tracked, with a row per zone."""
    depth: int
    """How many such rows."""

    @classmethod
    def empty(cls, nodes: int, depth: int, *, distances: bool = False) -> Self:
        count, max_count = np.zeros(nodes, np.int64), np.ones(nodes, np.int64)
        enforced, pod_scope, unreadable, reserved = np.zeros((4, nodes), bool)
        side = min(depth, COMBINED_ZONES) if distances else 0
        distance = np.zeros((side, side, nodes), np.int64)
        return cls(count, max_count, enforced, pod_scope, unreadable, reserved, distance, {}, depth)

    def track(self, resource: str) -> None:
        """No node has it until that node is written."""
        self.free[resource] = np.full((self.depth, len(self.count)), ABSENT)

    def write(self, column: int, topology: Topology | None) -> None:
        zones = topology.zones if topology else []
        self.count[column] = len(zones)
        self.max_count[column] = topology.max_zones if topology else 1
        self.is_enforced[column] = bool(topology and topology.is_enforced and zones)
        self.has_pod_scope[column] = bool(topology and topology.has_pod_scope)
        self.is_unreadable[column] = bool(topology and topology.problem)
        self.is_reserved[column] = False
        for resource, free in self.free.items():
            free[:, column] = ABSENT
            free[: len(zones), column] = [zone.available.get(resource, ABSENT) for zone in zones]
        near = zones[: len(self.distance)]
        for number, zone in enumerate(near):
            costs = [zone.costs.get(other.name, _UNKNOWN_DISTANCE) for other in near]
            self.distance[number, : len(near), column] = costs

    def select(self, columns: Ints, resources: Iterable[str]) -> "Zones":
        """A copy of some nodes, with only those resources."""
        return Zones(
            self.count[columns],
            self.max_count[columns],
            self.is_enforced[columns],
            self.has_pod_scope[columns],
            self.is_unreadable[columns],
            self.is_reserved[columns],
            self.distance.take(columns, axis=2),
            {
                name: self.free[name].take(columns, axis=1)
                for name in resources
                if name in self.free
            },
            self.depth,
        )

    def by_scope(self, demand: Demand) -> Iterator[tuple[Mask, Sequence[Part]]]:
        """The nodes of each scope that occurs, and the parts that are aligned there."""
        pod_scope = self.has_pod_scope
        for where, parts in ((pod_scope, [demand.whole]), (~pod_scope, demand.containers)):
            if (where & (self.count > 0)).any():
                yield where, parts


def admit(free: dict[str, Ints], parts: Sequence[Part]) -> Iterator[tuple[Part, Mask]]:
    """Give each part the first zone with room, and yield the nodes where there is none.

    Entries of `free` are replaced by what is left. A resource that no zone of a node lists is not
    tied to zones there.
    """
    # CPUs and devices that an init container has left behind tie the next containers to its zone.
    left_behind: dict[str, tuple[Mask, int]] = {}
    for part in parts:
        wanted = {name: amount for name, amount in part.aligned.items() if name in free}
        if not wanted:
            continue
        has_room = np.ones(free[next(iter(wanted))].shape, bool)
        for name, amount in wanted.items():
            enough = free[name] >= amount
            if name in left_behind:
                enough &= left_behind[name][0]
            has_room &= enough | (free[name].max(axis=0) == ABSENT)
        yield part, ~has_room.max(axis=0)

        chosen = has_room & (has_room.cumsum(axis=0) == 1)
        for name, amount in wanted.items():
            zone, spare = left_behind.pop(name, (chosen, 0))
            if part.lasts:
                free[name] = free[name] - amount * (chosen & (free[name] != ABSENT))
            spare = spare - amount if part.lasts else max(spare, amount)
            if spare > 0 and not is_memory(name):
                left_behind[name] = zone, spare
