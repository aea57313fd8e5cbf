"""The plan of a preemption: who must go for these pods to fit. Nothing here evicts anyone."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace, fill
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.candidates import (
    Candidate,
    everyone,
    find_candidates,
    overdraws_a_budget,
)
from pyscheduler.engine.plan.dry_run import DryRun
from pyscheduler.engine.plan.plan import Plan, Refusal
from pyscheduler.engine.plan.victims import Victims
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import (
    NO_PREEMPTION,
    Excess,
    Placement,
    Pod,
    PostFilterResult,
    Status,
    Workload,
)

MAY_PREEMPT = "PreemptLowerPriority"


class Outcome(NamedTuple):
    nodes: dict[Pod, str]
    victims: Sequence[Pod]
    broken: Sequence[Sequence[Pod]] = ()
    """The gangs that are among the victims, whole."""
    note: str = ""


@dataclass
class Rehearsal:
    plan: Plan
    wanted: PodsToPlace
    victims: Victims
    counts: Counts | None = None
    why_not: Status | None = None
    _rejectors: set[str] = field(default_factory=set)
    _broken: list[Sequence[Pod]] = field(default_factory=list)
    _in_hand: dict[Hashable, list[Candidate]] = field(default_factory=dict)
    """By shape of pod, the other candidates of the last search that are as good as the best."""

    async def run(self, placement: Placement | None) -> Outcome | Setback:
        start = self.plan.checkpoint()
        outcome = await self._plan(placement)
        if isinstance(outcome, Setback) or not outcome.broken:
            return outcome
        # A broken gang frees more than was asked for, which may spare the lesser victims.
        top = max(gang[0].priority for gang in outcome.broken)
        doomed = [gang for gang in outcome.broken if gang[0].priority == top]
        if sum(map(len, doomed)) == len(outcome.victims):
            return outcome
        await self.plan.roll_back(start)
        for gang in doomed:
            self._evict(gang, [gang])
        leaner = await self._plan(placement)
        is_better = isinstance(leaner, Outcome) and len(leaner.victims) < len(outcome.victims)
        return leaner if is_better else outcome

    async def _plan(self, placement: Placement | None) -> Outcome | Setback:
        plan, workload = self.plan, self.wanted.workload
        start = plan.checkpoint()
        self._in_hand.clear()
        setback = self._beyond_reach() or await fill(plan, self.wanted, placement, self._make_room)
        if setback is None:
            workload.requests = {**workload.requests, **workload.placed}
        while setback is None and (excess := first_excess(plan.profile, workload)):
            if not self._make_up_for(excess[1]):
                setback = over_a_limit(workload, *excess)
        if setback:
            await plan.roll_back(start)
            for pod in list(setback.rejectors):
                setback.blame(pod, self._rejectors)
            return setback
        evicted = {victim.uid for victim in plan.victims}
        broken = {
            frozenset(pod.uid for pod in gang): gang
            for gang in self._broken
            if all(pod.uid in evicted for pod in gang)
        }
        nodes = {attempt.pod: attempt.node_name for attempt in plan.placed}
        return Outcome(nodes, list(plan.victims), list(broken.values()))

    # Room on a node.

    async def _make_room(self, pod: Pod, refusal: Refusal) -> Attempt | None:
        if NO_PREEMPTION in refusal.state or pod.spec.preemption_policy != MAY_PREEMPT:
            return None
        in_hand = self._in_hand.setdefault(tuple(pod.requests.items()), [])
        while in_hand:
            if attempt := await self._take(pod, in_hand.pop(), is_fresh=False):
                return attempt
        dry_run = DryRun(self.plan.profile, refusal.state, pod, self.victims)
        found = await find_candidates(dry_run, refusal.verdicts, self.plan.victims)
        if isinstance(found, PostFilterResult):
            self.why_not = found.status
            self._rejectors |= found.rejectors
            return None
        found.sort(key=self._ranking(), reverse=True)
        while found:
            best = found.pop()
            if attempt := await self._take(pod, best, is_fresh=True):
                if not best.broken:
                    in_hand += [each for each in found if each.cost[:3] == best.cost[:3]]
                return attempt
        return None

    def _ranking(self) -> Callable[[Candidate], tuple[float, ...]]:
        """Of gangs that are equally dear, the one whose room goes furthest, so that few break."""
        counts = self.counts

        def rank(candidate: Candidate) -> tuple[float, ...]:
            missing = 0
            if counts and candidate.broken:
                lost = self.victims.cache.pods(pod.uid for pod in everyone(candidate))
                missing = max(counts.without(lost).missing() - len(self.plan.placed), 0)
            return *candidate.cost[:3], missing, *candidate.cost[3:]

        return rank

    async def _take(self, pod: Pod, candidate: Candidate, *, is_fresh: bool) -> Attempt | None:
        plan, nodes = self.plan, self.victims.cache.nodes
        there, pods = nodes.subset(nodes.named([candidate.node_name])), everyone(candidate)
        if not is_fresh:  # earlier victims may have used up a surplus, a budget or spare members
            if not set(self.victims.evictable(there)).issuperset(pods):
                return None
            if self.victims.broken_by(pods) != [] or overdraws_a_budget(
                self.victims, pods, plan.victims
            ):
                return None
        before = plan.checkpoint()
        self._evict(pods, candidate.broken)
        result = await plan.place(pod, there, self.wanted.workload)
        if isinstance(result, Attempt):
            return result
        await plan.roll_back(before)
        return None

    def _evict(self, pods: Sequence[Pod], broken: Sequence[Sequence[Pod]]) -> None:
        self._broken += broken
        for victim in list(self.victims.cache.pods(pod.uid for pod in pods)):
            self.plan.evict(victim)

    # Room under a limit, which victims on any node can make.

    def _beyond_reach(self) -> Setback | None:
        workload = self.wanted.workload
        if excess := first_excess(self.plan.profile, workload):
            resource, amount = excess[1].resource, excess[1].amount
            if sum(pod.requests[resource] for pod in self._least_first(excess[1])) < amount:
                return over_a_limit(workload, *excess)
        return None

    def _make_up_for(self, excess: Excess) -> bool:
        """Evict some, and say whether there were any."""
        chosen, lacking, victims = list[Pod](), excess.amount, self.victims
        for pod in self._least_first(excess):
            broken = victims.broken_by([*chosen, pod])
            members = [member for gang in broken or () for member in gang]
            pods = list({each.uid: each for each in (*chosen, pod, *members)}.values())
            if broken is None or overdraws_a_budget(victims, pods, self.plan.victims):
                self._rejectors.add(victims.policy.plugin)
                continue
            if broken:
                self._evict(pods, broken)
                return True
            chosen, lacking = pods, lacking - pod.requests[excess.resource]
            if lacking <= 0:
                break
        for pod in reversed(chosen.copy()):  # a large one may have made small ones needless
            if lacking + pod.requests[excess.resource] <= 0:
                lacking += pod.requests[excess.resource]
                chosen.remove(pod)
        self._evict(chosen, ())
        return bool(chosen)

    def _least_first(self, excess: Excess) -> list[Pod]:
        if self.wanted.workload.pod.spec.preemption_policy != MAY_PREEMPT:
            return []
        pods = self.victims.evictable(self.victims.cache.nodes, together=True)
        pods = pods.subset(pods.isin(excess.among) & (pods.requests(excess.resource) > 0))
        order = self.victims.by_importance(pods, np.zeros(len(pods), np.int64))
        return list(pods.subset(order[::-1]))


def first_excess(profile: Profile, workload: Workload) -> tuple[str, Excess] | None:
    """With the plugin whose limit it is."""
    excesses = ((hook.plugin, each) for hook in profile.limits for each in hook.ask(workload))
    return next(excesses, None)


def over_a_limit(workload: Workload, plugin: str, excess: Excess) -> Setback:
    return Setback(excess.message, {workload.pod: frozenset([plugin])}, excess.condition_reason)
