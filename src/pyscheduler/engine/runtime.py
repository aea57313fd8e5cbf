"""The state that all profiles share, and how the API server's changes are applied to it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from time import perf_counter
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from pyscheduler.cache import Cache, Entry, PodState
from pyscheduler.engine.extenders import Monitor
from pyscheduler.engine.state.history import History
from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.engine.state.waiting import WaitingPod
from pyscheduler.engine.state.watches import Watches
from pyscheduler.framework import (
    NODES,
    PODS,
    Action,
    Api,
    ApiError,
    Clock,
    Ledger,
    Node,
    Pod,
    Resource,
)
from pyscheduler.framework.backend import (
    ExtenderTransport,
    HttpRequest,
    PendingStatus,
    Reporter,
    Source,
)
from pyscheduler.queue import Event, SchedulingQueue, Timing
from pyscheduler.queue.event import node_changes, pod_changes
from pyscheduler.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from asyncio import Task

    from pyscheduler.engine.profile.profile import Profile


def _no_api_client() -> Any:
    raise ApiError(0, "there is no API client offline; use handle.watch or handle.api")


async def _no_http(_request: HttpRequest) -> bytes:
    raise ApiError(0, "this scheduler has no network")


@dataclass(frozen=True)
class Backend:
    """The outside world."""

    source: Source
    api: Api
    reporter: Reporter
    clock: Clock
    random: Random
    api_client: Callable[[], Any] = _no_api_client
    extenders: ExtenderTransport | None = None
    """Without one, every call of an extender fails."""
    http_get: Callable[[HttpRequest], Awaitable[bytes]] = _no_http


class Runtime:
    def __init__(self, backend: Backend, metrics: Metrics, timing: Timing) -> None:
        self.backend = backend
        self.metrics = metrics
        self.cache = Cache()
        self.queue = SchedulingQueue(backend.clock, metrics, timing)
        self.history = History(backend.clock, self.queue)
        self.inbox = Inbox()
        self.watches = Watches(backend.source, self.inbox, self._ingest)
        self.listed: list[Resource[Any]] = []
        """What plugins read without a watch."""
        self.extender_monitor = Monitor(backend.clock, metrics)
        self.profiles: dict[str, Profile] = {}
        self.ledgers: WeakValueDictionary[tuple[str, str], Ledger[Any, Any]] = WeakValueDictionary()
        """By plugin and name. One lasts as long as an instance of its plugin has it."""
        self.pending: dict[str, Pod] = {}
        """Unbound pods of every scheduler, by UID."""
        self.waiting: dict[str, WaitingPod] = {}
        self.preparing: dict[str, Task[Any]] = {}
        """The binding cycles that have not reached Bind, and so can still be called off."""
        self.next_start = 0
        """Where the next search that stops early begins, so that all nodes get their turn."""

    # Room that a pod holds before it is bound.

    def assume(self, pod: Pod, node_name: str) -> None:
        before = self.cache.entry(pod.uid)
        self.cache.assume(pod, node_name)
        self._released(before, node_name)

    def forget(self, pod: Pod, *, seen_by_others: bool) -> None:
        entry = self.cache.entry(pod.uid)
        if entry and entry.state is PodState.ASSUMED:
            self.cache.remove(pod.uid)
            if seen_by_others:
                self._released(entry)

    def nominate(self, pod: Pod, node_name: str) -> None:
        """Set or, with "", clear a nomination. A pod that is placed has no use for one."""
        before = self.cache.entry(pod.uid)
        if before and before.state is not PodState.NOMINATED:
            return
        if node_name:
            self.cache.nominate(pod, node_name)
        elif before:
            self.cache.remove(pod.uid)
        self._released(before, node_name)

    def publish_nomination(self, uid: str, node_name: str) -> None:
        """As `nominate`, and write it to the pod's status."""
        pod = self.pending.get(uid)
        if pod and uid not in self.cache.assumed and self.cache.nominated_node(uid) != node_name:
            self.nominate(pod, node_name)
            self.backend.reporter.report_status(PendingStatus(pod, nominated_node_name=node_name))

    def stop_waiting(self, uid: str) -> None:
        if waiting := self.waiting.pop(uid, None):
            waiting.stop_timers()

    def _released(self, before: Entry | None, now_on: str = "") -> None:
        """Tell parked pods if a pod no longer holds the room that it did."""
        if before and before.pod.spec.node_name != now_on:
            limit = before.pod.priority if before.state is PodState.NOMINATED else None
            self._raise_freed(Action.DELETE, before.pod, None, limit)
            if limit is not None:
                self.queue.exempt_from_sieves([before.pod.uid])  # it has to look elsewhere now

    def _raise_freed(self, action: Action, old: Pod, new: Pod | None, limit: int | None) -> None:
        name = old.spec.node_name
        if limit is None and name in self.cache.nominated:
            self.queue.exempt_from_sieves(self.cache.nominated[name])  # it may be their victim
        info = self.cache.node_table.get(name)
        self._raise(Event(PODS, action, old, new, limit, info.node if info else None))

    # Changes from watches.

    def _ingest(self, resource: Resource[Any], old: Any, new: Any) -> None:
        if resource is PODS:
            if new is None:
                self._pod_deleted(old)
            elif new.spec.node_name:
                self._pod_bound(new)
            else:
                self._pod_pending(old, new)
        elif resource is NODES:
            self._node_changed(old, new)
        else:
            action = Action.ADD if not old else Action.UPDATE_OTHER if new else Action.DELETE
            self._raise(Event(resource, action, old, new))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        actions = [Action.ADD if new else Action.DELETE]
        if new is not None:
            self.cache.set_node(new)
            if old is not None:
                actions = list(node_changes(old, new))
        elif old is not None:
            self.cache.remove_node(old.name)
        for action in actions:
            self._raise(Event(NODES, action, old, new, node=new))

    def _pod_pending(self, old: Pod | None, pod: Pod) -> None:
        if old is not None and old.spec.node_name:  # only a restored etcd unbinds a pod
            self._pod_deleted(old)
            old = None
        self.pending[pod.uid] = pod
        if pod.terminating:  # a finalizer may keep it for long, and it can no longer be bound
            self._call_off_binding(pod.uid)
        # The watch lags behind our own nominations, so only a change in it is news.
        nomination = self.cache.nominated_node(pod.uid)
        if old is None or old.status.nominated_node_name != pod.status.nominated_node_name:
            nomination = pod.status.nominated_node_name
        if old is not None and any(pod_changes(old, pod)):
            self.nominate(old, "")  # as it was, it may have kept out a pod that it now lets in
        self.nominate(pod, "" if pod.terminating else nomination)

        if queued := self.queue.get(pod.uid):
            self.queue.update(queued, pod)
        elif old is None and (profile := self.profiles.get(pod.spec.scheduler_name)):
            self.queue.add(pod, profile)

    def _pod_bound(self, pod: Pod) -> None:
        self._stop_scheduling(pod)
        before = self.cache.entry(pod.uid)
        self.cache.set_pod(pod)
        self._released(before, pod.spec.node_name)
        was_bound = before is not None and before.state is PodState.BOUND
        if not was_bound:
            self._raise(Event(PODS, Action.ADD, None, pod))
        if before:
            actions = list(pod_changes(before.pod, pod))
            if not actions and (was_bound or pod.terminating):
                actions = [Action.UPDATE_OTHER]
            for action in actions:
                if action is Action.UPDATE_POD_SCALE_DOWN:
                    self._raise_freed(action, before.pod, pod, None)
                else:
                    self._raise(Event(PODS, action, before.pod, pod))

    def _pod_deleted(self, pod: Pod) -> None:
        self._stop_scheduling(pod)
        self.history.mark_deleted(pod)
        before = self.cache.entry(pod.uid)
        self.cache.remove(pod.uid)
        self._released(before)

    def _stop_scheduling(self, pod: Pod) -> None:
        if self.pending.pop(pod.uid, None):
            self.backend.reporter.forget(pod)
            self.queue.delete(pod.uid)
            self._call_off_binding(pod.uid)

    def _call_off_binding(self, uid: str) -> None:
        if binding := self.preparing.pop(uid, None):
            binding.cancel()
        self.stop_waiting(uid)  # at once, or the next cycle could count it in a quorum

    def _raise(self, event: Event) -> None:
        started = perf_counter()
        self.queue.on_event(event)
        self.metrics.event_duration[event.label].observe(perf_counter() - started)
