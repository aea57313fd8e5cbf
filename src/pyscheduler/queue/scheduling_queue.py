"""Holds every pending pod of our profiles until the API server shows it bound or gone.

Invariants, which `check` verifies:

- A pod is in exactly one tier, the one that its `tier` names.
- The ungated members of a gang that lacks its minimum are one entry, which moves between the
  tiers as a lone pod does. A member that is elsewhere joins that entry when it is popped.
- A pod that is parked (unschedulable or gated) has a plugin whose events can wake it. One that
  failed by an error has none, so it waits out its backoff instead.
- Freed room does not wake an entry that a plugin keeps in line. That plugin does.
- An event between a pod's pop and its failure is put to its rejectors when it fails.
- The index of the parked pods is what a rebuild would give.
"""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import count

from pyscheduler.framework import OWN_POD, PODS, Action, Behaviour, Clock, KubernetesVersion, Pod
from pyscheduler.model.versions import OLDEST
from pyscheduler.queue import accounting, backoff, hints
from pyscheduler.queue.active import ActivePods
from pyscheduler.queue.backoff import Timing
from pyscheduler.queue.event import Event, own_changes
from pyscheduler.queue.gang_entries import GangEntries
from pyscheduler.queue.heap import PodHeap
from pyscheduler.queue.hints import Wake
from pyscheduler.queue.in_flight import InFlight
from pyscheduler.queue.parked import ParkedPods
from pyscheduler.queue.planning_budget import PlanningBudget
from pyscheduler.queue.queued_pod import Interest, QueuedGang, QueuedPod, QueuePolicy, Tier
from pyscheduler.queue.turns import ActiveQueues, TurnPolicy
from pyscheduler.telemetry.metrics import Metrics

_PARKED_CHECK_PERIOD = 30.0
_FREEING = Action.DELETE | Action.UPDATE_POD_SCALE_DOWN


