"""Limits such as quotas, and the victims that make room under one. Those may be on any node."""

from collections import Counter
from dataclasses import replace

import numpy as np

from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.plan.candidates import with_their_gangs
from pyscheduler.engine.plan.min_resources import MinResources
from pyscheduler.engine.plan.plan import Plan
from pyscheduler.engine.plan.victims import MAY_PREEMPT, Victims
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import Excess, Pod, Workload


def over_a_limit(profile: Profile, workload: Workload) -> Setback | None:
    found = _first_excess(profile, workload)
    return _as_setback(workload, *found) if found else None


def lacks_min_resources(profile: Profile, kept: MinResources, workload: Workload) -> Setback | None:
    """A gang that starts must find them on the nodes and within its limits."""
    if not (needed := kept.needed(workload)):
        return None
    supplies = profile.supplied_resources
    if lacking := kept.lacking(needed, workload, supplies):
        message = f"the cluster has less free {', '.join(lacking)} than its minResources"
        suppliers = () if supplies.keys().isdisjoint(lacking) else profile.suppliers
        rejectors = frozenset(hook.plugin for hook in (*profile.counted_requests, *suppliers))
        return Setback(message, {workload.pod: rejectors})
    requests = Counter(workload.requests) | Counter(needed)
    del requests["pods"]  # which no pod requests, so no limit counts
    return over_a_limit(profile, replace(workload, requests=requests))


def may_not_start(profile: Profile, kept: MinResources, workload: Workload) -> Setback | None:
    """Whichever nodes it got."""
    return over_a_limit(profile, workload) or lacks_min_resources(profile, kept, workload)


def beyond_reach(profile: Profile, victims: Victims) -> Setback | None:
    """Whether it would pass a limit even if everyone went who may."""
    if found := _first_excess(profile, victims.workload):
        _, excess = found
        most = sum(_frees(pod, excess) for pod in _least_first(victims, excess))
        if most < excess.amount:
            return _as_setback(victims.workload, *found)
    return None


def evict_to_stay_within(plan: Plan, victims: Victims) -> Setback | None:
    while found := _first_excess(plan.profile, victims.workload):
        if not _make_up_for(plan, victims, found[1]):
            return _as_setback(victims.workload, *found)
    return None


def _make_up_for(plan: Plan, victims: Victims, excess: Excess) -> bool:
    """Evict some, and say whether there were any."""
    chosen, lacking = list[Pod](), excess.amount
    for pod in _least_first(victims, excess):
        if (allowed := with_their_gangs(victims, [*chosen, pod], plan.victims)) is None:
            continue
        pods, broken = allowed
        if broken:
            plan.evict(pods, broken)
            return True
        chosen, lacking = pods, lacking - _frees(pod, excess)
        if lacking <= 0:
            break
    for pod in reversed(chosen.copy()):  # a large one may have made small ones needless
        if lacking + _frees(pod, excess) <= 0:
            lacking += _frees(pod, excess)
            chosen.remove(pod)
    plan.evict(chosen)
    return bool(chosen)


def _frees(pod: Pod, excess: Excess) -> float:
    if excess.held_by:
        return excess.held_by(pod)
    return 1 if excess.resource == "pods" else pod.requests[excess.resource]


def _least_first(victims: Victims, excess: Excess) -> list[Pod]:
    if victims.workload.pod.spec.preemption_policy != MAY_PREEMPT:
        return []
    pods = victims.evictable(victims.cache.nodes, together=True)
    if not len(pods):
        return []
    pods = pods.subset(pods.isin(excess.among))
    held = np.array([*map(excess.held_by, pods)]) if excess.held_by else None
    pods = pods.subset((pods.requests(excess.resource) if held is None else held) > 0)
    order = victims.by_importance(pods, np.zeros(len(pods), np.int64))
    return list(pods.subset(order[::-1]))


def _first_excess(profile: Profile, workload: Workload) -> tuple[str, Excess] | None:
    """With the plugin whose limit it is."""
    excesses = ((hook.plugin, each) for hook in profile.limits for each in hook.ask(workload))
    return next(excesses, None)


def _as_setback(workload: Workload, plugin: str, excess: Excess) -> Setback:
    return Setback(excess.message, {workload.pod: frozenset([plugin])}, excess.condition_reason)
