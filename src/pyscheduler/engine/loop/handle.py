"""The `Handle` that each plugin instance is given."""

import asyncio
import contextvars
import inspect
from collections.abc import (
    Callable,
    Collection,
    Coroutine,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import ExitStack, contextmanager
from functools import partial
from types import MappingProxyType
from typing import Any, Literal, TypeVar

from pyscheduler.cache import Cache
from pyscheduler.engine.actions.preempt_pod import PodPreemption
from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.extenders import preempt
from pyscheduler.engine.plan.evictor import Evictor
from pyscheduler.engine.plan.plan import Planner
from pyscheduler.engine.plan.what_if import WhatIf
from pyscheduler.engine.profile import filtering
from pyscheduler.engine.profile.hooks import SYNC_FAILURES
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.backend import Backend
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.engine.state.moves import Moves
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.engine.state.reservations import Reservations
from pyscheduler.engine.state.room import Room
from pyscheduler.engine.state.watches import Watches
from pyscheduler.framework import (
    NO_PREEMPTION,
    OWN_POD,
    AffinityTerm,
    CycleState,
    Gang,
    Holding,
    KubernetesVersion,
    Ledger,
    NodeInfo,
    Nodes,
    Pod,
    PodIndex,
    Pods,
    PodSet,
    PostFilterResult,
    PreemptionCandidate,
    Resource,
    Selector,
    Status,
    TermIndex,
    Verdicts,
    WaitingPod,
)
from pyscheduler.framework.backend import HttpRequest, PodEvent
from pyscheduler.framework.supply import Supplies
from pyscheduler.model import HasMetadata
from pyscheduler.queue import QueuedPod, SchedulingQueue
from pyscheduler.telemetry.logs import get_logger
from pyscheduler.telemetry.metrics import Metrics

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=HasMetadata)


