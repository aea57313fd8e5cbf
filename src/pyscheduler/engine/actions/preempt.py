"""Preempt and reclaim: evict so that a pod or a whole gang can start. Only the policy differs.

1. A `Rehearsal` places each pod in turn. Where one does not fit, it takes the cheapest
   candidate's victims out of the plan. Then it takes out whoever a limit still demands.
2. If that has worked, `_carry_out` starts the evictions. If not, no one is evicted.
3. The caller nominates the pods, which keeps their room until the victims have left.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyscheduler.cache import Cache
from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.engine.actions.rehearsal import MAY_PREEMPT, Outcome, Rehearsal
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.plan.candidates import (
    find_candidates,
)
from pyscheduler.engine.plan.dry_run import NO_VICTIMS, DryRun
from pyscheduler.engine.plan.evictor import Eviction, Evictor
from pyscheduler.engine.plan.min_resources import MinResources
from pyscheduler.engine.plan.plan import Plan, Planner
from pyscheduler.engine.plan.restraint import Restraint
from pyscheduler.engine.plan.victims import Victims
from pyscheduler.engine.profile.policies import Guard
from pyscheduler.engine.profile.profile import Profile, VictimPolicy
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.engine.state.room import Room
from pyscheduler.framework import (
    Code,
    CycleState,
    Placement,
    PostFilterResult,
    Status,
    Verdicts,
    Workload,
    no_nodes_message,
)
from pyscheduler.queue import QueuedPod

_SECONDS_FOR_A_POD = 5.0


@dataclass
class Preemption:
    cache: Cache
    room: Room
    gangs: Gangs
    pending: PendingPods
    inbox: Inbox
    planner: Planner
    evictor: Evictor
    restraint: Restraint
    min_resources: MinResources
    guards: Sequence[Guard] = ()

    async def for_pod(
        self,
        entry: QueuedPod,
        profile: Profile,
        policy: VictimPolicy,
        state: CycleState,
        verdicts: Verdicts,
    ) -> PostFilterResult | Status:
        pod = entry.pod
        if reason := self._why_not_eligible(entry, policy, verdicts):
            return Status.unschedulable(f"preemption: not eligible due to {reason}.")
        if objection := self.restraint.objection(entry):
            return PostFilterResult("", Status.unschedulable(f"preemption: {objection}."))
        wanted = PodsToPlace.alone(pod)
        victims = self.victims(wanted.workload, policy)
        found = await self._plan_for_pod(profile, wanted, victims, state, verdicts)
        notes = tuple(_passed_over(victims))
        if isinstance(found, PostFilterResult):
            rejectors = found.rejectors | {guard.plugin for guard in self.guards}
            status = Status(found.status.code, found.status.reasons + notes)
            return PostFilterResult("", status, rejectors)
        self._carry_out(entry, profile, found, victims)
        return PostFilterResult(found.nodes[pod], Status(Code.SUCCESS, notes))

    async def for_gang(
        self,
        entry: QueuedPod,
        plan: Plan,
        wanted: PodsToPlace,
        counts: Counts,
        placements: Sequence[Placement],
    ) -> Outcome | Setback:
        """`plan` is a rehearsal, in which the members hold no room."""
        failed = Setback("", missing=counts.missing())
        for policy in plan.profile.victim_policies.values():
            victims = self.victims(wanted.workload, policy)
            evictable = victims.evictable(self.cache.nodes)
            reach = counts.without(evictable)
            failed.missing = min(failed.missing, reach.missing())
            failed.blame(wanted.pods[0], [policy.plugin, *(guard.plugin for guard in self.guards)])
            for placement in (each for each in placements if evictable and not reach.missing(each)):
                start = plan.checkpoint()
                outcome = await Rehearsal(plan, wanted, victims, counts).run(placement)
                lacking = wanted.gang and self.min_resources.lacking(wanted.gang, wanted.workload)
                await plan.roll_back(start)
                if isinstance(outcome, Setback):
                    failed.also_blame(outcome)
                elif outcome.victims and not lacking:
                    self._carry_out(entry, plan.profile, outcome, victims)
                    return outcome._replace(note=" ".join(_passed_over(victims)))
            failed.message = " ".join(_passed_over(victims))
        return failed

    def victims(self, workload: Workload, policy: VictimPolicy) -> Victims:
        return Victims(workload, policy, self.guards, self.cache, self.gangs, self.evictor)

    async def _plan_for_pod(
        self,
        profile: Profile,
        wanted: PodsToPlace,
        victims: Victims,
        state: CycleState,
        verdicts: Verdicts,
    ) -> Outcome | PostFilterResult:
        (pod,) = wanted.pods
        early = verdicts.pre_filter_status
        if early is None or early.code is not Code.UNSCHEDULABLE:
            found = await find_candidates(DryRun(profile, state, pod, victims), verdicts)
            if isinstance(found, PostFilterResult):
                return found
            best = min(found, key=lambda candidate: candidate.cost)
            if not best.broken:  # the usual case: the dry run on one node is the whole plan
                return Outcome({pod: best.node_name}, best.victims())
        with self.planner.open(profile, rehearsal=True, seconds=_SECONDS_FOR_A_POD) as plan:
            if nominated := self.cache.nominated_node(pod.uid):
                wanted.promised[pod] = nominated
                plan.remove(pod)
            rehearsal = Rehearsal(plan, wanted, victims)
            outcome = await rehearsal.run(None)
        if isinstance(outcome, Outcome) and outcome.victims:
            return outcome
        count = len(verdicts.nodes)
        no_victims = Status.unschedulable(
            f"preemption: {no_nodes_message(count, {NO_VICTIMS: count})}"
        )
        blamed = outcome.rejectors.values() if isinstance(outcome, Setback) else ()
        return PostFilterResult(
            "", rehearsal.why_not or no_victims, frozenset[str]().union(*blamed)
        )

    def _carry_out(
        self, entry: QueuedPod, profile: Profile, outcome: Outcome, victims: Victims
    ) -> None:
        pod, node_name = next(iter(outcome.nodes.items()))
        # A refused Binding costs a lone pod one node's victims, so only a doubt is worth a request.
        is_in_doubt = victims.workload.gang is not None or entry.refused_bindings > 0
        has_own_binder = profile.extenders.binder_of(pod) is not None
        self.evictor.evict(
            Eviction(
                entry,
                outcome.victims,
                victims.policy.plugin,
                victims.policy.rules.respect_disruption_budgets,
                outcome.broken,
                dry_run=(pod, node_name) if is_in_doubt and not has_own_binder else None,
            )
        )
        # Those whose room was not kept from us may have lost it, so they must look again.
        ahead = {other.uid for other in self.room.kept_from(pod, victims.workload) or ()}
        ahead.update(each.uid for each in outcome.nodes)
        for name in set(outcome.nodes.values()):
            for uid in self.cache.nominated.get(name, {}).keys() - ahead:
                self.inbox.put(self._displace, uid)

    def _displace(self, uid: str) -> None:
        if pod := self.pending.get(uid):
            self.room.publish(pod, "")

    def _why_not_eligible(
        self, entry: QueuedPod, policy: VictimPolicy, verdicts: Verdicts
    ) -> str | None:
        pod = entry.pod
        if pod.spec.preemption_policy != MAY_PREEMPT:
            return f"preemptionPolicy={pod.spec.preemption_policy}"
        node = self.cache.node_table.get(self.cache.nominated_node(pod.uid))
        if node is None or verdicts.status_at(node.row).code is Code.UNSCHEDULABLE_AND_UNRESOLVABLE:
            return None
        through_api, overdue = policy.rules.respect_disruption_budgets, self.cache.pod_table.overdue
        is_making_room = self.evictor.is_evicting_for(entry) or any(
            (other.priority < pod.priority or self.guards)
            and other.uid not in overdue
            and self.evictor.was_preempted(other, through_api)
            for other in node.pods
        )
        return "a terminating pod on the nominated node" if is_making_room else None


def _passed_over(victims: Victims) -> Iterator[str]:
    for key, why in list(victims.passed_over.items())[:1]:
        yield f"Pod {key} is passed over as a victim, since {why}."
