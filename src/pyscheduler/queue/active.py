"""The pods that are ready to be tried, in the profile's order but for one exception.

One freed GPU wakes every pod that waits for one, and all but the first fail again. So after a
long run of retries that fail, those namespaces' other retries give way: each further failure
earns the pods behind them a few turns. A success earns none, and a change that may have made
room cancels them, so that room is offered first to the pod that is first in the order.

A retry never goes ahead of a more important one that the same plugin rejected: it may want the
same room.
"""

from collections.abc import Container, Iterator
from itertools import chain
from typing import Any

from pyscheduler.queue.heap import PodHeap
from pyscheduler.queue.queued_pod import QueuedPod

PATIENCE = 64
TURNS_PER_FAILURE = 8


class ActivePods:
    def __init__(self) -> None:
        self._heap = PodHeap()
        self._giving_way = PodHeap()
        self._failures = 0
        self._failing: set[str] = set()
        """The namespaces of the retries that have failed in this run."""
        self._top_priority: dict[str, int] = {}
        """By rejector, of the pods that have given way in this run."""
        self._turns = 0
        self._on_offer = 0
        """The turns that the pod in flight earns the others if it fails."""

    def __len__(self) -> int:
        return len(self._heap) + len(self._giving_way)

    def __iter__(self) -> Iterator[QueuedPod]:
        return chain(self._heap, self._giving_way)

    def push(self, queued: QueuedPod, key: tuple[Any, ...]) -> None:
        self._heap.push(queued, key)

    def discard(self, queued: QueuedPod) -> None:
        self._heap.discard(queued)
        if self._failures:
            self._giving_way.discard(queued)

    def choose(self, passing_over: Container[str]) -> QueuedPod | None:
        """The pod to try now."""
        if not self._failures:
            return self._heap.peek(passing_over)
        while (first := self._heap.peek(passing_over)) and self._must_give_way(first):
            self._giving_way.push(first, self._heap.key_of(first))
            self._heap.discard(first)
            for plugin in first.rejectors:
                top = self._top_priority.get(plugin, first.pod.priority)
                self._top_priority[plugin] = max(top, first.pod.priority)
        retry = self._giving_way.peek(passing_over)
        if retry is None:
            if not self._giving_way and (first is None or not first.rejections):
                self._failures = 0
                self._failing.clear()
                self._top_priority.clear()
        elif first is None or self._giving_way.place_of(retry) < self._heap.place_of(first):
            if first is not None and self._turns:
                self._turns -= 1
                return first
            first = retry
        self._turns, self._on_offer = 0, TURNS_PER_FAILURE
        return first

    def count_failed_retry(self, queued: QueuedPod) -> None:
        self._failures += 1
        self._failing.add(queued.pod.namespace)
        self._turns, self._on_offer = max(self._turns, self._on_offer), 0

    def cancel_turns(self) -> None:
        self._turns = self._on_offer = 0

    def _must_give_way(self, queued: QueuedPod) -> bool:
        if self._failures < PATIENCE or not queued.rejections or queued.goes_first:
            return False
        priority = queued.pod.priority
        return queued.pod.namespace in self._failing or any(
            self._top_priority.get(plugin, priority) > priority for plugin in queued.rejectors
        )
