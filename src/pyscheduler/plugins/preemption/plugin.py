from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from pyscheduler.framework import (
    PODS,
    Action,
    ArgsError,
    ClusterEvent,
    Code,
    CycleState,
    Ints,
    Mask,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Pods,
    PostFilterResult,
    PreemptionCandidate,
    Sieve,
    Status,
    Verdicts,
    no_nodes_message,
)
from pyscheduler.plugins.preemption.budgets import BUDGETS, Budget, Budgets
from pyscheduler.plugins.preemption.dry_run import NO_VICTIMS, DryRun, Victims
from pyscheduler.plugins.preemption.evictor import Evictor
from pyscheduler.plugins.preemption.restraint import Restraint

NO_PREEMPTION = "no preemption"
"""A key of the cycle state, for a plugin that needs this attempt to evict no one."""

_NOT_HELPFUL = "Preemption is not helpful for scheduling"
_OVER_BUDGET = "Preemption would violate a PodDisruptionBudget"


class _Candidate(NamedTuple):
    cost: tuple[float, ...]
    """The number of budgets' violations comes first."""
    position: int
    victims: Victims

    def described(self) -> PreemptionCandidate:
        victims = self.victims
        pods = list(victims.pods.subset(victims.node_of == self.position))
        return PreemptionCandidate(victims.nodes[self.position].name, pods, int(self.cost[0]))


