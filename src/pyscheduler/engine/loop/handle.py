"""The `Handle` that each plugin instance is given."""

import asyncio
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
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from pyscheduler.engine.extenders import preempt
from pyscheduler.engine.profile import filtering
from pyscheduler.engine.profile.hooks import SYNC_FAILURES
from pyscheduler.engine.what_if import WhatIf
from pyscheduler.framework import (
    OWN_POD,
    AffinityTerm,
    CycleState,
    Ledger,
    NodeInfo,
    Nodes,
    Pod,
    PodIndex,
    PodSet,
    PostFilterResult,
    PreemptionCandidate,
    Resource,
    Selector,
    TermIndex,
    Verdicts,
    WaitingPod,
)
from pyscheduler.framework.backend import HttpRequest, PodEvent
from pyscheduler.model import HasMetadata
from pyscheduler.telemetry.logs import get_logger

if TYPE_CHECKING:
    from pyscheduler.engine.profile.profile import Profile

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=HasMetadata)


class PluginHandle:
    """See `pyscheduler.framework.Handle`. No callback's exception gets past it."""

    def __init__(self, plugin: str, profile: "Profile") -> None:
        self.profile = profile
        """Changes when a reload keeps the plugin."""
        self.holders = 1
        """How many generations of the profile have the plugin."""
        self._plugin = plugin
        self._runtime = runtime = profile.runtime
        self._cache = runtime.cache
        self._cleanup = ExitStack()
        self._tasks: set[asyncio.Task[object]] = set()
        self.keeps_ledger = False
        self.watched: set[Resource[Any]] = set()

        self.profile_name = profile.name
        self.log = get_logger(plugin=plugin, profile=profile.name)
        self.metrics = runtime.metrics.for_plugins
        self.clock = runtime.backend.clock
        self.random = runtime.backend.random
        self.api = runtime.backend.api
        self.nodes = runtime.cache.nodes
        self.waiting_pods: Mapping[str, WaitingPod] = MappingProxyType(runtime.waiting)

    def close(self) -> None:
        self.holders -= 1
        if not self.holders:
            self._cleanup.close()
            for task in self._tasks:
                task.cancel()

    def api_client(self) -> Any:
        return self._runtime.backend.api_client()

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
        return await self._runtime.backend.http_get(request)

    def node(self, name: str) -> NodeInfo | None:
        return self._cache.node_table.get(name)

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

    def pending_pod(self, uid: str) -> Pod | None:
        return self._runtime.pending.get(uid)

    def watch(
        self, resource: Resource[T], on_change: Callable[[T | None, T | None], None] | None = None
    ) -> Mapping[str, T]:
        watch = self._runtime.watches.acquire(resource)
        self.watched.add(resource)
        self._cleanup.callback(self._runtime.watches.release, resource)
        if on_change is not None:

            def listener(old: T | None, new: T | None) -> None:
                self._guarded(on_change, old, new)

            for existing in watch.objects.values():
                listener(None, existing)
            watch.listeners.append(listener)
            self._cleanup.callback(watch.listeners.remove, listener)
        return MappingProxyType(watch.objects)

    def lister(self, resource: Resource[T]) -> Callable[[], Coroutine[Any, Any, list[T]]]:
        self._runtime.listed.append(resource)
        self._cleanup.callback(self._runtime.listed.remove, resource)
        return partial(self.api.get_all, resource)

    def watch_for_hints(self, resource: Resource[Any]) -> None:
        if resource is not OWN_POD:
            self.watch(resource)

    async def filter(self, state: CycleState, pod: Pod, nodes: Nodes) -> Verdicts:
        verdicts = Verdicts(nodes)
        await filtering.run_filters(self.profile, state, pod, verdicts)
        return verdicts

    @contextmanager
    def what_if(self) -> Iterator[WhatIf]:
        with self._cache.journal.trial():
            yield WhatIf(self.profile)

    def ledger(
        self, name: str, on_change: Callable[[Any, Any, Any], None] | None = None
    ) -> Ledger[Any, Any]:
        self.keeps_ledger = True
        ledger = self._runtime.ledgers.setdefault((self._plugin, name), Ledger(self._cache.journal))
        if on_change is not None:
            listener = partial(self._guarded, on_change)
            for key, value in ledger.items():
                listener(key, None, value)
            ledger.listeners.append(listener)
            self._cleanup.callback(ledger.listeners.remove, listener)
        return ledger

    async def review_preemption(
        self, pod: Pod, candidates: Iterable[PreemptionCandidate]
    ) -> list[PreemptionCandidate] | PostFilterResult | None:
        return await preempt.review(self.profile.extenders, self._cache, pod, candidates)

    def nominated_node(self, pod: Pod) -> str:
        return self._cache.nominated_node(pod.uid)

    def nominated_pods(self, node_name: str | None = None) -> Collection[Pod]:
        nominated = self._cache.nominated
        if node_name is None:
            return [pod for pods in nominated.values() for pod in pods.values()]
        return tuple(nominated.get(node_name, {}).values())

    def nominate(self, pod: Pod, node_name: str) -> None:
        self._runtime.inbox.put(self._runtime.publish_nomination, pod.uid, node_name)

    def is_gated(self, pod: Pod) -> bool:
        queued = self._runtime.queue.get(pod.uid)
        return queued is not None and queued.gate is not None

    def activate(self, pods: Iterable[Pod], *, first: bool = False) -> None:
        self._runtime.inbox.put(self._runtime.queue.activate, [pod.uid for pod in pods], first)

    def plugins_at(self, point: str) -> list[Any]:
        return [self.profile.plugins[name] for name in self.profile.spec.plugins[point]]

    @property
    def in_what_if(self) -> bool:
        return self._cache.journal.recording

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
        self._runtime.backend.reporter.record_event(event)

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)

    def submit(self, change: Callable[[], object]) -> None:
        self._runtime.inbox.put(self._guarded, change)

    def _task_ended(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.log.error("A plugin's background task failed", exc_info=task.exception())

    def _guarded(self, callback: Callable[..., object], *args: object) -> None:
        try:
            callback(*args)
        except SYNC_FAILURES:
            self.log.exception("A plugin's callback failed")
