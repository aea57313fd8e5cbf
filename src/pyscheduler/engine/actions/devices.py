"""Victims for a pod that lacks devices.

A view without a pod still shows its devices as taken, so the dry run cannot find these victims.
Each node is tried in the plan instead, where an eviction does free them.
"""

from collections.abc import Sequence

import numpy as np

from pyscheduler.engine.actions.fewest import fewest
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.candidates import cost_of_all, with_their_gangs
from pyscheduler.engine.plan.plan import Plan
from pyscheduler.engine.plan.victims import Victims
from pyscheduler.framework import CycleState, Nodes, Pod, Pods, Verdicts

_MAX_COMPARED = 4


async def evict_for_devices(
    plan: Plan, victims: Victims, pod: Pod, verdicts: Verdicts
) -> Attempt | None:
    """On the cheapest of the first few nodes where that works."""
    by_node: dict[str, list[Pod]] = {}
    for victim in await _least_first(plan, victims, pod, verdicts):
        by_node.setdefault(victim.spec.node_name, []).append(victim)
    # Where the least important pods are fewest, they are likely the largest.
    in_turn = sorted(by_node.items(), key=lambda each: (each[1][0].priority, len(each[1])))
    found: list[tuple[tuple[float, ...], int, _Node, Sequence[Pod]]] = []
    for name, pods in in_turn:
        node = _Node(plan, victims, pod, name)
        chosen = await node.fewest_of(pods)
        if chosen and (allowed := with_their_gangs(victims, chosen, plan.victims)):
            found.append((cost_of_all(victims, *allowed), len(found), node, chosen))
        if len(found) == _MAX_COMPARED:
            break
    if not found:
        return None
    _, _, node, chosen = min(found)
    return await node.place_instead_of(chosen)


def clearable(plan: Plan, verdicts: Verdicts) -> Nodes:
    """The nodes where the end of some pods might help, counting those that lack devices."""
    hopeful, suppliers = verdicts.resolvable.copy(), {h.plugin for h in plan.profile.assume_ended}
    for plugin, positions, _ in verdicts.blamed:
        hopeful[positions] |= plugin in suppliers
    return verdicts.nodes.subset(hopeful)


async def _least_first(plan: Plan, victims: Victims, pod: Pod, verdicts: Verdicts) -> Pods:
    """The evictable pods of the nodes that would have the devices if they all went."""
    evictable, start = victims.evictable(clearable(plan, verdicts)), plan.checkpoint()
    is_useful = np.zeros(len(evictable), bool)
    if len(evictable) and plan.assume_ended([pod], evictable):
        at_best = await plan.filter(pod, CycleState())
        is_useful = (at_best.passed | at_best.resolvable)[at_best.nodes.positions(evictable)]
    await plan.roll_back(start)
    evictable = evictable.subset(is_useful)
    order = victims.by_importance(evictable, np.zeros(len(evictable), np.int64))
    return evictable.subset(order[::-1])


class _Node:
    def __init__(self, plan: Plan, victims: Victims, pod: Pod, name: str) -> None:
        self._plan, self._victims, self._pod, self._name = plan, victims, pod, name

    async def fewest_of(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        chosen: list[Pod] = []
        for victim in pods:
            if with_their_gangs(self._victims, [*chosen, victim], self._plan.victims):
                chosen.append(victim)
        return await fewest(chosen, self._is_enough)

    async def place_instead_of(self, chosen: Sequence[Pod]) -> Attempt | None:
        plan, workload = self._plan, self._victims.workload
        if (allowed := with_their_gangs(self._victims, chosen, plan.victims)) is None:
            return None
        everyone, broken = allowed
        return await plan.place_instead_of(everyone, self._pod, self._name, workload, broken)

    async def _is_enough(self, chosen: Sequence[Pod]) -> bool:
        start = self._plan.checkpoint()
        placed = await self.place_instead_of(chosen)
        await self._plan.roll_back(start)
        return placed is not None
