"""Hold: keep room for a gang that younger pods keep overtaking. No one is evicted for this.

It plans as if no pod of at most the gang's priority had come since its newest member.
"""

import math

import numpy as np

from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import fill
from pyscheduler.engine.actions.gang_attempt import GangAttempt
from pyscheduler.engine.actions.limits import over_a_limit
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.plan import Plan, Refusal
from pyscheduler.engine.profile.filtering import run_filters
from pyscheduler.framework import Nodes, Placement, Pod, Pods, Verdicts


async def hold_room(attempt: GangAttempt, setback: Setback) -> bool:
    """False if the gang could not start even without the latecomers."""
    wanted = attempt.wanted
    with attempt.plan(rehearsal=True) as plan:
        latecomers = _Latecomers(plan, attempt)
        at_best = await _counts_without(plan, attempt, latecomers.on(plan.profile.cache.nodes))
        placements = attempt.placements(at_best)

        def distance(placement: Placement) -> tuple[bool, int]:
            """A domain that is being kept stays kept, or the gang would never get one free."""
            is_kept = placement.nodes.take(placements.promised).any()
            return not is_kept, attempt.counts.missing(placement)

        nearest_first = sorted(placements, key=distance)
        setback.missing = min(setback.missing, placements.missing or setback.missing)
        for placement in nearest_first:
            if await fill(plan, wanted, placement, latecomers.make_room) is None:
                if over_a_limit(plan.profile, wanted.workload):
                    return False
                plan.commit_hold()
                return True
    return False


async def _counts_without(plan: Plan, attempt: GangAttempt, latecomers: Pods) -> Counts:
    """No eviction frees a bound pod's devices, but they do come back when it ends."""
    counts, before = attempt.counts, plan.checkpoint()
    for hook in plan.profile.assume_ended:
        hook.ask(attempt.wanted.pods, latecomers)
    if plan.checkpoint() != before:  # the filters may now pass nodes that were ruled out
        counts = await Counts.of(plan, attempt.wanted)
    return counts.without(latecomers)


class _Latecomers:
    def __init__(self, plan: Plan, attempt: GangAttempt) -> None:
        self._plan = plan
        self._wanted = wanted = attempt.wanted
        self._siblings = [*attempt.members.placed.values(), *wanted.pods]
        births = filter(None, (pod.metadata.creation_timestamp for pod in wanted.pods))
        self._since = max((birth.timestamp() for birth in births), default=math.inf)

    def on(self, nodes: Nodes) -> Pods:
        pods = nodes.pods(below_priority=self._wanted.pods[0].priority + 1)
        return pods.subset((pods.creation_time > self._since) & ~pods.isin(self._siblings))

    async def make_room(self, pod: Pod, refusal: Refusal) -> Attempt | None:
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
