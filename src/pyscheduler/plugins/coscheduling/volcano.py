"""Writes the phase of Volcano's PodGroups, which its Job controller waits for.

All of them are ours, since one has no pods, and so names no scheduler, when it must be admitted.
The status follows from what the watches show, so a new leader has nothing to be told.
"""

import asyncio
from dataclasses import replace
from typing import Any, NamedTuple

from pyscheduler.framework import (
    PODS,
    SUCCEEDED_PODS,
    ApiObject,
    Fields,
    Handle,
    Pod,
    Resource,
    SucceededPod,
)
from pyscheduler.plugins.coscheduling.groups import group_of
from pyscheduler.plugins.coscheduling.status_writer import StatusWriter
from pyscheduler.plugins.coscheduling.volcano_status import (
    Member,
    Tally,
    VolcanoGroup,
    phase_of,
    status_of,
)

# A new phase is written at once. Counts and messages change with each pod, so they are gathered.
_GATHER_SECONDS = 1.0
# A Job's policy may restart it on the phase Unknown, so a member's replacement is given time.
_STUCK_AFTER_SECONDS = 5.0


class _QueueStatus(Fields):
    state: str = ""


class _Queue(ApiObject):
    status: _QueueStatus = _QueueStatus()


_API_VERSION = "scheduling.volcano.sh/v1beta1"
_GROUPS = Resource(_API_VERSION, "PodGroup", "podgroups", VolcanoGroup.from_json)
_QUEUES = Resource(_API_VERSION, "Queue", "queues", _Queue.from_json, namespaced=False)
_FAILED_PODS = replace(PODS, field_selector="status.phase=Failed", narrows=PODS)


class _Shortfall(NamedTuple):
    placed: int
    since: float


class VolcanoPhases:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._groups, self._queues = handle.watch(_GROUPS), handle.watch(_QUEUES)
        self._pods, self._failed = handle.watch(PODS), handle.watch(_FAILED_PODS)
        self._succeeded = handle.watch(SUCCEEDED_PODS)
        # Volcano's CRD has no status subresource.
        self._writer = StatusWriter(handle, self._status_of, subresource="")
        self._is_writing = False
        self._members: dict[str, tuple[str, Member]] = {}
        """By the key of a pod, that of its group and how it has been counted there."""
        self._tallies: dict[str, Tally] = {}
        self._shortfalls: dict[str, _Shortfall] = {}
        """Of the groups whose phase will change if no member comes or goes."""
        self._changed: dict[str, None] = {}
        handle.spawn_on_leader(self._lead)

    async def _lead(self) -> None:
        """Only the instance that writes keeps count."""
        self._is_writing = True
        try:
            self._handle.watch(PODS, self._pod_changed)
            self._handle.watch(_FAILED_PODS, self._pod_changed)
            self._handle.watch(SUCCEEDED_PODS, self._succeeded_changed)
            self._handle.watch(_QUEUES, self._queue_changed)
            self._handle.watch(_GROUPS, self._group_changed)
            while True:
                await asyncio.sleep(_GATHER_SECONDS)
                keys, self._changed = [*self._changed, *self._shortfalls], {}
                for key in keys:
                    self._writer.update(key)
        finally:
            self._is_writing = False

    def _group_changed(self, old: VolcanoGroup | None, new: VolcanoGroup | None) -> None:
        if new:
            self._writer.note(_GROUPS, new)
            self._review(new.key)
        elif old:
            self._writer.forget(old.key)
            self._shortfalls.pop(old.key, None)

    def _queue_changed(self, old: _Queue | None, new: _Queue | None) -> None:
        if old and _is_closed(old) and not _is_closed(new):
            for key, group in self._groups.items():
                if group.queue == old.name:
                    self._review(key)

    def _succeeded_changed(self, old: SucceededPod | None, new: SucceededPod | None) -> None:
        self._pod_changed(old.pod if old else None, new.pod if new else None)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        before, after = self._members.pop(pod.key, None), self._read_member(pod.key)
        if after:
            self._members[pod.key] = after
        if before != after:
            for counted, count in (before, -1), (after, 1):
                if counted:
                    self._count(*counted, count)
            for key, _ in filter(None, (before, after)):
                self._review(key)

    def _read_member(self, pod_key: str) -> tuple[str, Member] | None:
        """As a pod ends, two of the watches may show it for a moment. It counts once."""
        pod = self._pods.get(pod_key) or self._failed.get(pod_key)
        if pod is None and pod_key in self._succeeded:
            pod = self._succeeded[pod_key].pod
        ref = group_of(pod) if pod else None
        if pod and ref and ref.api_group == _GROUPS.group and (member := Member.of(pod)):
            return ref.key, member
        return None

    def _count(self, key: str, member: Member, count: int) -> None:
        tally = self._tallies.setdefault(key, Tally())
        tally.add(member, count)
        if not tally.states.total():
            del self._tallies[key]

    def _review(self, key: str) -> None:
        group = self._writer.latest(key)
        if group is None:
            return
        tally = self._tallies.get(key) or Tally()
        is_short = tally.placed + tally.states["leaving"] < group.minimum
        if not is_short or self._phase_of(group, tally, is_stuck=True) == group.status.phase:
            self._shortfalls.pop(key, None)
        elif key not in self._shortfalls or self._shortfalls[key].placed != tally.placed:
            self._shortfalls[key] = _Shortfall(tally.placed, self._handle.clock.monotonic())
        if self._phase_of(group, tally, is_stuck=False) != group.status.phase:
            self._writer.update(key)
        self._changed[key] = None

    def _phase_of(self, group: VolcanoGroup, tally: Tally, *, is_stuck: bool) -> str:
        is_closed = _is_closed(self._queues.get(group.queue))
        return phase_of(group, tally, queue_is_closed=is_closed, is_stuck=is_stuck)

    def _status_of(self, _: Resource[Any], group: VolcanoGroup) -> dict[str, Any] | None:
        if not self._is_writing:  # a reload has handed over, but pods in flight keep us alive
            return None
        clock, shortfall = self._handle.clock, self._shortfalls.get(group.key)
        waited = clock.monotonic() - shortfall.since if shortfall else 0.0
        tally = self._tallies.get(group.key) or Tally()
        phase = self._phase_of(group, tally, is_stuck=waited >= _STUCK_AFTER_SECONDS)
        return status_of(group, tally, phase, clock.now())


def _is_closed(queue: _Queue | None) -> bool:
    return queue is not None and queue.status.state in ("Closing", "Closed")
