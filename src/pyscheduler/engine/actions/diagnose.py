"""Diagnose: the one door through which `explain` puts its questions about a pod or its gang.

Each question must be asked inside a cycle. All but the attempts leave the cluster as it was.
Of a pod that is bound, ask only for its gang.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from pyscheduler.engine.actions.allocate import Allocation
from pyscheduler.engine.actions.gang_cycle import GangCycle
from pyscheduler.engine.actions.gang_reports import verdicts_on
from pyscheduler.engine.actions.objections import Objection, objections
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.extenders.nodes import prioritize
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.plan import Plan, Planner
from pyscheduler.engine.profile.algorithm import find_feasible
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.profile.scoring import ScoreTable, run_scorers
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.engine.state.members import Quorum
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.engine.state.watches import Watch
from pyscheduler.framework import NO_PREEMPTION, CycleState, Gang, Node, Pod
from pyscheduler.queue import Gate, QueuedGang, QueuedPod


class Result(NamedTuple):
    kind: Literal["fits", "waits", "unschedulable", "error"]
    nodes: dict[Pod, str]
    """Where pods were placed, or else where evictions make room for them."""
    message: str = ""
    gang_refusal: tuple[str, str] | None = None
    """If it was a gang that was refused: by which plugin, and why."""
    refused: Sequence[Pod] = ()
    """Of that gang, a member of each kind that found no node."""
    attempts: Sequence[Attempt] = ()
    """Those that hold a node, until `Diagnosis.unreserve`."""


class Membership(NamedTuple):
    """A gang as it stands."""

    name: str
    pending: list[Pod]
    placed: list[Pod]
    succeeded: int
    needed: int
    missing: int
    """How many more must be placed for it to have its minimum."""
    starts_together: bool
    """False if its pending members are scheduled one by one, as spare ones are."""


@dataclass
class Diagnosis:
    pod: Pod
    profile: Profile
    planner: Planner
    allocation: Allocation
    gang_cycle: GangCycle
    gangs: Gangs
    pending: PendingPods
    node_watch: Watch

    @property
    def node_names(self) -> list[str]:
        return [node.name for node in self.profile.cache.nodes]

    def gate(self) -> Gate | None:
        return self.profile.gate(self.pod)

    def extenders(self) -> list[dict[str, Any]]:
        return self.profile.extenders.status()

    async def objections(self, node_name: str | None = None) -> dict[str, list[Objection]]:
        """By node, of that one or of all."""
        nodes = self.profile.cache.nodes
        nodes = nodes if node_name is None else nodes.subset(nodes.named([node_name]))
        return await objections(self.profile, self.pod, nodes)

    async def fits(self, node_name: str) -> bool:
        try:
            verdicts = await find_feasible(self.profile, CycleState(), self.pod, stop_early=False)
        except PluginError:
            return False
        return bool((verdicts.passed & verdicts.nodes.named([node_name])).any())

    async def scores(self) -> ScoreTable | str:
        """Of every node that fits. Text is a plugin's error."""
        profile, pod, state = self.profile, self.pod, CycleState()
        try:
            verdicts = await find_feasible(profile, state, pod, stop_early=False)
            nodes = verdicts.nodes.subset(verdicts.passed)
            if not len(nodes):
                return ScoreTable(nodes)
            table = await run_scorers(profile, state, pod, nodes)
        except PluginError as error:
            return str(error)
        table.by_plugin.update(await prioritize(profile.extenders, pod, nodes))
        return table

    @contextmanager
    def supposing(self) -> Iterator["Suppositions"]:
        """Changes that the other questions see, until they are all taken back."""
        with self.planner.open(self.profile, rehearsal=True) as plan:
            yield Suppositions(self, plan)

    def gang(self) -> Membership | None:
        """None if the pod has none, or its profile takes no notice of it."""
        members, gang = self.gangs.by_member.get(self.pod.uid), self.gangs.read(self.pod)
        if not (members and gang and self.profile.places_gangs):
            return None
        return Membership(
            gang.name,
            list(map(self.gangs.ranked, members.pending.values())),
            list(members.placed.values()),
            len(members.succeeded),
            Quorum(gang).minimum,
            members.quorum(gang).missing,
            bool(self.gangs.short_gang_of(self.pod)),
        )

    async def attempt(self) -> Result:
        """One whole cycle, short of binding. It may evict, so ask it last."""
        gang = self.gang()
        if gang and gang.starts_together:
            others = (each for each in gang.pending if not self.profile.gate(each))
            result = await self.attempt_gang([self.pod, *others])
            await self.unreserve(result)
            if result.gang_refusal or self.pod in result.nodes:  # else it is a spare member
                return result
        result = await self.attempt_alone()
        await self.unreserve(result)
        return result

    async def attempt_alone(self, *, may_evict: bool = True) -> Result:
        """It keeps its node or its nomination, so that later attempts find the room taken."""
        attempt = Attempt(self.pod, self.profile)
        if not may_evict:
            attempt.state[NO_PREEMPTION] = True
        failure = await self.allocation.for_pod(attempt)
        if failure is None:
            return self._placed([attempt])
        if attempt.node_name:
            await attempt.unreserve()
        nodes = {self.pod: failure.nomination} if failure.nomination else {}
        for pod, node_name in nodes.items():
            self.profile.room.publish(pod, node_name)
        return Result("error" if failure.is_error else "unschedulable", nodes, failure.message)

    async def attempt_gang(self, members: Sequence[Pod], *, may_evict: bool = True) -> Result:
        """For a gang that `starts_together`. If its minimum fits, those keep their nodes."""
        pod, profile = self.pod, self.profile
        gang = self.gangs.read(pod)
        assert gang is not None
        entry = QueuedGang(pod, profile, 0.0, 0, key=gang.key)
        if not may_evict:
            entry.preemption_pause = math.inf, "not tried"
        for member in members:
            if member.spec.scheduler_name == pod.spec.scheduler_name:
                entry.members.setdefault(member.uid, QueuedPod(member, profile, 0.0, 0))
        result = await self.gang_cycle.decide(entry, profile, gang)
        if isinstance(result, Setback):
            return self._refused(gang, members, result)
        return self._placed(result)

    def promise_to(self, pod: Pod) -> tuple[float, str] | None:
        """The start that an attempt has promised it, and the node that is held for that."""
        start = self.profile.room.promised_start(pod)
        return None if start is None else (start, self.profile.cache.nominated_node(pod.uid))

    def break_promise(self, pod: Pod) -> None:
        if self.promise_to(pod):
            self.profile.room.publish(pod, "")

    async def unreserve(self, result: Result) -> None:
        for attempt in result.attempts:
            self.pending.stop_waiting(attempt.pod.uid)
            await attempt.unreserve()

    def _placed(self, attempts: list[Attempt]) -> Result:
        nodes = {each.pod: each.node_name for each in attempts}
        waiting = filter(None, (self.pending.waiting.get(pod.uid) for pod in (self.pod, *nodes)))
        if first := next(waiting, None):
            message = f"It would wait at Permit for {', '.join(first.pending_plugins)}."
            return Result("waits", nodes, message, attempts=attempts)
        return Result("fits", nodes, attempts=attempts)

    def _refused(self, gang: Gang, members: Sequence[Pod], setback: Setback) -> Result:
        profile, node_of = self.profile, self.profile.cache.nominated_node
        verdicts = verdicts_on(profile, gang, setback)
        return Result(
            "error" if setback.is_error else "unschedulable",
            {pod: node for pod in members if setback.victims and (node := node_of(pod.uid))},
            profile.with_wait_described(verdicts.message(), self.pod),
            (profile.read_gang[0].plugin, verdicts.rounds[0][0].status.message),
            list(setback.rejectors),
        )


@dataclass
class Suppositions:
    _diagnosis: Diagnosis
    _plan: Plan

    def remove(self, pod: Pod) -> None:
        if pod.uid != self._diagnosis.pod.uid:
            self._plan.remove(pod)

    def change_pod(self, pod: Pod) -> None:
        diagnosis = self._diagnosis
        diagnosis.profile.cache.journal.record(partial(setattr, diagnosis, "pod", diagnosis.pod))
        diagnosis.pod = pod

    def change_node(self, node: Node) -> None:
        old = self._diagnosis.node_watch.objects[node.name]
        self._diagnosis.profile.cache.journal.record(partial(self._show, node, old))
        self._show(old, node)

    def _show(self, old: Node, new: Node) -> None:
        self._diagnosis.node_watch.show(old, new)
        self._diagnosis.profile.cache.set_node(new)
