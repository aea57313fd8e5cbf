"""A priority queue of pods from which any pod can be removed."""

import heapq
from collections.abc import Container, Iterator
from itertools import count
from typing import Any

from pyscheduler.queue.queued_pod import QueuedPod

_Entry = tuple[tuple[Any, ...], int, int, QueuedPod]


class PodHeap:
    """A removed pod's entry stays in the heap, to be skipped when it reaches the top."""

    def __init__(self) -> None:
        self._heap: list[_Entry] = []
        self._live: dict[QueuedPod, _Entry] = {}
        self._pushes = count()
        self._set_aside: dict[str, list[_Entry]] = {}
        """By namespace, heaps of the entries that `peek` has passed over."""

    def __len__(self) -> int:
        return len(self._live)

    def __iter__(self) -> Iterator[QueuedPod]:
        return iter(self._live)

    def push(self, queued: QueuedPod, key: tuple[Any, ...]) -> None:
        entry = self._live[queued] = (key, queued.sequence, next(self._pushes), queued)
        heapq.heappush(self._heap, entry)

    def discard(self, queued: QueuedPod) -> None:
        if self._live.pop(queued, None) is None:
            return
        entries = len(self._heap)
        if self._set_aside:
            entries += sum(map(len, self._set_aside.values()))
        if entries > 2 * len(self._live):
            self._heap = list(self._live.values())
            heapq.heapify(self._heap)
            self._set_aside.clear()

    def key_of(self, queued: QueuedPod) -> tuple[Any, ...]:
        return self._live[queued][0]

    def place_of(self, queued: QueuedPod) -> tuple[Any, ...]:
        """What it is sorted by, to compare it with a pod of another heap."""
        return self._live[queued][:2]

    def peek(self, passing_over: Container[str] = ()) -> QueuedPod | None:
        """The first pod that is not in one of those namespaces, or that has been put first."""
        if self._set_aside:
            self._bring_back(passing_over)
        while self._heap:
            entry = self._heap[0]
            queued = entry[-1]
            if self._live.get(queued) is entry:
                if queued.pod.namespace not in passing_over or queued.goes_first:
                    return queued
                heapq.heappush(self._set_aside.setdefault(queued.pod.namespace, []), entry)
            heapq.heappop(self._heap)
        return None

    def _bring_back(self, passing_over: Container[str]) -> None:
        """Only the first of each namespace, so a long backlog is not moved to and fro."""
        for namespace in [each for each in self._set_aside if each not in passing_over]:
            entries = self._set_aside[namespace]
            while entries:
                entry = heapq.heappop(entries)
                if self._live.get(entry[-1]) is entry:
                    heapq.heappush(self._heap, entry)
                    break
            if not entries:
                del self._set_aside[namespace]
