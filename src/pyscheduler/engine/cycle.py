"""The scheduling cycle: from a popped pod to a node that is held for it, or to a failure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter

from pyscheduler.engine.plan.attempt import Attempt, Failure
from pyscheduler.engine.profile.algorithm import Choice, choose_node
from pyscheduler.engine.profile.hooks import PluginError, describe
from pyscheduler.engine.profile.profile import FRAMEWORK
from pyscheduler.engine.state.waiting import WaitingPod
from pyscheduler.framework import Code, Pod, PostFilterResult, Status, Verdicts


@dataclass(frozen=True, slots=True)
class Decision:
    """What a cycle decided, before Reserve. Observers must copy what they keep of `choice`."""

    pod: Pod
    profile: str
    choice: Choice | None
    failure: Failure | None


Observer = Callable[[Decision], None]


async def scheduling_cycle(attempt: Attempt, observers: Sequence[Observer]) -> Failure | None:
    """On success the pod is assumed and reserved, and perhaps waiting at Permit."""
    choice, failure = await _decide(attempt)
    for observer in observers:
        observer(Decision(attempt.pod, attempt.profile.name, choice, failure))
    if choice is None or failure is not None:
        return failure
    attempt.node_name, attempt.feasible_nodes = choice.node_name, 1
    if scores := choice.scores:
        attempt.scores, attempt.feasible_nodes = scores.at(choice.position), len(scores.nodes)
    runtime = attempt.profile.runtime
    attempt.seen_by_others = runtime.cache.nominated_node(attempt.pod.uid) == choice.node_name
    runtime.assume(attempt.pod, choice.node_name)
    return await _reserve(attempt) or await _permit(attempt)


async def _decide(attempt: Attempt) -> tuple[Choice | None, Failure | None]:
    runtime = attempt.profile.runtime
    if attempt.queued.sort_failure:
        return None, Failure(attempt.queued.sort_failure, is_error=True)
    if not len(runtime.cache.nodes):
        return None, Failure("no nodes available to schedule pods")
    spec = attempt.pod.spec
    if spec.workload_ref or (spec.scheduling_group and not attempt.profile.handles_pod_groups):
        message = "pyscheduler does not support the pod's group, which may require a whole gang"
        return None, Failure(message, rejectors=frozenset([FRAMEWORK]))
    try:
        choice = await choose_node(attempt.profile, attempt.state, attempt.pod)
        return choice, None if choice.node_name else await _post_filter(attempt, choice.verdicts)
    except PluginError as error:
        return None, Failure(str(error), is_error=True)
    finally:
        runtime.metrics.algorithm_duration.observe(perf_counter() - attempt.started)


async def _post_filter(attempt: Attempt, verdicts: Verdicts) -> Failure:
    """Whatever PostFilter achieves is for a later attempt. This one has failed."""
    profile = attempt.profile
    message = verdicts.message()
    rejectors = {each.plugin for each in verdicts.blamed}
    pending = {each.plugin for each in verdicts.blamed if each.status.code is Code.PENDING}
    nomination: str | None = None if profile.post_filter else ""
    reasons: list[str] = []
    code, started = Code.UNSCHEDULABLE, perf_counter()
    for hook in profile.post_filter:
        result = await hook.run(attempt.state, attempt.pod, verdicts)
        if isinstance(result, PostFilterResult):
            rejectors |= result.rejectors
            if result.nominated_node_name is not None:
                nomination = result.nominated_node_name
            result = result.status
        status = result or Status.success()
        if status.code in (Code.UNSCHEDULABLE, Code.PENDING):
            reasons += status.reasons
            continue
        if status.is_success or status.is_rejection:
            code, reasons = status.code, list(status.reasons)
        else:
            code, reasons, nomination = Code.ERROR, [describe(status)], None
        break
    if profile.post_filter:
        profile.observe("PostFilter", code, started)
    return Failure(
        f"{message} {', '.join(reasons)}" if reasons else message,
        rejectors=frozenset(rejectors),
        pending_rejectors=frozenset(pending),
        nomination=nomination,
    )


async def _reserve(attempt: Attempt) -> Failure | None:
    started = perf_counter()
    for hook in attempt.profile.reserve:
        if status := await hook.run(attempt.state, attempt.pod, attempt.node_name):
            attempt.profile.observe("Reserve", status.code, started)
            return Failure.after_assume("Reserve", hook.plugin, status, parks=True)
    attempt.profile.observe("Reserve", Code.SUCCESS, started)
    return None


async def _permit(attempt: Attempt) -> Failure | None:
    profile, pod = attempt.profile, attempt.pod
    timeouts = {}
    started = perf_counter()
    for hook in profile.permit:
        if status := await hook.run(attempt.state, pod, attempt.node_name):
            if status.code is not Code.WAIT:
                profile.observe("Permit", status.code, started)
                return Failure.after_assume("Permit", hook.plugin, status, parks=True)
            timeouts[hook.plugin] = status.timeout
    profile.observe("Permit", Code.WAIT if timeouts else Code.SUCCESS, started)
    if timeouts:
        profile.runtime.waiting[pod.uid] = WaitingPod(pod, attempt.node_name, timeouts)
    return None
