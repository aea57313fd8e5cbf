"""One attempt at a gang: allocate, or else defragment, preempt or hold room; and its report."""

import math
from dataclasses import dataclass, field
from time import perf_counter
from weakref import WeakKeyDictionary

from pyscheduler.engine.actions.allocate import Allocation
from pyscheduler.engine.actions.defragment import Defragment
from pyscheduler.engine.actions.fill import PodsToPlace, shape_of
from pyscheduler.engine.actions.gang_attempt import GangAttempt, GangWait
from pyscheduler.engine.actions.gang_reports import GangReports
from pyscheduler.engine.actions.hold import KEPT, hold_for_gang
from pyscheduler.engine.actions.preempt import Preemption
from pyscheduler.engine.actions.release import Release
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.plan import Planner, PlanTimeout
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.gangs import Gangs, is_unread
from pyscheduler.engine.state.members import Quorum
from pyscheduler.engine.state.room import Room
from pyscheduler.framework import Clock, Gang
from pyscheduler.queue import QueuedGang, QueuedPod, SchedulingQueue
from pyscheduler.telemetry.metrics import Metrics

_LONGEST_TIME_LIMIT = 80.0
# After a failure that took long, the gang rests for this many times as long.
_REST_FACTOR, _LONG_SECONDS = 4, 0.1
_SOON = 2.0


@dataclass
class GangCycle:
    queue: SchedulingQueue
    gangs: Gangs
    room: Room
    planner: Planner
    allocation: Allocation
    defragment: Defragment
    preemption: Preemption
    release: Release
    reports: GangReports
    clock: Clock
    metrics: Metrics
    poll_period: float = 30.0
    """How often to look again at what no event may announce."""
    _waits: WeakKeyDictionary[QueuedGang, GangWait] = field(default_factory=WeakKeyDictionary)

    async def run(self, entry: QueuedGang, profile: Profile) -> list[tuple[QueuedPod, Attempt]]:
        """Returns the members that are ready to be bound. Otherwise the entry has been parked."""
        began, really_began = self.clock.monotonic(), perf_counter()
        gang = self.gangs.read(entry.pod)
        result = await self.decide(entry, profile, gang) if gang else []
        if result:
            labels = _result_label(result), profile.name
            self.metrics.gang_attempts[labels].inc()
            self.metrics.gang_attempt_duration[labels].observe(perf_counter() - really_began)
        if isinstance(result, Setback):
            assert gang is not None
            await self.reports.tell(entry, profile, gang, result)
            self._park(entry, profile, gang, result, self.clock.monotonic() - began)
            return []
        if result:
            came = min(each.first_active or began for each in entry.members.values())
            self.metrics.gang_wait.observe(began - came)
        started = [(entry.members[attempt.pod.uid], attempt) for attempt in result]
        for member in entry.members.values():
            if member.pod.uid in self.room.held_for:
                self.room.publish(member.pod, "")
        self.queue.start_gang(entry, [attempt.pod.uid for attempt in result])
        return started

    async def decide(
        self, entry: QueuedGang, profile: Profile, gang: Gang
    ) -> list[Attempt] | Setback:
        """The list is empty if the gang has its minimum already, or is no longer theirs."""
        if self.gangs.short_gang_of(entry.pod) != entry.key:
            return []
        wait, members = self._waits.setdefault(entry, GangWait()), self.gangs.by_key[entry.key]
        newcomers = (shape_of(each.pod, profile) for each in entry.newcomers.values())
        if wait.setback and entry.only_grew and wait.refused_shapes.issuperset(newcomers):
            return wait.setback  # more of a kind for which there is no room
        entry.may_fit_after, wait.refused_shapes = None, set()
        quorum = members.quorum(gang)
        if problem := _why_not_try(entry, gang, quorum):
            wait.since, wait.preempted, wait.release_at = None, None, math.inf
            self._keep_no_room(entry, wait)
            return problem
        pods = [each.pod for each in entry.members.values()]
        wanted = PodsToPlace.of_gang(gang, pods, quorum, profile)
        try:
            return await self._act(
                GangAttempt(entry, profile, gang, members, wanted, wait, self.planner)
            )
        except PluginError as error:
            if isinstance(error, PlanTimeout):
                wait.time_limit = min(2 * wait.time_limit, _LONGEST_TIME_LIMIT)
            wait.preempted = None
            self._keep_no_room(entry, wait)
            return Setback(str(error), is_error=True)

    async def _act(self, attempt: GangAttempt) -> list[Attempt] | Setback:
        result = await self.allocation.for_gang(attempt)
        if not isinstance(result, Setback):
            return result
        setback, wait, now = result, attempt.wait, self.clock.monotonic()
        wait.since = now if wait.since is None else wait.since

        if not self.preemption.earlier_victims_are_leaving(attempt):
            moving = await self.defragment.for_gang(attempt, setback)
            wait.preempted = moving or await self.preemption.for_gang(attempt, setback)
        if wait.preempted:
            wait.has_room_kept = True
            note = f". {wait.preempted.note}" if wait.preempted.note else ""
            message, victims = wait.preempted.message + note, len(wait.preempted.victims)
            return Setback(message, setback.rejectors, fitting=setback.fitting, victims=victims)

        is_starving = now >= wait.since + attempt.gang.reserve_after or attempt.wanted.promised
        if await hold_for_gang(attempt, setback, is_starving=bool(is_starving)):
            wait.has_room_kept = True
            setback.message += KEPT
        else:
            self._keep_no_room(attempt.entry, wait)
        _note_what_could_help(attempt, setback)
        return setback

    # While it waits.

    def _keep_no_room(self, entry: QueuedGang, wait: GangWait) -> None:
        for member in entry.members.values() if wait.has_room_kept else ():
            self.room.publish(member.pod, "")
        wait.has_room_kept = False

    def _park(
        self, entry: QueuedGang, profile: Profile, gang: Gang, setback: Setback, took: float
    ) -> None:
        now, wait = self.clock.monotonic(), self._waits[entry]
        wait.setback = setback
        self._release_if_due(entry, profile, gang, wait)
        is_promised = any(self.room.promised_start(each.pod) for each in entry.members.values())
        period = math.inf if is_promised else self.poll_period  # its plugin keeps a promise fresh
        entry.retry_at = _next_look(entry, gang, wait, now, period)
        self.queue.planning_budget.charge(took)
        rest = _REST_FACTOR * took if took > _LONG_SECONDS and not wait.preempted else 0
        if rest or (gang.backoff and wait.since is not None):
            entry.not_before = now + max(rest, gang.backoff)
        rejectors = dict(setback.rejectors)
        readers = (hook.plugin for hook in profile.read_gang)
        rejectors[entry.pod] = rejectors.get(entry.pod, frozenset()).union(readers)
        may_pass = setback.is_error or setback.is_transient
        is_in_line = profile.keeps_in_line(entry.pod, setback.plugins)
        self.queue.park_gang(entry, rejectors, until_backoff_ends=may_pass, is_in_line=is_in_line)

    def _release_if_due(
        self, entry: QueuedGang, profile: Profile, gang: Gang, wait: GangWait
    ) -> None:
        now, patience = self.clock.monotonic(), gang.release_broken_after
        wait.release_at = math.inf
        is_broken = self.gangs.by_key[entry.key].placed and not wait.preempted
        if patience is not None and wait.since is not None and is_broken:
            wait.release_at = wait.since + patience
        if now >= wait.release_at:
            waits = self._waits.items()
            self.release.one_of([e for e, w in waits if e.members and w.release_at <= now], profile)


