"""A pod's charge, the job that it waits in, and a queue's line of such jobs."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from pyscheduler.framework import Holding, Pod
from pyscheduler.plugins.fair_share.amounts import Amounts, Size

Order = tuple[int, float, int]
"""By priority, then by age, and within one second by arrival."""

_order = attrgetter("order")


class Obstacle(Enum):
    """What FairShare itself has put in a job's way."""

    LIMIT = auto()
    ORDER = auto()
    CLOSED_POOL = auto()


@dataclass(frozen=True, eq=False)
class VictimClass:
    """All that reclaim needs to know of a running pod, but for its age."""

    queue_name: str
    size: Size
    is_non_preemptible: bool


class_of = lru_cache(maxsize=16384)(VictimClass)
"""Like pods share one, so it is quick to hash."""


class Shape(NamedTuple):
    """What decides whether a waiting job finds room, but for its place and its run time."""

    size: Size
    needs: tuple[tuple[str, int], ...]
    """What each pod must find free on its node. Empty if no sum tells whether the job fits."""
    pods: int
    is_gang: bool
    priority: int | None
    """None if it never preempts."""
    terms: bytes


@dataclass(eq=False, slots=True)
class Charge:
    """How one pod counts."""

    pod: Pod
    size: Size
    queue_name: str = ""
    """Empty while it counts nowhere."""
    refusal: str = ""
    is_non_preemptible: bool = False
    holding: Holding = Holding.NOTHING
    node_name: str = ""
    job: "Job | None" = None
    """None once it is bound, and while it is gated or terminating."""
    started: float | None = None
    """When it got its node, in seconds since the epoch."""
    runtime: float = math.inf
    """As it was stated when the pod was bound, or was first seen."""
    claim_keys: tuple[str, ...] = ()

    @property
    def is_on_a_node(self) -> bool:
        return self.holding in (Holding.PLACED, Holding.LEAVING)


@dataclass(eq=False)
class Job:
    """A lone pod, or the pending members of a gang."""

    order: Order
    came_at: float
    """When its first waiting pod was created, in seconds since the epoch."""
    since: float
    """When this replica first saw it wait, on the monotonic clock."""
    waiting: dict[str, Charge] = field(default_factory=dict)
    obstacle: Obstacle | None = None
    has_failed: bool = False
    """In this profile, which therefore has to see that it is tried again."""
    shape: Shape | None = None
    """As of its last failure, unless that was for its place in a strict line."""
    is_asleep: bool = False
    """Freed room does not wake it unless FairShare does."""
    runtime: float = math.inf
    """Its `longest_runtime` as of its last failure."""
    use_ahead: Amounts = field(default_factory=Amounts)
    """Its queue's use without the pods that its last hold waits for."""
    first_missed: float = math.inf
    """The first promised start that has passed."""
    is_let_down: bool = False
    """A pod that came after that has overrun in its room too, so no run time is believed now."""
    probed_at: float = -math.inf
    """When it was last woken to try a reclaim."""
    is_hold_due: bool = False
    hold_tried_at: float = -math.inf
    starts_seen: int = 0
    """`Accounts.starts` at its first failure or its last try for a hold."""

    @property
    def first(self) -> Charge:
        return next(iter(self.waiting.values()))

    def held(self) -> Iterator[Charge]:
        return (each for each in self.waiting.values() if each.holding is Holding.HELD)

    def longest_runtime(self) -> float:
        return max(each.runtime for each in self.waiting.values())

    def has(self, holding: Holding) -> bool:
        return any(each.holding is holding for each in self.waiting.values())


class Line:
    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self.by_shape: dict[Shape, list[Job]] = {}
        """Those that have one, in order."""

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs)

    def __len__(self) -> int:
        return len(self._jobs)

    def place_of(self, job: Job) -> int:
        """The first is 1."""
        return bisect_left(self._jobs, job.order, key=_order) + 1

    def add(self, job: Job, charge: Charge) -> None:
        if not job.waiting:
            insort(self._jobs, job, key=_order)
            self._file(job)
        job.waiting[charge.pod.uid] = charge

    def remove(self, job: Job, charge: Charge) -> None:
        del job.waiting[charge.pod.uid]
        if not job.waiting:
            _remove(self._jobs, job)
            self._unfile(job)

    def reshape(self, job: Job, shape: Shape | None) -> None:
        if shape != job.shape:
            self._unfile(job)
            job.shape = shape
            self._file(job)

    def _file(self, job: Job) -> None:
        if job.shape:
            insort(self.by_shape.setdefault(job.shape, []), job, key=_order)

    def _unfile(self, job: Job) -> None:
        if job.shape:
            _remove(self.by_shape[job.shape], job)
            if not self.by_shape[job.shape]:
                del self.by_shape[job.shape]


def _remove(jobs: list[Job], job: Job) -> None:
    del jobs[jobs.index(job, bisect_left(jobs, job.order, key=_order))]
