"""The queue's record of one pending pod, and what it needs to know of the pod's profile."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from pyscheduler.framework import ClusterEvent, Pod, Selector


class Tier(StrEnum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    IN_FLIGHT = "in flight"
    BINDING = "binding"


@dataclass(frozen=True, eq=False)
class Waker:
    """An event that a plugin has registered."""

    plugin: str
    event: ClusterEvent


class Interest(NamedTuple):
    """A waker as it applies to one pod."""

    waker: Waker
    concerns: frozenset[Selector | str] | None
    shape: Hashable = None
    coarse_shape: Hashable = None
    """For the sieve that comes before its own."""


class Gate(NamedTuple):
    plugin: str
    message: str
    expires: bool
    """Whether the periodic flush retries it: if the plugin failed, or lists no events."""


class QueuePolicy(Protocol):
    @property
    def name(self) -> str: ...

    def gate(self, pod: Pod) -> Gate | None:
        """Run PreEnqueue."""

    def sort_key(self, queued: "QueuedPod") -> tuple[Any, ...] | str:
        """Run QueueSort. Text is the message of its failure."""

    def wakers(self, plugin: str) -> Sequence[Waker]: ...


@dataclass(slots=True, eq=False)
class QueuedPod:
    pod: Pod
    """The latest version."""
    policy: QueuePolicy
    timestamp: float
    sequence: int
    """Orders the pods that share a timestamp."""
    tier: Tier = Tier.IN_FLIGHT
    attempts: int = 0
    first_active: float | None = None

    rejectors: frozenset[str] = frozenset()
    """The plugins whose events can wake it. With none, it failed by an error."""
    pending_rejectors: frozenset[str] = frozenset()
    """Those that answered Pending, whose events wake it without backoff."""
    gate: Gate | None = None
    interests: Sequence[Interest] = ()

    rejections: int = 0
    consecutive_errors: int = 0
    backoff_expiry: int | None = None
    sort_failure: str = ""
    activated: bool = False
    """It was activated while in flight."""
    goes_first: bool = False
    """It is to be tried before every pod that has not been put first."""
    unsifted: bool = False
    """Until its next attempt it hears of events as if few pods were parked."""
    last_event: str = ""
    """What last moved it."""
