"""Promise: find the first time at which a workload fits, and hold the room that it will have then.

A plugin says when running pods are expected to end. Counts give the earliest of those times that
could do, which is mostly the answer. Otherwise the later ones are bisected with real plans.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping

import numpy as np

from pyscheduler.engine.actions.awaited import Awaited
from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.engine.actions.limits import over_a_limit
from pyscheduler.engine.plan.plan import Plan
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import Placement, Pod, Pods, Workload

Ends = Mapping[str, float]
"""By UID, in seconds since the epoch."""


def expected_ends(profile: Profile, workload: Workload) -> Ends:
    answers = (hook.ask(workload) for hook in profile.expected_ends)
    return next(filter(None, answers), {})


async def promise(
    plan: Plan,
    wanted: PodsToPlace,
    ends: Ends,
    placements: Callable[[Counts], Iterable[Placement | None]] = lambda _: [None],
) -> bool:
    """False if it could not start even once they all have ended. Otherwise it ends the plan."""
    with plan.profile.room.planning_for_later():
        search = _Search(plan, wanted, ends, placements, await Counts.of(plan, wanted))
        if not await search.place_at_the_earliest():
            return False
    plan.commit_hold(max(ends[victim.uid] for victim in plan.victims))
    return True


class _Search:
    """A step stands for the time at which some pods end."""

    def __init__(
        self,
        plan: Plan,
        wanted: PodsToPlace,
        ends: Ends,
        placements: Callable[[Counts], Iterable[Placement | None]],
        counts: Counts,
    ) -> None:
        self._plan, self._wanted, self._placements, self._counts = plan, wanted, placements, counts
        running = plan.profile.cache.nodes.pods()
        self._pods: list[Pod] = [pod for pod in running if pod.uid in ends]
        self._pods.sort(key=lambda pod: ends[pod.uid])
        _, at_once = np.unique([ends[pod.uid] for pod in self._pods], return_counts=True)
        self._ended = at_once.cumsum()
        """By step, how many of the pods have ended."""
        self._is_over_a_limit = over_a_limit(plan.profile, wanted.workload) is not None

    async def place_at_the_earliest(self) -> bool:
        never = len(self._ended)
        step = await _first(0, never, self._may_fit)
        if step < never and not await self._place(step):
            step = await _first(step + 1, never, self._place)
            if step < never:
                await self._place(step)
        return step < never and bool(self._plan.victims)  # with none, it does not wait for room

    def _ended_by(self, step: int) -> Pods:
        return self._plan.profile.cache.pods(pod.uid for pod in self._pods[: self._ended[step]])

    async def _may_fit(self, step: int) -> bool:
        return not (await self._counts.once_ended(self._plan, self._ended_by(step))).missing()

    async def _place(self, step: int) -> bool:
        plan, ended = self._plan, self._pods[: self._ended[step]]
        await plan.roll_back()
        counts = await self._counts.once_ended(plan, self._ended_by(step))
        placements = list(self._placements(counts))
        awaited = Awaited(plan, self._wanted, ended)
        if placements and self._is_over_a_limit:  # which pods on any node may make up for
            plan.assume_ended(self._wanted.pods, self._ended_by(step))
            plan.evict(ended)
        return await awaited.place(placements)


async def _first(low: int, high: int, holds: Callable[[int], Awaitable[bool]]) -> int:
    """As `bisect`, for a test that awaits. It is `high` if the test holds for none below that."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if await holds(middle) else (middle + 1, high)
    return low
