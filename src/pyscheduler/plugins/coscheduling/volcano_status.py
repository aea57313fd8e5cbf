"""Volcano's PodGroups, and the status that follows from their members."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pyscheduler.framework import ApiObject, Fields, Pod

_State = Literal["pending", "bound", "running", "leaving", "succeeded", "failed"]
_STATE_OF_PHASE: dict[str, _State] = {
    "Running": "running",
    "Succeeded": "succeeded",
    "Failed": "failed",
}
_OUR_CONDITIONS = ("Scheduled", "Unschedulable")


class _Spec(Fields):
    min_member: int = 1
    queue: str = ""


class _Status(Fields):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: list[dict[str, Any]] | None = None


class VolcanoGroup(ApiObject):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def minimum(self) -> int:
        return max(self.spec.min_member, 1)

    @property
    def queue(self) -> str:
        return self.spec.queue or "default"


class Member(NamedTuple):
    state: _State
    waits_because: str = ""

    @classmethod
    def of(cls, pod: Pod) -> "Member | None":
        if pod.terminating:
            return cls("leaving") if pod.spec.node_name else None
        if state := _STATE_OF_PHASE.get(pod.status.phase):
            return cls(state)
        if pod.spec.node_name:
            return cls("bound")
        condition = pod.status.condition("PodScheduled")
        return cls("pending", condition.message if condition else "")


@dataclass
class Tally:
    """One group's members, counted as they come and go."""

    states: Counter[_State] = field(default_factory=Counter)
    messages: Counter[str] = field(default_factory=Counter)
    """Why the pending ones wait."""

    def add(self, member: Member, count: int) -> None:
        self.states[member.state] += count
        if message := member.waits_because:
            self.messages[message] += count
            if not self.messages[message]:
                del self.messages[message]

    @property
    def placed(self) -> int:
        """Those that count towards the minimum."""
        return self.states["bound"] + self.states["running"] + self.states["succeeded"]


def phase_of(group: VolcanoGroup, tally: Tally, *, queue_is_closed: bool, is_stuck: bool) -> str:
    """A gang `is_stuck` once it has been short for a while. Until then its phase stays."""
    states, phase = tally.states, group.status.phase
    is_at_work = states["pending"] or states["bound"] or states["running"]
    has_ended = phase == "Completed" or states["succeeded"] + states["failed"] >= group.minimum
    if has_ended and not is_at_work:
        return "Completed"
    if tally.placed >= group.minimum:
        return "Running"
    if phase in ("", "Pending"):
        return "Pending" if queue_is_closed else "Inqueue"
    if is_stuck or phase == "Completed":
        # Never back to Pending, in which the Job controller would replace no pod.
        return "Unknown" if states["running"] else "Inqueue"
    return phase


def status_of(
    group: VolcanoGroup, tally: Tally, phase: str, now: datetime
) -> dict[str, Any] | None:
    """None if the group shows it already."""
    old = group.status
    conditions = [each for each in old.conditions or () if each.get("type") not in _OUR_CONDITIONS]
    ours = [each for each in old.conditions or () if each.get("type") in _OUR_CONDITIONS]
    if wanted := _condition(group, tally, phase, [each.get("message") for each in ours]):
        new = {"lastTransitionTime": f"{now:%Y-%m-%dT%H:%M:%SZ}"}
        same_type = (each for each in ours if each["type"] == wanted["type"])
        conditions.append(next(same_type, new) | wanted)
    counts: dict[str, int] = {state: tally.states[state] for state in _STATE_OF_PHASE.values()}
    old_counts = {"running": old.running, "succeeded": old.succeeded, "failed": old.failed}
    if (phase, counts, conditions) == (old.phase, old_counts, old.conditions or []):
        return None
    return {"phase": phase, **counts, "conditions": conditions or None}


def _condition(
    group: VolcanoGroup, tally: Tally, phase: str, shown: list[Any]
) -> dict[str, str] | None:
    """While `Unschedulable` is true, the Job controller repeats its message in events."""
    if phase == "Pending":
        reason, message = "QueueClosed", f'queue "{group.queue}" is closed'
    elif phase == "Completed" or tally.placed >= group.minimum:
        message = "its minimum has been bound"
        return {"type": "Scheduled", "status": "True", "reason": "Scheduled", "message": message}
    elif tally.messages:
        # Members' messages may differ. The one that is shown stays as long as any member has it.
        still_true = (each for each in shown if each in tally.messages)
        reason, message = "NotEnoughResources", next(still_true, next(iter(tally.messages)))
    elif phase == "Unknown":
        reason, message = "NotEnoughTasks", f"{tally.placed} of {group.minimum} members are left"
    else:
        return None
    return {"type": "Unschedulable", "status": "True", "reason": reason, "message": message}
