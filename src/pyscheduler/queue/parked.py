"""The unschedulable pool, indexed so that an event reaches only the pods that can care."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pyscheduler.framework import NODES, Action, Pod, Resource, Selector
from pyscheduler.model import object_key
from pyscheduler.model.selectors import SelectorIndex
from pyscheduler.queue.event import Event
from pyscheduler.queue.queued_pod import Interest, QueuedPod, Waker

Sift = Callable[[Waker, Pod, Event], bool]

# With up to this many parked, sieves are not used: even a vain retry refreshes a pod's message.
_CROWD = 256


_Members = dict[QueuedPod, None]


@dataclass(eq=False, slots=True)
class _Shape:
    """The parked pods that look alike to one waker."""

    interest: Interest
    sample: Pod
    """The first of them, which speaks for the others even once it has left."""
    cohorts: dict["_Cohort", _Members] = field(default_factory=dict)


_Cohort = tuple[_Shape, ...]
"""Pods that look alike to all their wakers, as replicas do. Events are put to cohorts, not pods."""


class _Audience:
    """The parked pods of one waker: by what concerns them or, if everything does, by shape."""

    def __init__(self) -> None:
        self.shapes: dict[Hashable, _Shape] = {}
        self._by_concern: dict[Hashable, _Members] = {}
        self._selectors = SelectorIndex[Selector]()

    def __bool__(self) -> bool:
        return bool(self.shapes or self._by_concern)

    def add_concern(self, concern: Selector | str, queued: QueuedPod) -> None:
        if concern not in self._by_concern and isinstance(concern, Selector):
            self._selectors.add(concern, concern)
        self._by_concern.setdefault(concern, {})[queued] = None

    def remove_concern(self, concern: Selector | str, queued: QueuedPod) -> None:
        del self._by_concern[concern][queued]
        if not self._by_concern[concern]:
            del self._by_concern[concern]
            if isinstance(concern, Selector):
                self._selectors.remove(concern)

    def concerned_by(self, event: Event) -> Iterator[_Members]:
        for subject in filter(None, (event.old, event.new)) if self._by_concern else ():
            key = object_key(subject.metadata.namespace, subject.metadata.name)
            for concern in (key, *self._selectors.selecting(subject)):
                if members := self._by_concern.get(concern):
                    yield members


class _Sifting:
    """What the sieves make of one event. Each is asked about a shape only if it matters."""

    def __init__(self, event: Event, sift: Sift) -> None:
        self._event = event
        self._sift = sift
        self._refusals: dict[_Shape, bool] = {}

    def passing(self, shape: _Shape) -> Iterator[_Members]:
        event, sieve = self._event, shape.interest.waker.event.sieve
        if self._sift(shape.interest.waker, shape.sample, event):
            local = sieve and sieve.local and event.resource is NODES and event.new is not None
            for cohort, members in shape.cohorts.items():
                if not (local and any(map(self._refuses_the_node, cohort))):
                    yield members

    def _refuses_the_node(self, shape: _Shape) -> bool:
        """Whether that waker's plugin would keep such pods off the event's node, were it new."""
        if shape not in self._refusals:
            registered = shape.interest.waker.event
            self._refusals[shape] = (
                registered.resource is NODES
                and Action.ADD in registered.action
                and registered.sieve is not None
                and registered.sieve.local
                and not self._sift(
                    shape.interest.waker,
                    shape.sample,
                    Event(NODES, Action.ADD, None, self._event.new),
                )
            )
        return self._refusals[shape]


class ParkedPods:
    def __init__(self) -> None:
        self._pods: dict[QueuedPod, _Cohort] = {}
        self._cohorts: dict[_Cohort, _Members] = {}
        self._audiences: dict[Resource[Any], dict[Waker, _Audience]] = {}
        self.gated = 0

    def __len__(self) -> int:
        return len(self._pods)

    def __iter__(self) -> Iterator[QueuedPod]:
        return iter(self._pods)

    def add(self, queued: QueuedPod) -> None:
        self.gated += queued.gate is not None
        shapes, interests = [], []
        for interest in queued.interests:
            if interest.concerns is None:
                known = self._audience(interest.waker).shapes
                shapes.append(known.setdefault(interest.shape, _Shape(interest, queued.pod)))
                interest = shapes[-1].interest  # an equal one, which a crowd can share
            for concern in interest.concerns or ():
                self._audience(interest.waker).add_concern(concern, queued)
            interests.append(interest)
        queued.interests = interests
        cohort = self._pods[queued] = tuple(shapes)
        if cohort not in self._cohorts:
            members = self._cohorts[cohort] = {}
            for each in cohort:
                each.cohorts[cohort] = members
        self._cohorts[cohort][queued] = None

    def remove(self, queued: QueuedPod) -> None:
        self.gated -= queued.gate is not None
        cohort = self._pods.pop(queued)
        del self._cohorts[cohort][queued]
        if not self._cohorts[cohort]:
            del self._cohorts[cohort]
            for each in cohort:
                del each.cohorts[cohort]
        for waker, concerns, shape in queued.interests:
            audience = self._audience(waker)
            if concerns is None and not audience.shapes[shape].cohorts:
                del audience.shapes[shape]
            for concern in concerns or ():
                audience.remove_concern(concern, queued)
            if not audience:
                del self._audiences[waker.event.resource][waker]

    def concerned_by(self, event: Event, sift: Sift) -> list[QueuedPod]:
        sifting = _Sifting(event, sift) if len(self._pods) > _CROWD else None
        found: _Members = {}
        for waker, audience in self._audiences.get(event.resource, {}).items():
            if event.action in waker.event.action:
                for shape in audience.shapes.values():
                    for members in sifting.passing(shape) if sifting else shape.cohorts.values():
                        found.update(members)
                for members in audience.concerned_by(event):
                    found.update(members)
        return list(found)

    def _audience(self, waker: Waker) -> _Audience:
        audiences = self._audiences.setdefault(waker.event.resource, {})
        if waker not in audiences:
            audiences[waker] = _Audience()
        return audiences[waker]


def is_concerned(interest: Interest, event: Event) -> bool:
    """What the index answers for all pods, for one."""
    registered = interest.waker.event
    if event.action not in registered.action or event.resource != registered.resource:
        return False
    return interest.concerns is None or any(
        concern.selects(subject)
        if isinstance(concern, Selector)
        else concern == object_key(subject.metadata.namespace, subject.metadata.name)
        for concern in interest.concerns
        for subject in filter(None, (event.old, event.new))
    )
