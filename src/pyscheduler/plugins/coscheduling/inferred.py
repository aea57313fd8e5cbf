"""Gangs with no PodGroup."""

from pyscheduler.framework import ClusterEvent, Gang, Handle, Pod
from pyscheduler.plugins.coscheduling.record import GangRecord


class InferredGangs:
    def __init__(self, handle: Handle, defaults: Gang, *, from_owners: bool) -> None:
        """`defaults` has the times that the args set."""

    def read(self, pod: Pod) -> GangRecord | None:
        """For a pod that names no PodGroup."""
        return None

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pass

    def events(self) -> list[ClusterEvent]:
        return []
