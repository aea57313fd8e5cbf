"""Writes the condition of Kubernetes' own PodGroups."""

from typing import Any, NamedTuple

from pyscheduler.framework import Gang, GangOutcome, Handle, Resource
from pyscheduler.plugins.coscheduling.groups import NATIVE_OF_1_36, NativePodGroup
from pyscheduler.plugins.coscheduling.status_writer import StatusWriter

_LONGEST_MESSAGE = 32_768


class Condition(NamedTuple):
    status: str
    reason: str
    message: str = ""

    @classmethod
    def of(cls, gang: Gang, outcome: GangOutcome) -> "Condition":
        if outcome.result == "scheduled":
            return cls("True", "Scheduled")
        message, minimum = outcome.message, gang.min_members
        if outcome.fitting is not None:
            # kube-scheduler gives up as soon as the untried members could leave it one short.
            counts = f"{outcome.fitting} scheduled, {minimum - outcome.fitting - 1} remaining"
            message = f"minCount ({minimum}) cannot be satisfied: {counts}"
        if outcome.victims:
            message += ", pod group preemption: found a placement for podgroup"
            message += f", preempting {outcome.victims} victims"
        reason = "SchedulerError" if outcome.result == "error" else "Unschedulable"
        text = message.encode(errors="replace")[:_LONGEST_MESSAGE].decode(errors="ignore")
        return cls("False", reason, text)


class ConditionWriter:
    def __init__(self, handle: Handle) -> None:
        self._clock = handle.clock
        self._writer = StatusWriter(handle, self._status_of, subresource="status")
        self._wanted: dict[str, tuple[str, Condition]] = {}
        """By key, a UID and its condition."""

    def note(self, resource: Resource[Any], group: NativePodGroup) -> None:
        self._writer.note(resource, group)

    def forget(self, key: str) -> None:
        self._writer.forget(key)
        self._wanted.pop(key, None)

    def set(self, key: str, condition: Condition) -> None:
        if group := self._writer.latest(key):
            uid, earlier = self._wanted.get(key, ("", condition))
            if uid != group.metadata.uid or earlier.status != "True":
                self._wanted[key] = group.metadata.uid, condition
            self._writer.update(key)

    def _status_of(self, resource: Resource[Any], group: NativePodGroup) -> dict[str, Any] | None:
        """A group that has been scheduled stays so."""
        uid, wanted = self._wanted.get(group.key, ("", None))
        if wanted is None or uid != group.metadata.uid:
            return None
        kind = "PodGroupScheduled" if resource is NATIVE_OF_1_36 else "PodGroupInitiallyScheduled"
        conditions = {str(each.get("type")): each for each in group.status.conditions or ()}
        old = conditions.get(kind, {})
        new = old | {"type": kind, **wanted._asdict()}
        if group.metadata.generation:
            new["observedGeneration"] = group.metadata.generation
        if new == old or (old.get("status") == "True" and wanted.status != "True"):
            return None
        if old.get("status") != wanted.status:
            new["lastTransitionTime"] = f"{self._clock.now():%Y-%m-%dT%H:%M:%SZ}"
        return {"conditions": list((conditions | {kind: new}).values())}
