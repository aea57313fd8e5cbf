"""A plan: pods placed and evicted on the real cache, under a journal that can take it all back.

What a *real* plan has placed has been through every Reserve, and is bound if the plan is
committed. A *rehearsal* is never committed, so plugins are told that it is a what-if.
"""

import asyncio
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pyscheduler.cache import Cache
from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.profile.algorithm import Decision, Observer, choose_node, find_feasible
from pyscheduler.engine.profile.hooks import plugin_error
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.reservations import Reservations
from pyscheduler.framework import Clock, CycleState, Nodes, Pod, Status, Verdicts, Workload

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


_START = Checkpoint(0, 0, 0)


@dataclass
class Planner:
    cache: Cache
    reservations: Reservations
    profiles: Mapping[str, Profile]
    observers: Sequence[Observer]
    clock: Clock
    heartbeat: Callable[[], None]

    @contextmanager
    def open(
        self, profile: Profile, *, rehearsal: bool, seconds: float = math.inf
    ) -> Iterator["Plan"]:
        """Raises `RuntimeError` outside a cycle. The plan raises `PlanTimeout` after `seconds`."""
        with self.cache.journal.trial(rehearsal=rehearsal):
            plan = Plan(self, profile, rehearsal, seconds)
            try:
                yield plan
            finally:
                plan.is_open = False


class Plan:
    def __init__(self, planner: Planner, profile: Profile, rehearsal: bool, seconds: float) -> None:
        self.profile = profile
        self.is_open = True
        self.placed: list[Attempt] = []
        self.victims: list[Pod] = []
        self._planner = planner
        self._cache = planner.cache
        self._is_rehearsal = rehearsal
        self._seconds = seconds
        self._began = self._last_turn = planner.clock.monotonic()

    def remove(self, pod: Pod) -> None:
        """Take a placed or nominated pod off its node, with all that it has reserved."""
        self._require_open()
        self._planner.reservations.release(pod.uid)
        self._cache.remove(pod.uid)

    def evict(self, victim: Pod) -> None:
        self.remove(victim)
        self.victims.append(victim)

    async def filter(self, pod: Pod, state: CycleState) -> Verdicts:
        return await find_feasible(self._profile_of(pod), state, pod, stop_early=False)

    async def place(
        self, pod: Pod, within: Nodes | None = None, workload: Workload | None = None
    ) -> Attempt | Refusal:
        """Choose a node, assume the pod there and reserve. Raises `PluginError`."""
        await self.pace()
        attempt = Attempt(pod, self._profile_of(pod))
        attempt.state.workload = workload
        if workload:
            workload.pod = pod
        choice = await choose_node(attempt.profile, attempt.state, pod, within)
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

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(len(self._cache.journal), len(self.placed), len(self.victims))

    async def roll_back(self, to: Checkpoint = _START) -> None:
        for attempt in () if self._is_rehearsal else reversed(self.placed[to.placed :]):
            await attempt.unreserve()
        self._cache.journal.undo_to(to.changes)
        del self.placed[to.placed :], self.victims[to.victims :]

    def commit(self) -> list[Attempt]:
        """The pods stay assumed and reserved, and are now the caller's to bind."""
        assert not self._is_rehearsal
        assert not self.victims, "victims hold their room until they leave"
        self._cache.journal.keep()
        placed, self.placed = self.placed, []
        return placed

    async def pace(self) -> None:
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
            workload.placed.update(attempt.pod.requests)
            self._cache.journal.record(partial(workload.placed.subtract, attempt.pod.requests))

    def _require_open(self) -> None:
        if not (self.is_open and self._cache.journal.recording):
            raise RuntimeError("this what-if has ended, so the change could not be taken back")

    def _profile_of(self, pod: Pod) -> Profile:
        name = pod.spec.scheduler_name
        is_ours = name == self.profile.name
        return self.profile if is_ours else self._planner.profiles.get(name, self.profile)
