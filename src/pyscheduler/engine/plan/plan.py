"""A plan: pods placed and evicted on the real cache, under a journal that can take it all back.

What a *real* plan has placed has been through every Reserve. In a *rehearsal*, plugins are told
that it is a what-if. A plan is dropped, unless it ends in one of these:

| `commit`             | A real plan | The pods stay assumed and reserved, to be bound      |
| `commit_evictions`   | A rehearsal | The victims are evicted, and the pods are nominated  |
| `commit_nominations` | A rehearsal | Some of the pods are nominated, to await moves       |
| `commit_hold`        | A rehearsal | The pods' nodes are kept for them, and no one leaves |
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pyscheduler.cache import Cache
from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.evictor import Eviction, Evictor
from pyscheduler.engine.plan.victims import Victims
from pyscheduler.engine.profile.algorithm import Decision, Observer, choose_node, find_feasible
from pyscheduler.engine.profile.hooks import plugin_error
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.reservations import Reservations
from pyscheduler.engine.state.room import Room
from pyscheduler.framework import Clock, CycleState, Nodes, Pod, Pods, Status, Verdicts, Workload
from pyscheduler.queue import QueuedPod
from pyscheduler.telemetry.metrics import Metrics

TIME_LIMIT = 5.0
"""In seconds, for an action's plan."""
# This often, a plan lets the event loop go round, so that replies are read and timers fire.
_TURN_PERIOD = 0.05
_ROUNDS = 8


class PlanTimeout(PluginError):
    pass


class Refusal(NamedTuple):
    """Why a pod was not placed. It is valid until the plan next changes."""

    state: CycleState
    verdicts: Verdicts
    by_reserve: tuple[str, Status] | None = None
    """If a node passed the filters, the plugin that would not reserve it."""

    @property
    def rejectors(self) -> frozenset[str]:
        blamed = [self.by_reserve] if self.by_reserve else self.verdicts.blamed
        return frozenset(each[0] for each in blamed)


class Checkpoint(NamedTuple):
    changes: int
    placed: int
    victims: int
    broken: int


@dataclass
class Planner:
    cache: Cache
    room: Room
    reservations: Reservations
    evictor: Evictor
    profiles: Mapping[str, Profile]
    observers: Sequence[Observer]
    clock: Clock
    metrics: Metrics
    heartbeat: Callable[[], None]

    @contextmanager
    def open(
        self,
        profile: Profile,
        *,
        rehearsal: bool,
        seconds: float = math.inf,
        withdraw: Iterable[Pod] = (),
    ) -> Iterator["Plan"]:
        """Raises `RuntimeError` outside a cycle. The plan raises `PlanTimeout` after `seconds`.

        The room that is kept for the pods to `withdraw` is theirs to use in the plan.
        """
        with ExitStack() as trial:
            trial.enter_context(self.cache.journal.trial(rehearsal=rehearsal))
            yield Plan(self, profile, trial, rehearsal, seconds, withdraw)

    def evict_for(
        self,
        entry: QueuedPod,
        profile: Profile,
        victims: Victims,
        nodes: Mapping[Pod, str],
        chosen: Sequence[Pod],
        broken: Sequence[Sequence[Pod]] = (),
    ) -> None:
        """Start the evictions that make room for these pods on these nodes."""
        pod, node_name = next(iter(nodes.items()))
        # A refused Binding wastes a lone pod's few victims, but all of a gang's. So ask first.
        asks_first = victims.workload.gang is not None or entry.refused_bindings > 0
        dry_run = (pod, node_name) if asks_first and not profile.extenders.binder_of(pod) else None
        plugin, strict = victims.policy.plugin, victims.policy.rules.respect_disruption_budgets
        # These two come first, since they ask plugins, which may fail.
        describe = victims.policy.describe
        notes = {p.uid: describe.ask(victims.workload, p) for p in chosen} if describe else {}
        self.room.displace(victims.workload, nodes)
        if not victims.as_upstream:  # which marks a pod as preempted even if its owner deleted it
            chosen = [victim for victim in chosen if not victim.terminating]
        self._count(entry, victims, chosen)
        self.evictor.evict(Eviction(entry, chosen, plugin, strict, broken, dry_run, notes=notes))

    def _count(self, entry: QueuedPod, victims: Victims, chosen: Sequence[Pod]) -> None:
        metrics, preemptor = self.metrics, entry.entity_type
        if victims.workload.gang:
            metrics.gang_victims.observe(len(chosen))
        if gangs := {victims.gangs.by_member.get(pod.uid) for pod in chosen} - {None}:
            metrics.gangs_disrupted[preemptor].observe(len(gangs))
        if violations := victims.violations(chosen):
            metrics.budget_violations[preemptor].inc(violations)


