"""A priority queue of pods from which any pod can be removed."""

import heapq
from collections.abc import Iterator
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

    def __len__(self) -> int:
        return len(self._live)

    def __iter__(self) -> Iterator[QueuedPod]:
        return iter(self._live)

    def push(self, queued: QueuedPod, key: tuple[Any, ...]) -> None:
        entry = self._live[queued] = (key, queued.sequence, next(self._pushes), queued)
        heapq.heappush(self._heap, entry)

    def discard(self, queued: QueuedPod) -> None:
        if self._live.pop(queued, None) and len(self._heap) > 2 * len(self._live):
            self._heap = list(self._live.values())
            heapq.heapify(self._heap)

    def key_of(self, queued: QueuedPod) -> tuple[Any, ...]:
        return self._live[queued][0]

    def place_of(self, queued: QueuedPod) -> tuple[Any, ...]:
        """What it is sorted by, to compare it with a pod of another heap."""
        return self._live[queued][:2]

    def peek(self) -> QueuedPod | None:
        while self._heap:
            entry = self._heap[0]
            if self._live.get(entry[-1]) is entry:
                return entry[-1]
            heapq.heappop(self._heap)
        return None