class SchedulingQueue:
    def __init__(
        self,
        clock: Clock,
        metrics: Metrics,
        timing: Timing,
        short_gang_of: Callable[[Pod], str] = lambda _: "",
        version: KubernetesVersion = OLDEST,
    ) -> None:
        """`short_gang_of` gives the key of a pod's gang, if that lacks its minimum."""
        self.timing = timing
        self.planning_budget = PlanningBudget(clock)
        self._short_gang_of = short_gang_of
        self._clock = clock
        self._metrics = metrics
        is_renamed = version.has(Behaviour.UNSCHEDULED_POD_EVENTS)
        self._add_label = "UnscheduledPodAdd" if is_renamed else "UnschedulablePodAdd"
        self._own_subject = "TargetPod" if is_renamed else OWN_POD.label
        self._pods: dict[str, QueuedPod] = {}
        self._active: ActivePods | ActiveQueues = ActivePods()
        self._turns: ActiveQueues | None = None
        """The same, if queues take turns."""
        self._backoff = PodHeap()
        self._full_backoff = PodHeap()
        """Pods that failed by an error, and huge ones. Their backoff is never cut short."""
        self._parked = ParkedPods()
        self._gangs = GangEntries()
        self._rejected = 0
        """How many pods have rejectors, in any tier."""
        self.in_flight = InFlight()
        self._sequence = count()
        self._next_parked_check = clock.monotonic() + _PARKED_CHECK_PERIOD

    def __iter__(self) -> Iterator[QueuedPod]:
        return iter(self._pods.values())

    def get(self, uid: str) -> QueuedPod | None:
        return self._pods.get(uid)

    def holds(self, queued: QueuedPod) -> bool:
        return self._pods.get(queued.pod.uid) is queued

    def sizes(self) -> dict[str, int]:
        return accounting.pods_by_queue(self._entry_counts(), self._gangs.all())

    def entity_counts(self) -> dict[tuple[str, str], int]:
        return accounting.entities_by_queue(self._entry_counts(), self._gangs.all())

    def _entry_counts(self) -> dict[str, int]:
        return {
            "active": len(self._active),
            "backoff": len(self._backoff) + len(self._full_backoff) + len(self._gangs.deferred),
            "unschedulable": len(self._parked) - self._parked.gated,
            "gated": self._parked.gated,
        }

    # What the API server says.

    def add(self, pod: Pod, policy: QueuePolicy) -> None:
        queued = QueuedPod(pod, policy, self._clock.monotonic(), next(self._sequence))
        self._pods[pod.uid] = queued
        self._admit(queued, Wake.AT_ONCE, self._add_label)

    def update(self, queued: QueuedPod, pod: Pod) -> None:
        old, queued.pod = queued.pod, pod
        events = [
            Event(OWN_POD, action, old, pod, subject=self._own_subject)
            for action in own_changes(old, pod)
        ]
        if not events:
            return
        if queued.gang:
            self._wake(queued, Wake.AT_ONCE, events[0].label)  # perhaps into another gang
        elif queued.tier is Tier.UNSCHEDULABLE:
            self._update_parked(queued, events)
        elif queued.tier is Tier.IN_FLIGHT:
            for event in events:
                self.in_flight.record(event)
        elif queued.tier is not Tier.BINDING:
            self._take_out(queued)  # its sort key may have changed
            self._push(queued, queued.tier)

    def delete(self, uid: str) -> None:
        if queued := self._pods.pop(uid, None):
            self._take_out(queued)
            self._set_rejectors(queued, frozenset())

    def on_event(self, event: Event) -> None:
        self.in_flight.record(event)
        if event.resource is not PODS or event.action in _FREEING:  # not our bindings, above all
            self._active.cancel_turns()
        if not self._parked:
            return
        ruled_out = self._gangs.ruled_out
        if ruled_out and event.resource is PODS and event.action in _FREEING:
            for gang in [gang for gang, may_fit in ruled_out.items() if may_fit(event)]:
                self._wake(gang, Wake.AFTER_BACKOFF, event.label)
        declined = len(self._parked)
        for queued in self._parked.concerned_by(event, hints.sift, self._rejected):
            if wake := hints.ask(queued, event, self._metrics):
                self._wake(queued, wake, event.label)
                declined -= queued.tier is not Tier.UNSCHEDULABLE
        self._metrics.declined_pods[event.label].inc(declined)

    def exempt_from_sieves(self, uids: Iterable[str]) -> None:
        """For parked pods that have more at stake than others of their shape."""
        for queued in filter(None, map(self._pods.get, uids)):
            if queued.tier is Tier.UNSCHEDULABLE:
                self._parked.exempt(queued)

    # An attempt.

    def pop(self, passing_over: Container[str] = ()) -> QueuedPod | None:
        """The pods of those namespaces keep their places, and wait."""
        while queued := self._next(passing_over):
            is_due = queued in self._gangs.deferred
            self._take_out(queued)
            if isinstance(queued, QueuedGang):
                may_wait = not (is_due or queued.newcomers or queued.goes_first)
                if may_wait and not self.planning_budget.has_room:
                    queued.tier, self._gangs.deferred[queued] = Tier.BACKOFF, None
                    continue
                queued.tier, queued.goes_first = Tier.IN_FLIGHT, False
                queued.attempts += 1
            elif key := self._gang_to_join(queued):
                self._join(queued, key)
                continue
            else:
                self._set_in_flight(queued)
            return queued
        return None

    def start_binding(self, queued: QueuedPod) -> None:
        """The pod is past Permit, so no later failure parks it and events need not be kept."""
        if self.holds(queued):
            self._take_out(queued)
            queued.tier = Tier.BINDING
            queued.attempts_to_bind += 1

    def requeue(
        self,
        queued: QueuedPod,
        rejectors: frozenset[str],
        pending: frozenset[str],
        *,
        is_in_line: bool = False,
    ) -> None:
        """Take back a pod whose attempt failed."""
        if queued.rejections:
            self._active.count_failed_retry(queued)
        self._set_rejectors(queued, rejectors)
        queued.pending_rejectors = pending
        queued.interests = hints.interests_of(queued, rejectors)
        self._start_backoff(queued)
        if self._gang_to_join(queued):
            self._return_to_gang(queued)
            return
        wake = Wake.AFTER_BACKOFF if queued.activated or not rejectors else Wake.NO
        for event in self.in_flight.events_missed_by(queued) if rejectors else ():
            wake = max(wake, hints.ask(queued, event, self._metrics))
            if wake is (Wake.AT_ONCE if pending else Wake.AFTER_BACKOFF):
                break
        self._take_out(queued)
        if wake:
            self._admit(
                queued, Wake.AT_ONCE if queued.goes_first else wake, "ScheduleAttemptFailure"
            )
        else:
            if is_in_line:
                _stop_hearing_of_freed_room(queued)
            self._park(queued)
            accounting.count_arrival(self._metrics, queued, "ScheduleAttemptFailure")

    # A gang's attempt. Its cycle settles the entry at once, so it can miss no event.

    def start_gang(self, gang: QueuedGang, placed: Iterable[str]) -> None:
        """Those members are now in flight, each on its own. The rest become lone pods."""
        for uid in placed:
            member = gang.members[uid]
            self._take_out(member)
            self._set_in_flight(member)
            member.was_flushed = gang.was_flushed
        for member in list(gang.members.values()):
            self._wake(member, Wake.AT_ONCE, "GangStarted")

    def park_gang(
        self,
        gang: QueuedGang,
        rejectors: Mapping[Pod, frozenset[str]],
        *,
        until_backoff_ends: bool,
        is_in_line: bool = False,
    ) -> None:
        """`rejectors` has a member of each kind that was refused."""
        blamed = frozenset[str]().union(*rejectors.values())
        for member in (gang.members if blamed != gang.rejectors else gang.newcomers).values():
            self._set_rejectors(member, blamed)
        gang.rejectors, gang.interests = blamed, hints.gang_interests(gang, rejectors)
        if gang.may_fit_after or is_in_line:
            _stop_hearing_of_freed_room(gang)
        if is_in_line:
            gang.may_fit_after = None
        gang.newcomers, gang.only_grew = {}, True
        self._start_backoff(gang)
        if until_backoff_ends and gang.backoff_expiry is not None:
            gang.retry_at = min(gang.retry_at, gang.backoff_expiry + 1)
        self._gangs.next_retry = min(self._gangs.next_retry, gang.retry_at)
        self._park(gang)
        accounting.count_arrival(self._metrics, gang, "ScheduleAttemptFailure")

    # Waking without an event.

    def wake_gang(self, key: str) -> None:
        for gang in self._gangs.of(key):
            self._wake(gang, Wake.AT_ONCE, "GangChanged")

    def activate(self, uids: Iterable[str], first: bool = False) -> None:
        for pod in filter(None, map(self._pods.get, uids)):
            queued = pod.gang or pod
            if first:
                queued.goes_first, queued.sequence = True, next(self._sequence)
            if queued.tier in (Tier.IN_FLIGHT, Tier.BINDING):
                queued.activated = True
            elif first or queued.tier is not Tier.ACTIVE:
                self._wake(queued, Wake.AT_ONCE, "ForceActivate")

    def change_policies(
        self, policies: Mapping[str, QueuePolicy], turns: TurnPolicy | None = None
    ) -> None:
        """After a reload every pod is gated, sorted and tried anew, or dropped with its profile."""
        waiting = [q for q in self if q.tier not in (Tier.IN_FLIGHT, Tier.BINDING)]
        for queued in waiting:  # all of them first, since old and new keys may not compare
            self._take_out(queued)
        self._turns = ActiveQueues(turns) if turns else None
        self._active = ActivePods() if self._turns is None else self._turns
        for queued in self:
            queued.policy = policies.get(queued.policy.name, queued.policy)
            queued.activated = True
        for queued in waiting:
            self._set_rejectors(queued, frozenset())
            if queued.policy.name in policies:
                self._admit(queued, Wake.AT_ONCE, "ConfigurationReload")
            else:
                del self._pods[queued.pod.uid]

    def refile(self) -> None:
        """Ask again which queue each active entry takes its turn in."""
        if self._turns is not None:
            self._turns.refile()

    def flush(self) -> None:
        """Call on each whole second."""
        for heap in (self._backoff, self._full_backoff):
            while (queued := heap.peek()) and not backoff.lasts(queued, self._clock):
                self._take_out(queued)
                self._push(queued, Tier.ACTIVE)
                accounting.count_arrival(self._metrics, queued, "BackoffComplete")
        now = self._clock.monotonic()
        for gang in self._gangs.take_due(now):
            self._wake(gang, Wake.AT_ONCE, "GangTimer")
        if now >= self._next_parked_check and self.timing.max_parked < math.inf:
            self._next_parked_check = now + _PARKED_CHECK_PERIOD
            for queued in list(self._parked):
                overdue = now - queued.timestamp > self.timing.max_parked
                if overdue and (queued.gate is None or queued.gate.expires):
                    queued.was_flushed = True
                    self._wake(queued, Wake.AFTER_BACKOFF, "UnschedulableTimeout")

    @property
    def next_flush(self) -> float:
        """Until then `flush` has nothing to do, unless it is for `max_parked`."""
        return 0 if self._backoff or self._full_backoff else self._gangs.next_retry

    def check(self) -> None:
        gangs = [gang for gang in self._gangs.all() if gang.tier is not Tier.IN_FLIGHT]
        places = {
            Tier.ACTIVE: list(self._active),
            Tier.BACKOFF: [*self._backoff, *self._full_backoff, *self._gangs.deferred],
            Tier.UNSCHEDULABLE: list(self._parked),
            Tier.IN_FLIGHT: list(self.in_flight),
            Tier.IN_GANG: [each for gang in self._gangs.all() for each in gang.members.values()],
        }
        for tier, held in places.items():
            expected = {queued for queued in (*self, *gangs) if queued.tier is tier}
            assert len(held) == len(expected), f"the {tier.value} tier holds {held}"
            assert set(held) == expected, f"the {tier.value} tier holds {held}"
        for queued in self._parked:
            assert queued.gate or queued.rejectors, f"nothing can wake {queued.pod}"
        self._parked.check()
        assert self._rejected == sum(bool(queued.rejectors) for queued in self)

    # Gangs.

    def _gang_to_join(self, queued: QueuedPod) -> str:
        if not queued.policy.places_gangs or queued.pod.terminating:
            return ""
        return self._short_gang_of(queued.pod)

    def _join(self, member: QueuedPod, key: str) -> None:
        gang = self._gangs.entry_for(member, key)
        self._take_out(gang)
        gang.add(member)
        if member.first_active is None:
            member.first_active = self._clock.monotonic()
        self._push_when_due(gang, Wake.AT_ONCE)

    def _leave(self, member: QueuedPod, gang: QueuedGang) -> None:
        member.gang, member.preemption_pause = None, gang.preemption_pause
        del gang.members[member.pod.uid]
        gang.newcomers.pop(member.pod.uid, None)
        self._take_out(gang)
        if not gang.members:
            self._gangs.drop(gang)
        elif gang.tier is not Tier.IN_FLIGHT:
            if gang.pod.uid == member.pod.uid:
                gang.pod = next(reversed(gang.members.values())).pod
            gang.only_grew = False
            self._push_when_due(gang, Wake.AT_ONCE)

    def _return_to_gang(self, member: QueuedPod) -> None:
        """It has lost its node, so the gang is short again, and shares its backoff."""
        if not member.goes_first and member.backoff_expiry is not None:
            member.not_before = member.backoff_expiry + 1
        self._take_out(member)
        self._admit(member, Wake.AT_ONCE, "ScheduleAttemptFailure")

    # Moves between tiers.

    def _next(self, passing_over: Container[str]) -> QueuedPod | None:
        may_resume = self._gangs.deferred and self.planning_budget.has_room
        if may_resume and (gang := self._gangs.first_deferred(passing_over)):
            return gang
        # Backoff only protects other pods' turns, so with none waiting it is cut short.
        queued = self._active.choose(passing_over) or self._backoff.peek(passing_over)
        if queued and queued.tier is Tier.BACKOFF:
            accounting.count_early_pop(self._metrics, queued)
        return queued

    def _set_in_flight(self, queued: QueuedPod) -> None:
        self._set_rejectors(queued, frozenset())
        queued.tier = Tier.IN_FLIGHT
        queued.activated = queued.goes_first = queued.unsifted = False
        queued.attempts += 1
        self.in_flight.add(queued)

    def _update_parked(self, queued: QueuedPod, events: list[Event]) -> None:
        for event in events:
            if wake := hints.ask(queued, event, self._metrics):
                self._wake(queued, wake, event.label)
                return
            self._metrics.declined_pods[event.label].inc()
        self._take_out(queued)  # what concerns it may have changed
        queued.interests = hints.interests_of(
            queued, [queued.gate.plugin] if queued.gate else queued.rejectors
        )
        self._park(queued)

    def _wake(self, queued: QueuedPod, wake: Wake, event: str) -> None:
        was_gated = queued.gate is not None
        self._take_out(queued)
        self._admit(queued, wake, event, count_if_gated=not was_gated)

    def _admit(
        self, queued: QueuedPod, wake: Wake, event: str, *, count_if_gated: bool = True
    ) -> None:
        """Put a pod that is in no tier through PreEnqueue, and into the tier where it belongs."""
        if isinstance(queued, QueuedGang):
            queued.only_grew = False
            self._push_when_due(queued, wake)
        elif gate := queued.policy.gate(queued.pod):
            queued.gate, queued.interests = gate, hints.interests_of(queued, [gate.plugin])
            self._park(queued)
        else:
            queued.gate = None
            if key := self._gang_to_join(queued):
                self._join(queued, key)
            else:
                self._push_when_due(queued, wake)
        if count_if_gated or not queued.gate:
            accounting.count_arrival(self._metrics, queued, event)

    def _push_when_due(self, queued: QueuedPod, wake: Wake) -> None:
        waits = wake is not Wake.AT_ONCE and backoff.lasts(queued, self._clock)
        if backoff.must_rest(queued, self._clock):
            waits, queued.backoff_expiry = True, math.ceil(queued.not_before) - 1
        self._push(queued, Tier.BACKOFF if waits else Tier.ACTIVE)

    def _push(self, queued: QueuedPod, tier: Tier) -> None:
        key = queued.policy.sort_key(queued)
        # A pod that cannot be sorted goes first, and its cycle reports the error.
        queued.sort_failure, key = (key, ()) if isinstance(key, str) else ("", key)
        if queued.goes_first:
            key = ()
        queued.tier = tier
        if tier is Tier.ACTIVE:
            self._active.push(queued, key)
            if queued.first_active is None:
                queued.first_active = self._clock.monotonic()
        else:
            may_end_early = backoff.may_end_early(queued, self._clock)
            heap = self._backoff if may_end_early else self._full_backoff
            heap.push(queued, (queued.backoff_expiry, key))
            if may_end_early and self._turns is not None:
                self._turns.offer_early(queued, key)

    def _park(self, queued: QueuedPod) -> None:
        queued.tier, queued.was_flushed = Tier.UNSCHEDULABLE, False
        self._parked.add(queued)
        accounting.count_gate(self._metrics, queued, +1)
        if isinstance(queued, QueuedGang) and queued.may_fit_after:
            self._gangs.ruled_out[queued] = queued.may_fit_after

    def _take_out(self, queued: QueuedPod) -> None:
        match queued.tier:
            case Tier.ACTIVE:
                self._active.discard(queued)
            case Tier.BACKOFF:
                self._backoff.discard(queued)
                self._full_backoff.discard(queued)
                self._gangs.deferred.pop(queued, None)
                if self._turns is not None:
                    self._turns.withdraw_early(queued)
            case Tier.UNSCHEDULABLE:
                self._parked.remove(queued)
                accounting.count_gate(self._metrics, queued, -1)
                self._gangs.ruled_out.pop(queued, None)
            case Tier.IN_FLIGHT if not isinstance(queued, QueuedGang):
                self.in_flight.remove(queued)
            case Tier.IN_GANG if queued.gang:
                self._leave(queued, queued.gang)

    def _start_backoff(self, queued: QueuedPod) -> None:
        queued.timestamp, queued.was_flushed = self._clock.monotonic(), False
        if not queued.goes_first:  # which has fixed its place in the order
            queued.sequence = next(self._sequence)
        backoff.start(queued, self.timing)

    def _set_rejectors(self, queued: QueuedPod, rejectors: frozenset[str]) -> None:
        if not (rejectors or queued.rejectors):
            return
        self._rejected += bool(rejectors) - bool(queued.rejectors)
        for plugins, change in ((queued.rejectors, -1), (rejectors, +1)):
            for plugin in plugins:
                self._metrics.unschedulable_pods[plugin, queued.policy.name].inc(change)
        queued.rejectors = rejectors


def _stop_hearing_of_freed_room(queued: QueuedPod) -> None:
    queued.interests = [each for each in queued.interests if not _is_any_freed_room(each)]


def _is_any_freed_room(interest: Interest) -> bool:
    event = interest.trigger.event
    return event.resource is PODS and event.action in _FREEING and interest.concerns is None
