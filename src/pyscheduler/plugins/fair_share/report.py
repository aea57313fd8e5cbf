"""Where each queue stands. As JSON, this is the output of `queues -o json`."""

from datetime import datetime

import msgspec


class _Record(msgspec.Struct, rename="camel", gc=False):
    pass


class JobReport(_Record):
    """A gang, or the pods of one controller, or a bare pod."""

    namespace: str
    name: str
    running: int = 0
    waiting: int = 0
    """These two count pods."""
    place: int | None = None
    """In its queue's line, of its first pod that waits. The first is 1."""
    used: dict[str, float] = {}
    asked: dict[str, float] = {}
    """By the pods that wait."""
    expected_start: datetime | None = None
    """Of its first pod or gang that waits, if that has been promised a start."""


class QueueReport(_Record):
    """Amounts are millicores for `cpu` and whole units for the rest. They include child queues."""

    name: str
    parent: str = ""
    resource: str = ""
    """The one that says most about it, for where there is room for only one."""
    weight: float = 1
    guaranteed: dict[str, float] = {}
    limit: dict[str, float] = {}
    share: dict[str, float] = {}
    used: dict[str, float] = {}
    borrowed: dict[str, float] = {}
    """What it uses beyond its guarantee."""
    waiting: dict[str, float] = {}
    waiting_jobs: int = 0
    """The length of its line, in which a gang counts once."""
    problem: str = ""
    jobs: list[JobReport] = []
    """Its own: the running ones, and then the line."""
