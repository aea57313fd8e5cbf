"""How the API server's changes reach the cache and the queue."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from pyscheduler.cache import Cache, PodState
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.engine.state.history import History
from pyscheduler.engine.state.members import Members
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.engine.state.reservations import Reservations
from pyscheduler.engine.state.room import Room
from pyscheduler.framework import NODES, PODS, Action, Node, Pod, Resource
from pyscheduler.framework.backend import Reporter
from pyscheduler.model.succeeded import SUCCEEDED_PODS
from pyscheduler.queue import Event, SchedulingQueue
from pyscheduler.queue.event import node_changes, pod_changes
from pyscheduler.queue.queued_pod import QueuePolicy

# A kubelet kills a pod when its grace period ends, and then needs a moment to clean up.
_CLEAN_UP = timedelta(seconds=10)


@dataclass
class Changes:
    cache: Cache
    queue: SchedulingQueue
    room: Room
    gangs: Gangs
    pending: PendingPods
    reservations: Reservations
    history: History
    reporter: Reporter
    profiles: Mapping[str, QueuePolicy]
    on_other_change: Callable[[], None]
    """Called when plugins have heard of a change to anything but a pod or a node."""
    _deadlines: list[tuple[datetime, str]] = field(default_factory=list)
    """A heap of when each terminating pod will be overdue."""

    def apply(self, resource: Resource[Any], old: Any, new: Any) -> None:
        if resource is PODS:
            if old and new and old.spec.node_name and not new.spec.node_name:
                self.apply(PODS, old, None)  # only a restored etcd unbinds a pod
                old = None
            changed_gangs = self.gangs.pod_changed(old, new) if self.gangs else ()
            if new is None:
                self._pod_deleted(old)
            else:
                self._pod_changed(old, new)
            for members in changed_gangs:
                self._gang_changed(members)
        elif resource is NODES:
            self._node_changed(old, new)
        elif resource is SUCCEEDED_PODS:
            self._gang_changed(self.gangs.succeeded_changed(old, new))
        elif resource.narrows not in (PODS, NODES):  # whose changes have been announced already
            action = Action.ADD if not old else Action.UPDATE_OTHER if new else Action.DELETE
            self.room.announce(Event(resource.narrows or resource, action, old, new))
            self.on_other_change()
        if self.gangs.stale:
            self.follow_gangs()

    def find_overdue(self, now: datetime) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            _, uid = heapq.heappop(self._deadlines)
            if entry := self.cache.entry(uid):
                self.cache.set_overdue(uid)
                self.queue.activate(self.cache.nominated.get(entry.pod.spec.node_name, ()))
                self.room.announce(Event(PODS, Action.UPDATE_POD_OVERDUE, entry.pod, entry.pod))

    @property
    def next_overdue(self) -> datetime | None:
        return self._deadlines[0][0] if self._deadlines else None

    def reread_gangs(self) -> None:
        uids, changed = self.gangs.reread()
        self.queue.activate(uids)
        for members in changed:
            self._gang_changed(members)
        self.follow_gangs()

    def follow_gangs(self) -> None:
        """Catch up with what has changed about gangs, and not in their pods."""
        changed = self.gangs.reread_stale()
        for pod in self.gangs.reranked.values():
            self._pod_changed(pod, pod)
        self.gangs.reranked.clear()
        for members in changed:
            self._gang_changed(members)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        actions = [Action.ADD if new else Action.DELETE]
        if new is not None:
            self.cache.set_node(new)
            if old is not None:
                actions = list(node_changes(old, new))
        elif old is not None:
            self.cache.remove_node(old.name)
            # Their next attempts clear the nominations, which only the leader may write.
            self.queue.activate(self.cache.nominated.get(old.name, ()))
        for action in actions:
            self.room.announce(Event(NODES, action, old, new, node=new))

    def _pod_changed(self, old: Pod | None, pod: Pod) -> None:
        if pod.spec.node_name:
            self._pod_bound(self.gangs.ranked(pod))
        else:
            self._pod_pending(old, self.gangs.ranked(pod))

    def _pod_pending(self, old: Pod | None, pod: Pod) -> None:
        room = self.room
        self.pending[pod.uid] = pod
        if pod.terminating:  # a finalizer may keep it for long, and it can no longer be bound
            self.pending.call_off_binding(pod.uid)
        # The watch lags behind our own nominations, so only a change in it is news.
        nomination, is_held_for = self.cache.nominated_node(pod.uid), pod.uid in room.held_for
        shown = pod.status.nominated_node_name
        has_changed = old is None or old.status.nominated_node_name != shown
        if has_changed and not (room.is_echo(pod) or is_held_for):
            nomination = shown
        if old is not None and any(pod_changes(old, pod)):
            room.nominate(old, "")  # as it was, it may have kept out a pod that it now lets in
            nomination = "" if is_held_for else nomination
        room.nominate(pod, "" if pod.terminating else nomination)

        if queued := self.queue.get(pod.uid):
            self.queue.update(queued, pod)
            members = self.gangs.by_member.get(pod.uid)
            if queued.gang and not (members and members.key == queued.gang.key):
                self.queue.activate([pod.uid])  # its reader now names another gang, or none
        elif old is None and (profile := self.profiles.get(pod.spec.scheduler_name)):
            self.queue.add(pod, profile)

    def _pod_bound(self, pod: Pod) -> None:
        self._stop_scheduling(pod)
        before = self.cache.set_pod(pod)
        self.room.released(before, pod.spec.node_name)
        was_bound = before is not None and before.state is PodState.BOUND
        deadline = pod.metadata.deletion_timestamp
        if deadline and not (
            was_bound and before and before.pod.metadata.deletion_timestamp == deadline
        ):
            heapq.heappush(self._deadlines, (deadline + _CLEAN_UP, pod.uid))
        if not was_bound:
            self.room.announce(Event(PODS, Action.ADD, None, pod))
        if before:
            actions = list(pod_changes(before.pod, pod))
            if not actions and (was_bound or pod.terminating):
                actions = [Action.UPDATE_OTHER]
            for action in actions:
                if action is Action.UPDATE_POD_SCALE_DOWN:
                    self.room.announce_freed(action, before.pod, pod)
                else:
                    self.room.announce(Event(PODS, action, before.pod, pod))

    def _pod_deleted(self, pod: Pod) -> None:
        self._stop_scheduling(pod)
        self.reservations.release(pod.uid)
        self.history.mark_deleted(pod)
        before = self.cache.entry(pod.uid)
        self.cache.remove(pod.uid)
        self.cache.pod_table.overdue.discard(pod.uid)
        self.room.released(before)

    def _stop_scheduling(self, pod: Pod) -> None:
        if self.pending.pop(pod.uid, None):
            self.reservations.release(pod.uid, as_bound=True)
            self.room.stop_tracking(pod.uid)
            self.reporter.forget(pod)
            self.queue.delete(pod.uid)
            self.pending.call_off_binding(pod.uid)

    def _gang_changed(self, members: Members | None) -> None:
        if members and members.pending:
            spare = next(iter(members.pending.values()))
            # Its spare members are needed now, or have no one left to stay close to.
            if members.was_whole and (self.gangs.short_gang_of(spare) or not members.placed):
                self.queue.activate(members.pending)
            self.queue.wake_gang(members.key)
