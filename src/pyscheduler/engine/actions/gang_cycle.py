"""One attempt at a gang: allocate, or else preempt, or else hold room, and say why it waits."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from pyscheduler.engine.actions.allocate import Allocation
from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace, shape_of
from pyscheduler.engine.actions.gang_reports import GangReports
from pyscheduler.engine.actions.hold import Hold
from pyscheduler.engine.actions.preempt import Preemption
from pyscheduler.engine.actions.rehearsal import Outcome, first_excess, over_a_limit
from pyscheduler.engine.actions.release import Release
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.evictor import Evictor
from pyscheduler.engine.plan.min_resources import MinResources
from pyscheduler.engine.plan.plan import Plan, Planner, PlanTimeout
from pyscheduler.engine.plan.restraint import Restraint
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.gangs import Gangs, Members, Quorum
from pyscheduler.engine.state.room import Room
from pyscheduler.framework import Clock, Gang, Placement, Pod
from pyscheduler.queue import QueuedGang, QueuedPod, SchedulingQueue

_FIRST_TIME_LIMIT, _LAST_TIME_LIMIT = 5.0, 80.0
# After a failure that took long, the gang rests for this many times as long.
_REST_FACTOR, _LONG_SECONDS = 4, 0.1
# How soon to look again at what no event may announce.
_WHILE_VICTIMS_LEAVE, _WHILE_ROOM_IS_HELD = 2.0, 30.0


@dataclass
class _Wait:
    """What is remembered of a gang while it is in the queue."""

    since: float | None = None
    """When it first failed with all its members there."""
    setback: Setback | None = None
    refused_shapes: set[Hashable] = field(default_factory=set)
    preemption: Outcome | None = None
    has_room_kept: bool = True
    """True at first, since an earlier leader may have nominated its members."""
    time_limit: float = _FIRST_TIME_LIMIT
    release_at: float = math.inf


@dataclass
class GangCycle:
    queue: SchedulingQueue
    gangs: Gangs
    room: Room
    planner: Planner
    allocation: Allocation
    preemption: Preemption
    release: Release
    min_resources: MinResources
    evictor: Evictor
    restraint: Restraint
    reports: GangReports
    clock: Clock
    _waits: WeakKeyDictionary[QueuedGang, _Wait] = field(default_factory=WeakKeyDictionary)

    async def run(self, entry: QueuedGang, profile: Profile) -> list[tuple[QueuedPod, Attempt]]:
        """Returns the members that are ready to be bound. Otherwise the entry has been parked."""
        began = self.clock.monotonic()
        gang = self.gangs.read(entry.pod)
        result = await self.decide(entry, profile, gang) if gang else []
        if gang and isinstance(result, Setback):
            await self.reports.tell(entry, profile, gang, result)
            self._park(entry, profile, gang, result, self.clock.monotonic() - began)
            return []
        assert not isinstance(result, Setback)
        started = [(entry.members[attempt.pod.uid], attempt) for attempt in result]
        for member in entry.members.values():
            if member.pod.uid in self.room.held_for:
                self.room.publish(member.pod, "")
        self.queue.start_gang(entry, [attempt.pod.uid for attempt in result])
        return started

    async def decide(
        self, entry: QueuedGang, profile: Profile, gang: Gang
    ) -> list[Attempt] | Setback:
        """No attempts means that the gang has its minimum, so its members are lone pods."""
        if not self.gangs.short_gang_of(entry.pod):
            return []
        wait, members = self._waits.setdefault(entry, _Wait()), self.gangs.by_key[entry.key]
        if (
            wait.setback
            and entry.only_grew
            and wait.refused_shapes.issuperset(
                shape_of(each.pod) for each in entry.newcomers.values()
            )
        ):
            return wait.setback  # more of a kind for which there is no room
        entry.retry_at, entry.may_fit_after, wait.refused_shapes = math.inf, None, set()
        quorum = members.quorum(gang)
        if problem := entry.sort_failure or gang.problem or _too_few(entry, gang, quorum):
            wait.since, wait.preemption, wait.release_at = None, None, math.inf
            self._keep_room(entry, wait, {})
            return Setback(problem, is_error=bool(entry.sort_failure))
        wanted = PodsToPlace.of_gang(gang, [each.pod for each in entry.members.values()], quorum)
        try:
            return await self._act(entry, profile, gang, members, wanted, wait)
        except PluginError as error:
            if isinstance(error, PlanTimeout):
                wait.time_limit = min(2 * wait.time_limit, _LAST_TIME_LIMIT)
            return Setback(str(error), is_error=True)

    async def _act(
        self,
        entry: QueuedGang,
        profile: Profile,
        gang: Gang,
        members: Members,
        wanted: PodsToPlace,
        wait: _Wait,
    ) -> list[Attempt] | Setback:
        cache = profile.cache
        held = {pod: before for pod in wanted.pods if (before := cache.entry(pod.uid))}
        wanted.promised = {pod: each.pod.spec.node_name for pod, each in held.items()}
        placements = _placements(profile, gang, wanted.pods)

        with self.planner.open(profile, rehearsal=False, seconds=wait.time_limit) as plan:
            try:
                _withdraw(plan, wanted)
                counts = await Counts.of(plan, wanted)
                setback = await self._allocate(plan, gang, wanted, counts, placements)
                attempts = [] if setback else plan.commit()
            finally:
                await plan.roll_back()
        if setback is None:
            is_first_start = not members.placed.keys() - members.former
            for attempt in attempts:
                self.room.note_assumed(attempt.pod, attempt.node_name, held.pop(attempt.pod, None))
            for spare, before in held.items():
                self.room.give_up(spare, before)
            if is_first_start:
                self.min_resources.keep(gang)
            return attempts

        now = self.clock.monotonic()
        wait.since = now if wait.since is None else wait.since
        setback.missing = counts.missing()
        if not len(cache.nodes):
            setback.message = "the cluster has no nodes"
        if self._victims_are_leaving(wait, wanted):
            return self._wait_for_victims(entry, wait, setback)
        wait.preemption = None
        kept: dict[Pod, str] = {}
        with self.planner.open(profile, rehearsal=True, seconds=wait.time_limit) as plan:
            _withdraw(plan, wanted)
            if objection := self.restraint.objection(entry):
                setback.message += f"; preemption is {objection}"
                entry.retry_at = entry.preemption_pause[0]
            elif not setback.may_pass:
                found = await self.preemption.for_gang(entry, plan, wanted, counts, placements)
                if isinstance(found, Outcome):
                    wait.preemption, kept = found, found.nodes
                else:
                    setback.add(found)
            if not kept and (now >= wait.since + gang.reserve_after or wanted.promised):
                hold = Hold(plan, wanted, [*members.placed.values(), *wanted.pods])
                reach = hold.counts(counts)
                kept = await hold.nodes(each for each in placements if not reach.missing(each))
                setback.missing = min(setback.missing, reach.missing() or setback.missing)
        self._keep_room(entry, wait, kept)
        if setback.missing:
            entry.may_fit_after = counts.shortfall(setback.missing).is_made_up_by
        if wait.preemption:
            return self._wait_for_victims(entry, wait, setback)
        if kept:
            setback.message += "; nodes are kept for it"
            entry.retry_at = min(entry.retry_at, now + _WHILE_ROOM_IS_HELD)
        elif now < wait.since + gang.reserve_after:
            entry.retry_at = min(entry.retry_at, wait.since + gang.reserve_after)
        if gang.release_broken_after is not None and members.placed:
            self._release_if_due(entry, profile, wait, wait.since + gang.release_broken_after)
        wait.refused_shapes = {
            wanted.shapes[pod] for pod in setback.rejectors if pod in wanted.shapes
        }
        return setback

    async def _allocate(
        self,
        plan: Plan,
        gang: Gang,
        wanted: PodsToPlace,
        counts: Counts,
        placements: Sequence[Placement],
    ) -> Setback | None:
        workload = wanted.workload
        if excess := first_excess(plan.profile, workload):
            return over_a_limit(workload, *excess)
        if lacking := self.min_resources.lacking(gang, workload):
            message = f"the cluster has less free {', '.join(lacking)} than its minResources"
            rejectors = frozenset(hook.plugin for hook in plan.profile.counted_requests)
            return Setback(message, {workload.pod: rejectors})
        if setback := await self.allocation.for_gang(plan, gang, wanted, counts, placements):
            return setback
        # If members differ and some are spare, those that were placed may not be the smallest.
        if excess := first_excess(plan.profile, replace(workload, requests=workload.placed)):
            return over_a_limit(workload, *excess)
        return await self.allocation.permit_together(plan, gang)

    # While it waits.

    def _victims_are_leaving(self, wait: _Wait, wanted: PodsToPlace) -> bool:
        """Whether its last preemption still stands, and has yet to make all its room."""
        if wait.preemption is None:
            return False
        cache, (nodes, victims, *_) = self.planner.cache, wait.preemption
        promised = {pod.uid: node for pod, node in wanted.promised.items()}
        left = [victim.uid for victim in victims if victim.uid in cache.pod_table.slot_of]
        return (
            bool(left)
            and all(map(self.evictor.is_on_its_way, left))
            and all(promised.get(pod.uid) == node for pod, node in nodes.items())
            and all(map(cache.node_table.get, promised.values()))
        )

    def _wait_for_victims(self, entry: QueuedGang, wait: _Wait, setback: Setback) -> Setback:
        assert wait.preemption is not None
        entry.retry_at = self.clock.monotonic() + _WHILE_VICTIMS_LEAVE
        message = ". ".join(filter(None, ["preempted pods are leaving", wait.preemption.note]))
        return Setback(message, setback.rejectors)

    def _keep_room(self, entry: QueuedGang, wait: _Wait, nodes: dict[Pod, str]) -> None:
        for member in entry.members.values() if nodes or wait.has_room_kept else ():
            node = nodes.get(member.pod, "")
            (self.room.hold if node and not wait.preemption else self.room.publish)(
                member.pod, node
            )
        wait.has_room_kept = bool(nodes)

    def _release_if_due(self, entry: QueuedGang, profile: Profile, wait: _Wait, due: float) -> None:
        now, wait.release_at = self.clock.monotonic(), due
        if now >= due:
            others = self._waits.items()
            self.release.one_of(
                [e for e, w in others if e.members and w.release_at <= now], profile
            )
        entry.retry_at = min(entry.retry_at, max(due, now + _WHILE_VICTIMS_LEAVE))

    def _park(
        self, entry: QueuedGang, profile: Profile, gang: Gang, setback: Setback, took: float
    ) -> None:
        now, wait = self.clock.monotonic(), self._waits[entry]
        wait.setback = setback
        self.queue.planning_budget.charge(took)
        rest = _REST_FACTOR * took if took > _LONG_SECONDS and not wait.preemption else 0
        if rest or (gang.backoff and wait.since is not None):
            entry.not_before = now + max(rest, gang.backoff)
        rejectors = dict(setback.rejectors)
        readers = (hook.plugin for hook in profile.read_gang)
        rejectors[entry.pod] = rejectors.get(entry.pod, frozenset()).union(readers)
        self.queue.park_gang(
            entry, rejectors, until_backoff_ends=setback.is_error or setback.may_pass
        )


def _too_few(entry: QueuedGang, gang: Gang, quorum: Quorum) -> str:
    if len(entry.members) < quorum.missing:
        return f"it has fewer than {Quorum(gang).missing} members to schedule"
    if gang.min_roles:
        quorum = quorum.copy()
        for member in entry.members.values():
            quorum.add(member.pod)
        if roles := quorum.missing_roles:
            return f"it has too few members of {', '.join(roles)} to schedule"
    return ""


def _placements(profile: Profile, gang: Gang, pods: Sequence[Pod]) -> list[Placement]:
    """By the first plugin that has an opinion."""
    nodes = profile.cache.nodes
    answers = (hook.ask(gang, pods, nodes) for hook in profile.gang_placements)
    return next((each for each in answers if each is not None), [Placement(nodes)])


def _withdraw(plan: Plan, wanted: PodsToPlace) -> None:
    """Room that is kept for the members must not stand in their own way."""
    for pod in wanted.promised:
        plan.remove(pod)
