"""Promise: find the first time at which a workload fits, and hold the room that it will have then.

A plugin says when running pods are expected to end. Counts give the earliest of those times that
could do, which is mostly the answer. Otherwise the later ones are bisected with real plans.
"""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence

import numpy as np

from pyscheduler.engine.actions.awaited import Awaited
from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.engine.actions.limits import over_a_limit
from pyscheduler.engine.plan.plan import Plan
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import Outlook, Placement, Pod, Workload

_RELEASE_SECONDS = 10.0
"""Allowed for the devices of pods that have just gone to come back."""


def outlook_for(profile: Profile, workload: Workload) -> Outlook | None:
    answers = (hook.ask(workload) for hook in profile.expected_ends)
    return next(filter(None, answers), None)


async def promise(
    plan: Plan,
    wanted: PodsToPlace,
    outlook: Outlook,
    placements: Callable[[Counts], Iterable[Placement | None]] = lambda _: [None],
) -> bool:
    """False if it could not start even once they all have ended. Otherwise it ends the plan."""
    with plan.profile.room.asking(is_for_later=True):
        search = _Search(plan, wanted, placements, await Counts.of(plan, wanted))
        start = await search.place_at_the_earliest(outlook)
    if start is not None:
        plan.commit_hold(start)
    return start is not None


class _Search:
    def __init__(
        self,
        plan: Plan,
        wanted: PodsToPlace,
        placements: Callable[[Counts], Iterable[Placement | None]],
        counts: Counts,
    ) -> None:
        self._plan, self._wanted, self._placements, self._counts = plan, wanted, placements, counts
        self._is_over_a_limit = over_a_limit(plan.profile, wanted.workload) is not None

    async def place_at_the_earliest(self, outlook: Outlook) -> float | None:
        if self._plan.assume_released(self._wanted.pods) and await self._place([]):
            return self._plan.now + _RELEASE_SECONDS
        await self._plan.roll_back()
        running = self._plan.profile.cache.nodes.pods()
        pods = list(running)
        stated = np.array([outlook.ends.get(pod.uid, math.inf) for pod in pods])
        end_of = np.where(running.isin(outlook.evictable), -math.inf, stated)

        async def may_fit(time: float) -> bool:
            counts = await self._counts.once_ended(self._plan, running.subset(end_of <= time))
            return not counts.missing()

        async def place(time: float) -> bool:
            return await self._place([pods[each] for each in (end_of <= time).nonzero()[0]])

        if outlook.evictable and await may_fit(-math.inf):
            end_of = stated  # preemption has just failed, so they are not evictable after all
        times = np.unique(end_of[np.isfinite(end_of)]).tolist()
        step = await _first(times, 0, may_fit)
        if step < len(times) and not await place(times[step]):
            step = await _first(times, step + 1, place)
            if step < len(times):
                await place(times[step])
        return times[step] if step < len(times) else None

    async def _place(self, ended: Sequence[Pod]) -> bool:
        """False too if it gains nothing by their end, since it then waits for something else."""
        plan, cache = self._plan, self._plan.profile.cache
        await plan.roll_back()
        has_released = plan.assume_released(self._wanted.pods)
        awaited = Awaited(plan, self._wanted, ended)
        counts = await self._counts.once_ended(plan, awaited.on(cache.nodes))
        placements = list(self._placements(counts))
        if placements and self._is_over_a_limit:  # which pods on any node may make up for
            plan.assume_ended(self._wanted.pods, awaited.on(cache.nodes))
            plan.evict(ended)
        return await awaited.place(placements, self._counts) and (awaited.is_needed or has_released)


async def _first(
    times: Sequence[float], low: int, holds: Callable[[float], Awaitable[bool]]
) -> int:
    """As `bisect`, for a test that awaits. It is past the end if the test holds for none."""
    high = len(times)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if await holds(times[middle]) else (middle + 1, high)
    return low