class DefaultPreemption(Plugin):
    """Evicts pods of lower priority from the node where that costs least."""

    class Args(PluginArgs):
        min_candidate_nodes_percentage: Annotated[int, msgspec.Meta(ge=0, le=100)] = 10
        min_candidate_nodes_absolute: Annotated[int, msgspec.Meta(ge=0)] = 100
        respect_disruption_budgets: bool = False

        def __post_init__(self) -> None:
            if not (self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute):
                raise ArgsError("minCandidateNodesAbsolute", "cannot be 0 if the percentage is 0")

    args: Args

    def __init__(self) -> None:
        strict = self.args.respect_disruption_budgets
        self._budgets = Budgets(self.handle, strict=strict)
        self._restraint = Restraint(self.handle)
        self._evictor = Evictor(
            self.handle, self.name, self._restraint.count_round, through_eviction_api=strict
        )
        self._attempts = self.handle.metrics.counter(
            "scheduler_preemption_attempts_total", "Times that preemption was considered."
        )
        self._victim_counts = self.handle.metrics.histogram(
            "scheduler_preemption_victims",
            "Victims chosen by a preemption.",
            buckets=[2**power for power in range(7)],
        )

    def events(self) -> list[ClusterEvent]:
        changed = Action.UPDATE | Action.DELETE
        events = [ClusterEvent(BUDGETS, changed, _budget_changed, sieve=_all_alike(self._blocked))]
        if self.args.respect_disruption_budgets:
            hint = self._was_protected
            events.append(ClusterEvent(PODS, Action.DELETE, hint, sieve=_all_alike(hint)))
        return events

    def _blocked(self, pod: Pod, old: Budget, new: Budget | None) -> bool:
        if new is None or old.spec != new.spec:
            return self.args.respect_disruption_budgets
        return old.status != new.status and old.key in self._budgets.blocking

    def _was_protected(self, pod: Pod, deleted: Pod, _new: None) -> bool:
        """It may have been in the way by any rule, and not only by what it requested."""
        return self._budgets.may_have_blocked(deleted)

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if self._evictor.holds_back(pod):
            return Status.unresolvable("waiting for the preemption for this pod to be finished")
        return None

    async def post_filter(
        self, state: CycleState, pod: Pod, verdicts: Verdicts
    ) -> PostFilterResult | Status:
        self._attempts.inc()
        early = verdicts.pre_filter_status
        if early and any(each.plugin == "DynamicResources" for each in verdicts.blamed):
            early = None  # upstream gets this far only if that plugin's PreFilter has run
        if NO_PREEMPTION in state or (early and early.code is Code.UNSCHEDULABLE_AND_UNRESOLVABLE):
            return Status.unschedulable()  # as upstream, any nomination stays
        if reason := self._why_not_eligible(pod, verdicts):
            return Status.unschedulable(f"preemption: not eligible due to {reason}.")
        found = await self.find_victims(state, pod, verdicts)
        if isinstance(found, PostFilterResult):
            return found
        self.evict(pod, found)
        return PostFilterResult(found.node_name)

    async def find_victims(
        self, state: CycleState, pod: Pod, verdicts: Verdicts, already_chosen: Sequence[Pod] = ()
    ) -> PreemptionCandidate | PostFilterResult:
        """The cheapest way to make room, or why there is none. It changes nothing.

        `already_chosen` are the victims that a what-if has removed for other pods.
        """
        if pod.spec.preemption_policy != "PreemptLowerPriority":
            return PostFilterResult("", Status.unschedulable())
        if objection := self._restraint.objection(pod):
            return PostFilterResult("", Status.unschedulable(f"preemption: {objection}"))
        dry_run = DryRun(
            self.handle, state, pod, self._budgets.violations, self._refusals, self.name
        )
        candidates = await self._find_candidates(dry_run, verdicts, already_chosen)
        if not candidates:
            message = no_nodes_message(len(verdicts.nodes), dry_run.reasons)
            status = Status.unschedulable(f"preemption: {message}")
            return PostFilterResult("", status, frozenset(dry_run.rejectors))
        reviewed = await self.handle.review_preemption(pod, map(_Candidate.described, candidates))
        if isinstance(reviewed, PostFilterResult):
            return reviewed
        if reviewed is not None:
            candidates = self._costed(reviewed)
        return min(candidates, key=lambda candidate: candidate.cost).described()

    def evict(self, pod: Pod, candidate: PreemptionCandidate) -> None:
        """Start the evictions. The pod is gated until the watch shows them."""
        self._victim_counts.observe(len(candidate.victims))
        self._evictor.evict(pod, candidate.victims)
        # The room that they were promised may be gone, so they must look again.
        for nominee in self.handle.nominated_pods(candidate.node_name):
            if nominee.priority < pod.priority:
                self.handle.nominate(nominee, "")

    def is_making_room(self, pod: Pod) -> bool:
        """Whether preempted pods have yet to leave the node that the pod is nominated to."""
        node = self.handle.node(self.handle.nominated_node(pod))
        return self._evictor.is_evicting_for(pod) or any(
            self._could_have_evicted(pod, other) and self._evictor.was_preempted(other)
            for other in (node.pods if node else ())
        )

    # What a subclass with another idea of fairness overrides.

    def _evictable(self, pod: Pod, nodes: Nodes, leaving: Collection[Pod]) -> Pods:
        return nodes.pods(below_priority=pod.priority)

    def _could_have_evicted(self, pod: Pod, other: Pod) -> bool:
        return other.priority < pod.priority

    def _refusals(self, pod: Pod, view: Nodes) -> Iterable[tuple[Mask, str]]:
        """Rules that a node must meet, besides the filters, once its victims are gone."""
        return ()

    def _costed(self, reviewed: list[PreemptionCandidate]) -> list[_Candidate]:
        violations = {each.node_name: each.budget_violations for each in reviewed}
        uids = {victim.uid for each in reviewed for victim in each.victims}
        nodes = self.handle.nodes.subset(self.handle.nodes.named(violations))
        pods = nodes.pods()
        pods = pods.subset(np.array([each.uid in uids for each in pods]))
        pods = pods.subset(np.lexsort((pods.start_time, -pods.priority, nodes.positions(pods))))
        victims = Victims(nodes, pods, nodes.positions(pods), np.zeros(len(pods), bool))
        return [
            _Candidate((violations[nodes[position].name], *cost[1:]), position, victims)
            for cost, position in victims.costs()
        ]

    def _why_not_eligible(self, pod: Pod, verdicts: Verdicts) -> str | None:
        if pod.spec.preemption_policy != "PreemptLowerPriority":
            return f"preemptionPolicy={pod.spec.preemption_policy}"
        node = self.handle.node(self.handle.nominated_node(pod))
        if node is None:
            return None
        if verdicts.status_at(node.row).code is Code.UNSCHEDULABLE_AND_UNRESOLVABLE:
            return None
        return "a terminating pod on the nominated node" if self.is_making_room(pod) else None

    async def _find_candidates(
        self, dry_run: DryRun, verdicts: Verdicts, already_chosen: Sequence[Pod]
    ) -> list[_Candidate]:
        """Search from a random node until there are enough, and one of them breaks no budget."""
        nodes = verdicts.nodes
        lower = self._evictable(dry_run.pod, nodes, self._evictor.leaving.values())
        has_lower = np.zeros(len(nodes), bool)
        has_lower[nodes.positions(lower)] = True
        (occupied,) = (verdicts.resolvable & has_lower).nonzero()
        resolvable_count = int(np.count_nonzero(verdicts.resolvable))
        dry_run.reasons[_NOT_HELPFUL] = len(nodes) - resolvable_count
        dry_run.reasons[NO_VICTIMS] = resolvable_count - len(occupied)
        if not len(occupied):
            return []

        wanted = max(
            resolvable_count * self.args.min_candidate_nodes_percentage // 100,
            self.args.min_candidate_nodes_absolute,
            1,
        )
        in_turn = np.roll(occupied, -self.handle.random.randrange(len(occupied)))
        candidates: list[_Candidate] = []
        found_one_within_budgets = False
        async for batch in _hopeful_batches(dry_run, nodes.subset(in_turn), lower, wanted):
            victims = await dry_run.victims_on(batch, lower)
            if self.args.respect_disruption_budgets:
                victims = self._within_budgets(victims, dry_run, already_chosen)
            for cost, position in victims.costs():
                candidates.append(_Candidate(cost, position, victims))
                found_one_within_budgets |= cost[0] == 0
                if found_one_within_budgets and len(candidates) >= wanted:
                    return candidates
        return candidates

    def _within_budgets(
        self, victims: Victims, dry_run: DryRun, already_chosen: Sequence[Pod]
    ) -> Victims:
        """Only the real victims spend here, and so do the evictions that are under way."""
        leaving = (*self._evictor.leaving.values(), *already_chosen)
        violating = self._budgets.violations(victims.pods, victims.node_of, leaving)
        over_budget = victims.per_node(violating) > 0
        if over_budget.any():
            dry_run.reasons[_OVER_BUDGET] += int(over_budget.sum())
            dry_run.rejectors.add(self.name)
        return Victims(victims.nodes, victims.pods, victims.node_of, violating).on(~over_budget)


async def _hopeful_batches(
    dry_run: DryRun, nodes: Nodes, evictable: Pods, size: int
) -> AsyncIterator[Nodes]:
    """The nodes where evicting could help, in order. Most searches need only the first batch."""
    hopeful: Ints = np.zeros(0, np.int64)
    examined = 0
    while examined < len(nodes) or len(hopeful):
        while examined < len(nodes) and len(hopeful) < size:
            more = np.arange(examined, min(4 * max(size, examined), len(nodes)))
            passed = await dry_run.hopeful(nodes.subset(more), evictable)
            hopeful, examined = np.concatenate((hopeful, more[passed])), examined + len(more)
        if len(hopeful):
            yield nodes.subset(hopeful[:size])
        hopeful, size = hopeful[size:], 2 * size


def _all_alike(may_help: Callable[..., bool]) -> Sieve:
    return Sieve(lambda pod: None, may_help)


def _budget_changed(pod: Pod, old: Budget, new: Budget | None) -> bool:
    return new is None or (old.spec, old.status) != (new.spec, new.status)
