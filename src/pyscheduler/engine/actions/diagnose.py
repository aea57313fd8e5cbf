"""Diagnose: the one door through which `explain` puts its questions about a pod.

Each question must be asked inside a cycle. All but `attempt` leave the cluster as it was.
"""

from collections.abc import Iterator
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
from pyscheduler.engine.state.pending import PendingPods
from pyscheduler.engine.state.watches import Watch
from pyscheduler.framework import CycleState, Node, Pod
from pyscheduler.queue import Gate, QueuedGang, QueuedPod


class Result(NamedTuple):
    kind: Literal["fits", "waits", "unschedulable", "error"]
    node: str | None = None
    """Where it was placed or nominated."""
    message: str = ""
    gang_refusal: tuple[str, str] | None = None
    """If it was its gang that was refused: by which plugin, and why."""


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

    async def attempt(self) -> Result:
        """One whole cycle, short of binding. It may evict, so ask it last."""
        if self.profile.places_gangs and (result := await self._attempt_with_gang()):
            return result
        attempt = Attempt(self.pod, self.profile)
        failure = await self.allocation.for_pod(attempt)
        if failure is None:
            return await self._placed([attempt])
        if attempt.node_name:
            await attempt.unreserve()
        kind: Literal["error", "unschedulable"] = "error" if failure.is_error else "unschedulable"
        return Result(kind, failure.nomination or None, failure.message)

    async def _attempt_with_gang(self) -> Result | None:
        pod, profile = self.pod, self.profile
        key, gang = self.gangs.short_gang_of(pod), self.gangs.read(pod)
        if not (key and gang):
            return None
        entry = QueuedGang(pod, profile, 0.0, 0, key=key)
        for other in (pod, *map(self.gangs.ranked, self.gangs.by_key[key].pending.values())):
            is_ours = other.spec.scheduler_name == pod.spec.scheduler_name
            if other is pod or (is_ours and not profile.gate(other)):
                entry.members.setdefault(other.uid, QueuedPod(other, profile, 0.0, 0))
        result = await self.gang_cycle.decide(entry, profile, gang)
        if not isinstance(result, Setback):
            is_needed = any(each.pod.uid == pod.uid for each in result)
            return await self._placed(result) if is_needed else None  # else it is a spare member
        verdicts = verdicts_on(profile, gang, result)
        return Result(
            "error" if result.is_error else "unschedulable",
            profile.cache.nominated_node(pod.uid) or None,
            verdicts.message(),
            (profile.read_gang[0].plugin, verdicts.rounds[0][0].status.message),
        )

    async def _placed(self, attempts: list[Attempt]) -> Result:
        node = next(each.node_name for each in attempts if each.pod.uid == self.pod.uid)
        result = Result("fits", node)
        if waiting := self.pending.waiting.get(self.pod.uid):
            plugins = ", ".join(waiting.pending_plugins)
            result = Result("waits", node, f"It would wait at Permit for {plugins}.")
        for attempt in attempts:
            self.pending.stop_waiting(attempt.pod.uid)
            await attempt.unreserve()
        return result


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
