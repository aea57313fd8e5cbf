"""The active tier as several queues, among which a plugin chooses at each pop."""

from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

from pyscheduler.framework import Pod, Turns
from pyscheduler.queue.active import ActivePods
from pyscheduler.queue.queued_pod import QueuedPod


class TurnPolicy(NamedTuple):
    queue_name_of: Callable[[Pod], str]
    next_turn: Callable[[Turns], str | None]


class ActiveQueues:
    """It stands in for `ActivePods`."""

    def __init__(self, policy: TurnPolicy) -> None:
        self._policy = policy
        self._queues: dict[str, ActivePods] = {}
        self._name_of: dict[QueuedPod, str] = {}
        self._served = ActivePods()

    def __len__(self) -> int:
        return len(self._name_of)

    def __iter__(self) -> Iterator[QueuedPod]:
        return iter(self._name_of)

    def push(self, queued: QueuedPod, key: tuple[Any, ...]) -> None:
        name = self._name_of[queued] = self._policy.queue_name_of(queued.pod)
        if name not in self._queues:
            self._queues[name] = ActivePods()
        self._queues[name].push(queued, key)

    def discard(self, queued: QueuedPod) -> None:
        name = self._name_of.pop(queued)
        self._queues[name].discard(queued)
        if not self._queues[name]:
            del self._queues[name]

    def choose(self, passing_over: Container[str]) -> QueuedPod | None:
        heads = {
            name: head for name, pods in self._queues.items() if (head := pods.peek(passing_over))
        }
        if not heads:
            return None
        heads = {name: head for name, head in heads.items() if head.goes_first} or heads
        turns = {name: head.pod for name, head in heads.items()}
        chosen = self._policy.next_turn(turns) if len(turns) > 1 else None
        if chosen is None or chosen not in heads:
            chosen = min(heads, key=lambda name: (-turns[name].priority, heads[name].sequence))
        self._served = self._queues[chosen]
        return self._served.choose(passing_over)

    def count_failed_retry(self, queued: QueuedPod) -> None:
        self._served.count_failed_retry(queued)

    def cancel_turns(self) -> None:
        for pods in self._queues.values():
            pods.cancel_turns()
