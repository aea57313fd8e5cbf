"""Preempt and reclaim: evict so that a whole gang can start. Only the policy differs.

`fill` places each member in turn in a rehearsal. Where one does not fit, the victims of the
cheapest node are taken out of the plan, and at the end so is whoever a quota still demands. If
all that works, the plan is committed: its victims are evicted and the members are nominated.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from time import perf_counter

from pyscheduler.cache import Cache
from pyscheduler.engine.actions import limits
from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.devices import evict_for_devices
from pyscheduler.engine.actions.eviction_estimate import cheapest_first
from pyscheduler.engine.actions.fill import PodsToPlace, fill
from pyscheduler.engine.actions.gang_attempt import GangAttempt, Preempted
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.candidates import (
    Candidate,
    cost_of_all,
    find_candidates,
    overdraws_a_budget,
)
from pyscheduler.engine.plan.dry_run import DryRun
from pyscheduler.engine.plan.evictor import Evictor
from pyscheduler.engine.plan.min_resources import MinResources
from pyscheduler.engine.plan.plan import Plan, Refusal
from pyscheduler.engine.plan.restraint import Restraint
from pyscheduler.engine.plan.victims import MAY_PREEMPT, Victims
from pyscheduler.engine.profile.hooks import Hook
from pyscheduler.engine.profile.policies import Guard
from pyscheduler.engine.profile.profile import VictimPolicy
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.framework import (
    NO_PREEMPTION,
    Code,
    Placement,
    Pod,
    PostFilterResult,
    Status,
    Workload,
)
from pyscheduler.queue import QueuedGang, QueuedPod
from pyscheduler.telemetry.metrics import Metrics

# How many placements are rehearsed to compare their real costs, and with how many members in all.
_MAX_COMPARED, _MEMBERS_COMPARED = 8, 256


@dataclass
class Preemption:
    cache: Cache
    gangs: Gangs
    evictor: Evictor
    restraint: Restraint
    min_resources: MinResources
    metrics: Metrics
    guards: Sequence[Guard] = ()
    vetoes: Sequence[Hook[bool]] = ()

    async def for_gang(self, attempt: GangAttempt, setback: Setback) -> Preempted | None:
        """The evictions that will make room for it. If there are none, `setback` learns why."""
        if objection := self.restraint.objection(attempt.entry):
            setback.message += f"; preemption is {objection}"
            return None
        if setback.is_transient or not attempt.profile.gang_victim_policies:
            return None
        code, started = Code.ERROR, perf_counter()
        try:
            with attempt.profile.room.asking(is_search=True):
                preempted = await self._by_any_policy(attempt, setback)
            code = Code.SUCCESS if preempted else Code.UNSCHEDULABLE
            return preempted
        finally:
            self.count_search(attempt.entry, code, started)

    def count_search(self, entry: QueuedPod, code: Code, started: float) -> None:
        took = perf_counter() - started
        self.metrics.victim_search_duration[entry.entity_type, code].observe(took)
        if isinstance(entry, QueuedGang):
            self.metrics.gang_preemptions[code].inc()

    async def _by_any_policy(self, attempt: GangAttempt, setback: Setback) -> Preempted | None:
        for policy in attempt.profile.gang_victim_policies:
            victims = self.victims(attempt.wanted.workload, policy)
            for _ in victims.rounds():
                with attempt.plan(rehearsal=True) as plan:
                    if await self._find_victims(plan, attempt, victims, setback):
                        preempted = Preempted(plan.nodes, list(plan.victims), victims.note)
                        plan.commit_evictions(attempt.entry, victims)
                        return preempted
            setback.blame(attempt.wanted.pods[0], victims.plugins)
            setback.message += f". {victims.note}" if victims.note else ""
        return None

    def victims(self, workload: Workload, policy: VictimPolicy) -> Victims:
        return Victims(
            workload, policy, self.guards, self.vetoes, self.cache, self.gangs, self.evictor
        )

    async def _find_victims(
        self, plan: Plan, attempt: GangAttempt, victims: Victims, setback: Setback
    ) -> bool:
        """In the placement where that costs least. Counts rule out those where it cannot help."""
        evictable = victims.evictable(self.cache.nodes)
        at_best, for_devices = attempt.counts.without(evictable), victims.policy.rules.for_devices
        if for_devices:
            at_best = await attempt.counts.once_ended(plan, evictable)
        offered = attempt.placements(at_best)
        placements = list(offered)
        setback.missing = min(setback.missing, offered.missing)
        if not (evictable or (for_devices and attempt.wanted.promised)):
            return False
        search = VictimSearch(plan, attempt.wanted, victims, attempt.counts)
        order = cheapest_first(placements, attempt.counts, victims, evictable)
        to_compare = min(_MAX_COMPARED, _MEMBERS_COMPARED // attempt.wanted.quorum.missing)
        if min(len(order), to_compare) > 1:
            costs: dict[int, tuple[float, ...]] = {}
            for position in order:
                if await self._clear(search, placements[position], setback):
                    chosen, broken = plan.victims.copy(), plan.broken.copy()
                    await plan.roll_back()
                    costs[position] = cost_of_all(victims, chosen, broken)
                if len(costs) == to_compare:
                    break
            order = sorted(costs, key=lambda position: (costs[position], position))
        for position in order:
            if await self._clear(search, placements[position], setback):
                return True
        return False

    async def _clear(self, search: "VictimSearch", placement: Placement, setback: Setback) -> bool:
        """If that fails, the plan is as it was."""
        plan, workload = search.plan, search.victims.workload
        if failure := await search.run(placement):
            setback.also_blame(failure)
        elif search.has_made_room and not limits.lacks_min_resources(
            plan.profile, self.min_resources, workload
        ):
            return True
        await plan.roll_back()
        return False

    def earlier_victims_are_leaving(self, attempt: GangAttempt) -> bool:
        """And whether the room that they leave is still the members'."""
        if attempt.wait.preempted is None:
            return False
        nodes, victims = attempt.wait.preempted.nodes, attempt.wait.preempted.victims
        promised = {pod.uid: node for pod, node in attempt.wanted.promised.items()}
        left = [victim.uid for victim in victims if victim.uid in self.cache.pod_table.slot_of]
        return (
            bool(left)
            and all(map(self.evictor.is_on_its_way, left))
            and all(promised.get(pod.uid) == node for pod, node in nodes.items())
            and all(map(self.cache.node_table.get, promised.values()))
        )


