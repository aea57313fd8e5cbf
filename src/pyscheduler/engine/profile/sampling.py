"""percentageOfNodesToScore: when a search may stop early, and in which order it visits nodes."""

from dataclasses import dataclass

import numpy as np

from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import Ints, Node, Nodes, Pod, Verdicts
from pyscheduler.model.node import REGION_LABEL, ZONE_LABEL

_MIN_NODES_TO_FIND = 100


def nodes_to_find(percentage: int, node_count: int) -> int:
    if node_count < _MIN_NODES_TO_FIND:
        return node_count
    percentage = percentage or max(5, 50 - node_count // 125)
    return max(_MIN_NODES_TO_FIND, node_count * percentage // 100)


@dataclass
class Search:
    """A search of the whole cluster that stops once `wanted` nodes have passed."""

    profile: Profile
    wanted: int

    @staticmethod
    def plan(profile: Profile, pod: Pod, verdicts: Verdicts, *, per_node: bool) -> "Search | None":
        """None if all nodes are to be considered, the default when that costs nothing."""
        percentage = profile.spec.percentage_of_nodes_to_score
        extended = profile.extenders.judge_nodes_for(pod)
        if not (profile.scorers or extended):
            return Search(profile, 1)
        if not (percentage or per_node or extended):
            return None
        return Search(profile, nodes_to_find(percentage, int(verdicts.passed.sum())))

    def order_of(self, verdicts: Verdicts) -> Ints:
        """The nodes that have passed so far, from where the last search stopped."""
        order = verdicts.nodes.memo("zone order", _zone_order)
        start = self.profile.next_start % len(order)
        order = np.concatenate((order[start:], order[:start]))
        return order[verdicts.passed[order]]

    def keep_first(self, verdicts: Verdicts) -> None:
        self.stop_after(verdicts, self.order_of(verdicts), self.wanted)

    def stop_after(self, verdicts: Verdicts, candidates: Ints, visited: int) -> None:
        if visited < len(candidates):
            verdicts.passed[candidates[visited:]] = False
            order = verdicts.nodes.memo("zone order", _zone_order)
            self.profile.next_start = int(np.argmax(order == candidates[visited]))


def _zone_order(nodes: Nodes) -> Ints:
    """One node of each zone in turn, so that any stretch of the order covers all zones."""
    zones = nodes.categories("zone", _zone_of).codes
    by_zone = np.argsort(zones, kind="stable")
    sorted_zones = zones[by_zone]
    rank_in_zone = np.arange(len(zones)) - np.searchsorted(sorted_zones, sorted_zones)
    return by_zone[np.argsort(rank_in_zone, kind="stable")]


def _zone_of(node: Node) -> tuple[str | None, str | None]:
    return node.labels.get(REGION_LABEL), node.labels.get(ZONE_LABEL)
