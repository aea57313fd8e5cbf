"""The preempt verb."""

from collections.abc import Iterable, Sequence
from functools import partial

from pyscheduler.cache import Cache, PodState
from pyscheduler.engine.extenders import wire
from pyscheduler.engine.extenders.chain import Extenders
from pyscheduler.engine.extenders.extender import REJECTOR, Extender
from pyscheduler.framework import ApiError, Pod, PostFilterResult, PreemptionCandidate, Status
from pyscheduler.framework.backend import ExtenderError


async def review(
    extenders: Extenders, cache: Cache, pod: Pod, proposed: Iterable[PreemptionCandidate]
) -> list[PreemptionCandidate] | PostFilterResult | None:
    """See `pyscheduler.framework.Handle.review_preemption`."""
    reviewers = extenders.for_pod(pod, "preempt")
    if not reviewers:
        return None
    candidates = list(proposed)
    for extender in reviewers:
        if not candidates:
            break
        try:
            whole_pods = None
            if not extender.spec.node_cache_capable:
                victims = (victim for each in candidates for victim in each.victims)
                whole_pods = await extenders.stored_pods.whole(victims)
            candidates = await extender.call(
                "preempt",
                wire.preempt_request(pod, candidates, whole_pods),
                partial(_kept, extender, cache, pod, candidates),
            )
        except (ExtenderError, ApiError) as error:
            if not extender.spec.ignorable:
                return _nowhere(Status.error(f"preemption: {extender.describe('preempt', error)}"))
    return candidates or _nowhere(
        Status.unschedulable("preemption: no candidate node for preemption")
    )


def _nowhere(status: Status) -> PostFilterResult:
    return PostFilterResult("", status, frozenset([REJECTOR]))


def _kept(
    extender: Extender, cache: Cache, pod: Pod, offered: Sequence[PreemptionCandidate], body: bytes
) -> list[PreemptionCandidate]:
    node_names = {candidate.node_name for candidate in offered}
    kept = []
    for node_name, (uids, violations) in wire.preempt_reply(body).items():
        if node_name not in node_names:
            raise wire.BadReply(f'node "{node_name}" was not offered')
        if uids:
            victims = [_victim(cache, pod, node_name, uid) for uid in dict.fromkeys(uids)]
            kept.append(PreemptionCandidate(node_name, victims, violations))
        elif not extender.spec.ignorable:
            raise wire.BadReply(f'expected at least one victim pod on node "{node_name}"')
    return kept


def _victim(cache: Cache, preemptor: Pod, node_name: str, uid: str) -> Pod:
    entry = cache.entry(uid)
    if not entry or entry.state is PodState.NOMINATED or entry.pod.spec.node_name != node_name:
        raise wire.BadReply(f'there is no pod with UID "{uid}" on node "{node_name}"')
    if entry.pod.priority >= preemptor.priority:
        raise wire.BadReply(f"victim {entry.pod.key} does not have a lower priority")
    return entry.pod