@dataclass
class VictimSearch:
    """Puts into a plan who must go for some pods to fit."""

    plan: Plan
    wanted: PodsToPlace
    victims: Victims
    counts: Counts | None = None
    why_not: Status | None = None
    _rejectors: set[str] = field(default_factory=set)
    _runners_up: dict[Hashable, list[Candidate]] = field(default_factory=dict)
    """By a pod's requests, the last search's other nodes that do no more harm than the best."""

    _counts_on_ended_pods: bool = False

    @property
    def has_made_room(self) -> bool:
        """After a run that succeeded. The devices of earlier victims may be all that it needs."""
        return bool(self.plan.victims) or self._counts_on_ended_pods

    async def run(self, placement: Placement | None) -> Setback | None:
        plan = self.plan
        if self.victims.policy.rules.for_devices:
            plan.wants_devices = self.wanted.pods
        if setback := await self._place_all(placement):
            return setback
        top = max((gang[0].priority for gang in plan.broken), default=None)
        doomed, count = [g for g in plan.broken if g[0].priority == top], len(plan.victims)
        if not doomed or sum(map(len, doomed)) == count:
            return None
        # A broken gang frees more than was asked for. Starting with that may spare the others.
        await plan.roll_back()
        plan.evict([pod for gang in doomed for pod in gang], doomed)
        if await self._place_all(placement) is None and len(plan.victims) <= count:
            return None
        await plan.roll_back()
        return await self._place_all(placement)

    async def _place_all(self, placement: Placement | None) -> Setback | None:
        self._runners_up.clear()
        if self.plan.wants_devices:
            self._counts_on_ended_pods = self.plan.assume_released(self.wanted.pods)
        setback = (
            limits.beyond_reach(self.plan.profile, self.victims)
            or await fill(self.plan, self.wanted, placement, self._make_room)
            or limits.evict_to_stay_within(self.plan, self.victims)
        )
        if setback:
            setback.blame(self.wanted.pods[0], self._rejectors)
        return setback

    async def _make_room(self, pod: Pod, refusal: Refusal) -> Attempt | None:
        """For a member that does not fit: evict on the cheapest node, and place it there."""
        if NO_PREEMPTION in refusal.state or pod.spec.preemption_policy != MAY_PREEMPT:
            return None
        placed = await self._on_the_cheapest_node(pod, refusal)
        if placed is None and self.plan.wants_devices:
            return await evict_for_devices(self.plan, self.victims, pod, refusal.verdicts)
        return placed

    async def _on_the_cheapest_node(self, pod: Pod, refusal: Refusal) -> Attempt | None:
        runners_up = self._runners_up.setdefault(tuple(pod.requests.items()), [])
        while runners_up:
            candidate = runners_up.pop()
            if self._is_still_allowed(candidate) and (placed := await self._take(pod, candidate)):
                return placed
        dry_run = DryRun(self.plan.profile, refusal.state, pod, self.victims)
        found = await find_candidates(dry_run, refusal.verdicts, self.plan.victims)
        if isinstance(found, PostFilterResult):
            self.why_not = found.status
            self._rejectors |= found.rejectors
            return None
        found.sort(key=self._rank, reverse=True)
        while found:
            best = found.pop()
            if placed := await self._take(pod, best):
                runners_up += [each for each in found if each.harm == best.harm and not best.broken]
                return placed
        return None

    async def _take(self, pod: Pod, candidate: Candidate) -> Attempt | None:
        return await self.plan.place_instead_of(
            candidate.everyone(), pod, candidate.node_name, self.wanted.workload, candidate.broken
        )

    def _rank(self, candidate: Candidate) -> tuple[object, ...]:
        """Of gangs that are equally dear, the one whose room goes furthest, so that few break."""
        missing = 0
        if self.counts and candidate.broken:
            lost = self.victims.cache.pods(pod.uid for pod in candidate.everyone())
            missing = max(self.counts.without(lost).missing() - len(self.plan.placed), 0)
        return candidate.harm, missing, candidate.cost

    def _is_still_allowed(self, candidate: Candidate) -> bool:
        """The victims chosen since may have used up a surplus, a budget or a gang's spares."""
        victims, pods, nodes = self.victims, candidate.everyone(), self.victims.cache.nodes
        there = nodes.subset(nodes.named([candidate.node_name]))
        return (
            set(victims.evictable(there)).issuperset(pods)
            and victims.broken_by(pods) == []
            and not overdraws_a_budget(victims, pods, self.plan.victims)
            and not victims.are_vetoed(pods)
        )
