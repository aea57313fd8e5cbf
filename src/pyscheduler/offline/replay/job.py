"""The jobs that a replay plays. Times are in seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pyscheduler.offline.world.memory_cluster import Manifest


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    """Any text. It need not be unique, nor a name that Kubernetes would take."""
    submitted: float
    duration: float
    expected: float | None = None
    """The run time that it states. With none it is taken to run for ever."""
    pods: int = 1
    """More than one are a gang."""
    queue: str = ""
    priority: int | str = 0
    """Text names a PriorityClass."""
    topology: str = ""
    """A node label. All its pods must be on nodes with the same value of it."""
    requests: Mapping[str, str] = field(default_factory=dict)
    """For each pod, as quantities."""
    templates: Sequence[Manifest] = ()
    """In place of `priority` and `requests`, if it is known from its pods: one for each, with
    `metadata` (namespace, labels and annotations) and `spec`, and no sign of a node or a gang."""


@dataclass(frozen=True)
class Trace:
    jobs: Sequence[Job]
    """In the file's order. There is at least one."""
    origin: datetime | None = None
    """If the file has timestamps, the first of them, from which `submitted` counts."""
    notes: Sequence[str] = ()