class Plan:
    def __init__(
        self,
        planner: Planner,
        profile: Profile,
        trial: ExitStack,
        rehearsal: bool,
        seconds: float,
        withdraw: Iterable[Pod],
    ) -> None:
        self.profile = profile
        self.placed: list[Attempt] = []
        self.victims: list[Pod] = []
        self.broken: list[Sequence[Pod]] = []
        """The gangs that are among the victims, whole."""
        self.wants_devices: Sequence[Pod] = ()
        """The pods for whom victims' devices count as free, though only their end frees those."""
        self._planner = planner
        self._cache = planner.cache
        self._is_rehearsal = rehearsal
        self._seconds = seconds
        self._began = self._last_turn = planner.clock.monotonic()
        self._trial, self._is_open = trial, True
        trial.callback(setattr, self, "_is_open", False)
        self._withdrawn = {pod: entry for pod in withdraw if (entry := self._cache.entry(pod.uid))}
        for pod in self._withdrawn:
            self.remove(pod)
        self._start = self.checkpoint()

    @property
    def nodes(self) -> dict[Pod, str]:
        return {attempt.pod: attempt.node_name for attempt in self.placed}

    @property
    def now(self) -> float:
        """In seconds since the epoch."""
        return self._planner.clock.now().timestamp()

    # Building it.

    def remove(self, pod: Pod) -> None:
        """Take a placed or nominated pod off its node, with all that it has reserved."""
        self._require_open()
        self._planner.reservations.release(pod.uid)
        self._cache.remove(pod.uid)

    def evict(self, pods: Iterable[Pod], broken: Iterable[Sequence[Pod]] = ()) -> None:
        victims = self._cache.pods(pod.uid for pod in pods)
        if self.wants_devices and len(victims):
            self.assume_ended(self.wants_devices, victims)
        for victim in list(victims):
            self.remove(victim)
            self.victims.append(victim)
        self.broken += broken

    def assume_ended(self, members: Sequence[Pod], pods: Pods) -> bool:
        """Free what those pods hold beyond their nodes. False if the members gain nothing by it."""
        before = self.checkpoint()
        for hook in self.profile.assume_ended:
            hook.ask(members, pods)
        return self.checkpoint() != before

    def assume_released(self, members: Sequence[Pod]) -> bool:
        """The same for pods that have gone, whose devices come back a moment later."""
        return self.assume_ended(members, self._cache.pods(()))

    async def filter(self, pod: Pod, state: CycleState) -> Verdicts:
        return await find_feasible(self._profile_of(pod), state, pod, stop_early=False)

    async def place(
        self,
        pod: Pod,
        within: Nodes | None = None,
        workload: Workload | None = None,
        *,
        for_a_hook: bool = False,
    ) -> Attempt | Refusal:
        """Choose a node, assume the pod there and reserve. Raises `PluginError`."""
        await self._pace()
        attempt = Attempt(pod, self._profile_of(pod))
        attempt.state.workload = workload
        if workload:
            workload.pod = pod
        choice = await choose_node(
            attempt.profile, attempt.state, pod, within, is_nested=for_a_hook
        )
        for observer in () if self._is_rehearsal else self._planner.observers:
            observer(Decision(pod, attempt.profile.name, choice))
        if not choice.node_name:
            return Refusal(attempt.state, choice.verdicts)
        attempt.take(choice)
        before = self.checkpoint()
        self._assume(attempt, workload)
        hooks = attempt.profile.reserve
        if self._is_rehearsal:  # which can take back only what is kept in ledgers
            hooks = [h for h in hooks if attempt.profile.instances[h.plugin].keeps_ledger()]
        if refused := await attempt.reserve(hooks):
            await self.roll_back(before)
            if not refused[1].is_rejection:
                raise plugin_error("Reserve", *refused)
            return Refusal(attempt.state, choice.verdicts, refused)
        return attempt

    async def place_instead_of(
        self,
        victims: Iterable[Pod],
        pod: Pod,
        node_name: str,
        workload: Workload,
        broken: Iterable[Sequence[Pod]] = (),
    ) -> Attempt | None:
        """If the pod does not fit there even so, the victims stay."""
        before, nodes = self.checkpoint(), self._cache.nodes
        self.evict(victims, broken)
        result = await self.place(pod, nodes.subset(nodes.named([node_name])), workload)
        if isinstance(result, Attempt):
            return result
        await self.roll_back(before)
        return None

    def checkpoint(self) -> Checkpoint:
        changes = len(self._cache.journal)
        return Checkpoint(changes, len(self.placed), len(self.victims), len(self.broken))

    async def roll_back(self, to: Checkpoint | None = None) -> None:
        """By default to its start. After a commit there is nothing to take back."""
        if self._is_open:
            to = to or self._start
            for attempt in () if self._is_rehearsal else reversed(self.placed[to.placed :]):
                await attempt.unreserve()
            self._cache.journal.undo_to(to.changes)
            del self.placed[to.placed :], self.victims[to.victims :], self.broken[to.broken :]

    # Ending it.

    def commit(self) -> list[Attempt]:
        assert not self._is_rehearsal
        assert not self.victims, "victims hold their room until they leave"
        self._cache.journal.keep()
        self._trial.close()
        room, withdrawn = self._planner.room, self._withdrawn
        for attempt in self.placed:
            room.note_assumed(attempt.pod, attempt.node_name, withdrawn.pop(attempt.pod, None))
        for spare, before in withdrawn.items():
            room.give_up(spare, before)
        return self.placed

    def commit_evictions(self, entry: QueuedPod, victims: Victims) -> None:
        """The cache goes back to what it was, since victims hold their room until they leave."""
        self._trial.close()
        self._planner.evict_for(entry, self.profile, victims, self.nodes, self.victims, self.broken)
        self._keep_room(self.nodes, self._planner.room.publish)

    def commit_nominations(self, nodes: Mapping[Pod, str]) -> None:
        self._trial.close()
        self._keep_room(nodes, self._planner.room.publish)

    def commit_hold(self, promised_start: float | None = None) -> None:
        self._trial.close()
        self._keep_room(self.nodes, partial(self._planner.room.hold, promised_start=promised_start))

    def _keep_room(self, nodes: Mapping[Pod, str], keep: Callable[[Pod, str], None]) -> None:
        for pod in self._withdrawn:
            if pod not in nodes:
                self._planner.room.publish(pod, "")
        for pod, node_name in nodes.items():
            keep(pod, node_name)

    async def _pace(self) -> None:
        now = self._planner.clock.monotonic()
        if now - self._began > self._seconds:
            raise PlanTimeout(f"planning was given up after {self._seconds:g}s")
        if now - self._last_turn > _TURN_PERIOD:
            self._planner.heartbeat()
            for _ in range(_ROUNDS):
                await asyncio.sleep(0)
            self._last_turn = self._planner.clock.monotonic()

    def _assume(self, attempt: Attempt, workload: Workload | None) -> None:
        self._require_open()
        self._cache.assume(attempt.pod, attempt.node_name)
        self.placed.append(attempt)
        if workload:
            undo = partial(_count_as_unplaced, workload, attempt.pod, workload.requests)
            self._cache.journal.record(undo)
            _count_as_placed(workload, attempt.pod)

    def _require_open(self) -> None:
        if not (self._is_open and self._cache.journal.recording):
            raise RuntimeError("this what-if has ended, so the change could not be taken back")

    def _profile_of(self, pod: Pod) -> Profile:
        name = pod.spec.scheduler_name
        is_ours = name == self.profile.name
        return self.profile if is_ours else self._planner.profiles.get(name, self.profile)


def _count_as_placed(workload: Workload, pod: Pod) -> None:
    asked, placed = workload.requests, workload.placed
    workload.placed_count += 1
    for name, amount in pod.requests.items():
        placed[name] += amount
    # If members differ and some are spare, those that are placed may not be the smallest.
    for name in pod.requests:
        if placed[name] > asked.get(name, 0):
            workload.requests = Counter(asked) | placed
            break


def _count_as_unplaced(workload: Workload, pod: Pod, asked_before: Mapping[str, int]) -> None:
    workload.placed_count -= 1
    workload.placed.subtract(pod.requests)
    workload.requests = asked_before
