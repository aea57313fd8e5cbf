"""Stops a pod from evicting without end when others keep taking the room that it makes.

Another scheduler does not honour our nominations, so a ReplicaSet under it refills each slot.
"""

import asyncio

from pyscheduler.framework import PODS, Handle, Pod

_FREE_ROUNDS = 3
_FIRST_PAUSE = 30.0
_LONGEST_PAUSE = 3600.0


class Restraint:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._rounds: dict[str, int] = {}
        self._paused: set[str] = set()
        handle.watch(PODS, self._pod_changed)

    def count_round(self, pod: Pod) -> None:
        if self._handle.pending_pod(pod.uid) is None:
            return
        rounds = self._rounds[pod.uid] = self._rounds.get(pod.uid, 0) + 1
        if rounds >= _FREE_ROUNDS:
            self._paused.add(pod.uid)
            self._handle.spawn(self._resume_later(pod, _pause(rounds)))

    def objection(self, pod: Pod) -> str | None:
        if pod.uid not in self._paused:
            return None
        rounds = self._rounds[pod.uid]
        return (
            f"paused for {_pause(rounds):g}s, as other pods took the room made by its "
            f"{rounds} earlier preemptions."
        )

    async def _resume_later(self, pod: Pod, pause: float) -> None:
        await asyncio.sleep(pause)
        self._handle.submit(lambda: self._paused.discard(pod.uid))
        self._handle.activate([pod])

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.uid in self._rounds and (new is None or new.spec.node_name):
            del self._rounds[old.uid]
            self._paused.discard(old.uid)


def _pause(rounds: int) -> float:
    return min(_FIRST_PAUSE * 2.0 ** min(rounds - _FREE_ROUNDS, 16), _LONGEST_PAUSE)
