"""Hold: keep room for a gang or a pod that others keep overtaking. No one is evicted for this.

It plans as if some pods had ended. A plugin may say which. Otherwise they are, for a starving
gang, those of at most its priority that have come since its newest member.
"""

import math
from collections.abc import Sequence

import numpy as np

from pyscheduler.engine.actions.fill import PodsToPlace, fill
from pyscheduler.engine.actions.gang_attempt import GangAttempt
from pyscheduler.engine.actions.limits import over_a_limit
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.plan import TIME_LIMIT, Plan, Planner, Refusal
from pyscheduler.engine.profile.filtering import run_filters
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import Nodes, Placement, Pod, Pods, Verdicts, Workload

KEPT = "; nodes are kept for it"


async def hold_for_gang(attempt: GangAttempt, setback: Setback, *, is_starving: bool) -> bool:
    """False if it could not start even once the awaited pods have ended."""
    wanted, nodes = attempt.wanted, attempt.profile.cache.nodes
    pods = _awaited_by_plugins(attempt.profile, wanted.workload)
    if pods is None and is_starving:
        pods = list(_latecomers(attempt))
    elif not pods:
        return False
    with attempt.plan(rehearsal=True) as plan:
        awaited = _Awaited(plan, wanted, pods)
        placements = attempt.placements(await attempt.counts.once_ended(plan, awaited.on(nodes)))

        def distance(placement: Placement) -> tuple[bool, int]:
            """A domain that is being kept stays kept, or the gang would never get one free."""
            is_kept = placement.nodes.take(placements.promised).any()
            return not is_kept, attempt.counts.missing(placement)

        nearest_first = sorted(placements, key=distance)
        setback.missing = min(setback.missing, placements.missing or setback.missing)
        return await awaited.hold(nearest_first)


async def hold_for_pod(planner: Planner, profile: Profile, pod: Pod) -> bool:
    workload = Workload.of(pod)
    if not (pods := _awaited_by_plugins(profile, workload)):
        return False
    wanted = PodsToPlace.alone(workload, profile)
    own = wanted.promised
    with planner.open(profile, rehearsal=True, seconds=TIME_LIMIT, withdraw=own) as plan:
        return await _Awaited(plan, wanted, pods).hold([None])


def _awaited_by_plugins(profile: Profile, workload: Workload) -> list[Pod] | None:
    answers = (hook.ask(workload) for hook in profile.awaited_pods)
    return next((pods for pods in answers if pods is not None), None)


def _latecomers(attempt: GangAttempt) -> Pods:
    members = attempt.wanted.pods
    births = filter(None, (pod.metadata.creation_timestamp for pod in members))
    since = max((birth.timestamp() for birth in births), default=math.inf)
    pods = attempt.profile.cache.nodes.pods(below_priority=members[0].priority + 1)
    siblings = pods.isin([*attempt.members.placed.values(), *members])
    return pods.subset((pods.creation_time > since) & ~siblings)


class _Awaited:
    def __init__(self, plan: Plan, wanted: PodsToPlace, pods: Sequence[Pod]) -> None:
        self._plan = plan
        self._wanted = wanted
        self._pods = pods

    def on(self, nodes: Nodes) -> Pods:
        pods = nodes.pods()
        return pods.subset(pods.isin(self._pods))

    async def hold(self, placements: Sequence[Placement | None]) -> bool:
        """In the first of them where that works."""
        plan, wanted = self._plan, self._wanted
        plan.assume_ended(wanted.pods, self.on(plan.profile.cache.nodes))
        for placement in placements:
            if await fill(plan, wanted, placement, self._make_room) is None:
                if over_a_limit(plan.profile, wanted.workload):
                    return False
                plan.commit_hold()
                return True
        return False

    async def _make_room(self, pod: Pod, refusal: Refusal) -> Attempt | None:
        nodes = refusal.verdicts.nodes.subset(refusal.verdicts.resolvable)
        late = self.on(nodes)
        node_of, emptied = nodes.positions(late), Verdicts(nodes.without_pods(late))
        await run_filters(self._plan.profile, refusal.state, pod, emptied)
        counts = np.bincount(node_of, minlength=len(nodes))
        (hopeful,) = (emptied.passed & (counts > 0)).nonzero()
        if not len(hopeful):
            return None
        # A node that is being kept already stays kept, or the gang would never get one free.
        is_kept = nodes.named(self._wanted.promised.values())[hopeful]
        best = hopeful[np.lexsort((counts[hopeful], ~is_kept))[0]]
        there = list(late.subset(node_of == best))
        return await self._plan.place_instead_of(
            there, pod, nodes[best].name, self._wanted.workload
        )
