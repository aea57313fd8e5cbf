"""Evicts victims beside the scheduling loop, and knows who is still waiting for that."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pyscheduler.framework import PODS, ApiError, ApiObject, Handle, Pod, Resource

DISRUPTION_TARGET = "DisruptionTarget"
PREEMPTED = "PreemptionByScheduler"

_PODS_UNREAD = Resource("v1", "Pod", "pods", ApiObject.from_json)  # for a reply that is dropped
# So that an eviction which is always refused is not tried in a tight loop.
_PAUSE_AFTER_FAILURE = 1.0


@dataclass
class _Wait:
    preemptor: Pod
    victims: set[str] = field(default_factory=set)
    disrupts: set[str] = field(default_factory=set)
    """The victims that no one else was evicting, until the first of them is seen to go."""
    held_back: bool = False
    """Whether something tried to wake it meanwhile."""


class Evictor:
    """An eviction is under way until the watch shows it, so no cycle ever acts on stale victims."""

    def __init__(
        self,
        handle: Handle,
        plugin: str,
        on_disruption: Callable[[Pod], None],
        *,
        through_eviction_api: bool,
    ) -> None:
        """`on_disruption(preemptor)` is called once for each round that does evict a pod."""
        self._on_disruption = on_disruption
        self._handle = handle
        self._plugin = plugin
        self._through_eviction_api = through_eviction_api
        self.leaving: dict[str, Pod] = {}
        self._waits: dict[str, _Wait] = {}
        self._awaited_by: dict[str, list[_Wait]] = {}
        self._runs = handle.metrics.counter(
            "scheduler_preemption_goroutines_execution_total", "Rounds of evictions.", ["result"]
        )
        self._durations = handle.metrics.histogram(
            "scheduler_preemption_goroutines_duration_seconds",
            "Time taken by a round of evictions.",
            ["result"],
            [0.01 * 2**power for power in range(20)],
        )
        handle.watch(PODS, self._pod_changed)

    def holds_back(self, pod: Pod) -> bool:
        """Whether the pod's victims are still being evicted. If so it is activated afterwards."""
        wait = self._waits.get(pod.uid)
        if wait:
            wait.held_back = True
        return wait is not None

    def is_evicting_for(self, pod: Pod) -> bool:
        return pod.uid in self._waits

    def was_preempted(self, pod: Pod) -> bool:
        pod = self._latest(pod)
        condition = pod.status.condition(DISRUPTION_TARGET) if pod.terminating else None
        if condition is None or condition.status != "True":
            return False
        return condition.reason == PREEMPTED or self._through_eviction_api

    def evict(self, preemptor: Pod, victims: Sequence[Pod]) -> None:
        wait = _Wait(preemptor)
        ours = []
        for victim in victims:
            waiting = self._handle.waiting_pods.get(victim.uid)
            if waiting and waiting.reject(self._plugin, "preempted"):
                self._announce(preemptor, victim)
                continue
            if victim.uid not in self.leaving and not self.was_preempted(victim):
                ours.append(victim)
                wait.disrupts.add(victim.uid)
            if not self._latest(victim).terminating:
                self.leaving[victim.uid] = victim
                wait.victims.add(victim.uid)
                self._awaited_by.setdefault(victim.uid, []).append(wait)
        if wait.victims:
            self._waits[preemptor.uid] = wait
        if ours:
            self._handle.spawn(self._evict_all(preemptor, ours))

    def _latest(self, pod: Pod) -> Pod:
        """The cache has an assumed pod as it was when its cycle began."""
        return self._handle.pending_pod(pod.uid) or pod

    async def _evict_all(self, preemptor: Pod, victims: Sequence[Pod]) -> None:
        started = self._handle.clock.monotonic()
        gone = await asyncio.gather(*(self._evict_one(preemptor, victim) for victim in victims))
        result = "success" if all(gone) else "error"
        self._runs.labels(result).inc()
        self._durations.labels(result).observe(self._handle.clock.monotonic() - started)
        if failed := [victim for victim, ok in zip(victims, gone, strict=True) if not ok]:
            await asyncio.sleep(_PAUSE_AFTER_FAILURE)
            self._handle.submit(lambda: self._give_up(failed))

    async def _evict_one(self, preemptor: Pod, victim: Pod) -> bool:
        api = self._handle.api
        try:
            if self._through_eviction_api:
                await api.evict(victim)
            else:
                await self._mark(preemptor, victim)
                await api.delete(PODS, victim.namespace, victim.name, uid=victim.uid)
        except ApiError as error:
            if error.code != 404:
                self._handle.log.error("Could not evict a pod", victim=victim.key, err=str(error))
            return error.code == 404
        self._announce(preemptor, victim)
        return True

    async def _mark(self, preemptor: Pod, victim: Pod) -> None:
        condition = {
            "type": DISRUPTION_TARGET,
            "status": "True",
            "reason": PREEMPTED,
            "message": f"{preemptor.spec.scheduler_name}: "
            "preempting to accommodate a higher priority pod",
            "lastTransitionTime": self._handle.clock.now().strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        await self._handle.api.patch(
            _PODS_UNREAD,
            victim.namespace,
            victim.name,
            {"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}},
            subresource="status",
            patch_type="strategic",
        )

    def _announce(self, preemptor: Pod, victim: Pod) -> None:
        note = f"Preempted by pod {preemptor.uid} on node {victim.spec.node_name}"
        self._handle.record_event(victim, "Preempted", note, action="Preempting", related=preemptor)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.uid in self.leaving and (new is None or _lingers(new)):
            for wait in self._awaited_by[old.uid]:
                if old.uid in wait.disrupts:
                    wait.disrupts.clear()
                    self._on_disruption(wait.preemptor)
            self._settle(old.uid)

    def _give_up(self, victims: Sequence[Pod]) -> None:
        for victim in victims:
            if victim.uid in self.leaving:
                for wait in self._awaited_by[victim.uid]:
                    wait.held_back = True  # no deletion will come to wake it
                self._settle(victim.uid)

    def _settle(self, victim_uid: str) -> None:
        del self.leaving[victim_uid]
        for wait in self._awaited_by.pop(victim_uid):
            wait.victims.remove(victim_uid)
            if not wait.victims:
                self._waits.pop(wait.preemptor.uid, None)
                if wait.held_back:
                    self._handle.activate([wait.preemptor])


def _lingers(pod: Pod) -> bool:
    """Terminating, and not about to be removed by the very request that made it so.

    A preemptor that was retried between those two changes would be sure to fail.
    """
    metadata = pod.metadata
    return pod.terminating and bool(
        metadata.deletion_grace_period_seconds != 0 or metadata.finalizers
    )
