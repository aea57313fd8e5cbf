"""Allocate: a node for a lone pod, or nodes for a gang, in room that is free."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import perf_counter

from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.defragment import Defragment
from pyscheduler.engine.actions.fill import PodsToPlace, fill
from pyscheduler.engine.actions.gang_attempt import GangAttempt
from pyscheduler.engine.actions.hold import KEPT, hold_for_pod
from pyscheduler.engine.actions.limits import may_not_start, over_a_limit
from pyscheduler.engine.actions.post_filter import run_post_filters
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.plan.attempt import Attempt, Failure
from pyscheduler.engine.plan.min_resources import MinResources
from pyscheduler.engine.plan.plan import Plan, Planner
from pyscheduler.engine.profile.algorithm import Choice, Decision, Observer, choose_node
from pyscheduler.engine.profile.profile import FRAMEWORK
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.engine.state.waiting import Barrier, WaitingPod
from pyscheduler.framework import NO_PREEMPTION, Gang, Placement, Pod, Verdicts
from pyscheduler.telemetry.metrics import Metrics

_TOGETHER = FRAMEWORK
"""The name under which members wait for each other at Permit."""


@dataclass
class Allocation:
    pending: PendingPods
    min_resources: MinResources
    planner: Planner
    defragment: Defragment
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
        if pod.uid in profile.room.destinations:
            self.defragment.moves.note_assumed(pod, choice.node_name, attempt.state)
        if refused := await attempt.reserve(profile.reserve):
            return Failure.after_assume("Reserve", *refused, parks=True)
        timeouts = await attempt.permit()
        if isinstance(timeouts, Failure):
            return timeouts
        if timeouts:
            self.pending.waiting[pod.uid] = WaitingPod(pod, attempt.node_name, timeouts)
        return None

    async def for_gang(self, attempt: GangAttempt) -> list[Attempt] | Setback:
        """On success its minimum is assumed and reserved, and may wait at Permit."""
        workload, started = attempt.wanted.workload, perf_counter()
        with attempt.plan(rehearsal=False) as plan:
            try:
                attempt.counts = await Counts.of(plan, attempt.wanted)
                setback = (
                    may_not_start(plan.profile, self.min_resources, workload)
                    or await _fill_a_placement(plan, attempt)
                    or await self._permit_together(plan, attempt.gang)
                )
                if setback is None:
                    placed = plan.commit()
                    if not attempt.wanted.quorum.present:
                        self.min_resources.keep(attempt.entry.key, attempt.gang)
                    return placed
            finally:
                await plan.roll_back()
                self.metrics.gang_algorithm_duration.observe(perf_counter() - started)
        setback.missing = setback.missing or attempt.counts.missing()
        if not len(attempt.profile.cache.nodes):
            setback.message = "the cluster has no nodes"
        return setback

    async def _permit_together(self, plan: Plan, gang: Gang) -> Setback | None:
        """If any member has to wait at Permit, they all do."""
        waiting, together = self.pending.waiting, {_TOGETHER: gang.permit_timeout}
        setback = None
        for each in plan.placed:
            timeouts = await each.permit()
            if isinstance(timeouts, Failure):
                setback = _not_permitted(each.pod, timeouts)
                break
            if timeouts:  # at once, since the next member's Permit may look for it
                waiting[each.pod.uid] = WaitingPod(each.pod, each.node_name, timeouts | together)
        members = [waiting[each.pod.uid] for each in plan.placed if each.pod.uid in waiting]
        for member in members:
            if setback is None and (refusal := member.refusal):
                failure = Failure(refusal[1].message, rejectors=frozenset([refusal[0]]))
                setback = _not_permitted(member.pod, failure)
        if setback or all(len(member.pending_plugins) == 1 for member in members):
            for member in members:
                self.pending.stop_waiting(member.pod.uid)
            return setback
        for each in plan.placed:
            if each.pod.uid not in waiting:
                waiting[each.pod.uid] = WaitingPod(each.pod, each.node_name, together)
        Barrier([waiting[each.pod.uid] for each in plan.placed], _TOGETHER, gang.name)
        return None

    async def _decide(self, attempt: Attempt) -> tuple[Choice | None, Failure | None]:
        try:
            choice = await choose_node(attempt.profile, attempt.state, attempt.pod)
            if choice.node_name:
                return choice, None
            failure = await self._move(attempt, choice.verdicts)
            failure = failure or await run_post_filters(attempt, choice.verdicts)
            return choice, await self._wait(attempt, failure)
        except PluginError as error:
            return None, Failure(str(error), is_error=True)
        finally:
            self.metrics.algorithm_duration.observe(perf_counter() - attempt.started)

    async def _move(self, attempt: Attempt, verdicts: Verdicts) -> Failure | None:
        """If moves are making room for it, no PostFilter is asked to."""
        pod, profile = attempt.pod, attempt.profile
        if self.defragment.moves.awaits_predecessor(pod):
            return _waits_for_moves(verdicts, "the pod that it replaces is still leaving")
        if not profile.move_policy or verdicts.pre_filter_status or NO_PREEMPTION in attempt.state:
            return None
        moving = await self.defragment.for_pod(pod, profile)
        return _waits_for_moves(verdicts, moving.message, moving.nodes[pod]) if moving else None

    async def _wait(self, attempt: Attempt, failure: Failure) -> Failure:
        """Keep a node for a pod that no evictions are helping, if a plugin says so."""
        pod, profile, message = attempt.pod, attempt.profile, failure.message
        is_held = False
        stays_nominated = failure.nomination is None and profile.room.shown(pod)
        if (profile.awaited_pods or profile.expected_ends) and not (
            failure.nomination or stays_nominated
        ):
            is_held = await hold_for_pod(self.planner, profile, pod)
            failure = replace(failure, nomination=None if is_held else "")
            message = message.removesuffix(".") + KEPT if is_held else message
        if not is_held and pod.uid in profile.room.held_for:
            profile.room.publish(pod, "")  # at once, or its message would tell of that room
        message = profile.with_wait_described(message, pod)
        return failure if message is failure.message else replace(failure, message=message)


async def _fill_a_placement(plan: Plan, attempt: GangAttempt) -> Setback | None:
    placements = attempt.placements(attempt.counts)
    for placement in placements:
        setback = await _fill_within_limits(plan, attempt.wanted, placement)
        if setback is None:
            return None
        placements.note_failure(setback)
        if setback.fitted is None:  # no other nodes would do better
            break
    return placements.setback()


async def _fill_within_limits(
    plan: Plan, wanted: PodsToPlace, placement: Placement
) -> Setback | None:
    """The largest members pack best. But if some are spare, only the smallest may fit a quota."""
    for order in wanted.pods, wanted.pods[::-1]:
        if setback := await fill(plan, wanted, placement, order=order):
            break
        if (setback := over_a_limit(plan.profile, wanted.workload)) is None:
            break
        await plan.roll_back()
    return setback


def _waits_for_moves(verdicts: Verdicts, why: str, nomination: str = "") -> Failure:
    early = verdicts.pre_filter_status
    return Failure(
        f"{verdicts.message()} defragmentation: {why}.",
        rejectors=frozenset(each.plugin for each in verdicts.blamed),
        nomination=nomination,
        condition_reason=early.condition_reason if early else "Unschedulable",
    )


def _not_permitted(member: Pod, failure: Failure) -> Setback:
    message = f"{member.name} was not permitted ({failure.message})"
    blame = {member: failure.rejectors}
    return Setback(message, blame, is_error=failure.is_error, is_transient=True)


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
