"""Hold: keep room for a gang or a pod that others keep overtaking. No one is evicted for this.

It plans as if some pods had ended. If a plugin knows when they will, the hold is a promise. A
plugin may also just say which. Otherwise they are, for a starving gang, those of at most its
priority that have come since its newest member.
"""

import math
from collections.abc import Sequence
from functools import partial

from pyscheduler.engine.actions.awaited import Awaited
from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.engine.actions.gang_attempt import GangAttempt
from pyscheduler.engine.actions.promise import outlook_for, promise
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.plan.plan import TIME_LIMIT, Planner
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import Placement, Pod, Pods, Workload

KEPT = "; nodes are kept for it"


async def hold_for_gang(attempt: GangAttempt, setback: Setback, *, is_starving: bool) -> bool:
    """False if it could not start even once the awaited pods have ended."""
    wanted, nodes = attempt.wanted, attempt.profile.cache.nodes
    if outlook := outlook_for(attempt.profile, wanted.workload):
        with attempt.plan(rehearsal=True) as plan:
            if await promise(plan, wanted, outlook, partial(_nearest_first, attempt, setback)):
                return True
    pods = _awaited_by_plugins(attempt.profile, wanted.workload)
    if pods is None and is_starving:
        pods = list(_latecomers(attempt))
    elif not pods:
        return False
    with attempt.plan(rehearsal=True) as plan:
        awaited = Awaited(plan, wanted, pods)
        counts = await attempt.counts.once_ended(plan, awaited.on(nodes))
        if fits := await awaited.place(_nearest_first(attempt, setback, counts), attempt.counts):
            plan.commit_hold()
        return fits


async def hold_for_pod(planner: Planner, profile: Profile, pod: Pod) -> bool:
    workload = Workload.of(pod)
    wanted = PodsToPlace.alone(workload, profile)
    rehearsal = partial(
        planner.open, profile, rehearsal=True, seconds=TIME_LIMIT, withdraw=wanted.promised
    )
    if outlook := outlook_for(profile, workload):
        with rehearsal() as plan:
            if await promise(plan, wanted, outlook):
                return True
    if not (pods := _awaited_by_plugins(profile, workload)):
        return False
    with rehearsal() as plan:
        if fits := await Awaited(plan, wanted, pods).place([None]):
            plan.commit_hold()
        return fits


def _nearest_first(attempt: GangAttempt, setback: Setback, counts: Counts) -> Sequence[Placement]:
    placements = attempt.placements(counts)

    def distance(placement: Placement) -> tuple[bool, int]:
        """A domain that is being kept stays kept, or the gang would never get one free."""
        is_kept = placement.nodes.take(placements.promised).any()
        return not is_kept, attempt.counts.missing(placement)

    nearest_first = sorted(placements, key=distance)
    setback.missing = min(setback.missing, placements.missing or setback.missing)
    return nearest_first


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
