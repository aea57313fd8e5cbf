"""Evicts victims beside the scheduling loop, and knows who is still waiting for that."""

import asyncio
from collections.abc import Collection, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyscheduler.cache import Cache
from pyscheduler.engine.plan.restraint import Restraint
from pyscheduler.engine.state.backend import Backend
from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.framework import (
    PODS,
    ApiError,
    ApiObject,
    Behaviour,
    KubernetesVersion,
    Pod,
    Resource,
)
from pyscheduler.framework.backend import PodEvent
from pyscheduler.queue import QueuedPod, SchedulingQueue
from pyscheduler.telemetry.logs import get_logger
from pyscheduler.telemetry.metrics import Metrics

log = get_logger()

_DISRUPTION_TARGET = "DisruptionTarget"
_PREEMPTED = "PreemptionByScheduler"

_PODS_UNREAD = Resource("v1", "Pod", "pods", ApiObject.from_json)  # for a reply that is dropped
# For how long a victim whose eviction has failed is passed over.
_PAUSE_AFTER_ERROR = 1.0
_PAUSE_AFTER_REFUSAL = 60.0
_REFUSALS = (400, 403, 422)
_FIRST_INSISTENCE, _LAST_INSISTENCE = 2.0, 60.0
# From the order to stop. A standby waits meanwhile, and a victim's webhook may never answer.
_TIME_TO_FINISH = 5.0


class Eviction(NamedTuple):
    """One round of evictions."""

    entry: QueuedPod
    """The pod or the gang that it is for."""
    victims: Sequence[Pod]
    plugin: str
    through_eviction_api: bool
    whole_gangs: Collection[Collection[Pod]] = ()
    """Among the victims. Once one member has gone, a refusal does not spare the others."""
    dry_run: tuple[Pod, str] | None = None
    """A Binding to try first. If that is refused, no one is evicted."""
    why: str = ""
    """If it is not a preemption."""
    notes: Mapping[str, str] = {}
    """By UID, what a plugin has to say to a victim."""
    is_move: bool = False

    def why_for(self, victim: Pod) -> str:
        return self.notes.get(victim.uid) or self.why


@dataclass(eq=False)
class _Wait:
    entry: QueuedPod
    victims: set[str] = field(default_factory=set)
    disrupts: set[str] = field(default_factory=set)
    """The victims that no one else was evicting, until the first of them is seen to go."""
    held_back: bool = False
    """Whether something tried to wake it meanwhile."""


