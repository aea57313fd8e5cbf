"""What happened to each job in one replay. Times are in seconds, as its trace counts them."""

from datetime import datetime

import msgspec

from pyscheduler.offline.replay.gpu_history import GpuHistory


class Record(msgspec.Struct, rename="camel"):
    pass


class Run(Record):
    started: float
    ended: float
    """When its room was free again, which for a victim is after its grace period."""
    evicted: bool = False


class JobResult(Record):
    name: str
    submitted: float
    started: float | None = None
    """Of the run that it finished."""
    finished: float | None = None
    evictions: int = 0
    queue: str = ""
    pods: int = 1
    requests: dict[str, int] = {}
    """Of all its pods together. CPU is in millicores."""
    runs: list[Run] = []
    """It waits from its submission to its first run, and between its runs."""
    problem: str = ""
    """Why it never finished."""


class Stay(Record):
    """Of some of the input's own pods, on nodes that jobs may use."""

    started: float
    ended: float | None
    requests: dict[str, int]


class Result(Record):
    configuration: str
    profile: str
    kubernetes_version: str
    jobs: list[JobResult]
    """In the trace's order."""
    capacity: dict[str, int]
    """What the nodes that jobs may use have."""
    origin: datetime | None = None
    """The time of day at 0, if the trace has timestamps."""
    notes: list[str] = []
    input_pods: list[Stay] = []
    gpu_histories: dict[str, GpuHistory] = {}
    """By resource, on the nodes that jobs may use."""