def _result_label(result: list[Attempt] | Setback) -> str:
    if not isinstance(result, Setback):
        return "scheduled"
    if result.outcome.result == "error":
        return "error"
    return "waiting_on_preemption" if result.victims else "unschedulable"


def _note_what_could_help(attempt: GangAttempt, setback: Setback) -> None:
    if setback.missing:
        attempt.entry.may_fit_after = attempt.counts.shortfall(setback.missing).is_made_up_by
    shapes = attempt.wanted.shapes
    attempt.wait.refused_shapes = {shapes[pod] for pod in setback.rejectors if pod in shapes}


def _next_look(entry: QueuedGang, gang: Gang, wait: GangWait, now: float, period: float) -> float:
    """When to try it again if no event does."""
    if wait.since is None:
        return math.inf
    if wait.preempted:
        return now + _SOON
    times = (
        math.inf if wait.has_room_kept else wait.since + gang.reserve_after,
        now + period if wait.has_room_kept or gang.min_resources else math.inf,
        entry.preemption_pause[0],
        max(wait.release_at, now + _SOON),
    )
    return min(time for time in times if time > now)


def _why_not_try(entry: QueuedGang, gang: Gang, quorum: Quorum) -> Setback | None:
    if entry.sort_failure:
        return Setback(entry.sort_failure, is_error=True)
    if gang.problem:
        return Setback(gang.problem, {}, gang.problem_reason, is_error=is_unread(gang))
    too_few = _too_few(entry, gang, quorum)
    return Setback(too_few, is_incomplete=True) if too_few else None


def _too_few(entry: QueuedGang, gang: Gang, quorum: Quorum) -> str:
    if len(entry.members) < quorum.missing:
        return f"it has fewer than {quorum.minimum} members to schedule"
    if gang.min_roles:
        quorum = quorum.copy()
        for member in entry.members.values():
            quorum.add(member.pod)
        if roles := quorum.missing_roles:
            return f"it has too few members of {', '.join(roles)} to schedule"
    return ""
