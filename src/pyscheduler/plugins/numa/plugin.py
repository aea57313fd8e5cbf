"""NodeResourceTopologyMatch."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, field

from pyscheduler.framework import (
    MAX_NODE_SCORE,
    NODES,
    OWN_POD,
    PODS,
    Action,
    ClusterEvent,
    CycleState,
    Finding,
    Ints,
    Mask,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Sieve,
    Status,
)
from pyscheduler.plugins.numa import findings, strategies
from pyscheduler.plugins.numa.demand import Demand, demand_of, may_need_a_zone
from pyscheduler.plugins.numa.table import ZoneTable
from pyscheduler.plugins.numa.topology import TOPOLOGIES, Topology
from pyscheduler.plugins.numa.zones import Zones, admit

_UNREADABLE = Status.unresolvable("invalid node topology data")
_RESERVED = Status.unresolvable("node(s) had pods that their topology does not show yet")
_RESYNC_PERIOD = 5
# Each takes a pass over all nodes, and no other pod is scheduled meanwhile.
_MAX_CONTAINERS = 256
_TOO_MANY_CONTAINERS = Status.unresolvable(
    f"pyscheduler does not support aligning more than {_MAX_CONTAINERS} containers"
)


class ResourceWeight(PluginArgs):
    name: str
    weight: Annotated[int, Meta(ge=0, le=2**31)] = 1


class ScoringStrategy(PluginArgs):
    type: Literal["LeastAllocated", "MostAllocated", "BalancedAllocation", "LeastNUMANodes"] = (
        "LeastAllocated"
    )
    resources: tuple[ResourceWeight, ...] = ()


class CacheArgs(PluginArgs):
    foreign_pods_detect: Literal["All", "OnlyExclusiveResources", "None"] = "All"
    resync_method: Literal["Autodetect", "All", "OnlyExclusiveResources"] = "Autodetect"
    informer_mode: Literal["Dedicated", "Shared"] = "Dedicated"
    resync_scope: Literal["All", "OnlyResources"] = "All"


class NodeResourceTopologyMatch(Plugin):
    """Keeps a pod off nodes whose kubelet would find no single NUMA zone for it."""

    class Args(PluginArgs):
        scoring_strategy: ScoringStrategy = field(default_factory=ScoringStrategy)
        cache_resync_period_seconds: Annotated[int, Meta(ge=0, le=2**31)] = _RESYNC_PERIOD
        discard_reserved_nodes: bool = False
        cache: CacheArgs = field(default_factory=CacheArgs)
        preemption_mode: Literal["Disabled", "Enabled"] = "Disabled"

    args: Args

    def __init__(self) -> None:
        strategy = self.args.scoring_strategy
        self._weights = {each.name: each.weight or 1 for each in strategy.resources}
        self._blocked: dict[str, tuple[Pod, Demand]] = {}
        """Pods that a reservation may have kept out. Its end is no event, so we wake them."""
        self._asked: tuple[str, int, Zones, dict[Hashable, bool]] | None = None
        """The node that hints last asked about: its name, version, zones and answers by shape."""
        self._table = ZoneTable(
            self.handle,
            lambda node_name: self.handle.submit(lambda: self._wake_for(node_name)),
            foreign_pods=self.args.cache.foreign_pods_detect != "None",
            distances=strategy.type == "LeastNUMANodes",
            credits_victims=self.args.preemption_mode == "Enabled",
        )
        self._reservations = self._table.reservations
        self._reservations.start(self.args.cache_resync_period_seconds or _RESYNC_PERIOD)
        self.handle.watch(PODS, self._forget_if_settled)

    def events(self) -> list[ClusterEvent]:
        return [
            ClusterEvent(
                TOPOLOGIES,
                Action.ALL,
                self._topology_may_help,
                sieve=Sieve(lambda pod: demand_of(pod).shape),
            ),
            ClusterEvent(
                PODS, Action.DELETE, self._departure_may_help, sieve=Sieve(lambda pod: None)
            ),
            ClusterEvent(NODES, Action.ADD),
            # Which way a request changes does not matter: a fraction of a CPU needs no zone.
            ClusterEvent(OWN_POD, Action.UPDATE),
        ]

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        is_needed = may_need_a_zone(pod) and self._reservations.topologies
        if not is_needed:
            return Status.skip()
        containers = len(pod.spec.containers) + len(pod.spec.init_containers)
        return _TOO_MANY_CONTAINERS if containers > _MAX_CONTAINERS else None

    def filter_nodes(
        self, state: CycleState, pod: Pod, nodes: Nodes
    ) -> Iterator[tuple[Mask, Status]]:
        demand = self._demand(state, pod)
        if demand.whole.aligned:
            zones = self._table.of(nodes, demand.whole.aligned)
            for refused, status in self._refusals(zones, demand):
                if (refused & zones.is_reserved).any() and self.handle.pending_pod(pod.uid):
                    self._blocked[pod.uid] = pod, demand
                yield refused, status

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        if not (may_need_a_zone(pod) and (demand := self._demand(state, pod)).is_guaranteed):
            return MAX_NODE_SCORE
        zones = self._table.of(nodes, pod.requests)
        return strategies.score(zones, demand, self.args.scoring_strategy.type, self._weights)

    def reserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        if may_need_a_zone(pod):
            self._reservations.hold(pod, node_name, self._demand(state, pod))
            give_up = partial(self._reservations.give_up, pod, node_name)
            self.handle.on_release(pod, give_up, until_bound=True)

    def post_bind(self, state: CycleState, pod: Pod, node_name: str) -> None:
        self._blocked.pop(pod.uid, None)

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        topology = self._reservations.topologies.get(node.name)
        if topology is not None:
            held = self._reservations.on(node.name)
            unreported = [other for other in node.pods if other.uid in held]
            yield from findings.of(demand_of(pod), topology, self._table.of_one(node), unreported)

    def _demand(self, state: CycleState, pod: Pod) -> Demand:
        if self not in state:
            state[self] = demand_of(pod)
        demand: Demand = state[self]
        return demand

    def _refusals(self, zones: Zones, demand: Demand) -> Iterator[tuple[Mask, Status]]:
        """One reason at most for each node."""
        yield zones.is_unreadable, _UNREADABLE
        left = zones.is_enforced.copy()
        if self.args.discard_reserved_nodes:
            yield left & zones.is_reserved, _RESERVED
            left &= ~zones.is_reserved
        for where, parts in zones.by_scope(demand):
            for part, no_zone in admit(dict(zones.free), parts):
                refused = no_zone & where & left
                left &= ~refused
                yield refused, Status.unschedulable(f"cannot align {part.kind}")

    def _fits(self, node_name: str, demand: Demand) -> bool:
        node, version = self.handle.node(node_name), self._table.version
        if node is None:
            return False
        if self._asked is None or self._asked[:2] != (node_name, version):
            self._asked = node_name, version, self._table.of_one(node), {}
        (_, _, zones, answers), shape = self._asked, demand.shape
        if shape not in answers:
            answers[shape] = not any(mask.any() for mask, _ in self._refusals(zones, demand))
        return answers[shape]

    def _topology_may_help(self, pod: Pod, old: Topology | None, new: Topology | None) -> bool:
        if old and new and old.admits_as(new):
            return False  # if it ends a reservation, `_wake_for` sees to that
        topology = new or old
        return topology is not None and self._fits(topology.name, demand_of(pod))

    def _departure_may_help(self, pod: Pod, old: Pod, new: None) -> bool:
        # Even if its zone is freed only by the next report, preemption may now have a way.
        return may_need_a_zone(old) and old.spec.node_name in self._reservations.topologies

    def _wake_for(self, node_name: str) -> None:
        if pods := [pod for pod, demand in self._blocked.values() if self._fits(node_name, demand)]:
            for pod in pods:
                del self._blocked[pod.uid]
            self.handle.activate(pods)

    def _forget_if_settled(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.spec.node_name):
            self._blocked.pop(old.uid, None)
