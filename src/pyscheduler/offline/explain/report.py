"""What `explain` finds. Its JSON form is the output of `-o json`."""

from datetime import datetime
from typing import Any, Literal

import msgspec

Result = Literal["fits", "waits", "preempts", "unschedulable", "error", "bound", "empty"]
"""Only a workload is `empty`, if it has no pods."""


class _Part(msgspec.Struct, rename="camel"):
    pass


class Rule(_Part):
    """The nodes that one plugin rejects for the same reason."""

    plugin: str
    reason: str
    nodes: dict[str, list[str]]
    """Each with its findings, which a plugin with no `explain` hook leaves empty."""


class Miss(_Part):
    node: str
    findings: list[str]


class Change(_Part):
    """It has been tried offline, and lets the pod fit on `node`."""

    node: str
    steps: list[str]
    pod_patch: dict[str, Any]
    node_patch: dict[str, Any]
    remove: list[str]


class Score(_Part):
    node: str
    rank: int
    total: int
    plugins: dict[str, int]


class Gate(_Part):
    plugin: str
    message: str


class Victim(_Part):
    pod: str
    node: str
    priority: int
    moved_to: str | msgspec.UnsetType = msgspec.UNSET
    """If it would be moved, and not preempted."""


class PromisedRoom(_Part):
    """The promise to another job without which the subject would start now."""

    job: str
    queue: str
    start: datetime


class Report(_Part):
    namespace: str
    name: str
    profile: str
    node_count: int
    kubernetes_version: str = ""
    result: Result = "unschedulable"
    """Of a gated pod, what would happen without the gate."""
    node: str | None = None
    """Where it is, would go, or would be nominated."""
    message: str = ""
    expected_start: datetime | None = None
    promised_room: PromisedRoom | None = None
    gate: Gate | None = None
    rules: list[Rule] = []
    nearest_misses: list[Miss] = []
    change: Change | None = None
    victims: list[Victim] = []
    scores: list[Score] = []
    notes: list[str] = []


class Waiting(_Part):
    """Pods of one kind that find no node."""

    example: str
    count: int
    message: str
    """Empty if it is their gang's."""
    rules: list[Rule] | None = None
    """None if they are given for an earlier gang, or for many kinds already."""
    fitting_nodes: int | None = None
    """How many nodes pass all the rules."""


class GangReport(_Part):
    name: str | None
    """None for the pods of a workload that are in no gang."""
    members: int
    """Pending or placed."""
    needed: int
    succeeded: int
    placed: dict[str, str]
    """The node of each member that has one."""
    stage: int = 1
    """Over 1 for pods that are made only once those of the earlier stages are placed."""
    result: Result = "bound"
    """It is `bound` if the gang has started, though spare members may wait."""
    message: str = ""
    expected_start: datetime | None = None
    promised_room: PromisedRoom | None = None
    gate: Gate | None = None
    gated: int = 0
    planned: dict[str, str] = {}
    """The node where each member would go, or would be nominated."""
    victims: list[Victim] = []
    waiting: list[Waiting] = []


class WorkloadReport(Report):
    """Its result, message, gate and rules are those of the gang that is furthest from running.

    Its expected start is the earliest of any gang, and its promised room is the first.
    """

    kind: str = ""
    gangs: list[GangReport] = []
