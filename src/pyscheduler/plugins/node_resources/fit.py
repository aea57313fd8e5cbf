from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from pyscheduler.framework import (
    NODES,
    OWN_POD,
    PODS,
    Action,
    ArgsError,
    ClusterEvent,
    CycleState,
    Finding,
    Ints,
    Mask,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Rejections,
    Reuse,
    Sieve,
    Status,
    brief_cache,
    is_qualified_name,
    pod_requests,
)
from pyscheduler.plugins.node_resources import room
from pyscheduler.plugins.node_resources.findings import shortage
from pyscheduler.plugins.node_resources.resources import is_extended
from pyscheduler.plugins.node_resources.strategies import ScoringStrategy

_TOO_MANY_PODS = Status.unschedulable("Too many pods")
_TOO_SMALL = Status.unresolvable()
_MANY_RESOURCES = 16
_KEPT_NEEDS = 16384


class NodeResourcesFit(Plugin):
    """Filters out nodes that lack room, and scores the rest by how full they would be."""

    class Args(PluginArgs):
        scoring_strategy: ScoringStrategy = ScoringStrategy(type="LeastAllocated")
        ignored_resources: tuple[str, ...] = ()
        ignored_resource_groups: tuple[str, ...] = ()

        def __post_init__(self) -> None:
            for index, name in enumerate(self.ignored_resources):
                if not is_qualified_name(name):
                    raise ArgsError(f"ignoredResources[{index}]", "must be a resource's name")
            for index, group in enumerate(self.ignored_resource_groups):
                if "/" in group or not is_qualified_name(group):
                    raise ArgsError(
                        f"ignoredResourceGroups[{index}]", "must be the part of a name before '/'"
                    )

    args: Args
    idle_points = ("preFilter", "preScore")

    def events(self) -> list[ClusterEvent]:
        grows = Action.ADD | Action.UPDATE_NODE_ALLOCATABLE
        roughly = Sieve(room.rough_size, self._has_about_enough_room)
        freed = Sieve(room.size, self._made_room, local=True, after=roughly)
        return [
            ClusterEvent(PODS, Action.DELETE, sieve=freed),
            ClusterEvent(PODS, Action.UPDATE_POD_SCALE_DOWN, self._gave_back, sieve=freed),
            ClusterEvent(OWN_POD, Action.UPDATE_POD_SCALE_DOWN),
            ClusterEvent(NODES, grows, self._grew_enough, sieve=Sieve(room.size, local=True)),
        ]

    def requests(self, pod: Pod) -> Iterator[tuple[str, int]]:
        """The resources that the filter checks, with the amounts that the pod needs."""
        for name, amount in pod.requests.items():
            if amount > 0 and not ("/" in name and self._ignores(name)):
                yield name, amount

    def counted_requests(self, pod: Pod) -> room.Needs | None:
        has_own_filter = type(self).filter_nodes is not NodeResourcesFit.filter_nodes
        return None if has_own_filter else self._needs(pod)  # a subclass's may overcommit

    def _ignores(self, resource: str) -> bool:
        return is_extended(resource) and (
            resource in self.args.ignored_resources
            or resource.partition("/")[0] in self.args.ignored_resource_groups
        )

    def _is_supplied(self, resource: str) -> bool:
        """If so, another plugin judges it on the nodes that have none."""
        return "/" in resource and resource in self.handle.supplied_resources

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        yield nodes.requested("pods") >= nodes.allocatable("pods"), _TOO_MANY_PODS
        if len(pod.requests) > _MANY_RESOURCES:
            yield from self._shortages_together(pod, nodes)
            return
        for name, amount in self.requests(pod):
            allocatable = nodes.allocatable(name)
            short = nodes.requested(name) > allocatable - amount
            if np.count_nonzero(short):
                if self._is_supplied(name):
                    short &= allocatable > 0
                yield short, _insufficient(name)
                yield short & (allocatable < amount), _TOO_SMALL

    def _shortages_together(self, pod: Pod, nodes: Nodes) -> Rejections:
        """One mask for all the resources that the same nodes lack, since there may be thousands."""
        reasons: dict[bytes, list[str]] = {}
        too_small: Mask = np.zeros(len(nodes), bool)
        for name, amount in self.requests(pod):
            allocatable = nodes.allocatable(name)
            short = nodes.requested(name) > allocatable - amount
            if self._is_supplied(name):
                short &= allocatable > 0
            reasons.setdefault(short.tobytes(), []).append(f"Insufficient {name}")
            too_small |= short & (allocatable < amount)
        for mask, texts in reasons.items():
            yield np.frombuffer(mask, bool), Status.unschedulable(*texts)
        yield too_small, _TOO_SMALL

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        for name, amount in self._needs_on(node.node, pod).items():
            if finding := shortage(pod, node, name, amount):
                yield finding

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        return self.args.scoring_strategy.score(self.handle, _scored_requests(pod), nodes)

    def reuse_for_replicas(self, pod: Pod) -> Reuse | None:
        if any(map(self._is_supplied, pod.requests)):
            return None
        score = self.args.scoring_strategy.formula(_scored_requests(pod))
        return Reuse(partial(room.fits, self._needs(pod)), score)

    @brief_cache(_KEPT_NEEDS)
    def _needs(self, pod: Pod, rounded_down: bool = False) -> room.Needs:
        needs = dict([("pods", 1), *self.requests(pod)])
        return room.rounded_down(needs) if rounded_down else needs

    def _needs_on(self, node: Node, pod: Pod, rounded_down: bool = False) -> room.Needs:
        """Without those that another plugin judges on that node."""
        needs = self._needs(pod, rounded_down)
        # An intersection goes through the smaller side, and a pod may name thousands of resources.
        served = needs.keys() & self.handle.supplied_resources.keys()
        supplied = {name for name in served if "/" in name and not node.allocatable.get(name)}
        return {n: needs[n] for n in needs if n not in supplied} if supplied else needs

    def _has_about_enough_room(self, pod: Pod, old: Pod, _new: Pod | None) -> bool:
        if (node := self.handle.node(old.spec.node_name)) is None:
            return False
        needs = self._needs_on(node.node, pod, rounded_down=True)
        return room.fits(needs, node) or room.fits_by_preempting(pod, needs, node)

    def _made_room(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        """Whether the pod now fits that node, or is nearer to fitting it by preempting."""
        if (node := self.handle.node(old.spec.node_name)) is None:
            return False
        needs = self._needs_on(node.node, pod)
        if room.fits(needs, node):
            return True
        # One of lower priority could have been a victim, unless a budget or a quota protected it.
        return room.fits_by_preempting(pod, needs, node) and (
            old.priority >= pod.priority or room.was_in_the_way(self.handle, needs, node, old, new)
        )

    def _gave_back(self, pod: Pod, old: Pod, new: Pod) -> bool:
        shared = self._needs(pod).keys() & old.requests.keys()
        return any(new.requests.get(name, 0) < old.requests[name] for name in shared)

    def _grew_enough(self, pod: Pod, old: Node | None, new: Node) -> bool:
        needs = self._needs_on(new, pod)
        return all(amount <= new.allocatable.get(name, 0) for name, amount in needs.items()) and (
            old is None
            or bool(self._needs_on(old, pod).keys() - needs.keys())  # its device plugin has gone
            or any(new.allocatable[name] > old.allocatable.get(name, 0) for name in needs)
        )


def _scored_requests(pod: Pod) -> dict[str, int]:
    if pod.spec.resources:  # as in kube-scheduler, scoring overlooks pod-level requests
        return pod_requests(pod.spec, pod.status, non_zero=True, pod_level=False)
    return pod.non_zero_requests


@lru_cache(maxsize=256)
def _insufficient(resource: str) -> Status:
    return Status.unschedulable(f"Insufficient {resource}")
