"""Stops a pod or a gang from evicting without end, when its evictions do not start it.

Another scheduler does not honour our nominations, so a ReplicaSet under it refills each slot.
And a pod whose Bindings are refused can use no room at all.
"""

import asyncio
from dataclasses import dataclass

from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.framework import Clock
from pyscheduler.queue import QueuedPod, SchedulingQueue

_FREE_ROUNDS = 3
_FREE_BINDINGS = 2
_FIRST_PAUSE = 30.0
_LONGEST_PAUSE = 3600.0


@dataclass
class Restraint:
    queue: SchedulingQueue
    inbox: Inbox
    clock: Clock

    def objection(self, entry: QueuedPod) -> str | None:
        until, why = entry.preemption_pause
        return why if self.clock.monotonic() < until else None

    def count_round(self, entry: QueuedPod) -> None:
        entry.eviction_rounds += 1
        why = f"other pods took the room made by its {entry.eviction_rounds} earlier preemptions"
        self._pause(entry, entry.eviction_rounds - _FREE_ROUNDS, why)

    def count_failed_binding(self, entry: QueuedPod) -> None:
        entry.refused_bindings += 1
        self._pause(entry, entry.refused_bindings - _FREE_BINDINGS, "its Bindings keep failing")

    def count_refused_dry_run(self, entry: QueuedPod, message: str) -> None:
        entry.refused_bindings += 1
        self._pause(entry, entry.refused_bindings - 1, f"its Binding is refused ({message})")

    def _pause(self, entry: QueuedPod, doublings: int, why: str) -> None:
        if doublings >= 0:
            pause = min(_FIRST_PAUSE * 2.0 ** min(doublings, 16), _LONGEST_PAUSE)
            until = self.clock.monotonic() + pause
            entry.preemption_pause = until, f"paused for {pause:g}s, as {why}"
            loop = asyncio.get_running_loop()
            # A little late, so that the retry is sure to find the pause over.
            loop.call_later(pause + 0.01, self.inbox.put, self.queue.activate, [entry.pod.uid])
