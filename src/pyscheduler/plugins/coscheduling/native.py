"""Kubernetes' own PodGroups: what they ask beyond a minimum, and whether their members agree."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from pyscheduler.framework import Behaviour, Disruption, Gang, KubernetesVersion, Pod, Resource
from pyscheduler.plugins.coscheduling.groups import (
    NATIVE_API_GROUP,
    NATIVE_OF_1_36,
    GroupRef,
    PodGroup,
    group_of,
)

_SAME = "all pods in a single pod group should have the same"
_DISRUPTIONS = {
    "Pod": Disruption.SINGLE,
    "single": Disruption.SINGLE,
    "PodGroup": Disruption.ALL,
    "all": Disruption.ALL,
}


class _Traits(NamedTuple):
    """What members must have in common. None of it can change in a pod."""

    scheduler_name: str
    priority: int
    preemption_policy: str


class NativeGroups:
    def __init__(self, version: KubernetesVersion) -> None:
        self._must_match = version.has(Behaviour.MEMBERS_MATCH_THEIR_GROUP)
        self._traits: dict[GroupRef, Counter[_Traits]] = {}

    def pod_changed(self, old: Pod | None, new: Pod | None) -> set[GroupRef]:
        """Returns the groups whose members now differ in other ways than before."""
        changed = set()
        for pod, change in (new, +1), (old, -1):
            if pod and not pod.terminating and (ref := _native_group_of(pod)):
                traits = _Traits(pod.spec.scheduler_name, pod.priority, pod.spec.preemption_policy)
                counts = self._traits.setdefault(ref, Counter())
                counts[traits] += change
                if counts[traits] == max(change, 0):  # the first of its kind, or the last
                    changed.add(ref)
                if not counts[traits]:
                    del counts[traits]
                if not counts:
                    del self._traits[ref]
        return changed

    def complete(self, gang: Gang, resource: Resource[Any], group: PodGroup) -> Gang:
        """The gang, with all that only this API has."""
        gang, mode = replace(gang, priority=group.spec.priority), _mode(resource, group)
        if mode and mode not in _DISRUPTIONS:
            return replace(gang, problem=f'a PodGroup\'s disruptionMode "{mode}" is not supported')
        gang = replace(gang, disruption=_DISRUPTIONS.get(mode, gang.disruption))
        ref = GroupRef(NATIVE_API_GROUP, group.key)
        if disagreement := self._disagreement(self._traits.get(ref, ()), group):
            return replace(gang, problem=disagreement, problem_reason="SchedulerError")
        return gang

    def _disagreement(self, members: Collection[_Traits], group: PodGroup) -> str:
        spec = group.spec
        names = sorted({each.scheduler_name for each in members})
        if len(names) > 1:
            return f'{_SAME} .spec.schedulerName set, got: "{names[0]}" and "{names[1]}"'
        policies = {each.preemption_policy for each in members}
        if spec.preemption_policy and (others := policies - {spec.preemption_policy}):
            return (
                f"{_SAME} preemption policy as the pod group's preemption policy, "
                f"got {min(others)} and {spec.preemption_policy}"
            )
        if not self._must_match:
            return ""
        priorities = {each.priority for each in members} - {spec.priority}
        if spec.priority is not None and priorities:
            return (
                f"{_SAME} priority as the pod group's priority, "
                f"got {min(priorities)} and {spec.priority}"
            )
        if len(policies) > 1:
            return f"{_SAME} preemption policy, got {min(policies)} and {max(policies)}"
        return ""


def _mode(resource: Resource[Any], group: PodGroup) -> str:
    """A name in 1.36, which has none if its gate is off. Later a union, with a default."""
    mode = group.spec.disruption_mode
    if isinstance(mode, dict):
        mode = ", ".join(name for name, member in mode.items() if member is not None)
    return mode or ("" if resource is NATIVE_OF_1_36 else "single")


def _native_group_of(pod: Pod) -> GroupRef | None:
    ref = None if pod.spec.scheduling_group is None else group_of(pod)
    return ref if ref and ref.api_group == NATIVE_API_GROUP else None
