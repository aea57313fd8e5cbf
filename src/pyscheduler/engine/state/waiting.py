"""A pod that waits at Permit."""

import asyncio
from collections.abc import Callable, Collection, Mapping

from pyscheduler.framework import Pod, Status

_MAX_WAIT = 15 * 60.0


class WaitingPod:
    """It is settled once: by the last plugin to allow it, or by the first rejection or timeout."""

    def __init__(self, pod: Pod, node_name: str, timeouts: Mapping[str, float]) -> None:
        self.pod = pod
        self.node_name = node_name
        loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[tuple[str, Status] | None] = loop.create_future()
        """None if allowed, or else the rejecting plugin and its status."""
        self.on_change: Callable[[WaitingPod], None] = lambda _: None
        """Called when it has fewer `pending_plugins` than before."""
        self._timers = {}
        for plugin, timeout in timeouts.items():
            wait = min(timeout, _MAX_WAIT) if timeout > 0 else 0.0
            message = (
                f"rejected due to timeout after waiting {_go_duration(wait)} at plugin {plugin}"
            )
            self._timers[plugin] = loop.call_later(wait, self.reject, plugin, message)

    @property
    def pending_plugins(self) -> Collection[str]:
        return tuple(self._timers)

    @property
    def refusal(self) -> tuple[str, Status] | None:
        is_settled = self.outcome.done() and not self.outcome.cancelled()
        return self.outcome.result() if is_settled else None

    def allow(self, plugin: str) -> None:
        if timer := self._timers.pop(plugin, None):
            timer.cancel()
            if not self._timers:
                self._settle(None)
            else:
                self.on_change(self)

    def reject(self, plugin: str, message: str) -> bool:
        self._settle((plugin, Status.unschedulable(message)))
        return self.outcome.cancelled() or self.outcome.result() is not None

    def _settle(self, outcome: tuple[str, Status] | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)
        self.stop_timers()

    def stop_timers(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()
        self.on_change(self)


class Barrier:
    """Holds a gang's members until other plugins have allowed them all.

    Each member also waits for `plugin`, in whose name the barrier allows or rejects it.
    """

    def __init__(self, members: Collection[WaitingPod], plugin: str, gang_name: str) -> None:
        self._members = members
        self._plugin = plugin
        self._gang_name = gang_name
        self._held_up = {each for each in members if len(each.pending_plugins) > 1}
        for each in members:
            each.on_change = self._changed

    def _changed(self, member: WaitingPod) -> None:
        pending = member.pending_plugins
        if len(pending) == 1:
            self._held_up.discard(member)
        if pending and self._held_up:
            return
        why = f'gang "{self._gang_name}" lets go, as {member.pod.name} was not permitted'
        why += f" ({member.refusal[1].message})" if member.refusal else ""
        for each in self._members:
            each.on_change = lambda _: None
            if pending:
                each.allow(self._plugin)
            else:
                each.reject(self._plugin, why)


def _go_duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{seconds * 1000:g}ms"
    minutes, seconds = divmod(seconds, 60)
    return f"{minutes:g}m{seconds:g}s" if minutes else f"{seconds:g}s"
