"""The unschedulable pool, indexed so that an event reaches only the pods that can care."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pyscheduler.framework import NODES, Action, Pod, Resource, Selector, Sieve
from pyscheduler.model import object_key
from pyscheduler.model.selector_index import SelectorIndex
from pyscheduler.queue.event import Event
from pyscheduler.queue.queued_pod import Interest, QueuedPod, Trigger

Sift = Callable[[Trigger, Sieve | None, Pod, Event], bool]

# With up to this many waiting, sieves are not used: even a vain retry refreshes a pod's message.
_CROWD = 256


_Members = dict[QueuedPod, None]


@dataclass(eq=False, slots=True)
class _Shape:
    """The parked pods that look alike to one trigger."""

    interest: Interest
    sample: Pod
    """The first of them, which speaks for the others even once it has left."""
    groups: dict["_Lookalikes", _Members] = field(default_factory=dict)


_Lookalikes = tuple[_Shape, ...]
"""Pods that look alike to all their triggers, as replicas do. Events are put to such groups."""

_Shapes = dict[_Shape, None]


class _ShapeIndex:
    """The shapes of one trigger: by what concerns them or, if everything does, by coarse shape."""

    def __init__(self) -> None:
        self.by_coarse_shape: dict[Hashable, _Shapes] = {}
        self._by_concern: dict[Hashable, _Shapes] = {}
        self._selectors = SelectorIndex[Selector]()

    def __bool__(self) -> bool:
        return bool(self.by_coarse_shape or self._by_concern)

    def add(self, shape: _Shape) -> None:
        interest = shape.interest
        if interest.concerns is None:
            self.by_coarse_shape.setdefault(interest.coarse_shape, {})[shape] = None
        for concern in interest.concerns or ():
            if concern not in self._by_concern and isinstance(concern, Selector):
                self._selectors.add(concern, concern)
            self._by_concern.setdefault(concern, {})[shape] = None

    def remove(self, shape: _Shape) -> None:
        interest = shape.interest
        if interest.concerns is None:
            _remove(self.by_coarse_shape, interest.coarse_shape, shape)
        for concern in interest.concerns or ():
            _remove(self._by_concern, concern, shape)
            if concern not in self._by_concern and isinstance(concern, Selector):
                self._selectors.remove(concern)

    def filed(self) -> list[tuple[Hashable, _Shapes]]:
        return [*self.by_coarse_shape.items(), *self._by_concern.items()]

    def concerned_by(self, event: Event) -> _Shapes:
        found: _Shapes = {}
        for subject in filter(None, (event.old, event.new)) if self._by_concern else ():
            key = object_key(subject.metadata.namespace, subject.metadata.name)
            for concern in (key, *self._selectors.selecting(subject)):
                found.update(self._by_concern.get(concern, {}))
        return found


def _remove(index: dict[Hashable, _Shapes], key: Hashable, shape: _Shape) -> None:
    del index[key][shape]
    if not index[key]:
        del index[key]


class _Sifting:
    """What the sieves make of one event. Each is asked about a shape only if it matters."""

    def __init__(self, event: Event, sift: Sift) -> None:
        self._event = event
        self._sift = sift
        self._refusals: dict[_Shape, bool] = {}

    def may_help_any(self, trigger: Trigger, alike: _Shapes) -> bool:
        coarse, shape = trigger.event.sieve and trigger.event.sieve.after, next(iter(alike))
        is_gang = shape.interest.member is not None
        return is_gang or self._sift(trigger, coarse, shape.sample, self._event)

    def passing(self, shape: _Shape) -> Iterator[_Members]:
        trigger, event = shape.interest.trigger, self._event
        sieve = trigger.event.sieve
        if shape.interest.member is not None:
            yield from shape.groups.values()
        elif self._sift(trigger, sieve, shape.sample, event):
            local = sieve and sieve.local and event.node is not None
            for group, members in shape.groups.items():
                if not (local and any(map(self._refuses_the_node, group))):
                    yield members

    def _refuses_the_node(self, shape: _Shape) -> bool:
        """Whether that trigger's plugin would keep such pods off the event's node, were it new."""
        if shape not in self._refusals:
            trigger = shape.interest.trigger
            registered, sieve = trigger.event, trigger.event.sieve
            self._refusals[shape] = (
                registered.resource is NODES
                and Action.ADD in registered.action
                and sieve is not None
                and sieve.local
                and not self._sift(
                    trigger, sieve, shape.sample, Event(NODES, Action.ADD, None, self._event.node)
                )
            )
        return self._refusals[shape]


class ParkedPods:
    def __init__(self) -> None:
        self._pods: dict[QueuedPod, _Lookalikes] = {}
        self._groups: dict[_Lookalikes, _Members] = {}
        self._shapes: dict[Interest, _Shape] = {}
        self._indexes: dict[Resource[Any], dict[Trigger, _ShapeIndex]] = {}
        self._unsifted: _Members = {}
        self.gated = 0

    def __len__(self) -> int:
        return len(self._pods)

    def __iter__(self) -> Iterator[QueuedPod]:
        return iter(self._pods)

    def add(self, queued: QueuedPod) -> None:
        self.gated += queued.gate is not None
        group = self._pods[queued] = tuple(self._shape(i, queued.pod) for i in queued.interests)
        queued.interests = [shape.interest for shape in group]  # equal ones, which a crowd shares
        if group not in self._groups:
            members = self._groups[group] = {}
            for each in group:
                each.groups[group] = members
        self._groups[group][queued] = None
        if queued.unsifted:
            self.exempt(queued)

    def remove(self, queued: QueuedPod) -> None:
        self.gated -= queued.gate is not None
        self._unsifted.pop(queued, None)
        group = self._pods.pop(queued)
        del self._groups[group][queued]
        if not self._groups[group]:
            del self._groups[group]
            for each in group:
                del each.groups[group]
                if not each.groups:
                    self._drop(each)

    def exempt(self, queued: QueuedPod) -> None:
        queued.unsifted = True
        if not queued.gate:
            self._unsifted[queued] = None

    def concerned_by(self, event: Event, sift: Sift, rejected: int) -> list[QueuedPod]:
        """`rejected` includes the pods that have been woken, and have yet to be tried again.

        Otherwise a crowd that was woken once would never gather again: while it is being tried,
        each event would wake the few that are back.
        """
        sifting = _Sifting(event, sift) if max(len(self._pods), rejected) > _CROWD else None
        found = dict(self._unsifted)
        for trigger, index in self._indexes.get(event.resource, {}).items():
            if event.action in trigger.event.action:
                shapes = index.concerned_by(event)
                for alike in index.by_coarse_shape.values():
                    if sifting is None or sifting.may_help_any(trigger, alike):
                        shapes.update(alike)
                for shape in shapes:
                    for members in sifting.passing(shape) if sifting else shape.groups.values():
                        found.update(members)
        return list(found)

    def check(self) -> None:
        rebuilt = ParkedPods()
        for queued in self._pods:
            rebuilt.add(replace(queued))
        assert self._index() == rebuilt._index(), "the parked pods' index differs from a rebuild"

    def _index(self) -> set[Hashable]:
        entries: set[Hashable] = {self.gated, *self._shapes, *(q.pod.uid for q in self._unsifted)}
        for indexes in self._indexes.values():
            for index in indexes.values():
                for key, shapes in index.filed():
                    for shape in shapes:
                        pods = frozenset(q.pod for each in shape.groups.values() for q in each)
                        entries.add((key, shape.interest, pods))
        return entries

    def _shape(self, interest: Interest, pod: Pod) -> _Shape:
        shape = self._shapes.get(interest)
        if shape is None:
            shape = self._shapes[interest] = _Shape(interest, pod)
            indexes = self._indexes.setdefault(interest.trigger.event.resource, {})
            if interest.trigger not in indexes:
                indexes[interest.trigger] = _ShapeIndex()
            indexes[interest.trigger].add(shape)
        return shape

    def _drop(self, shape: _Shape) -> None:
        del self._shapes[shape.interest]
        trigger = shape.interest.trigger
        indexes = self._indexes[trigger.event.resource]
        indexes[trigger].remove(shape)
        if not indexes[trigger]:
            del indexes[trigger]


def is_concerned(interest: Interest, event: Event) -> bool:
    """What the index answers for all pods, for one."""
    registered = interest.trigger.event
    if event.action not in registered.action or event.resource != registered.resource:
        return False
    return interest.concerns is None or any(
        concern.selects(subject)
        if isinstance(concern, Selector)
        else concern == object_key(subject.metadata.namespace, subject.metadata.name)
        for concern in interest.concerns
        for subject in filter(None, (event.old, event.new))
    )
