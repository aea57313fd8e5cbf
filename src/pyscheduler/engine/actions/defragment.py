"""Defragment: move a few pods, so that a job fits in room that is free but scattered.

It comes before preemption, since a pod that is moved has a node to go to.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice

from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.engine.actions.gang_attempt import GangAttempt, Preempted
from pyscheduler.engine.actions.limits import may_not_start
from pyscheduler.engine.actions.move_estimate import Needs, adds_up, total_needs
from pyscheduler.engine.actions.move_search import MoveSearch
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.plan.evictor import Eviction
from pyscheduler.engine.plan.min_resources import MinResources
from pyscheduler.engine.plan.movable import Movable
from pyscheduler.engine.plan.plan import TIME_LIMIT, Planner
from pyscheduler.engine.plan.restraint import Restraint
from pyscheduler.engine.plan.victims import MAY_PREEMPT
from pyscheduler.engine.profile.profile import MovePolicy, Profile
from pyscheduler.engine.state.moves import Move, Moves
from pyscheduler.framework import MoveRules, Pod, Workload
from pyscheduler.framework.backend import PodEvent, Reporter
from pyscheduler.queue import PlanningBudget, QueuedPod, SchedulingQueue

_MOVING = "pods are being moved to make room for it"
_LEAVING = "pods are leaving the room that is kept for it"
_WOKEN_AT_A_TIME, _MOVES_NAMED = 8, 4


@dataclass
class _Wait:
    """A job that does not fit."""

    needs: Needs = ()
    departures_seen: int = 0
    next_look: float = 0.0
    has_had_moves: bool = False
    has_had_dry_run: bool = False


@dataclass
class Defragment:
    planner: Planner
    moves: Moves
    new_movable: Callable[[Workload | None, MovePolicy], Movable]
    restraint: Restraint
    min_resources: MinResources
    queue: SchedulingQueue
    reporter: Reporter
    budget: PlanningBudget
    """For the searches."""
    poll_period: float = 60.0
    """How often to look again for what no event announces, such as a limit that has lapsed."""
    _waits: dict[str, _Wait] = field(default_factory=dict)
    """By the UID of one of its pods."""
    _departures: int = 0
    has_news: bool = False
    """Whether `wake` may have work before a poll is due."""

    async def for_pod(self, pod: Pod, profile: Profile) -> Preempted | None:
        # `explain` may ask about another scheduler's pod.
        entry = self.queue.get(pod.uid) or QueuedPod(pod, profile, 0.0, 0)
        wanted = PodsToPlace.alone(Workload.of(pod), profile)
        return await self._act(entry, wanted, TIME_LIMIT)

    async def for_gang(self, attempt: GangAttempt, setback: Setback) -> Preempted | None:
        profile, workload = attempt.profile, attempt.wanted.workload
        if profile.move_policy is None or setback.is_transient:
            return None
        # Moves free no quota, though a plan that has removed their pods would seem to.
        if may_not_start(profile, self.min_resources, workload):
            return None
        return await self._act(attempt.entry, attempt.wanted, attempt.wait.time_limit)

    async def _act(self, entry: QueuedPod, wanted: PodsToPlace, seconds: float) -> Preempted | None:
        profile, clock = wanted.profile, self.planner.clock
        policy = profile.move_policy
        if policy is None or entry.pod.spec.preemption_policy != MAY_PREEMPT:
            return None
        rules, wait = policy.rules, self._note_wait(entry.pod, wanted)
        most = self._allowance(entry, wait, rules)
        # Earlier moves, perhaps by another leader, may be about to give it its room.
        is_nominated = not rules.dry_run and any(map(profile.room.shown, wanted.promised))
        if not (most or is_nominated):
            return None

        began = clock.monotonic()
        with self.planner.open(
            profile, rehearsal=True, seconds=seconds, withdraw=wanted.promised
        ) as plan:
            search = MoveSearch(plan, wanted, self.new_movable(wanted.workload, policy), most)
            try:
                moves = await search.run()
            finally:
                self.budget.charge(clock.monotonic() - began)
            if moves is None or not (moves or is_nominated):
                return None
            if rules.dry_run:
                wait.has_had_dry_run = True
                self._announce_dry_run(entry, wanted, moves)
                return None
            leaving = list(plan.victims)
            plan.commit_nominations(search.nodes)
        if moves:
            wait.has_had_moves = True
            self._start(entry, wanted, search.nodes, moves, policy)
        return Preempted(search.nodes, leaving, "", _MOVING if wait.has_had_moves else _LEAVING)

    def _allowance(self, entry: QueuedPod, wait: _Wait, rules: MoveRules) -> int:
        """For how many moves to search now."""
        is_over = rules.dry_run and wait.has_had_dry_run
        most = 0 if is_over or self.restraint.objection(entry) else self.moves.allowance(rules)
        if not (most and adds_up(wait.needs, self.planner.cache.nodes)):
            return 0
        if not self.budget.has_room:
            wait.next_look, self.has_news = 0, True
            return 0
        return most

    def _start(
        self,
        entry: QueuedPod,
        wanted: PodsToPlace,
        nodes: Mapping[Pod, str],
        moves: Sequence[Move],
        policy: MovePolicy,
    ) -> None:
        profile = wanted.profile
        profile.room.displace(wanted.workload, nodes)
        self.moves.start(moves, policy.rules)
        self._tell(entry.pod, profile, "Defragmenting", f"Moving {_listing(moves)}")
        pod, node_name = next(iter(nodes.items()))
        self.planner.evictor.evict(
            Eviction(
                entry,
                [move.pod for move in moves],
                policy.plugin,
                through_eviction_api=True,
                dry_run=None if profile.extenders.binder_of(pod) else (pod, node_name),
                notes={move.pod.uid: f"Moved {_why(move, wanted)}" for move in moves},
                is_move=True,
            )
        )

    def _announce_dry_run(self, entry: QueuedPod, wanted: PodsToPlace, moves: list[Move]) -> None:
        self.moves.count("dry_run", len(moves))
        self._tell(entry.pod, wanted.profile, "WouldDefragment", f"Would move {_listing(moves)}")
        for move in moves:
            self._tell(move.pod, wanted.profile, "WouldMove", f"Would move {_why(move, wanted)}")

    def _tell(self, pod: Pod, profile: Profile, reason: str, note: str) -> None:
        event = PodEvent(pod, profile.name, "Normal", reason, "Defragmenting", note)
        self.reporter.record_event(event)

    # Waking. A job's own hints look only at the node that has changed, and miss a new destination.

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._waits and old and (new is None or new.spec.node_name):
            self._waits.pop(old.uid, None)
            if new is None and old.spec.node_name:
                self._departures, self.has_news = self._departures + 1, True

    def wake(self) -> None:
        """Call it each second. Those that have gone longest without a search come first."""
        if not (self._waits and self.budget.has_room):
            self.has_news &= bool(self._waits)
            return
        now = self.planner.clock.monotonic()
        is_hopeful = cache(partial(adds_up, nodes=self.planner.cache.nodes))

        def is_due(wait: _Wait) -> bool:
            if wait.departures_seen == self._departures and now < wait.next_look:
                return False
            wait.departures_seen, wait.next_look = self._departures, now + self.poll_period
            return not wait.has_had_dry_run and is_hopeful(wait.needs)

        due = (uid for uid, wait in self._waits.items() if is_due(wait))
        woken = list(islice(due, _WOKEN_AT_A_TIME))
        self.has_news = len(woken) == _WOKEN_AT_A_TIME
        self.queue.activate(woken)

    def _note_wait(self, pod: Pod, wanted: PodsToPlace) -> _Wait:
        wait = self._waits[pod.uid] = self._waits.pop(pod.uid, _Wait())  # now the last
        wait.needs, wait.departures_seen = total_needs(wanted), self._departures
        wait.next_look = self.planner.clock.monotonic() + self.poll_period
        return wait


def _why(move: Move, wanted: PodsToPlace) -> str:
    pod, gang = wanted.pods[0], wanted.workload.gang
    job = f"gang {pod.namespace}/{gang.name}" if gang else f"pod {pod.key}"
    return f"from {move.source} to {move.destination}, to make room for {job}"


def _listing(moves: Sequence[Move]) -> str:
    named = [f"{m.pod.key} from {m.source} to {m.destination}" for m in moves[:_MOVES_NAMED]]
    return ", ".join(named) + f" and {len(moves) - len(named)} more" * (len(moves) > len(named))
