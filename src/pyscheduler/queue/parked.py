"""The unschedulable pool, indexed so that an event reaches only the pods that can care."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from pyscheduler.framework import NODES, Action, Pod, Resource, Selector
from pyscheduler.model import object_key
from pyscheduler.model.selectors import SelectorIndex
from pyscheduler.queue.event import Event
from pyscheduler.queue.queued_pod import Interest, QueuedPod, Waker

Sift = Callable[[Waker, Pod, Event], bool]

# With up to this many parked, sieves are not used: even a vain retry refreshes a pod's message.
_CROWD = 256


class _Audience:
    """The parked pods of one waker: by what concerns them or, if everything does, by shape."""

    def __init__(self, waker: Waker) -> None:
        self._waker = waker
        self._by_concern: dict[Hashable, dict[QueuedPod, None]] = {}
        self._by_shape: dict[Hashable, dict[QueuedPod, None]] = {}
        self._selectors = SelectorIndex[Selector]()
        self.size = 0

    def add(self, queued: QueuedPod, interest: Interest) -> None:
        self.size += 1
        if interest.concerns is None:
            self._by_shape.setdefault(interest.shape, {})[queued] = None
        for concern in interest.concerns or ():
            if concern not in self._by_concern and isinstance(concern, Selector):
                self._selectors.add(concern, concern)
            self._by_concern.setdefault(concern, {})[queued] = None

    def remove(self, queued: QueuedPod, interest: Interest) -> None:
        self.size -= 1
        if interest.concerns is None:
            _discard(self._by_shape, interest.shape, queued)
        for concern in interest.concerns or ():
            if _discard(self._by_concern, concern, queued) and isinstance(concern, Selector):
                self._selectors.remove(concern)

    def sifted_out(self, event: Event, sift: Sift) -> Iterator[QueuedPod]:
        for alike in self._by_shape.values():
            if not sift(self._waker, next(iter(alike)).pod, event):
                yield from alike

    def concerned_by(self, event: Event, sift: Sift | None) -> Iterator[QueuedPod]:
        for alike in self._by_shape.values():
            if sift is None or sift(self._waker, next(iter(alike)).pod, event):
                yield from alike
        for subject in filter(None, (event.old, event.new)) if self._by_concern else ():
            key = object_key(subject.metadata.namespace, subject.metadata.name)
            for concern in (key, *self._selectors.selecting(subject)):
                yield from self._by_concern.get(concern, ())


def _discard(
    groups: dict[Hashable, dict[QueuedPod, None]], key: Hashable, queued: QueuedPod
) -> bool:
    """Returns whether it was the last of its group."""
    del groups[key][queued]
    if not groups[key]:
        del groups[key]
    return key not in groups


class ParkedPods:
    def __init__(self) -> None:
        self._pods: dict[QueuedPod, None] = {}
        self._audiences: dict[Resource[Any], dict[Waker, _Audience]] = {}
        self.gated = 0

    def __len__(self) -> int:
        return len(self._pods)

    def __iter__(self) -> Iterator[QueuedPod]:
        return iter(self._pods)

    def add(self, queued: QueuedPod) -> None:
        self._pods[queued] = None
        self.gated += queued.gate is not None
        for interest in queued.interests:
            audiences = self._audiences.setdefault(interest.waker.event.resource, {})
            if interest.waker not in audiences:
                audiences[interest.waker] = _Audience(interest.waker)
            audiences[interest.waker].add(queued, interest)

    def remove(self, queued: QueuedPod) -> None:
        del self._pods[queued]
        self.gated -= queued.gate is not None
        for interest in queued.interests:
            audiences = self._audiences[interest.waker.event.resource]
            audiences[interest.waker].remove(queued, interest)
            if not audiences[interest.waker].size:
                del audiences[interest.waker]

    def concerned_by(self, event: Event, sift: Sift) -> list[QueuedPod]:
        crowded = len(self) > _CROWD
        hopeless: set[QueuedPod] | None = None
        found: dict[QueuedPod, None] = {}
        for waker, audience in self._audiences.get(event.resource, {}).items():
            if event.action not in waker.event.action:
                continue
            concerned = list(audience.concerned_by(event, sift if crowded else None))
            if concerned and crowded and waker.event.sieve:
                hopeless = self._refused_by_node(event, sift) if hopeless is None else hopeless
                concerned = [queued for queued in concerned if queued not in hopeless]
            found.update(dict.fromkeys(concerned))
        return list(found)

    def _refused_by_node(self, event: Event, sift: Sift) -> set[QueuedPod]:
        """The pods that one of their own rejectors would keep off the event's node."""
        refused: set[QueuedPod] = set()
        if event.resource is NODES and event.new is not None:
            as_new = Event(NODES, Action.ADD, None, event.new)
            for waker, audience in self._audiences[NODES].items():
                if waker.event.sieve and Action.ADD in waker.event.action:
                    refused.update(audience.sifted_out(as_new, sift))
        return refused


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
