"""Finds a node for the replacement of a pod that a plan has removed. A stand-in plays its part."""

from collections.abc import Callable

from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.plan import Plan
from pyscheduler.framework import MOVED_FROM, CycleState, Mask, Nodes, Pod

NOWHERE = "no other node would take its replacement"

Choose = Callable[[Pod, Nodes], Nodes]
"""Narrows the nodes that a stand-in fits. The profile's scores decide among those that are left."""


async def destinations(plan: Plan, pod: Pod, is_open: Mask) -> Nodes:
    """Those that pass every filter. A pod never goes back to the node that it was moved from."""
    nodes = plan.profile.cache.nodes
    verdicts = await plan.filter(pod.stand_in(), CycleState())
    its_own = nodes.named([pod.spec.node_name, pod.annotations.get(MOVED_FROM, "")])
    return nodes.subset(verdicts.passed & is_open & ~its_own)


async def relocate(plan: Plan, pod: Pod, is_open: Mask, choose: Choose) -> str:
    """The node that its stand-in has been placed on, if there is one."""
    stand_in, nodes = pod.stand_in(), await destinations(plan, pod, is_open)
    placed = await plan.place(stand_in, choose(stand_in, nodes)) if len(nodes) else None
    return placed.node_name if isinstance(placed, Attempt) else ""


def tightest(pod: Pod, nodes: Nodes) -> Nodes:
    """By extended resources. Whatever the profile prefers, a move is to leave large holes whole."""
    for name in (name for name, amount in pod.requests.items() if amount and "/" in name):
        free = nodes.allocatable(name) - nodes.requested(name)
        if (is_listed := nodes.allocatable(name) > 0).any():
            nodes = nodes.subset(is_listed & (free == free[is_listed].min()))
    return nodes
