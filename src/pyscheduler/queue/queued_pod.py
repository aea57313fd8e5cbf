"""The queue's record of a pending pod or gang, and what it needs to know of their profile."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple, Protocol

from pyscheduler.framework import ClusterEvent, Pod, Selector
from pyscheduler.queue.event import Event


class Tier(StrEnum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    IN_FLIGHT = "in flight"
    BINDING = "binding"
    IN_GANG = "in gang"
    """Its gang's entry stands for it."""


@dataclass(frozen=True, eq=False)
class Trigger:
    """An event that a plugin has registered."""

    plugin: str
    event: ClusterEvent


class Interest(NamedTuple):
    """A trigger as it applies to one pod."""

    trigger: Trigger
    concerns: frozenset[Selector | str] | None
    shape: Hashable = None
    coarse_shape: Hashable = None
    """For the sieve that comes before its own."""
    member: Pod | None = None
    """For a gang, the member to ask about. Sieves reason about one pod, so none applies."""


class Gate(NamedTuple):
    plugin: str
    message: str
    expires: bool
    """Whether the periodic flush retries it: if the plugin failed, or lists no events."""


class QueuePolicy(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def places_gangs(self) -> bool: ...

    def gate(self, pod: Pod) -> Gate | None:
        """Run PreEnqueue."""

    def sort_key(self, queued: "QueuedPod") -> tuple[Any, ...] | str:
        """Run QueueSort. Text is the message of its failure."""

    def triggers(self, plugin: str) -> Sequence[Trigger]: ...


@dataclass(slots=True, eq=False)
class QueuedPod:
    entity_type: ClassVar[str] = "pod"
    """As in the labels of metrics."""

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
    counted_in: Tier | None = None
    """The tier that metrics last saw it enter."""
    was_flushed: bool = False
    """No event woke it for this attempt: it had been parked for too long."""
    not_before: float = -math.inf
    """Unlike backoff, this wait is never cut short."""

    gang: "QueuedGang | None" = None
    attempts_to_bind: int = 0
    """How often it has got past Permit."""
    refused_bindings: int = 0
    eviction_rounds: int = 0
    preemption_pause: tuple[float, str] = (-math.inf, "")
    """Until when it may evict no one, and why."""

    @property
    def size(self) -> int:
        """How many pods the entry stands for."""
        return 1

    @property
    def place(self) -> str:
        """As users see it."""
        return "gated" if self.gate else (self.gang or self).tier.value


@dataclass(slots=True, eq=False, weakref_slot=True)
class QueuedGang(QueuedPod):
    """One entry for the ungated members of a gang that lacks its minimum. `pod` is one of them."""

    entity_type: ClassVar[str] = "podgroup"

    key: str = ""
    members: dict[str, QueuedPod] = field(default_factory=dict)
    newcomers: dict[str, QueuedPod] = field(default_factory=dict)
    """The members that have joined since its last attempt."""
    only_grew: bool = False
    """Whether newcomers are all that has happened since then."""
    retry_at: float = math.inf
    may_fit_after: Callable[[Event], bool] | None = None
    """If counts have ruled it out, this hears of freed room in place of plugins' hints."""

    @property
    def size(self) -> int:
        return len(self.members)

    def add(self, member: QueuedPod) -> None:
        """While the entry is in no tier, since its place may change."""
        pod = member.pod
        member.tier, member.gang = Tier.IN_GANG, self
        self.members[pod.uid] = self.newcomers[pod.uid] = member
        self.goes_first |= member.goes_first
        self.not_before = max(self.not_before, member.not_before)
        self.preemption_pause = max(self.preemption_pause, member.preemption_pause)
        if pod.priority > self.pod.priority:
            self.pod = pod
