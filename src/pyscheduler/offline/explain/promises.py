"""Makes the scheduler's promises again in a copy, since no object says which room is held."""

import math
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from pyscheduler.engine import KEPT, Diagnosis, Result
from pyscheduler.framework import Pod
from pyscheduler.offline.explain.cluster_copy import ClusterCopy
from pyscheduler.offline.explain.report import PromisedRoom
from pyscheduler.offline.world.kinds import scheduled_condition
from pyscheduler.plugins.fair_share.naming import job_name
from pyscheduler.plugins.fair_share.reporting import as_told
from pyscheduler.plugins.fair_share.wording import place_in, start_in


class Promise(NamedTuple):
    queue: str
    start: datetime
    nodes: dict[Pod, str]
    """Where room is held, for each pod of the job."""


class Promises:
    def __init__(self, copy: ClusterCopy) -> None:
        self._copy = copy
        self.made: list[Promise] = []

    def lines(self) -> dict[str, list[Pod]]:
        """By queue, a pod of each job that may be promised a start. None without run times."""
        self._copy.catch_up()
        plugin = self._copy.fair_share
        return {q: pods for q, pods in plugin.first_in_need().items() if pods} if plugin else {}

    def make(self, *, may_evict: bool = False) -> None:
        """No job keeps a node, but with `may_evict` its victims are evicted from the copy."""
        lines = sorted(self.lines().items(), key=lambda line: self._turn(line[1]))
        # A queue that is owed more takes over the room that another was promised before it.
        for _ in range(2 if len(lines) > 1 else 1):
            found = [self._promise_in(queue, pods, may_evict) for queue, pods in lines]
            self.made = list(filter(None, found))

    def is_told(self, pod: Pod) -> bool:
        """Whether a scheduler has given it a place, and so would have given it its start."""
        return place_in(self._message(pod)) is not None

    def start_of(self, pods: Sequence[Pod]) -> datetime | None:
        """The earliest of these pending pods'. What their scheduler has said comes first."""
        if told := list(filter(None, (start_in(self._message(pod)) for pod in pods))):
            return min(told)
        untold = {pod.uid for pod in pods if not self.is_told(pod)}
        return min((each.start for each in self.made if _is_to(each, untold)), default=None)

    def in_the_way_of(self, pod: Pod, own: Iterable[Pod]) -> PromisedRoom | None:
        """The promise without which it would start now. Ask it last, as it breaks them.

        Those to the `own` pods stand.
        """
        uids = {each.uid for each in own}
        others = [each for each in self.made if not _is_to(each, uids)]
        if not (others and self._copy.fair_share):
            return None
        nodes = self._copy.ask(pod.uid, partial(_nodes_without, others))
        queue = nodes and self._copy.fair_share.queue_name_of(pod)
        on_its_nodes = [each for each in others if nodes.intersection(each.nodes.values())]
        # Otherwise it is the rest of a limit that is promised.
        in_the_way = on_its_nodes or [each for each in others if each.queue == queue]
        if not in_the_way:
            return None
        first = min(in_the_way, key=lambda each: each.start)
        holder = next(iter(first.nodes))
        return PromisedRoom(f"{holder.namespace}/{job_name(holder)}", first.queue, first.start)

    def _promise_in(self, queue: str, pods: Sequence[Pod], may_evict: bool) -> Promise | None:
        for pod in pods:
            result, held = self._copy.ask(pod.uid, partial(_ask_for_a_promise, may_evict))
            if held:
                start, _ = next(iter(held.values()))
                return Promise(queue, as_told(start), {p: node for p, (_, node) in held.items()})
            # No later job is promised anything while this one is about to start, or holds room.
            if result.nodes or KEPT in self._message(pod):
                break
        return None

    def _turn(self, pods: Sequence[Pod]) -> tuple[float, int, float]:
        told, created = self.start_of(pods), pods[0].metadata.creation_timestamp
        age = created.timestamp() if created else 0
        return told.timestamp() if told else math.inf, -pods[0].priority, age

    def _message(self, pod: Pod) -> str:
        stored = self._copy.cluster.find("Pod", pod.namespace, pod.name)
        return str(scheduled_condition(stored).get("message", "")) if stored else ""


def _is_to(promise: Promise, uids: Collection[str]) -> bool:
    return any(pod.uid in uids for pod in promise.nodes)


async def _ask_for_a_promise(
    may_evict: bool, diagnosis: Diagnosis
) -> tuple[Result, dict[Pod, tuple[float, str]]]:
    pods = starting_with(diagnosis)
    for pod in pods:  # since an attempt that gets none leaves the last one standing
        diagnosis.break_promise(pod)
    result = await _attempt(diagnosis, may_evict)
    held = {pod: diagnosis.promise_to(pod) for pod in pods}
    return result, {pod: each for pod, each in held.items() if each}


async def _nodes_without(promises: Sequence[Promise], diagnosis: Diagnosis) -> set[str]:
    for pod in (pod for each in promises for pod in each.nodes):
        diagnosis.break_promise(pod)
    return set((await _attempt(diagnosis, may_evict=False)).nodes.values())


async def _attempt(diagnosis: Diagnosis, may_evict: bool) -> Result:
    gang = diagnosis.gang()
    if gang and gang.starts_together:
        result = await diagnosis.attempt_gang(starting_with(diagnosis), may_evict=may_evict)
    else:
        result = await diagnosis.attempt_alone(may_evict=may_evict)
    await diagnosis.unreserve(result)
    return result


def starting_with(diagnosis: Diagnosis) -> list[Pod]:
    """The pod, and the members that must start together with it."""
    gang, pod = diagnosis.gang(), diagnosis.pod
    members = gang.pending if gang and gang.starts_together else ()
    return [pod, *(p for p in members if p.uid != pod.uid and not diagnosis.profile.gate(p))]
