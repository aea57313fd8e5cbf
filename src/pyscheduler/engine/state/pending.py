"""The unbound pods of every scheduler, and what ours are waiting for once they have a node."""

from asyncio import Task
from typing import Any

from pyscheduler.engine.state.waiting import WaitingPod
from pyscheduler.framework import Pod


class PendingPods(dict[str, Pod]):
    """By UID."""

    def __init__(self) -> None:
        super().__init__()
        self.waiting: dict[str, WaitingPod] = {}
        self.preparing: dict[str, Task[Any]] = {}
        """The binding cycles that have not reached Bind, and so can still be called off."""
        self.preempted_by: dict[str, str] = {}
        """The victims among those, with the plugin that chose them, until they are rolled back."""

    def stop_waiting(self, uid: str) -> None:
        if waiting := self.waiting.pop(uid, None):
            waiting.stop_timers()

    def preempt_binding(self, uid: str, plugin: str) -> bool:
        """False if it has no binding cycle, or that has reached Bind."""
        if uid in self.preparing:
            self.preempted_by[uid] = plugin
            self.call_off_binding(uid)
        return uid in self.preempted_by

    def call_off_binding(self, uid: str) -> None:
        if binding := self.preparing.pop(uid, None):
            binding.cancel()
        self.stop_waiting(uid)  # at once, or the next cycle could count it in a quorum