class PluginHandle:
    """See `pyscheduler.framework.Handle`. No callback's exception gets past it."""

    profile: Profile
    """Set once the profile's plugins have all started. It changes when a reload keeps this one."""

    def __init__(
        self,
        plugin: str,
        profile_name: str,
        *,
        kubernetes_version: KubernetesVersion,
        backend: Backend,
        metrics: Metrics,
        cache: Cache,
        queue: SchedulingQueue,
        inbox: Inbox,
        watches: Watches,
        pending: PendingPods,
        room: Room,
        gangs: Gangs,
        reservations: Reservations,
        planner: Planner,
        evictor: Evictor,
        moves: Moves,
        preemption: PodPreemption,
    ) -> None:
        self.holders = 1
        """How many generations of the profile have the plugin."""
        self.keeps_ledger = False
        self.watched: set[Resource[Any]] = set()
        self.leader_work: list[Callable[[], Coroutine[Any, Any, object]]] = []
        self._plugin = plugin
        self._backend, self._cache, self._queue, self._inbox = backend, cache, queue, inbox
        self._watches, self._pending, self._room, self._gangs = watches, pending, room, gangs
        self._reservations, self._planner = reservations, planner
        self._evictor, self._moves, self._preemption = evictor, moves, preemption
        self._cleanup = ExitStack()
        self._tasks: set[asyncio.Task[object]] = set()
        self._leader_tasks: list[asyncio.Task[object]] = []

        self.profile_name = profile_name
        self.enabled_in = frozenset[str]()
        self.kubernetes_version = kubernetes_version
        self.log = get_logger(plugin=plugin, profile=profile_name)
        self.metrics = metrics.for_plugins
        self.clock = backend.clock
        self.random = backend.random
        self.api = backend.api
        self.nodes = cache.nodes
        self.waiting_pods: Mapping[str, WaitingPod] = MappingProxyType(pending.waiting)

    def close(self) -> None:
        self.holders -= 1
        if not self.holders:
            self._cleanup.close()
            for task in self._tasks:
                task.cancel()

    def api_client(self) -> Any:
        return self._backend.api_client()

    async def http_get(
        self,
        url: str,
        *,
        token: str = "",
        ca_file: str = "",
        insecure: bool = False,
        timeout: float = 10.0,
    ) -> bytes:
        request = HttpRequest(url, token, ca_file, insecure, timeout)
        return await self._backend.http_get(request)

    def node(self, name: str) -> NodeInfo | None:
        return self._cache.node_table.get(name)

    @property
    def supplied_resources(self) -> Supplies:
        return self.profile.supplied_resources

    def pods_matching(self, selector: Selector) -> PodSet:
        return self._cache.pod_sets.matching(selector)

    def index_pods(
        self,
        keys_of: Callable[[Pod], Iterable[K]],
        selector_of: Callable[[K], Selector] | None = None,
        on_change: Callable[[Pod], None] | None = None,
    ) -> PodIndex[K]:
        def guarded_keys(pod: Pod) -> set[K]:
            try:
                return set(keys_of(pod))
            except SYNC_FAILURES:
                self.log.exception("Could not index a pod", pod=pod.key)
                return set()

        def guarded_selector(key: K) -> Selector:
            try:
                return selector_of(key) if selector_of else Selector.NOTHING
            except SYNC_FAILURES:
                self.log.exception("Could not index a key", key=key)
                return Selector.NOTHING

        index = self._cache.pod_sets.add_index(
            guarded_keys,
            selector_of and guarded_selector,
            on_change and partial(self._guarded, on_change),
        )
        self._cleanup.callback(self._cache.pod_sets.indexes.remove, index)
        return index

    def index_terms(self, terms_of: Callable[[Pod], tuple[AffinityTerm, ...]]) -> TermIndex:
        def guarded_keys(pod: Pod) -> set[tuple[AffinityTerm, ...]]:
            try:
                terms = terms_of(pod)
                return {terms} if terms else set()
            except SYNC_FAILURES:
                self.log.exception("Could not index a pod", pod=pod.key)
                return set()

        index = TermIndex(self._cache.node_table, self._cache.pod_table, guarded_keys)
        self._cache.pod_sets.indexes.append(index)
        self._cleanup.callback(self._cache.pod_sets.indexes.remove, index)
        return index

    def holding(self, uid: str) -> Holding:
        return self._room.holding(uid)

    def pending_pod(self, uid: str) -> Pod | None:
        return self._pending.get(uid)

    def watch(
        self,
        resource: Resource[T],
        on_change: Callable[[T | None, T | None], None] | None = None,
        *,
        namespace: str = "",
        name: str = "",
        selector: Selector | None = None,
    ) -> Mapping[str, T]:
        if namespace or name or selector:
            resource = resource.narrowed(namespace, name, selector)
        watch = self._watches.acquire(resource)
        self.watched.add(resource)
        self._cleanup.callback(self._watches.release, resource)
        if on_change is not None:

            def listener(old: T | None, new: T | None) -> None:
                self._guarded(on_change, old, new)

            for existing in watch.objects.values():
                listener(None, existing)
            watch.listeners.append(listener)
            self._cleanup.callback(watch.listeners.remove, listener)
        return MappingProxyType(watch.objects)

    def lister(self, resource: Resource[T]) -> Callable[[], Coroutine[Any, Any, list[T]]]:
        self._watches.listed.append(resource)
        self._cleanup.callback(self._watches.listed.remove, resource)
        return partial(self.api.get_all, resource)

    def watch_for_hints(self, resource: Resource[Any]) -> None:
        is_narrowed = any(each.narrows == resource for each in self.watched)
        if resource is not OWN_POD and not is_narrowed and resource not in self.watched:
            self.watch(resource)

    async def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Verdicts:
        verdicts = Verdicts(nodes)
        await filtering.run_filters(self.profile, state, pod, verdicts)
        return verdicts

    @contextmanager
    def what_if(self) -> Iterator[WhatIf]:
        with self._planner.open(self.profile, rehearsal=True) as plan:
            yield WhatIf(plan, self.nodes)

    def ledger(
        self, name: str, on_change: Callable[[Any, Any, Any], None] | None = None
    ) -> Ledger[Any, Any]:
        self.keeps_ledger = True
        ledger = self._reservations.ledger(self._plugin, name)
        if on_change is not None:
            listener = partial(self._guarded, on_change)
            for key, value in ledger.items():
                listener(key, None, value)
            ledger.listeners.append(listener)
            self._cleanup.callback(ledger.listeners.remove, listener)
        return ledger

    def on_release(
        self, pod: Pod, release: Callable[[], object], *, until_bound: bool = False
    ) -> None:
        self._reservations.add(pod.uid, partial(self._guarded, release), until_bound)

    async def preempt(
        self, state: CycleState, pod: Pod, verdicts: Verdicts
    ) -> PostFilterResult | Status:
        policy = self.profile.victim_policies.get(self._plugin)
        if policy is None:
            return Status.error("preempt needs the plugin to have evictable_pods")
        if NO_PREEMPTION in state or self.in_what_if:
            return Status.unschedulable()
        # `explain` may ask about another scheduler's pod.
        entry = self._queue.get(pod.uid) or QueuedPod(pod, self.profile, 0.0, 0)
        try:
            return await self._preemption.run(entry, self.profile, policy, state, verdicts)
        except PluginError as error:
            return Status.error(f"preemption: {error}")

    def wait_for_evictions(self, pod: Pod) -> bool:
        entry = self._queue.get(pod.uid)
        return entry is not None and self._evictor.holds_back(entry)

    def gang_of(self, pod: Pod) -> Gang | None:
        return self._gangs.read(pod)

    def placed_members(self, gang: Gang) -> Pods:
        members = self._gangs.by_key.get(gang.key)
        return self._cache.pods(members.placed.keys() - members.former if members else ())

    def reread_gang(self, key: str) -> None:
        self._gangs.mark_stale(key)

    async def review_preemption(
        self, pod: Pod, candidates: Iterable[PreemptionCandidate]
    ) -> list[PreemptionCandidate] | PostFilterResult | None:
        return await preempt.review(self.profile.extenders, self._cache, pod, candidates)

    def nominated_node(self, pod: Pod) -> str:
        return self._cache.nominated_node(pod.uid)

    def nominated_pods(
        self, node_name: str | None = None, *, held: bool = True, stand_ins: bool = False
    ) -> Collection[Pod]:
        nominated, left_out = self._cache.nominated, () if held else self._room.held_for
        on_nodes = nominated.values() if node_name is None else [nominated.get(node_name, {})]
        # The placeholders of a gang's `min_resources` are no pods of the cluster.
        return [
            pod
            for pods in on_nodes
            for uid, pod in pods.items()
            if (uid in self._pending or (stand_ins and pod.is_stand_in)) and uid not in left_out
        ]

    def is_replacement(self, pod: Pod) -> bool:
        return pod.uid in self._room.destinations

    def pods_in_transit(self, but_for: Pod | None = None) -> Collection[Pod]:
        return self._moves.in_transit(but_for) if self._moves else ()

    def promised_start(self, pod: Pod) -> float | None:
        return self._room.promised_start(pod)

    def nominate(self, pod: Pod, node_name: str) -> None:
        def publish() -> None:
            if latest := self._pending.get(pod.uid):
                self._room.publish(latest, node_name)

        self._inbox.put(publish)

    def is_gated(self, pod: Pod) -> bool:
        queued = self._queue.get(pod.uid)
        return queued is not None and queued.gate is not None

    def activate(self, pods: Iterable[Pod], *, first: bool = False) -> None:
        self._inbox.put(self._queue.activate, [pod.uid for pod in pods], first)

    def plugins_at(self, point: str) -> list[Any]:
        return [self.profile.plugins[name] for name in self.profile.spec.plugins[point]]

    @property
    def in_what_if(self) -> bool:
        return self._cache.journal.in_rehearsal

    def record_event(
        self,
        pod: Pod,
        reason: str,
        note: str,
        *,
        action: str = "Scheduling",
        event_type: Literal["Normal", "Warning"] = "Normal",
        related: Pod | None = None,
    ) -> None:
        event = PodEvent(pod, self.profile_name, event_type, reason, action, note, related)
        self._backend.reporter.record_event(event)

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        self._start_task(work)

    def spawn_on_leader(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        if not callable(work):
            raise TypeError("spawn_on_leader takes an async function, which it calls itself")
        self.leader_work.append(work)

    def start_leader_work(self) -> None:
        async def run(work: Callable[[], Coroutine[Any, Any, object]]) -> None:
            await work()  # inside the task, where a plugin's error cannot reach the main loop

        self._leader_tasks = [self._start_task(run(work)) for work in self.leader_work]

    def stop_leader_work(self) -> None:
        for task in self._leader_tasks:
            task.cancel()

    def submit(self, change: Callable[[], object]) -> None:
        if inspect.iscoroutinefunction(change):
            raise TypeError("submit takes a function that does not await; use spawn for this one")
        self._inbox.put(self._guarded, change)

    def _start_task(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(work, context=contextvars.Context())  # not the cycle's
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.log.error("A plugin's background task failed", exc_info=task.exception())

    def _guarded(self, callback: Callable[..., object], *args: object) -> None:
        try:
            if inspect.iscoroutine(result := callback(*args)):
                result.close()
                raise TypeError("a callback cannot await; use spawn for that")
        except SYNC_FAILURES:
            self.log.exception("A plugin's callback failed")
