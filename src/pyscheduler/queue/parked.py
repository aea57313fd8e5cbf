"""The unschedulable pool, indexed so that an event reaches only the pods that can care."""

from collections.abc import Iterator
from typing import Any

from pyscheduler.framework import Resource, Selector
from pyscheduler.model import object_key
from pyscheduler.model.selectors import SelectorIndex, selectable_labels
from pyscheduler.queue.event import Event
from pyscheduler.queue.queued_pod import Interest, QueuedPod, Waker

_Concern = Selector | str | None
"""None stands for every object."""


class _Audience:
    """The parked pods of one waker, by what concerns them."""

    def __init__(self) -> None:
        self.by_concern: dict[_Concern, dict[QueuedPod, None]] = {}
        self._selectors = SelectorIndex[Selector]()

    def add(self, queued: QueuedPod, concern: _Concern) -> None:
        if concern not in self.by_concern and isinstance(concern, Selector):
            self._selectors.add(concern, concern)
        self.by_concern.setdefault(concern, {})[queued] = None

    def remove(self, queued: QueuedPod, concern: _Concern) -> None:
        del self.by_concern[concern][queued]
        if not self.by_concern[concern]:
            del self.by_concern[concern]
            if isinstance(concern, Selector):
                self._selectors.remove(concern)

    def concerned_by(self, event: Event) -> Iterator[QueuedPod]:
        concerns: set[_Concern] = {None}
        for subject in filter(None, (event.old, event.new)):
            concerns.add(object_key(subject.metadata.namespace, subject.metadata.name))
            concerns.update(self._selectors.matching(selectable_labels(subject)))
        for concern in concerns:
            yield from self.by_concern.get(concern, ())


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
        for waker, concern in _concerns(queued):
            audiences = self._audiences.setdefault(waker.event.resource, {})
            if waker not in audiences:
                audiences[waker] = _Audience()
            audiences[waker].add(queued, concern)

    def remove(self, queued: QueuedPod) -> None:
        del self._pods[queued]
        self.gated -= queued.gate is not None
        for waker, concern in _concerns(queued):
            audiences = self._audiences[waker.event.resource]
            audiences[waker].remove(queued, concern)
            if not audiences[waker].by_concern:
                del audiences[waker]

    def concerned_by(self, event: Event) -> list[QueuedPod]:
        found: dict[QueuedPod, None] = {}
        for waker, audience in self._audiences.get(event.resource, {}).items():
            if event.action in waker.event.action:
                found.update(dict.fromkeys(audience.concerned_by(event)))
        return list(found)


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


def _concerns(queued: QueuedPod) -> Iterator[tuple[Waker, _Concern]]:
    for waker, concerns in queued.interests:
        for concern in (None,) if concerns is None else concerns:
            yield waker, concern
