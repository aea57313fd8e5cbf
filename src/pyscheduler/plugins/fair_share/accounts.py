"""Each pod's charge, and each queue's sums.

Watches and plans only mark pods as changed. `sync` books them, so it comes before any reading,
and the sums then show the plan that is open.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from pyscheduler.framework import Handle, Holding, Pod, Toleration
from pyscheduler.plugins.dynamic_resources.objects import (
    DEVICE_CLASSES,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
)
from pyscheduler.plugins.fair_share.amounts import Amounts, size_of
from pyscheduler.plugins.fair_share.devices import Devices
from pyscheduler.plugins.fair_share.jobs import Charge, Job, VictimClass, class_of
from pyscheduler.plugins.fair_share.membership import Membership
from pyscheduler.plugins.fair_share.naming import is_marked_non_preemptible
from pyscheduler.plugins.fair_share.run_times import runtime_of
from pyscheduler.plugins.fair_share.tree import Queue, Tree

_NOT_COUNTED_YET = size_of(())


class Accounts:
    def __init__(self, handle: Handle) -> None:
        self.on_change: Callable[[], None] = lambda: None
        """Called as a pod is marked."""
        self.charges: dict[str, Charge] = {}
        self.victim_classes: dict[str, VictimClass] = {}
        self.timed: dict[str, Charge] = {}
        """Those on nodes that have a run time. These three are by UID."""
        self.tree = Tree(())
        self.devices = Devices(handle, self._recount)
        self.on_nodes: dict[str, Amounts] = {}
        """What the queues hold on each node. It is kept only if there are pools."""
        self.tolerations = Counter[tuple[Toleration, ...]]()
        self.demand_version = 0
        """Changes with what is asked for or is there to share, and never in a plan."""
        self.bookings = 0
        """Changes with any sum."""
        self.starts = 0
        """How many pods have been seen to be bound."""
        self._handle = handle
        self._followers: list[set[Queue]] = []
        self._profiles: frozenset[str] | None = None
        """Those that the charges were read for. With None they are all read again."""
        self._moved_to: dict[str, str] = {}
        self._departed: dict[str, Charge] = {}
        self._jobs = WeakValueDictionary[Hashable, Job]()

        self.membership = Membership(handle, lambda: self.on_change())
        handle.watch(RESOURCE_CLAIMS, self._claim_changed)
        handle.watch(RESOURCE_SLICES, self._slice_changed)
        handle.watch(DEVICE_CLASSES, self._class_changed)
        handle.index_pods(lambda _: [None], on_change=self._holding_changed)

    # Reading.

    def charge_of(self, pod: Pod) -> Charge | None:
        self.sync()
        return self.charges.get(pod.uid) or (self._unbooked(pod) if pod.is_stand_in else None)

    def _unbooked(self, stand_in: Pod) -> Charge | None:
        """So that a move is held to the queue that the replacement will be in."""
        if not self.membership.counts(stand_in):
            return None
        name, refusal = self.membership.of_pending(stand_in)
        size = size_of(tuple(stand_in.requests.items()))
        return Charge(stand_in, size, "" if refusal else name, refusal)

    def charges_of(self, pods: Sequence[Pod]) -> list[Charge]:
        """For the pods of one workload."""
        self.sync()
        charges = [self.charges[pod.uid] for pod in pods if pod.uid in self.charges]
        if any(each.job is not charges[0].job for each in charges):  # they came before their gang
            for each in charges:
                self._update(each.pod.uid, each.pod)
        return charges

    def in_transit(self, but_for: Pod) -> list[Charge]:
        """Those of moved pods that have gone, whose part of a limit is kept for replacements."""
        if not self._departed:
            return []
        uids = (pod.uid for pod in self._handle.pods_in_transit(but_for))
        return list(filter(None, map(self._departed.get, uids)))

    def is_in_a_running_gang(self, charge: Charge) -> bool:
        gang = self._handle.gang_of(charge.pod)
        return bool(gang and len(self._handle.placed_members(gang)))

    def follow(self) -> set[Queue]:
        """A set to which each queue is added as its own pods change. Its reader empties it."""
        self._followers.append(set())
        return self._followers[-1]

    def queue_of(self, charge: Charge | None) -> Queue | None:
        return self.tree.queues.get(charge.queue_name) if charge else None

    # Hearing of changes.

    def _holding_changed(self, pod: Pod) -> None:
        self._moved_to[pod.uid] = pod.spec.node_name
        self.on_change()

    def _recount(self, charge: Charge) -> None:
        self._moved_to.setdefault(charge.pod.uid, charge.node_name)

    def _class_changed(self, _old: object, _new: object) -> None:
        self._profiles = None

    def _claim_changed(self, old: Any, new: Any) -> None:
        self.demand_version += 1
        self.devices.claim_changed((new or old).key)

    def _slice_changed(self, _old: object, _new: object) -> None:
        self.demand_version += 1
        self.devices.are_stale = True

    # Booking.

    def sync(self) -> None:
        membership, profiles = self.membership, self._handle.enabled_in
        if not profiles:  # its profile is not installed yet
            return
        changed = membership.take_changes()
        if membership.tree is not self.tree or self._profiles is not profiles:
            self._start_afresh()
            changed |= {pod.uid: pod for pod in membership.pods.values()}
        for uid, pod in changed.items():
            self._update(uid, pod)
        if self.devices.are_stale:
            self.devices.recount_all()
        while self._moved_to:
            uid, node_name = self._moved_to.popitem()
            if (charge := self.charges.get(uid)) and (queue := self.queue_of(charge)):
                self._move(charge, queue, node_name)

    def _start_afresh(self) -> None:
        for charge in self.charges.values():
            if queue := self.queue_of(charge):
                self._book(charge, queue, -1)
                self._count_demand(charge, queue, -1)
            charge.queue_name = ""
        self.tree, self._profiles = self.membership.tree, self._handle.enabled_in
        self.devices.look_again()
        self.demand_version += 1

    def _update(self, uid: str, pod: Pod | None) -> None:
        charge = self.charges.get(uid)
        if charge and pod and self._stays_as_booked(charge, pod):
            self._take_bound(charge, pod)
            return
        before = self.queue_of(charge), charge and _as_demand(charge)
        if charge and (queue := before[0]):
            self._book(charge, queue, -1)
            self._count_demand(charge, queue, -1)
        if pod is None or not self.membership.counts(pod):
            if charge:
                self.devices.set_claims(self.charges.pop(uid), ())
                self._note_departure(charge)
            self.demand_version += 1  # a pod of another scheduler changes what there is to share
            return
        if charge is None:
            charge = self.charges[uid] = Charge(pod, _NOT_COUNTED_YET, runtime=runtime_of(pod))
        job = charge.job
        (self._read_bound if pod.spec.node_name else self._read_pending)(charge, pod)
        if job and job.is_asleep and job is not charge.job and not pod.spec.node_name:
            self._handle.activate([pod])  # no one would wake it where it is now
        if queue := self.queue_of(charge):
            self._read_holding(charge, self._moved_to.pop(uid, charge.node_name))
            charge.size = self.devices.size(charge)
            self._book(charge, queue, +1)
            self._count_demand(charge, queue, +1)
        else:
            self.devices.set_claims(charge, ())
        self.demand_version += before != (queue, _as_demand(charge))

    def _note_departure(self, charge: Charge) -> None:
        if moved := {pod.uid for pod in self._handle.pods_in_transit()}:
            known = self._departed | {charge.pod.uid: charge}
            self._departed = {uid: each for uid, each in known.items() if uid in moved}

    def _stays_as_booked(self, charge: Charge, pod: Pod) -> bool:
        """As after most changes: a Binding is confirmed, or a kubelet reports."""
        if charge.holding is not Holding.PLACED or pod.terminating or pod.spec.resource_claims:
            return False
        if pod.spec.node_name != charge.node_name or pod.requests != charge.pod.requests:
            return False
        booked = self.queue_of(charge), charge.is_non_preemptible
        return self.membership.of_bound(pod) == booked and _as_demand(charge) is not None

    def _move(self, charge: Charge, queue: Queue, node_name: str) -> None:
        self._book(charge, queue, -1)
        self._read_holding(charge, node_name)
        if charge.pod.spec.resource_claims:  # the devices that it has got, or a shared claim's bill
            self._count_demand(charge, queue, -1)
            charge.size = self.devices.size(charge)
            self._count_demand(charge, queue, +1)
        self._book(charge, queue, +1)

    def _read_bound(self, charge: Charge, pod: Pod) -> None:
        queue, charge.is_non_preemptible = self.membership.of_bound(pod)
        charge.queue_name = queue.name
        self._take_bound(charge, pod)

    def _take_bound(self, charge: Charge, pod: Pod) -> None:
        """What it says besides its queue."""
        self.starts += not charge.pod.spec.node_name
        charge.pod, charge.refusal, charge.job = pod, "", None
        if start := pod.status.start_time:
            charge.started = start.timestamp()

    def _read_pending(self, charge: Charge, pod: Pod) -> None:
        if charge.pod is not pod:
            before, charge.pod, charge.runtime = charge.runtime, pod, runtime_of(pod)
            if charge.runtime != before:
                self._handle.activate([pod])  # it may now fit in promised room
        name, charge.refusal = self.membership.of_pending(pod)
        charge.queue_name = "" if charge.refusal else name
        charge.is_non_preemptible = is_marked_non_preemptible(pod)
        if charge.refusal or pod.terminating or pod.spec.scheduling_gates:
            charge.job = None
            return
        gang = self._handle.gang_of(pod)
        key = (name, gang.key, gang.uid) if gang else (name, pod.uid)
        job = self._jobs.get(key)
        if job is None:
            ranked = self._handle.pending_pod(pod.uid) or pod  # with its gang's priority
            order, clock = self.membership.order_of(ranked), self._handle.clock
            came_at = (pod.metadata.creation_timestamp or clock.now()).timestamp()
            job = self._jobs[key] = Job(order, came_at, clock.monotonic())
        charge.job = job

    def _read_holding(self, charge: Charge, node_name: str) -> None:
        pod = charge.pod
        charge.holding = self._handle.holding(pod.uid)
        charge.node_name = pod.spec.node_name or node_name
        if not (charge.is_on_a_node or pod.spec.node_name):
            charge.started = None
        elif charge.started is None:
            # Of a pod that we did not see start, only this is known until its kubelet reports.
            created = pod.metadata.creation_timestamp if pod.spec.node_name else None
            charge.started = (created or self._handle.clock.now()).timestamp()

    def _count_demand(self, charge: Charge, queue: Queue, sign: int) -> None:
        if _as_demand(charge):
            _count(queue.demand, charge.size, sign)
            _count(self.tolerations, charge.pod.spec.tolerations, sign)

    def _book(self, charge: Charge, queue: Queue, sign: int) -> None:
        uid, holding, amounts = charge.pod.uid, charge.holding, charge.size.amounts
        is_used = holding is Holding.PLACED or holding is Holding.NOMINATED
        is_nominated, is_leaving = holding is Holding.NOMINATED, holding is Holding.LEAVING
        is_on_a_node = charge.is_on_a_node
        job = None if is_on_a_node else charge.job
        for each in queue.path:
            if is_used:
                each.use.add(amounts, sign)
            if job:
                each.waiting.add(amounts, sign)
            if is_nominated:
                each.nominated.add(amounts, sign)
            elif is_leaving:
                each.leaving.add(amounts, sign)
        self.bookings += 1
        for moved in self._followers:
            moved.add(queue)
        if is_used and charge.is_non_preemptible:
            queue.non_preemptible.add(amounts, sign)
        if job:
            (queue.line.add if sign > 0 else queue.line.remove)(job, charge)
        elif is_on_a_node:
            if sign > 0:
                queue.running[uid] = charge
                self.victim_classes[uid] = class_of(
                    queue.name, charge.size, charge.is_non_preemptible
                )
                if charge.runtime < math.inf:
                    self.timed[uid] = charge
            else:
                del queue.running[uid], self.victim_classes[uid]
                self.timed.pop(uid, None)
            if self.tree.has_pools:
                self.on_nodes.setdefault(charge.node_name, Amounts()).add(amounts, sign)
                if not self.on_nodes[charge.node_name]:
                    del self.on_nodes[charge.node_name]


def _as_demand(charge: Charge) -> object:
    """Its size, if it runs or waits."""
    pod = charge.pod
    return charge.size if charge.job or (pod.spec.node_name and not pod.terminating) else None


def _count(counter: Counter[Any], key: Hashable, sign: int) -> None:
    if total := counter.get(key, 0) + sign:
        counter[key] = total
    else:
        del counter[key]
