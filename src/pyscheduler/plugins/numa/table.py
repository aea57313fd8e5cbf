"""What is free in each NUMA zone: the last report, less the pods that it does not show."""

from collections import Counter
from collections.abc import Callable, Collection

import numpy as np

from pyscheduler.framework import Handle, Ints, Node, NodeInfo, Nodes
from pyscheduler.plugins.numa.demand import demand_of, may_need_a_zone
from pyscheduler.plugins.numa.reservations import Reservations, held_by
from pyscheduler.plugins.numa.topology import TOPOLOGIES, Topology
from pyscheduler.plugins.numa.zones import ABSENT, Zones, admit
from pyscheduler.plugins.stale_rows import StaleRows


class ZoneTable:
    def __init__(
        self,
        handle: Handle,
        on_release: Callable[[str], None],
        *,
        foreign_pods: bool,
        distances: bool,
        credits_victims: bool,
    ) -> None:
        self._handle, self._on_release = handle, on_release
        self._distances, self._credits_victims = distances, credits_victims
        self._zones = Zones.empty(0, 1)
        self.version = 0
        """Changes whenever a node's zones may have."""
        self._depths = Counter[int]()
        self._nodes_with: dict[str, set[str]] = {}
        """By resource. One gets a column only once a pod asks for it."""
        self._stale = StaleRows(handle, _name)
        self.reservations = Reservations(handle, self._changed, foreign_pods=foreign_pods)
        # It also tells of the pods that a what-if places, removes and puts back.
        self._pinned = handle.index_pods(
            lambda pod: [True] if may_need_a_zone(pod) else [],
            on_change=lambda pod: self._changed(pod.spec.node_name, False),
        )
        handle.watch(TOPOLOGIES, self._topology_changed)

    def of(self, nodes: Nodes, resources: Collection[str]) -> Zones:
        self._write_stale_rows(resources)
        zones = self._zones.select(nodes.take(np.arange(len(nodes.all))), resources)
        if nodes.is_changed:
            nominated = (pod.spec.node_name for pod in self._handle.nominated_pods(stand_ins=True))
            differs = zones.is_reserved | nodes.named(nominated)
            if (
                self._credits_victims
                and (change := nodes.change_in(self._pinned[True])) is not None
            ):
                differs |= change != 0
            for position in np.flatnonzero(differs & zones.is_enforced).tolist():
                self._write(zones, position, nodes[position])
        return zones

    def of_one(self, node: NodeInfo) -> Zones:
        """With the node's pods as they are given, and no effect on the table."""
        topology = self.reservations.topologies.get(node.name)
        zones = Zones.empty(1, max(len(topology.zones), 1) if topology else 1)
        for name in topology.used if topology else ():
            zones.track(name)
        self._write(zones, 0, node)
        return zones

    def _changed(self, node_name: str, released: bool) -> None:
        self._stale.mark(node_name)
        self.version += 1
        if released:
            self._on_release(node_name)

    def _topology_changed(self, old: Topology | None, new: Topology | None) -> None:
        if new:
            self._depths[len(new.zones)] += 1
            for name in new.used:
                self._nodes_with.setdefault(name, set()).add(new.name)
        if old:
            self._depths -= Counter([len(old.zones)])
            for name in old.used.keys() - (new.used if new else ()):
                self._nodes_with[name].remove(old.name)
                if not self._nodes_with[name]:
                    del self._nodes_with[name]
                    self._zones.free.pop(name, None)

    def _write_stale_rows(self, resources: Collection[str]) -> None:
        count, depth = len(self._handle.nodes), max(self._depths, default=1) or 1
        if count > len(self._zones.count) or depth != self._zones.depth:
            self._zones = Zones.empty(2 * count, depth, distances=self._distances)
            self._stale.mark_all()
        for name in resources:
            if name in self._nodes_with and name not in self._zones.free:
                self._zones.track(name)
                for node_name in self._nodes_with[name]:
                    self._stale.mark(node_name)
        for node, _ in self._stale.take():
            self._write(self._zones, node.row, node)

    def _write(self, zones: Zones, column: int, node: NodeInfo) -> None:
        topology = self.reservations.topologies.get(node.name)
        zones.write(column, topology)
        if topology is None or not topology.zones:
            return
        pods = {pod.uid: pod for pod in node.pods}
        free = {
            name: np.array([[zone.available.get(name, ABSENT)] for zone in topology.zones])
            for name in topology.used
        }
        if self._credits_victims:
            self._credit_victims(free, topology, pods)

        held = self.reservations.on(node.name)
        demands = [each.demand for uid, each in held.items() if uid in pods]
        nominees = self._handle.nominated_pods(node.name, stand_ins=True)
        demands += [demand_of(pod) for pod in nominees if pod.uid in pods]
        for demand in demands:
            left = dict(free)
            parts = [demand.whole] if topology.has_pod_scope else demand.containers
            # One that finds no zone is in the report already, or will be turned away.
            if not any(refused[0] for _, refused in admit(left, parts)):
                free = left
            zones.is_reserved[column] |= not topology.used.keys().isdisjoint(demand.whole.aligned)
        for name, amounts in free.items():
            if name in zones.free:
                zones.free[name][: len(amounts), column] = amounts[:, 0]

    def _credit_victims(
        self, free: dict[str, Ints], topology: Topology, staying: Collection[str]
    ) -> None:
        """A report does not say whose zone is whose, so those who stay may be in any of them."""
        reported = self.reservations.reported(topology.name)
        victims = [pod for pod in reported if pod.uid not in staying]
        total = held_by(reported) if victims else {}
        for name, freed in held_by(victims).items():
            # If more is in use, earlier victims are still in the report: no more should go yet.
            if topology.used.get(name) == total[name]:
                for number, zone in enumerate(topology.zones):
                    free[name][number] += max(zone.used.get(name, 0) - (total[name] - freed), 0)


def _name(node: Node) -> str:
    return node.name
