"""Remembers what happens while a pod is being tried, so that its failure misses no event."""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice

from pyscheduler.queue.event import Event
from pyscheduler.queue.queued_pod import QueuedPod


class InFlight:
    def __init__(self) -> None:
        self._starts: dict[QueuedPod, int] = {}
        """How many events had been logged when each pod was popped. Oldest first."""
        self._events: deque[Event] = deque()
        self._dropped = 0

    def __iter__(self) -> Iterator[QueuedPod]:
        return iter(self._starts)

    def add(self, queued: QueuedPod) -> None:
        self._starts[queued] = self._dropped + len(self._events)

    def record(self, event: Event) -> None:
        if self._starts:
            self._events.append(event)

    def events_missed_by(self, queued: QueuedPod) -> Iterator[Event]:
        return islice(self._events, self._starts[queued] - self._dropped, None)

    def remove(self, queued: QueuedPod) -> None:
        del self._starts[queued]
        oldest = next(iter(self._starts.values()), self._dropped + len(self._events))
        while self._dropped < oldest:
            self._events.popleft()
            self._dropped += 1

    def event_counts(self) -> Counter[str]:
        return Counter(event.label for event in self._events.copy())
