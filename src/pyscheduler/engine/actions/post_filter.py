"""PostFilter, through which a plugin asks for a lone pod's preemption."""

from time import perf_counter

from pyscheduler.engine.plan.attempt import Attempt, Failure
from pyscheduler.engine.profile.hooks import describe
from pyscheduler.framework import Code, PostFilterResult, Status, Verdicts


async def run_post_filters(attempt: Attempt, verdicts: Verdicts) -> Failure:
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
    early = verdicts.pre_filter_status
    return Failure(
        f"{message} {', '.join(reasons)}" if reasons else message,
        rejectors=frozenset(rejectors),
        pending_rejectors=frozenset(pending),
        nomination=nomination,
        condition_reason=early.condition_reason if early else "Unschedulable",
    )
