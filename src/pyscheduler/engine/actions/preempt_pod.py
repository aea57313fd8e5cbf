"""A lone pod's preemption, which a plugin asks for from PostFilter.

It follows kube-scheduler, and needs a plan only where a gang or a quota is involved.
"""

from dataclasses import dataclass

from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.engine.actions.preempt import Preemption, VictimSearch
from pyscheduler.engine.plan.candidates import find_candidates
from pyscheduler.engine.plan.dry_run import NO_VICTIMS, DryRun
from pyscheduler.engine.plan.plan import TIME_LIMIT, Planner
from pyscheduler.engine.plan.victims import MAY_PREEMPT, Victims
from pyscheduler.engine.profile.profile import Profile, VictimPolicy
from pyscheduler.framework import (
    Code,
    CycleState,
    PostFilterResult,
    Status,
    Verdicts,
    Workload,
    no_nodes_message,
)
from pyscheduler.queue import QueuedPod


@dataclass
class PodPreemption:
    preemption: Preemption
    planner: Planner

    async def run(
        self,
        entry: QueuedPod,
        profile: Profile,
        policy: VictimPolicy,
        state: CycleState,
        verdicts: Verdicts,
    ) -> PostFilterResult | Status:
        victims = self.preemption.victims(Workload.of(entry.pod), policy)
        if reason := _why_not_eligible(entry, victims, verdicts):
            return Status.unschedulable(f"preemption: not eligible due to {reason}.")
        if objection := self.preemption.restraint.objection(entry):
            return PostFilterResult("", Status.unschedulable(f"preemption: {objection}."))
        result = await self._on_one_node(entry, profile, victims, state, verdicts)
        result = result or await self._by_a_plan(entry, profile, victims)
        notes = (victims.note,) if victims.note else ()
        if isinstance(result, str):
            return PostFilterResult(result, Status(Code.SUCCESS, notes))
        rejectors = result.rejectors | {guard.plugin for guard in victims.guards}
        status = Status(result.status.code, result.status.reasons + notes)
        return PostFilterResult("", status, rejectors)

    async def _on_one_node(
        self,
        entry: QueuedPod,
        profile: Profile,
        victims: Victims,
        state: CycleState,
        verdicts: Verdicts,
    ) -> str | PostFilterResult | None:
        """The node that it is clearing, or why there is none. None if it takes a plan to tell."""
        pod, early = entry.pod, verdicts.pre_filter_status
        if early and early.code is Code.UNSCHEDULABLE:
            return None
        found = await find_candidates(DryRun(profile, state, pod, victims), verdicts)
        if isinstance(found, PostFilterResult):
            return found
        best = min(found, key=lambda candidate: candidate.cost)
        if best.broken:
            return None
        self.planner.evict_for(entry, profile, victims, {pod: best.node_name}, best.victims())
        return best.node_name

    async def _by_a_plan(
        self, entry: QueuedPod, profile: Profile, victims: Victims
    ) -> str | PostFilterResult:
        wanted = PodsToPlace.alone(victims.workload, profile)
        with self.planner.open(
            profile, rehearsal=True, seconds=TIME_LIMIT, withdraw=wanted.promised
        ) as plan:
            search = VictimSearch(plan, wanted, victims)
            setback = await search.run(None)
            if setback is None and plan.victims:
                node_name = plan.nodes[entry.pod]
                plan.commit_evictions(entry, victims)
                return node_name
        count = len(profile.cache.nodes)
        none = Status.unschedulable(f"preemption: {no_nodes_message(count, {NO_VICTIMS: count})}")
        rejectors = setback.plugins.union([victims.policy.plugin]) if setback else frozenset()
        return PostFilterResult("", search.why_not or none, rejectors)


def _why_not_eligible(entry: QueuedPod, victims: Victims, verdicts: Verdicts) -> str | None:
    pod, cache, evictor = entry.pod, victims.cache, victims.evictor
    if pod.spec.preemption_policy != MAY_PREEMPT:
        return f"preemptionPolicy={pod.spec.preemption_policy}"
    node = cache.node_table.get(cache.nominated_node(pod.uid))
    if node is None or verdicts.status_at(node.row).code is Code.UNSCHEDULABLE_AND_UNRESOLVABLE:
        return None
    is_making_room = evictor.is_evicting_for(entry) or any(
        (other.priority < pod.priority or victims.guards)
        and other.uid not in cache.pod_table.overdue
        and evictor.was_preempted(other, victims.policy.rules.respect_disruption_budgets)
        for other in node.pods
    )
    return "a terminating pod on the nominated node" if is_making_room else None
