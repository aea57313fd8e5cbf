"""A lone pod's preemption, which a plugin asks for from PostFilter.

It follows kube-scheduler, and needs a plan only where a gang or a quota is involved.
"""

from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.engine.actions.preempt import Preemption, VictimSearch
from pyscheduler.engine.plan.candidates import find_candidates
from pyscheduler.engine.plan.dry_run import NO_VICTIMS, DryRun
from pyscheduler.engine.plan.plan import TIME_LIMIT, Planner
from pyscheduler.engine.plan.victims import MAY_PREEMPT, Victims
from pyscheduler.engine.profile.profile import Profile, VictimPolicy
from pyscheduler.framework import (
    Behaviour,
    Code,
    CycleState,
    KubernetesVersion,
    PostFilterResult,
    Status,
    Verdicts,
    Workload,
    no_nodes_message,
)
from pyscheduler.queue import QueuedPod

_FOUND = "preemption: found a potential placement for pod on node {}, preempting {} victims"


class _Cleared(NamedTuple):
    node_name: str
    victim_count: int


@dataclass
class PodPreemption:
    preemption: Preemption
    planner: Planner
    version: KubernetesVersion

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
        code, started = Code.ERROR, perf_counter()
        try:
            with profile.room.asking(is_search=True):
                for _ in victims.rounds():
                    found = await self._on_one_node(entry, profile, victims, state, verdicts)
                    result = found or await self._by_a_plan(entry, profile, victims)
                    if isinstance(result, _Cleared):
                        break
            code = Code.SUCCESS if isinstance(result, _Cleared) else result.status.code
        finally:
            self.preemption.count_search(entry, code, started)
        notes: tuple[str, ...] = (victims.note,) if victims.note else ()
        if isinstance(result, _Cleared):
            if self.version.has(Behaviour.REPORT_PREEMPTION):
                notes = _FOUND.format(*result), *notes
            return PostFilterResult(result.node_name, Status(Code.SUCCESS, notes))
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
    ) -> _Cleared | PostFilterResult | None:
        """The node that it is clearing, or why there is none. None if it takes a plan to tell."""
        pod, early = entry.pod, verdicts.pre_filter_status
        if early and early.code is Code.UNSCHEDULABLE:
            return None
        found = await find_candidates(DryRun(profile, state, pod, victims), verdicts)
        if isinstance(found, PostFilterResult):
            return None if _lacks_devices(profile, victims, verdicts, found) else found
        best = min(found, key=lambda candidate: candidate.cost)
        if best.broken:
            return None
        chosen = best.victims()
        self.planner.evict_for(entry, profile, victims, {pod: best.node_name}, chosen)
        return _Cleared(best.node_name, len(chosen))

    async def _by_a_plan(
        self, entry: QueuedPod, profile: Profile, victims: Victims
    ) -> _Cleared | PostFilterResult:
        wanted = PodsToPlace.alone(victims.workload, profile)
        with self.planner.open(
            profile, rehearsal=True, seconds=TIME_LIMIT, withdraw=wanted.promised
        ) as plan:
            search = VictimSearch(plan, wanted, victims)
            setback = await search.run(None)
            if setback is None and search.has_made_room:
                cleared = _Cleared(plan.nodes[entry.pod], len(plan.victims))
                plan.commit_evictions(entry, victims)
                return cleared
        count = len(profile.cache.nodes)
        none = Status.unschedulable(f"preemption: {no_nodes_message(count, {NO_VICTIMS: count})}")
        rejectors = setback.plugins.union([victims.policy.plugin]) if setback else frozenset()
        return PostFilterResult("", search.why_not or none, rejectors)


def _lacks_devices(
    profile: Profile, victims: Victims, verdicts: Verdicts, found: PostFilterResult
) -> bool:
    """Whether a plugin of devices refused the pod, and the policy may evict for devices."""
    if not victims.policy.rules.for_devices:
        return False
    rejectors = found.rejectors.union(each.plugin for each in verdicts.blamed)
    return any(hook.plugin in rejectors for hook in profile.assume_ended)


def _why_not_eligible(entry: QueuedPod, victims: Victims, verdicts: Verdicts) -> str | None:
    pod, cache, evictor = entry.pod, victims.cache, victims.evictor
    if pod.spec.preemption_policy != MAY_PREEMPT:
        return f"preemptionPolicy={pod.spec.preemption_policy}"
    node = cache.node_table.get(cache.nominated_node(pod.uid))
    if node is None:
        return None
    is_hopeless = verdicts.status_at(node.row).code is Code.UNSCHEDULABLE_AND_UNRESOLVABLE
    if is_hopeless and not victims.policy.rules.for_devices:
        return None
    is_making_room = evictor.is_evicting_for(entry) or any(
        (other.priority < pod.priority or victims.guards)
        and other.uid not in cache.pod_table.overdue
        and evictor.was_preempted(other, victims.policy.rules.respect_disruption_budgets)
        for other in node.pods
    )
    return "a terminating pod on the nominated node" if is_making_room else None
