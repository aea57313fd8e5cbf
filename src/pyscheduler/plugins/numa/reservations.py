"""Pods that hold room in NUMA zones which their node's topology does not show yet."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from pyscheduler.framework import PODS, Handle, Ledger, Pod
from pyscheduler.plugins.numa.demand import Demand, demand_of, may_need_a_zone
from pyscheduler.plugins.numa.topology import TOPOLOGIES, Topology, fingerprint

# A report that arrives this long after a pod has started was taken after it started.
_REPORT_TRANSIT = 10.0
# Twice the period of common exporters. One that sees no change writes nothing.
_REPORT_PERIOD = 120.0


class Reservation(NamedTuple):
    demand: Demand
    started_at: float | None = None
    """When the pod was seen to have been admitted by its kubelet, on the monotonic clock."""
    zones_changed: bool = False
    """Since it was bound."""


Held = Mapping[str, Reservation]
"""By UID, in the order of placement."""
_NONE: Held = {}


class Reservations:
    """`on_change(node_name, released)` says that a node's zones are to be worked out again."""

    def __init__(
        self, handle: Handle, on_change: Callable[[str, bool], None], *, foreign_pods: bool
    ) -> None:
        self._handle, self._on_change, self._foreign_pods = handle, on_change, foreign_pods
        self._by_node: Ledger[str, Held] = handle.ledger("by node")
        self._node_of: Ledger[str, str] = handle.ledger("node by pod")
        self._bound: dict[str, dict[str, Pod]] = {}
        self._awaited: set[str] = set()
        """The nodes with a started pod that a resync, with no other change, may find reported."""

    def start(self, resync_period: float) -> None:
        self.topologies = self._handle.watch(TOPOLOGIES)
        self._handle.ledger("by node", self._held_changed)
        self._handle.watch(TOPOLOGIES, self._topology_changed)
        self._handle.watch(PODS, self._pod_changed)
        self._handle.spawn(self._keep_resyncing(resync_period))

    def on(self, node_name: str) -> Held:
        return self._by_node.get(node_name, _NONE)

    def reported(self, node_name: str) -> list[Pod]:
        """The node's pods that its topology is taken to include."""
        held = self.on(node_name)
        return [pod for uid, pod in self._bound.get(node_name, {}).items() if uid not in held]

    def hold(self, pod: Pod, node_name: str, demand: Demand) -> None:
        if demand.whole.aligned:
            self._release(pod.uid)
            self._node_of[pod.uid] = node_name
            self._by_node[node_name] = {**self.on(node_name), pod.uid: Reservation(demand)}

    def give_up(self, pod: Pod, node_name: str) -> None:
        """Unless it has been bound there all the same."""
        if self._node_of.get(pod.uid) == node_name and pod.uid not in self._bound.get(
            node_name, ()
        ):
            self._release(pod.uid)

    def _release(self, uid: str) -> None:
        if node_name := self._node_of.pop(uid, None):
            if rest := {key: each for key, each in self.on(node_name).items() if key != uid}:
                self._by_node[node_name] = rest
            else:
                del self._by_node[node_name]

    def _amend(self, node_name: str, changes: Held) -> None:
        if changes:
            self._by_node[node_name] = {**self.on(node_name), **changes}

    def _held_changed(self, node_name: str, old: Held | None, new: Held | None) -> None:
        """Whichever profile's instance made the change, and as a what-if takes one back."""
        ended = (old or _NONE).keys() - (new or _NONE).keys()
        self._on_change(node_name, not ended.isdisjoint(self._bound.get(node_name, ())))
        if self._started(node_name):
            self._awaited.add(node_name)
        else:
            self._awaited.discard(node_name)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or old.spec.node_name != new.spec.node_name):
            if new is None or self._node_of.get(old.uid) != new.spec.node_name:
                self._release(old.uid)
            if node_name := old.spec.node_name:
                del self._bound[node_name][old.uid]
                if not self._bound[node_name]:
                    del self._bound[node_name]
                self._settle(node_name, by_amounts=False)
        if new is None or not (node_name := new.spec.node_name):
            return
        is_new = new.uid not in self._bound.setdefault(node_name, {})
        self._bound[node_name][new.uid] = new
        if is_new and new.uid not in self._node_of and self._may_be_unreported(new):
            self.hold(new, node_name, demand_of(new))
        held = self.on(node_name).get(new.uid)
        if held and held.started_at is None and _has_started(new):
            now = self._handle.clock.monotonic()
            # Of a pod that is first seen running, as after a restart, we may have missed reports.
            started = Reservation(held.demand, now, held.zones_changed or old is None)
            self._amend(node_name, {new.uid: started})
        if is_new or held or (node_name in self._by_node and self._started(node_name)):
            # While pods are being listed, some that explain the amounts are still to come.
            self._settle(node_name, by_amounts=old is not None)

    def _may_be_unreported(self, pod: Pod) -> bool:
        if _has_started(pod):
            started, now = pod.status.start_time, self._handle.clock.now()
            if started is None or abs(now.timestamp() - started.timestamp()) > _REPORT_PERIOD:
                return False
        return self._foreign_pods and may_need_a_zone(pod)

    def _topology_changed(self, old: Topology | None, new: Topology | None) -> None:
        topology = new or old
        assert topology is not None
        name, bound = topology.name, self._bound.get(topology.name, {})
        if old and new and not new.problem:
            if old.zones != new.zones:
                held = self.on(name).items()
                self._amend(
                    name, {u: r._replace(zones_changed=True) for u, r in held if u in bound}
                )
            if old.zones != new.zones or old.fingerprint != new.fingerprint:
                for uid in self._started(name, _REPORT_TRANSIT):
                    self._release(uid)
        self._settle(name, by_amounts=old is not None)
        self._on_change(name, False)

    async def _keep_resyncing(self, period: float) -> None:
        while True:
            await asyncio.sleep(period)
            self._handle.submit(self._resync)

    def _resync(self) -> None:
        for node_name in list(self._awaited):
            # Time cannot help once all are overdue, as they stay where an exporter is down.
            is_last = self._started(node_name) == self._started(node_name, _REPORT_PERIOD)
            self._settle(node_name, by_amounts=True)
            if is_last:
                self._awaited.discard(node_name)

    def _settle(self, node_name: str, *, by_amounts: bool) -> None:
        if node_name in self._by_node:
            for uid in self._accounted_for(node_name, by_amounts):
                self._release(uid)
            if self._started(node_name):
                self._awaited.add(node_name)

    def _accounted_for(self, node_name: str, by_amounts: bool) -> list[str]:
        topology, held = self.topologies.get(node_name), self.on(node_name)
        overdue = self._started(node_name, _REPORT_PERIOD)
        if topology is None:
            return overdue
        bound, started = self._bound.get(node_name, {}), self._started(node_name)
        if topology.fingerprint:
            for uids in ([uid for uid in held if uid in bound], started):
                pods = [*self.reported(node_name), *(bound[u] for u in uids if u in bound)]
                if uids and _is_signed_for(topology, pods):
                    return uids
        due = [
            u
            for u in started
            if u in overdue or (held[u].zones_changed and not topology.fingerprint)
        ]
        if not (by_amounts and due) or topology.problem:
            return []
        total = held_by(self.reported(node_name))
        for count, uid in enumerate(due):
            lasting = held[uid].demand.lasting
            total += lasting
            if any(total[name] > topology.used[name] for name in topology.used.keys() & lasting):
                return due[:count]
        return due

    def _started(self, node_name: str, seconds_ago: float = 0.0) -> list[str]:
        latest = self._handle.clock.monotonic() - seconds_ago
        held = self.on(node_name).items()
        return [uid for uid, r in held if r.started_at is not None and r.started_at <= latest]


def held_by(pods: Iterable[Pod]) -> Counter[str]:
    return sum((demand_of(pod).lasting for pod in filter(may_need_a_zone, pods)), Counter())


def _has_started(pod: Pod) -> bool:
    return pod.status.start_time is not None or pod.status.phase == "Running"


def _is_signed_for(topology: Topology, pods: list[Pod]) -> bool:
    """An exporter signs either all pods, or those that have something to themselves."""

    def is_exclusive(pod: Pod) -> bool:
        return any("/" not in name or name in topology.used for name in held_by([pod]))

    signed = topology.fingerprint
    return signed == fingerprint(pods) or signed == fingerprint(filter(is_exclusive, pods))
