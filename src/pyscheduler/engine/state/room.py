"""Room that pods hold before they are bound, whom it is kept from, and who hears when it is free.

| A pod that is | Holds room because                | Shown as `nominatedNodeName` |
| assumed       | its Binding is under way          | if it waits, from 1.35 on    |
| nominated     | evictions are freeing it          | yes                          |
| held for      | it is waiting for it to fall free | no, or autoscalers skip it   |
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import perf_counter
from weakref import WeakKeyDictionary

import numpy as np

from pyscheduler.cache import Cache, Entry, PodState
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.engine.state.reservations import Reservations
from pyscheduler.framework import PODS, Action, HeldRoom, Holding, Mask, Pod, Pods, Workload
from pyscheduler.framework.backend import PendingStatus, Reporter
from pyscheduler.queue import Event, SchedulingQueue
from pyscheduler.telemetry.metrics import Metrics

RoomRule = Callable[[Workload, HeldRoom], Mask]


class Room:
    def __init__(
        self,
        cache: Cache,
        queue: SchedulingQueue,
        gangs: Gangs,
        pending: PendingPods,
        inbox: Inbox,
        reservations: Reservations,
        reporter: Reporter,
        metrics: Metrics,
    ) -> None:
        self._cache = cache
        self._queue = queue
        self._gangs = gangs
        self._pending = pending
        self._inbox = inbox
        self._reservations = reservations
        self._reporter = reporter
        self._metrics = metrics
        self.rules: Sequence[RoomRule] = ()
        self.listeners: Sequence[Callable[[Pod], object]] = ()
        """Told of each pod that has given up room, as it was on its node."""
        self.held_for: set[str] = set()
        """The UIDs of those of the cache's nominees that are only held for."""
        self._promised_starts: dict[str, float] = {}
        """Of some of those pods, and of those that have taken their room and are not yet bound."""
        self.placeholders: dict[str, list[Pod]] = {}
        """By a gang's key, the made-up nominees that keep its `min_resources`."""
        self.destinations: dict[str, Pod] = {}
        """By the UID of a moved pod's replacement, its stand-in, placed on its destination."""
        self._stand_ins: dict[str, Pod] = {}
        """By UID, those that hold room, which is kept from every pod but their replacements."""
        self._unechoed: dict[str, str] = {}
        """By UID, the node that `show_assumed` has written, until the watch brings it back."""
        self._is_search = self._is_for_later = False
        self._cleared = WeakKeyDictionary[Workload, set[str]]()
        self._asked: tuple[Pod, int, int, Pods | None] | None = None

    def holding(self, uid: str) -> Holding:
        table = self._cache.pod_table
        slot = table.slot_of.get(uid)
        if slot is None:
            return Holding.NOTHING
        if slot not in table.homes:
            return Holding.HELD if uid in self.held_for else Holding.NOMINATED
        if table.leaving[slot]:
            return Holding.OVERDUE if uid in table.overdue else Holding.LEAVING
        return Holding.PLACED

    # Assumed pods.

    def assume(self, pod: Pod, node_name: str) -> None:
        self.note_assumed(pod, node_name, before=self._cache.assume(pod, node_name))

    def note_assumed(self, pod: Pod, node_name: str, before: Entry | None) -> None:
        if self._gangs:
            self._gangs.set_assumed(pod, True)
        if before:
            self.held_for.discard(pod.uid)
            self.released(before, node_name)

    def show_assumed(self, uid: str, node_name: str) -> None:
        """Tell autoscalers and the next leader where a pod is going or, with "", that it is not."""
        if pod := self._pending.get(uid):
            if node_name and node_name != pod.status.nominated_node_name:
                self._unechoed[uid] = node_name
            self._reporter.report_status(
                PendingStatus(pod, nominated_node_name=node_name, is_binding=bool(node_name))
            )

    def is_echo(self, pod: Pod) -> bool:
        """Whether its nomination is from `show_assumed`. That attempt may be over by now."""
        if self._unechoed.get(pod.uid) != pod.status.nominated_node_name:
            return False
        del self._unechoed[pod.uid]
        return True

    def stop_tracking(self, uid: str) -> None:
        """The pod is bound or gone."""
        self.held_for.discard(uid)
        self._unechoed.pop(uid, None)
        self._promised_starts.pop(uid, None)

    def forget(self, pod: Pod, *, seen_by_others: bool) -> None:
        entry = self._cache.entry(pod.uid)
        if entry and entry.state is PodState.ASSUMED:
            self._reservations.release(pod.uid)
            self._cache.remove(pod.uid)
            self._gangs.set_assumed(pod, False)
            if stand_in := self.destinations.get(pod.uid):
                self.hold_destination(stand_in, stand_in.spec.node_name)
            if seen_by_others:
                self.released(entry)

    # Waiting pods.

    def nominate(self, pod: Pod, node_name: str) -> None:
        """Set or, with "", clear a nomination. A pod that is placed has no use for one."""
        before = self._cache.entry(pod.uid)
        if before and before.state is not PodState.NOMINATED:
            return
        if node_name:
            self._cache.nominate(pod, node_name)
        elif before:
            self._cache.remove(pod.uid)
            self.held_for.discard(pod.uid)
        self.released(before, node_name)

    def publish(self, pod: Pod, node_name: str) -> None:
        """As `nominate`, and write it to the pod's status."""
        if pod.uid not in self._cache.assumed:
            shown = self.shown(pod)
            self.held_for.discard(pod.uid)
            self._promised_starts.pop(pod.uid, None)
            self.nominate(pod, node_name)
            self._cache.touch(pod.uid)
            if shown != node_name:
                self._reporter.report_status(PendingStatus(pod, nominated_node_name=node_name))

    def give_up(self, pod: Pod, before: Entry) -> None:
        """For a spare member whose room a committed plan has taken out of the cache."""
        if pod.uid not in self.held_for:
            self._reporter.report_status(PendingStatus(pod, nominated_node_name=""))
        self.held_for.discard(pod.uid)
        self.released(before)

    def hold(self, pod: Pod, node_name: str, promised_start: float | None = None) -> None:
        if self.shown(pod):
            self._reporter.report_status(PendingStatus(pod, nominated_node_name=""))
        before, earlier_start = self._cache.entry(pod.uid), self._promised_starts.pop(pod.uid, 0)
        self.held_for.add(pod.uid)
        self.nominate(pod, node_name)
        self._cache.touch(pod.uid)
        if promised_start is not None:
            self._promised_starts[pod.uid] = promised_start
            if before and promised_start > earlier_start:  # so longer jobs may now use the room
                self.announce_freed(Action.DELETE, before.pod, None, was_waiting=True)

    def hold_again(self, pod: Pod, node_name: str) -> None:
        """For a pod that has lost its node before it was bound, if it had a promised start."""
        if (start := self._promised_starts.get(pod.uid)) and self._cache.node_table.get(node_name):
            self.hold(pod, node_name, start)

    def hold_destination(self, stand_in: Pod, node_name: str) -> None:
        self._stand_ins[stand_in.uid] = stand_in
        self.hold(stand_in, node_name)

    def release_destination(self, stand_in: Pod, taken_on: str = "") -> None:
        if self._stand_ins.pop(stand_in.uid, None):
            before = self._cache.entry(stand_in.uid)
            self._cache.remove(stand_in.uid)
            self.held_for.discard(stand_in.uid)
            self.released(before, taken_on)

    def node_kept_for(self, pod: Pod) -> str:
        """The node that it is to try first, if any."""
        stand_in = self.destinations.get(pod.uid)
        return stand_in.spec.node_name if stand_in else self._cache.nominated_node(pod.uid)

    def promised_start(self, pod: Pod) -> float | None:
        return self._promised_starts.get(pod.uid) if pod.uid in self.held_for else None

    def displace(self, workload: Workload, nodes: Mapping[Pod, str]) -> None:
        """These pods have preempted. Those whose room was not kept from them must look again."""
        there = {uid for name in set(nodes.values()) for uid in self._cache.nominated.get(name, ())}
        there -= {pod.uid for pod in nodes}
        if there and (ahead := self.kept_from(next(iter(nodes)), workload)):
            there -= {other.uid for other in ahead}
        for uid in there:
            self._inbox.put(self._clear, uid)

    def _clear(self, uid: str) -> None:
        if pod := self._pending.get(uid):
            self.publish(pod, "")

    @contextmanager
    def asking(self, *, is_search: bool = False, is_for_later: bool = False) -> Iterator[None]:
        """Meanwhile, the rules of `kept_from` get these in their `HeldRoom`."""
        self._is_search, self._is_for_later, self._asked = is_search, is_for_later, None
        try:
            yield
        finally:
            self._is_search, self._is_for_later, self._asked = False, False, None

    def kept_from(self, pod: Pod, workload: Workload | None = None) -> Pods | None:
        """The waiting pods whose room this one must leave free."""
        cache = self._cache
        if not cache.nominated:
            return None
        question = pod, cache.pod_table.version, cache.node_table.layout
        if self._asked is None or self._asked[:3] != question:  # preemption asks many times
            self._asked = *question, self._kept_from(pod, workload or Workload.of(pod))
        return self._asked[3]

    def _kept_from(self, pod: Pod, workload: Workload) -> Pods | None:
        members = self._gangs.by_member.get(pod.uid)
        own = self.placeholders.get(members.key, []) if members else []
        pods = self._cache.nominees()
        pods = pods.subset(~pods.isin([pod, self.destinations.get(pod.uid, pod), *own]))
        kept = pods.priority >= pod.priority
        has_preempted = bool(self.held_for and pod.status.nominated_node_name)
        if self.rules or has_preempted:
            nominated = ~np.isin(pods.slots, self._cache.pods(self.held_for).slots)
            for rule in self.rules:
                held = HeldRoom(pods, nominated, kept, self._is_search, self._is_for_later)
                kept = rule(workload, held)
            if has_preempted:  # a hold on a node that it has cleared would waste its evictions
                nodes = self._cache.nodes
                cleared = nodes.subset(nodes.named(self._cleared_for(pod, workload)))
                kept = kept & (nominated | (cleared.positions(pods) < 0))
        if stand_in := self.destinations.get(pod.uid):  # the others there have left it its room
            there = self._cache.nominated.get(stand_in.spec.node_name, {})
            kept = kept & ~pods.isin(there.values())
        if self._stand_ins:
            kept = kept | pods.isin(self._stand_ins.values())
        return pods.subset(kept) if kept.any() else None

    def _cleared_for(self, pod: Pod, workload: Workload) -> set[str]:
        members = self._gangs.by_member.get(pod.uid) if workload.gang else None
        if members is None:
            return {pod.status.nominated_node_name}
        if workload not in self._cleared:
            self._cleared[workload] = {
                p.status.nominated_node_name for p in members.pending.values()
            }
        return self._cleared[workload]

    def shown(self, pod: Pod) -> str:
        """The node that it is nominated to, unless room is only held for it there."""
        return "" if pod.uid in self.held_for else self._cache.nominated_node(pod.uid)

    # Telling the queue.

    def released(self, before: Entry | None, now_on: str = "") -> None:
        """Tell parked pods if a pod no longer holds the room that it did."""
        if before and before.pod.spec.node_name != now_on:
            was_waiting = before.state is PodState.NOMINATED
            self.announce_freed(Action.DELETE, before.pod, None, was_waiting=was_waiting)
            if was_waiting:
                self._queue.exempt_from_sieves([before.pod.uid])  # it has to look elsewhere now

    def announce_freed(
        self, action: Action, old: Pod, new: Pod | None, *, was_waiting: bool = False
    ) -> None:
        name, nominated = old.spec.node_name, self._cache.nominated
        if not was_waiting and name in nominated:
            self._queue.exempt_from_sieves(nominated[name])  # it may be their victim
        limit = old.priority if was_waiting and not self.rules else None
        info = self._cache.node_table.get(name)
        self.announce(Event(PODS, action, old, new, limit, info.node if info else None))
        for listener in self.listeners:
            listener(old)

    def announce(self, event: Event) -> None:
        started = perf_counter()
        self._queue.on_event(event)
        self._metrics.event_duration[event.label].observe(perf_counter() - started)
