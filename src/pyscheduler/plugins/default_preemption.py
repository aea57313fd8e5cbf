from typing import Annotated

import msgspec

from pyscheduler.framework import (
    ArgsError,
    ClusterEvent,
    Code,
    CycleState,
    EvictionRules,
    Mask,
    Plugin,
    PluginArgs,
    Pod,
    Pods,
    PostFilterResult,
    Status,
    Verdicts,
    Workload,
)

_SYSTEM_CRITICAL = 2_000_000_000


def is_system_critical(workload: Workload) -> bool:
    """No team's guarantee holds against it."""
    return workload.pod.priority >= _SYSTEM_CRITICAL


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
        self.eviction_rules = EvictionRules(
            self.args.min_candidate_nodes_percentage,
            self.args.min_candidate_nodes_absolute,
            self.args.respect_disruption_budgets,
        )
        self._attempts = self.handle.metrics.counter(
            "scheduler_preemption_attempts_total", "Times that preemption was considered."
        )

    def events(self) -> list[ClusterEvent]:
        return []  # the scheduler adds those of disruption budgets

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if self.handle.wait_for_evictions(pod):
            return Status.unresolvable("waiting for the preemption for this pod to be finished")
        return None

    async def post_filter(
        self, state: CycleState, pod: Pod, verdicts: Verdicts
    ) -> PostFilterResult | Status:
        self._attempts.inc()
        early = verdicts.pre_filter_status
        if early and any(each.plugin == "DynamicResources" for each in verdicts.blamed):
            early = None  # upstream gets this far only if that plugin's PreFilter has run
        if early and early.code is Code.UNSCHEDULABLE_AND_UNRESOLVABLE:
            return Status.unschedulable()  # as upstream, any nomination stays
        return await self.handle.preempt(state, pod, verdicts)

    def evictable_pods(self, workload: Workload, pods: Pods) -> Mask:
        return pods.priority < workload.pod.priority
