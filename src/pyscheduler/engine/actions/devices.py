"""Victims for a pod that lacks devices.

A view without a pod still shows its devices as taken, so the dry run cannot find these victims.
Each node is tried in the plan instead, where an eviction does free them.
"""

from collections.abc import Sequence

import numpy as np

from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.candidates import with_their_gangs
from pyscheduler.engine.plan.plan import Plan
from pyscheduler.engine.plan.victims import Victims
from pyscheduler.framework import Pod, Verdicts


async def evict_for_devices(
    plan: Plan, victims: Victims, pod: Pod, verdicts: Verdicts
) -> Attempt | None:
    """On the first node where that works, beginning with those of the least important pods."""
    hopeful, suppliers = verdicts.resolvable.copy(), {h.plugin for h in plan.profile.assume_ended}
    for plugin, positions, _ in verdicts.blamed:
        hopeful[positions] |= plugin in suppliers
    evictable = victims.evictable(verdicts.nodes.subset(hopeful))
    least_first = victims.by_importance(evictable, np.zeros(len(evictable), np.int64))[::-1]
    by_node: dict[str, list[Pod]] = {}
    for victim in evictable.subset(least_first):
        by_node.setdefault(victim.spec.node_name, []).append(victim)
    for pods in by_node.values():
        if placed := await _clear(plan, victims, pod, pods):
            return placed
    return None


async def _clear(plan: Plan, victims: Victims, pod: Pod, pods: Sequence[Pod]) -> Attempt | None:
    """Take them until it fits, the least important first, and then spare the needless ones."""
    start, node_name = plan.checkpoint(), pods[0].spec.node_name

    async def place_instead_of(chosen: Sequence[Pod]) -> Attempt | None:
        allowed = with_their_gangs(victims, chosen, plan.victims)
        if allowed is None:
            return None
        return await plan.place_instead_of(allowed[0], pod, node_name, victims.workload, allowed[1])

    async def is_enough(chosen: Sequence[Pod]) -> bool:
        placed = await place_instead_of(chosen)
        await plan.roll_back(start)
        return placed is not None

    frees_devices = plan.assume_ended([pod], victims.cache.pods(each.uid for each in pods))
    await plan.roll_back(start)
    chosen: list[Pod] = []
    for victim in pods if frees_devices else ():
        if with_their_gangs(victims, [*chosen, victim], plan.victims):
            chosen.append(victim)
            if await is_enough(chosen):
                break
    else:
        return None
    for victim in reversed(chosen[:-1]):
        if await is_enough(others := [each for each in chosen if each is not victim]):
            chosen = others
    return await place_instead_of(chosen)
