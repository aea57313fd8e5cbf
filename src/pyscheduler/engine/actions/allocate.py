"""Allocate: a node for a lone pod, or nodes for a gang, in room that is free."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter

from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace, fill
from pyscheduler.engine.actions.post_filter import run_post_filters
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.plan.attempt import Attempt, Failure
from pyscheduler.engine.plan.plan import Plan
from pyscheduler.engine.profile.algorithm import Choice, Decision, Observer, choose_node
from pyscheduler.engine.profile.profile import FRAMEWORK
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.engine.state.waiting import Barrier, WaitingPod
from pyscheduler.framework import Gang, Placement
from pyscheduler.telemetry.metrics import Metrics

_TOGETHER = FRAMEWORK
"""The name under which members wait for each other at Permit."""


@dataclass
class Allocation:
    pending: PendingPods
    observers: Sequence[Observer]
    metrics: Metrics

    async def for_pod(self, attempt: Attempt, sort_failure: str = "") -> Failure | None:
        """It needs no plan. On success it is assumed and reserved, and may wait at Permit."""
        pod, profile = attempt.pod, attempt.profile
        choice, failure = None, _unsupported(attempt, sort_failure)
        if failure is None:
            choice, failure = await self._decide(attempt)
        for observer in self.observers:
            observer(Decision(pod, profile.name, choice))
        if choice is None or failure is not None:
            return failure
        attempt.take(choice)
        attempt.seen_by_others = profile.cache.nominated_node(pod.uid) == choice.node_name
        profile.room.assume(pod, choice.node_name)
        if refused := await attempt.reserve(profile.reserve):
            return Failure.after_assume("Reserve", *refused, parks=True)
        timeouts = await attempt.permit()
        if isinstance(timeouts, Failure):
            return timeouts
        if timeouts:
            self.pending.waiting[pod.uid] = WaitingPod(pod, attempt.node_name, timeouts)
        return None

    async def for_gang(
        self,
        plan: Plan,
        gang: Gang,
        wanted: PodsToPlace,
        counts: Counts,
        placements: Sequence[Placement],
    ) -> Setback | None:
        """On success the plan has the gang's minimum, and is ready to be committed."""
        best = counts.setback() if counts.missing() else None
        for placement in () if best else placements:
            if best is None or not counts.missing(placement):  # the first one words the setback
                setback = await fill(plan, wanted, placement)
                if setback is None:
                    return None
                best = best or setback
                best.also_blame(setback)
        return best or Setback(f"no plugin offers {gang.name} any nodes")

    async def permit_together(self, plan: Plan, gang: Gang) -> Setback | None:
        """If any member has to wait at Permit, they all do."""
        waits = []
        for attempt in plan.placed:
            timeouts = await attempt.permit()
            if isinstance(timeouts, Failure):
                message = f"{attempt.pod.name} was not permitted ({timeouts.message})"
                blame = {attempt.pod: timeouts.rejectors}
                return Setback(message, blame, is_error=timeouts.is_error, may_pass=True)
            waits.append(timeouts)
        if any(waits):
            members = [
                WaitingPod(each.pod, each.node_name, timeouts | {_TOGETHER: gang.permit_timeout})
                for each, timeouts in zip(plan.placed, waits, strict=True)
            ]
            Barrier(members, _TOGETHER, gang.name)
            self.pending.waiting.update((each.pod.uid, each) for each in members)
        return None

    async def _decide(self, attempt: Attempt) -> tuple[Choice | None, Failure | None]:
        try:
            choice = await choose_node(attempt.profile, attempt.state, attempt.pod)
            if choice.node_name:
                return choice, None
            return choice, await run_post_filters(attempt, choice.verdicts)
        except PluginError as error:
            return None, Failure(str(error), is_error=True)
        finally:
            self.metrics.algorithm_duration.observe(perf_counter() - attempt.started)


def _unsupported(attempt: Attempt, sort_failure: str) -> Failure | None:
    if sort_failure:
        return Failure(sort_failure, is_error=True)
    if not len(attempt.profile.cache.nodes):
        return Failure("no nodes available to schedule pods")
    spec = attempt.pod.spec
    if spec.workload_ref or (spec.scheduling_group and not attempt.profile.handles_pod_groups):
        message = "pyscheduler does not support the pod's group, which may require a whole gang"
        return Failure(message, rejectors=frozenset([FRAMEWORK]))
    return None
