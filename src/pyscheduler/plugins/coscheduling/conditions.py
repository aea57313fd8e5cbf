"""Writes the condition of Kubernetes' own PodGroups, beside the cycles."""

import asyncio
from typing import Any, NamedTuple

from pyscheduler.framework import ApiError, Gang, GangOutcome, Handle, Resource
from pyscheduler.plugins.coscheduling.groups import NATIVE_OF_1_36, NativePodGroup

_LONGEST_MESSAGE = 32_768
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_HOPELESS = (400, 404, 422)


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


class _Served(NamedTuple):
    resource: Resource[Any]
    group: NativePodGroup


class ConditionWriter:
    """Each namespace has one write at a time, so one whose writes hang keeps no other waiting."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._latest: dict[str, _Served] = {}
        """By key, as the watch or the last reply has shown it."""
        self._wanted: dict[str, dict[str, tuple[str, Condition]]] = {}
        """For the namespaces that are being written to: by key, a UID and its condition."""
        self._last_error: int | None = None

    def note(self, resource: Resource[Any], group: NativePodGroup) -> None:
        self._latest[group.key] = _Served(resource, group)

    def forget(self, key: str) -> None:
        self._latest.pop(key, None)

    def set(self, key: str, condition: Condition) -> None:
        if key not in self._latest:
            return
        group = self._latest[key].group
        wanted = self._wanted.get(group.namespace)
        if wanted is None:
            if self._conditions_with(self._latest[key], condition) is None:
                return
            wanted = self._wanted[group.namespace] = {}
            self._handle.spawn(self._write_all(group.namespace))
        uid, earlier = wanted.get(key, ("", condition))
        if uid != group.metadata.uid or earlier.status != "True":
            wanted[key] = group.metadata.uid, condition

    async def _write_all(self, namespace: str) -> None:
        wanted, pause = self._wanted[namespace], _FIRST_PAUSE
        try:
            while wanted:
                key, entry = next(iter(wanted.items()))
                is_settled = await self._try(key, *entry)
                latest = wanted.pop(key)
                if latest != entry or not is_settled:
                    wanted[key] = latest  # behind the others
                if is_settled:
                    pause = _FIRST_PAUSE
                else:
                    await asyncio.sleep(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)
        finally:
            del self._wanted[namespace]

    async def _try(self, key: str, uid: str, condition: Condition) -> bool:
        """False if it is worth another try, as once a permission has been granted."""
        try:
            await self._write(key, uid, condition)
        except ApiError as error:
            if error.code not in (404, 409, self._last_error):  # once, not for each group
                self._last_error = error.code
                log = self._handle.log
                log.warning("Could not write a PodGroup's status", podGroup=key, err=str(error))
            return error.code in _HOPELESS
        return True

    async def _write(self, key: str, uid: str, condition: Condition) -> None:
        """The list is replaced whole, so its version is a precondition."""
        served = self._latest.get(key)
        if served is None or served.group.metadata.uid != uid:
            return
        if (conditions := self._conditions_with(served, condition)) is None:
            return
        resource, group = served
        patch = {
            "metadata": {"resourceVersion": group.metadata.resource_version},
            "status": {"conditions": conditions},
        }
        written = await self._handle.api.patch(
            resource, group.namespace, group.name, patch, subresource="status"
        )
        self._last_error = None
        if self._latest.get(key) is served:  # else the watch has been quicker
            self.note(resource, written)

    def _conditions_with(self, served: _Served, wanted: Condition) -> list[dict[str, Any]] | None:
        """None if there is nothing to change. A group that has been scheduled stays so."""
        resource, group = served
        kind = "PodGroupScheduled" if resource is NATIVE_OF_1_36 else "PodGroupInitiallyScheduled"
        conditions = {str(each.get("type")): each for each in group.status.conditions or ()}
        old = conditions.get(kind, {})
        new = old | {"type": kind, **wanted._asdict()}
        if group.metadata.generation:
            new["observedGeneration"] = group.metadata.generation
        if new == old or (old.get("status") == "True" and wanted.status != "True"):
            return None
        if old.get("status") != wanted.status:
            new["lastTransitionTime"] = f"{self._handle.clock.now():%Y-%m-%dT%H:%M:%SZ}"
        return list((conditions | {kind: new}).values())
