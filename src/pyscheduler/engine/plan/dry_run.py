"""Finds the victims on many nodes at once, by asking the filters about views without them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pyscheduler.engine.plan.victims import Victims
from pyscheduler.engine.profile.filtering import run_filters
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import CycleState, Ints, Mask, Nodes, Pod, Pods, Verdicts

NO_VICTIMS = "No preemption victims found for incoming pod"


@dataclass(frozen=True)
class VictimsByNode:
    """The pods to evict from some nodes: grouped by node, the most important first."""

    nodes: Nodes
    pods: Pods
    node_of: Ints
    violating: Mask

    def subset(self, which: Mask) -> "VictimsByNode":
        return VictimsByNode(
            self.nodes, self.pods.subset(which), self.node_of[which], self.violating[which]
        )

    def on(self, nodes: Mask) -> "VictimsByNode":
        return self.subset(nodes[self.node_of])

    def at(self, position: int) -> list[Pod]:
        return list(self.pods.subset(self.node_of == position))

    def per_node(self, amounts: Ints | Mask | None = None) -> Ints:
        return np.bincount(self.node_of, amounts, len(self.nodes)).astype(np.int64)

    def costs(self) -> Iterator[tuple[tuple[float, ...], int]]:
        """For each node with victims, how bad evicting them is, and the node's position."""
        positions, first = np.unique(self.node_of, return_index=True)
        priority = self.pods.priority
        columns = (
            self.per_node(self.violating)[positions],
            priority[first],
            self.per_node(priority + 2**31)[positions],  # shifted so that each victim adds to it
            self.per_node()[positions],
            -self.pods.start_time[first],
            self.per_node(~self.pods.leaving)[positions],  # where upstream leaves it to chance
        )
        costs = zip(*(column.tolist() for column in columns), strict=True)
        return zip(costs, positions.tolist(), strict=True)


@dataclass
class DryRun:
    profile: Profile
    state: CycleState
    pod: Pod
    victims: Victims
    reasons: Counter[str] = field(default_factory=Counter)
    """Why nodes were no candidates, with how many."""
    rejectors: set[str] = field(default_factory=set)
    """The plugins that still refused the pod with every possible victim gone."""

    async def hopeful(self, nodes: Nodes, evictable: Pods) -> Mask:
        """The nodes where the pod would fit with every evictable pod gone."""
        emptied = await self._filter(nodes.without_pods(evictable))
        self.reasons += emptied.reasons()
        self.rejectors.update(each.plugin for each in emptied.blamed)
        return emptied.passed

    async def victims_on(self, hopeful: Nodes, evictable: Pods) -> VictimsByNode:
        """`evictable` may also have pods that are on other nodes."""
        node_of = hopeful.positions(evictable)
        pods, node_of = evictable.subset(node_of >= 0), node_of[node_of >= 0]
        by_importance = self.victims.by_importance(pods, node_of)
        pods, node_of = pods.subset(by_importance), node_of[by_importance]
        victims = await self._reprieve(
            VictimsByNode(
                hopeful, pods, node_of, self.victims.policy.budgets.violations(pods, node_of)
            )
        )
        self.reasons[NO_VICTIMS] += int(np.sum(victims.per_node() == 0))
        return victims

    async def _reprieve(self, victims: VictimsByNode) -> VictimsByNode:
        """Put pods back, one per node in each round, and spare those that leave the pod room."""
        node_of = victims.node_of
        # Those whose eviction would break a budget get the first chance.
        in_turn = np.lexsort((~victims.violating, node_of))
        turn = np.empty(len(node_of), np.int64)
        turn[in_turn] = np.arange(len(node_of)) - np.searchsorted(node_of, node_of)
        evicted = np.ones(len(node_of), bool)
        failed = np.zeros(len(victims.nodes), bool)
        for round_ in range(int(turn.max(initial=-1)) + 1):
            (tried,) = (turn == round_).nonzero()
            evicted[tried] = False
            view = victims.nodes.subset(node_of[tried]).without_pods(victims.pods.subset(evicted))
            verdicts = await self._filter(view)
            evicted[tried] = ~verdicts.passed
            for error in verdicts.errors():
                failed[node_of[tried][error.where]] = True
        return victims.subset(evicted).on(~failed)

    async def _filter(self, view: Nodes) -> Verdicts:
        verdicts = Verdicts(view)
        await run_filters(self.profile, self.state, self.pod, verdicts)
        return verdicts
