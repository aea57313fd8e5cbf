from collections.abc import Hashable, Iterator
from functools import lru_cache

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
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Rejections,
    Sieve,
    Status,
    is_qualified_name,
    pod_requests,
)
from pyscheduler.plugins.node_resources.findings import shortage
from pyscheduler.plugins.node_resources.resources import is_extended
from pyscheduler.plugins.node_resources.strategies import ScoringStrategy

_TOO_MANY_PODS = Status.unschedulable("Too many pods")
_TOO_SMALL = Status.unresolvable()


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
        return [
            ClusterEvent(PODS, Action.DELETE, sieve=Sieve(_size, self._made_room)),
            ClusterEvent(PODS, Action.UPDATE_POD_SCALE_DOWN, self._gave_back, sieve=Sieve(_size)),
            ClusterEvent(OWN_POD, Action.UPDATE_POD_SCALE_DOWN),
            ClusterEvent(NODES, grows, self._grew_enough, sieve=Sieve(_size, local=True)),
        ]

    def requests(self, pod: Pod) -> Iterator[tuple[str, int]]:
        """The resources that the filter checks, with the amounts that the pod needs."""
        for name, amount in pod.requests.items():
            if amount > 0 and not ("/" in name and self._ignores(name)):
                yield name, amount

    def _ignores(self, resource: str) -> bool:
        return is_extended(resource) and (
            resource in self.args.ignored_resources
            or resource.partition("/")[0] in self.args.ignored_resource_groups
        )

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        yield nodes.requested("pods") >= nodes.allocatable("pods"), _TOO_MANY_PODS
        for name, amount in self.requests(pod):
            allocatable = nodes.allocatable(name)
            short = nodes.requested(name) > allocatable - amount
            if np.count_nonzero(short):
                yield short, _insufficient(name)
                yield allocatable < amount, _TOO_SMALL

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        for name, amount in (("pods", 1), *self.requests(pod)):
            if finding := shortage(pod, node, name, amount):
                yield finding

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        requests = pod.non_zero_requests
        if pod.spec.resources:  # as in kube-scheduler 1.34, scoring overlooks pod-level requests
            requests = pod_requests(pod.spec, pod.status, non_zero=True, pod_level=False)
        return self.args.scoring_strategy.score(requests, nodes)

    def _made_room(self, pod: Pod, deleted: Pod, _new: None) -> bool:
        """Whether the pod now fits that node, or might by preempting."""
        node = self.handle.node(deleted.spec.node_name)
        needs = [("pods", 1), *self.requests(pod)]
        if node is None or any(amount > node.allocatable(name) for name, amount in needs):
            return False
        return all(
            amount <= node.allocatable(name) - node.requested(name) for name, amount in needs
        ) or any(other.priority < pod.priority for other in node.pods)

    def _gave_back(self, pod: Pod, old: Pod, new: Pod) -> bool:
        return any(
            new.requests.get(name, 0) < old.requests.get(name, 0) for name, _ in self.requests(pod)
        )

    def _grew_enough(self, pod: Pod, old: Node | None, new: Node) -> bool:
        needs = [("pods", 1), *self.requests(pod)]
        return all(amount <= new.allocatable.get(name, 0) for name, amount in needs) and (
            old is None
            or any(new.allocatable[name] > old.allocatable.get(name, 0) for name, _ in needs)
        )


def _size(pod: Pod) -> Hashable:
    return pod.priority, *pod.requests.items()


@lru_cache(maxsize=256)
def _insufficient(resource: str) -> Status:
    return Status.unschedulable(f"Insufficient {resource}")