class Evictor:
    """An eviction is under way until the watch shows it, so no cycle ever acts on stale victims."""

    def __init__(
        self,
        cache: Cache,
        queue: SchedulingQueue,
        pending: PendingPods,
        inbox: Inbox,
        restraint: Restraint,
        backend: Backend,
        metrics: Metrics,
        version: KubernetesVersion,
    ) -> None:
        self._metrics = metrics
        self._requeues_from_pre_bind = version.has(Behaviour.REQUEUE_PRE_BIND_VICTIMS)
        self._cache, self._pods = cache, cache.pod_table
        self._queue = queue
        self._pending = pending
        self._inbox = inbox
        self._restraint = restraint
        self._backend = backend
        self.under_way: dict[str, Pod] = {}
        self.refused: dict[str, str] = {}
        """By UID, why evictions have lately failed."""
        self._waits: dict[QueuedPod, _Wait] = {}
        self._awaited_by: dict[str, list[_Wait]] = {}
        self._rounds: set[asyncio.Task[None]] = set()
        self._insisting: set[asyncio.Task[None]] = set()
        self._stopped_at = 0.0
        self._victim_counts = metrics.for_plugins.histogram(
            "scheduler_preemption_victims",
            "Victims chosen by a preemption.",
            buckets=[2**power for power in range(7)],
        )
        self._runs = metrics.for_plugins.counter(
            "scheduler_preemption_goroutines_execution_total", "Rounds of evictions.", ["result"]
        )
        self._durations = metrics.for_plugins.histogram(
            "scheduler_preemption_goroutines_duration_seconds",
            "Time taken by a round of evictions.",
            ["result"],
            [0.01 * 2**power for power in range(20)],
        )

    def stop(self) -> None:
        """Start the time that `finish` allows."""
        self._stopped_at = self._backend.clock.monotonic()

    async def finish(self) -> None:
        """A round that is cut short leaves a gang half evicted, or its victims with no event."""
        left = self._stopped_at + _TIME_TO_FINISH - self._backend.clock.monotonic()
        if self._rounds:
            _, unfinished = await asyncio.wait(self._rounds, timeout=max(left, 0))
            if unfinished:
                log.warning("Giving up on evictions that are unanswered", rounds=len(unfinished))

    def close(self) -> None:
        for task in self._rounds | self._insisting:
            task.cancel()

    def holds_back(self, entry: QueuedPod) -> bool:
        """Whether its victims are still being evicted. If so it is activated afterwards."""
        wait = self._waits.get(entry)
        if wait:
            wait.held_back = True
        return wait is not None

    def is_evicting_for(self, entry: QueuedPod) -> bool:
        return entry in self._waits

    def is_on_its_way(self, uid: str) -> bool:
        slot = self._pods.slot_of.get(uid)
        return slot is not None and self._pods.leaving[slot] and uid not in self._pods.overdue

    def was_preempted(self, pod: Pod, through_eviction_api: bool) -> bool:
        pod = self._latest(pod)
        condition = pod.status.condition(_DISRUPTION_TARGET) if pod.terminating else None
        if condition is None or condition.status != "True":
            return False
        return condition.reason == _PREEMPTED or through_eviction_api

    def evict(self, eviction: Eviction) -> None:
        wait, ours = _Wait(eviction.entry), []
        if not eviction.is_move:
            self._victim_counts.observe(len(eviction.victims))
        for victim in eviction.victims:
            if self._send_back_to_queue(victim, eviction.plugin):
                self._announce(eviction, victim)
                continue
            is_known = victim.uid in self.under_way
            if not (is_known or self.was_preempted(victim, eviction.through_eviction_api)):
                ours.append(victim)
                wait.disrupts.add(victim.uid)
            if not self._latest(victim).terminating:
                self.under_way[victim.uid] = victim
                self._cache.set_evicting(victim.uid, True)
                wait.victims.add(victim.uid)
                self._awaited_by.setdefault(victim.uid, []).append(wait)
        if wait.victims:
            self._waits[eviction.entry] = wait
        if ours:
            _spawn(self._evict_all(eviction, ours), self._rounds)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.uid in self.under_way and (new is None or _lingers(new)):
            for wait in self._awaited_by[old.uid]:
                if old.uid in wait.disrupts:
                    wait.disrupts.clear()
                    self._restraint.count_round(wait.entry)
            self._settle(old.uid)

    def _send_back_to_queue(self, victim: Pod, plugin: str) -> bool:
        """A victim that is not bound yet can give up its node without being deleted."""
        waiting = self._pending.waiting.get(victim.uid)
        if waiting and waiting.reject(plugin, "preempted"):
            return True
        return self._requeues_from_pre_bind and self._pending.preempt_binding(victim.uid, plugin)

    # The calls.

    async def _evict_all(self, eviction: Eviction, victims: Sequence[Pod]) -> None:
        if eviction.dry_run and (refusal := await self._refusal_of_binding(*eviction.dry_run)):
            self._inbox.put(self._restraint.count_refused_dry_run, eviction.entry, refusal)
            self._inbox.put(self._give_up, victims)
            return
        started = self._backend.clock.monotonic()
        errors = await asyncio.gather(*(self._evict_one(eviction, each) for each in victims))
        failed = {pod.uid: error for pod, error in zip(victims, errors, strict=True) if error}
        result = "error" if failed else "success"
        self._runs.labels(result).inc()
        took = self._backend.clock.monotonic() - started
        self._durations.labels(result).observe(took)
        self._metrics.eviction_duration[eviction.entry.entity_type, result].observe(took)
        for members in eviction.whole_gangs if failed else ():
            left = [member for member in members if member.uid in failed]
            if 0 < len(left) < len(members):
                _spawn(self._insist(eviction, left), self._insisting)
        for victim in victims if failed else ():
            if error := failed.get(victim.uid):
                self._inbox.put(self._pass_over, eviction.entry, victim, error)

    async def _refusal_of_binding(self, pod: Pod, node_name: str) -> str | None:
        try:
            await self._backend.api.check_binding(pod, node_name)
        except ApiError as error:
            is_passing = error.code in (0, 429, 503, 504)
            return None if is_passing else str(error)
        return None

    async def _insist(self, eviction: Eviction, members: Sequence[Pod]) -> None:
        """What is left of a broken gang only holds room."""
        pause = _FIRST_INSISTENCE
        while members:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LAST_INSISTENCE)
            members = [each for each in members if await self._evict_one(eviction, each)]
            members = [each for each in members if each.uid in self._pods.slot_of]

    async def _evict_one(self, eviction: Eviction, victim: Pod) -> ApiError | None:
        api = self._backend.api
        try:
            if eviction.through_eviction_api:
                await api.evict(victim)
            else:
                await self._mark(eviction, victim)
                await api.delete(PODS, victim.namespace, victim.name, uid=victim.uid)
        except ApiError as error:
            if error.code == 404:
                return None
            log.error("Could not evict a pod", victim=victim.key, err=str(error))
            return error
        self._announce(eviction, victim)
        return None

    async def _mark(self, eviction: Eviction, victim: Pod) -> None:
        why = eviction.why_for(victim) or "preempting to accommodate a higher priority pod"
        condition = {
            "type": _DISRUPTION_TARGET,
            "status": "True",
            "reason": _PREEMPTED,
            "message": f"{eviction.entry.pod.spec.scheduler_name}: {why}",
            "lastTransitionTime": self._backend.clock.now().strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
        await self._backend.api.patch(
            _PODS_UNREAD,
            victim.namespace,
            victim.name,
            {"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}},
            subresource="status",
            patch_type="strategic",
        )

    def _announce(self, eviction: Eviction, victim: Pod) -> None:
        pod, profile = eviction.entry.pod, eviction.entry.policy.name
        note = (
            eviction.why_for(victim)
            or f"Preempted by pod {pod.uid} on node {victim.spec.node_name}"
        )
        words = ("Moved", "Defragmenting") if eviction.is_move else ("Preempted", "Preempting")
        self._backend.reporter.record_event(PodEvent(victim, profile, "Normal", *words, note, pod))

    # Bookkeeping, between cycles.

    def _latest(self, pod: Pod) -> Pod:
        """The cache has an assumed pod as it was when its cycle began."""
        return self._pending.get(pod.uid) or pod

    def _pass_over(self, entry: QueuedPod, victim: Pod, error: ApiError) -> None:
        def try_again() -> None:
            self.refused.pop(victim.uid, None)
            self._queue.activate(waiting)

        waiting = {entry.pod.uid, *(w.entry.pod.uid for w in self._awaited_by.get(victim.uid, ()))}
        self.refused[victim.uid] = f"its eviction failed ({error})"
        pause = _PAUSE_AFTER_REFUSAL if error.code in _REFUSALS else _PAUSE_AFTER_ERROR
        asyncio.get_running_loop().call_later(pause, self._inbox.put, try_again)
        self._give_up([victim])

    def _give_up(self, victims: Sequence[Pod]) -> None:
        for victim in victims:
            if victim.uid in self.under_way:
                for wait in self._awaited_by[victim.uid]:
                    wait.held_back = True  # no deletion will come to wake it
                self._settle(victim.uid)

    def _settle(self, victim_uid: str) -> None:
        del self.under_way[victim_uid]
        self._cache.set_evicting(victim_uid, False)
        for wait in self._awaited_by.pop(victim_uid):
            wait.victims.remove(victim_uid)
            if not wait.victims and self._waits.get(wait.entry) is wait:
                del self._waits[wait.entry]
                if wait.held_back:
                    self._queue.activate([wait.entry.pod.uid])


def _spawn(work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


def _lingers(pod: Pod) -> bool:
    """Terminating, and not about to be removed by the very request that made it so.

    A preemptor that was retried between those two changes would be sure to fail.
    """
    metadata = pod.metadata
    return pod.terminating and bool(
        metadata.deletion_grace_period_seconds != 0 or metadata.finalizers
    )
