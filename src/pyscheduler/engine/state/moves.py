"""The moves that are under way, from a pod's eviction until its replacement is bound.

    evicted ──► the controller makes a replacement ──► it is assumed ──► it is bound
    └─────── a stand-in holds the destination ─────────┘
                           └──── the destination is tried first ─────────────┘

None of this is written to the cluster, so a new leader holds nothing.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pyscheduler.cache import Cache
from pyscheduler.engine.state.room import Room
from pyscheduler.framework import (
    BINDING_ANNOTATIONS,
    MOVED_FROM,
    Clock,
    CycleState,
    Holding,
    MoveRules,
    Pod,
)
from pyscheduler.telemetry.logs import get_logger, verbose
from pyscheduler.telemetry.metrics import Metrics

log = get_logger()

_HOUR = 3600.0
Result = Literal["landed", "landed_elsewhere", "not_evicted", "not_replaced", "dry_run"]


class Move(NamedTuple):
    pod: Pod
    destination: str

    @property
    def source(self) -> str:
        return self.pod.spec.node_name


@dataclass(eq=False)
class _UnderWay:
    move: Move
    stand_in: Pod
    patience: float
    """For how long the destination is held once the pod has gone."""
    deadline: float = math.inf
    replacement: str = ""
    """Its UID."""


@dataclass
class Moves:
    cache: Cache
    room: Room
    clock: Clock
    metrics: Metrics
    _under_way: list[_UnderWay] = field(default_factory=list)
    _starts: deque[float] | None = None
    """Those of the last hour, in seconds since the epoch."""
    _unfollowed: dict[str, float] = field(default_factory=dict)
    """By its UID, when a controller last made no replacement that was placed in time."""

    def __bool__(self) -> bool:
        return bool(self._under_way)

    def allowance(self, rules: MoveRules) -> int:
        """How many more may start now."""
        now = self.clock.now().timestamp()
        if self._starts is None:
            self._starts = deque(sorted(self._starts_by_earlier_leaders()))
        while self._starts and self._starts[0] <= now - _HOUR:
            self._starts.popleft()
        return max(min(rules.at_once - len(self._under_way), rules.per_hour - len(self._starts)), 0)

    def destination_of(self, uid: str) -> str | None:
        return next((e.move.destination for e in self._under_way if e.move.pod.uid == uid), None)

    def has_failed_lately(self, pod: Pod) -> bool:
        """Whether a move of one of its controller's pods has come to nothing in the last hour."""
        return self.clock.monotonic() < self._unfollowed.get(_owner(pod), -math.inf) + _HOUR

    def start(self, moves: Iterable[Move], rules: MoveRules) -> None:
        assert self._starts is not None
        for move in moves:
            stand_in = move.pod.stand_in()
            self._under_way.append(_UnderWay(move, stand_in, rules.hold_for))
            self._starts.append(self.clock.now().timestamp())
            self.room.hold_destination(stand_in, move.destination)

    def count(self, result: Result, number: int = 1) -> None:
        self.metrics.for_plugins.counter(
            "scheduler_defragmentation_moves_total", "Moves of pods, by their end.", ["result"]
        ).labels(result).inc(number)

    def note_assumed(self, pod: Pod, node_name: str, state: CycleState) -> None:
        for each in self._under_way:
            if each.replacement == pod.uid:
                state.setdefault(BINDING_ANNOTATIONS, {})[MOVED_FROM] = each.move.source
                self.room.release_destination(each.stand_in, taken_on=node_name)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if not (self._under_way and pod):
            return
        if old is None:
            self._adopt(pod)
        for each in [each for each in self._under_way if each.replacement == pod.uid]:
            if pod.spec.node_name:
                is_there = pod.spec.node_name == each.move.destination
                self._end(each, "landed" if is_there else "landed_elsewhere")
            elif new is None:  # its controller may make another
                self.room.destinations.pop(pod.uid)
                each.replacement = ""

    def expire(self) -> None:
        """Call it each second."""
        now = self.clock.monotonic()
        for each in self._under_way.copy():
            holding = self.room.holding(each.move.pod.uid)
            if holding is Holding.PLACED:
                self._end(each, "not_evicted")
            elif now >= each.deadline:
                self._unfollowed = {u: t for u, t in self._unfollowed.items() if t > now - _HOUR}
                self._unfollowed[_owner(each.move.pod)] = now
                self._end(each, "not_replaced")
            elif holding is not Holding.LEAVING:
                each.deadline = min(each.deadline, now + each.patience)

    def _adopt(self, pod: Pod) -> None:
        awaiting = [
            each
            for each in self._under_way
            if not each.replacement
            and _owner(each.move.pod) == _owner(pod)
            and self._has_been_evicted(each.move.pod)
        ]
        if awaiting:
            found = max(awaiting, key=lambda each: _likeness(each.move.pod, pod))
            found.replacement = pod.uid
            self.room.destinations[pod.uid] = found.stand_in.placed_on(found.move.destination)

    def _has_been_evicted(self, pod: Pod) -> bool:
        entry = self.cache.entry(pod.uid)
        return entry is None or entry.pod.terminating

    def _end(self, under_way: _UnderWay, result: Result) -> None:
        self._under_way.remove(under_way)
        self.room.destinations.pop(under_way.replacement, None)
        self.room.release_destination(under_way.stand_in)
        self.count(result)
        if verbose(2):
            pod, destination = under_way.move
            log.info("A move has ended", pod=pod.key, destination=destination, result=result)

    def _starts_by_earlier_leaders(self) -> Iterable[float]:
        """As far as their replacements tell."""
        pods, now = self.cache.nodes.pods(), self.clock.now().timestamp()
        recent = pods.subset((now - _HOUR < pods.creation_time) & (pods.creation_time <= now))
        births = zip(recent, recent.creation_time.tolist(), strict=True)
        return (birth for pod, birth in births if MOVED_FROM in pod.annotations)


def _likeness(old: Pod, new: Pod) -> tuple[bool, bool]:
    """A controller's pods are alike, unless they have roles, or labels that number them."""
    return old.requests == new.requests, old.labels == new.labels


def _owner(pod: Pod) -> str:
    owner = pod.metadata.controller
    return f"{pod.namespace} {owner.kind} {owner.name} {owner.uid}" if owner else pod.uid
