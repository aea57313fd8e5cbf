"""The moves that are under way, from a pod's eviction until its replacement is bound.

    evicted ──► the controller makes a replacement ──► it is assumed ──► it is bound
    └─────── a stand-in holds the destination ─────────┘
                           └──── the destination is tried first ─────────────┘

None of this is written to the cluster, so a new leader holds nothing.
"""

import math
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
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
from pyscheduler.queue import SchedulingQueue
from pyscheduler.telemetry.logs import get_logger, verbose
from pyscheduler.telemetry.metrics import Metrics

log = get_logger()

_HOUR, _REST_AFTER_REFUSAL = 3600.0, 60.0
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
    started: float
    patience: float
    """For how long the destination is held once the pod has gone."""
    deadline: float = math.inf
    replacement: str = ""
    """Its UID."""


@dataclass
class Moves:
    cache: Cache
    room: Room
    queue: SchedulingQueue
    clock: Clock
    metrics: Metrics
    _under_way: list[_UnderWay] = field(default_factory=list)
    _starts: deque[float] = field(default_factory=deque)
    """Those of the last hour, in seconds since the epoch."""
    _has_looked_back: bool = False
    _resting: dict[str, float] = field(default_factory=dict)
    """Until when a pod, or all of a controller's, stay where they are after a move that failed."""

    def __bool__(self) -> bool:
        return bool(self._under_way)

    def allowance(self, rules: MoveRules) -> int:
        """How many more may start now."""
        now = self.clock.now().timestamp()
        if not self._has_looked_back:
            self._has_looked_back = True
            self._starts = deque(sorted(self._starts_by_earlier_leaders()))
        while self._starts and self._starts[0] <= now - _HOUR:
            self._starts.popleft()
        return max(min(rules.at_once - len(self._under_way), rules.per_hour - len(self._starts)), 0)

    def destination_of(self, uid: str) -> str | None:
        return next((e.move.destination for e in self._under_way if e.move.pod.uid == uid), None)

    @property
    def pods(self) -> list[Pod]:
        return [each.move.pod for each in self._under_way]

    def in_transit(self, but_for: Pod | None = None) -> list[Pod]:
        """Those that have gone, and whose replacements hold nothing yet."""
        holding, own = self.room.holding, but_for.uid if but_for else None
        return [
            each.move.pod
            for each in self._under_way
            if each.replacement != own
            and holding(each.move.pod.uid) is Holding.NOTHING
            and holding(each.replacement) in (Holding.NOTHING, Holding.HELD)
        ]

    def awaits_predecessor(self, pod: Pod) -> bool:
        """Whether it replaces a pod that is still leaving, and so may be in its way."""
        predecessors = (each.move.pod for each in self._under_way if each.replacement == pod.uid)
        return any(self.room.holding(each.uid) is Holding.LEAVING for each in predecessors)

    def has_failed_lately(self, pod: Pod) -> bool:
        until = max(self._resting.get(key, -math.inf) for key in (pod.uid, _owner(pod)))
        return self.clock.monotonic() < until

    def start(self, moves: Iterable[Move], rules: MoveRules) -> None:
        now = self.clock.now().timestamp()
        for move in moves:
            stand_in = move.pod.stand_in()
            self._under_way.append(_UnderWay(move, stand_in, now, rules.hold_for))
            self._starts.append(now)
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
        for each in self._under_way.copy():
            if each.replacement == pod.uid:
                self._follow(each, pod, is_deleted=new is None)
            elif each.move.pod.uid == pod.uid and new is None:
                self.queue.activate([each.replacement])

    def _follow(self, under_way: _UnderWay, replacement: Pod, *, is_deleted: bool) -> None:
        move, node_name = under_way.move, replacement.spec.node_name
        if node_name == move.source:  # as when its template names the node
            self._rest(_owner(move.pod), _HOUR)
        if node_name:
            self._end(under_way, "landed" if node_name == move.destination else "landed_elsewhere")
        elif is_deleted:  # its controller may make another
            self.room.hold_destination(under_way.stand_in, move.destination)
            del self.room.destinations[replacement.uid]
            under_way.replacement = ""

    def expire(self) -> None:
        """Call it each second."""
        now = self.clock.monotonic()
        for each in self._under_way.copy():
            holding = self.room.holding(each.move.pod.uid)
            if holding is Holding.PLACED:
                with suppress(ValueError):  # it does not count against the hour
                    self._starts.remove(each.started)
                self._rest(each.move.pod.uid, _REST_AFTER_REFUSAL)
                self._end(each, "not_evicted")
            elif now >= each.deadline:
                self._rest(_owner(each.move.pod), _HOUR)
                self._end(each, "not_replaced")
            elif holding is not Holding.LEAVING:
                each.deadline = min(each.deadline, now + each.patience)

    def _rest(self, key: str, seconds: float) -> None:
        now = self.clock.monotonic()
        self._resting = {k: until for k, until in self._resting.items() if until > now}
        self._resting[key] = now + seconds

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
