"""What the plugin knows of a gang, whether a PodGroup or its pods' owner has told it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pyscheduler.framework import Gang, Pod
from pyscheduler.plugins.coscheduling.owners import Role
from pyscheduler.plugins.coscheduling.topology import Ask


class GangRecord(NamedTuple):
    gang: Gang
    created: float
    """In seconds since the epoch. The same for all members, since it sorts the queue."""
    annotations: Mapping[str, str] = {}
    """Of its PodGroup or its owner. They may ask for a topology."""
    topology: Ask = Ask()
    """What its PodGroup's fields ask for."""
    full_size: int = 0
    """How many members like those that exist may run at once, if that is known."""
    later: Role = Role(0)
    """Pods of another kind that will be made once these run."""

    @property
    def ask(self) -> Ask:
        """For all members."""
        return self.topology.with_that_of(self.annotations)

    def ask_of(self, pod: Pod) -> Ask:
        return self.ask.with_that_of(pod.annotations)

    def asks_of(self, pods: Iterable[Pod]) -> dict[Pod, Ask]:
        """Of those that ask for anything."""
        for_all = self.ask
        return {pod: ask for pod in pods if (ask := for_all.with_that_of(pod.annotations))}
