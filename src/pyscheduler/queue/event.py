"""A change that happened, and how an update is split into the aspects that plugins register."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec import Struct

from pyscheduler.framework import OWN_POD, PODS, Action, Node, Pod, Resource


class Event(Struct, frozen=True):
    resource: Resource[Any]
    action: Action
    old: Any
    new: Any
    max_priority: int | None = None
    """Set when a nomination ends: pods of higher priority never had to leave it room."""
    node: Node | None = None
    """The node that was added or changed, or on which room was freed."""
    subject: str = ""
    """How its label begins, if not with the resource's."""

    @property
    def label(self) -> str:
        """As in the `event` label of metrics: `NodeUpdateNodeTaint`, `AssignedPodDelete`."""
        subject = "AssignedPod" if self.resource is PODS else self.resource.label
        return _label(self.subject or subject, self.action)

    def applies_to(self, pod: Pod) -> bool:
        if self.resource is OWN_POD:
            return bool(self.new.uid == pod.uid)
        if self.max_priority is not None and pod.priority > self.max_priority:
            return False
        # A pod is not woken by the release of its own reservation.
        return self.resource is not PODS or (self.old or self.new).uid != pod.uid


@cache
def _label(subject: str, action: Action) -> str:
    words = str(action.name).split("_")
    return subject + "".join(word.title() for word in words if word != "OTHER")


def node_changes(old: Node, new: Node) -> Iterator[Action]:
    """Nothing for a heartbeat."""
    if old.allocatable != new.allocatable:
        yield Action.UPDATE_NODE_ALLOCATABLE
    if old.labels != new.labels:
        yield Action.UPDATE_NODE_LABEL
    if old.spec.taints != new.spec.taints or old.spec.unschedulable > new.spec.unschedulable:
        yield Action.UPDATE_NODE_TAINT
    if set(old.status.conditions) != set(new.status.conditions):
        yield Action.UPDATE_NODE_CONDITION
    if old.annotations != new.annotations:
        yield Action.UPDATE_NODE_ANNOTATION
    if old.status.declared_features != new.status.declared_features:
        yield Action.UPDATE_NODE_DECLARED_FEATURE


def pod_changes(old: Pod, new: Pod) -> Iterator[Action]:
    """The named aspects that changed, which may be none."""
    if old.labels != new.labels:
        yield Action.UPDATE_POD_LABEL
    if old.requests != new.requests and any(
        new.requests.get(name, 0) < amount for name, amount in old.requests.items()
    ):
        yield Action.UPDATE_POD_SCALE_DOWN
    if old.spec.tolerations != new.spec.tolerations:
        yield Action.UPDATE_POD_TOLERATION
    if old.spec.scheduling_gates and not new.spec.scheduling_gates:
        yield Action.UPDATE_POD_SCHEDULING_GATES_ELIMINATED
    if old.status.resource_claim_statuses != new.status.resource_claim_statuses:
        yield Action.UPDATE_POD_GENERATED_RESOURCE_CLAIM


def own_changes(old: Pod, new: Pod) -> list[Action]:
    """For a pending pod. Nothing for the scheduler's own status patch, which must not wake it."""
    if changes := list(pod_changes(old, new)):
        return changes
    edited = (
        old.metadata.generation != new.metadata.generation
        or old.terminating != new.terminating
        or old.spec != new.spec
        or old.annotations != new.annotations
        or old.metadata.owner_references != new.metadata.owner_references
    )
    return [Action.UPDATE_OTHER] if edited else []
