"""What `explain` finds. Its JSON form is the output of `-o json`."""

from typing import Any, Literal

import msgspec

Result = Literal["fits", "waits", "preempts", "unschedulable", "error", "bound"]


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
    gate: Gate | None = None
    rules: list[Rule] = []
    nearest_misses: list[Miss] = []
    change: Change | None = None
    victims: list[Victim] = []
    scores: list[Score] = []
    notes: list[str] = []
