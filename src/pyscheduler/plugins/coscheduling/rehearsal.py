"""Tries a whole gang in a what-if, so that no member holds a node unless all can have one."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from pyscheduler.framework import (
    Code,
    CycleState,
    Handle,
    Pod,
    PodSet,
    PreemptionCandidate,
    Status,
    Verdicts,
    WhatIf,
)
from pyscheduler.plugins.coscheduling.groups import Gang
from pyscheduler.plugins.preemption import NO_PREEMPTION, DefaultPreemption


@dataclass
class Outcome:
    nodes: dict[Pod, str] = field(default_factory=dict)
    """In the order in which the members were placed."""
    evictions: list[tuple[DefaultPreemption, Pod, PreemptionCandidate]] = field(
        default_factory=list
    )
    obstacles: dict[Pod, str] = field(default_factory=dict)
    rejectors: set[str] = field(default_factory=set)
    lacking: list[str] = field(default_factory=list)
    """The resources of `minResources` that the cluster is short of."""
    had_error: bool = False
    wasted_room: bool = False
    fits: bool = False

    def describe(self, already_placed: int, min_member: int) -> str:
        if self.lacking:
            return f"the cluster has less free {', '.join(self.lacking)} than its minResources"
        counts = Counter(self.obstacles.values()).most_common()
        reasons = ", ".join(_counted(obstacle, count) for obstacle, count in counts)
        return f"{already_placed + len(self.nodes)} of {min_member} fit: {reasons}"


MakeRoom = Callable[[CycleState, Pod, Verdicts, Outcome], Awaitable[PreemptionCandidate | None]]


@dataclass
class Rehearsal:
    handle: Handle
    gang: Gang
    in_cache: Callable[[], PodSet]
    """The gang's members that hold room."""
    members: Sequence[Pod]
    """Those that can be placed now. The first is the one whose cycle this is."""
    needed: int

    async def as_things_are(self) -> Outcome:
        return await self._play_in_two_orders(None)

    async def with_preemption(self, preemptors: Sequence[DefaultPreemption]) -> Outcome:
        async def make_room(
            state: CycleState, pod: Pod, verdicts: Verdicts, outcome: Outcome
        ) -> PreemptionCandidate | None:
            if NO_PREEMPTION in state:
                return None
            chosen = [victim for *_, earlier in outcome.evictions for victim in earlier.victims]
            for preemptor in preemptors:
                found = await preemptor.find_victims(state, pod, verdicts, chosen)
                if not isinstance(found, PreemptionCandidate):
                    outcome.rejectors |= found.rejectors
                elif set(found.victims).isdisjoint(self.in_cache()):
                    outcome.evictions.append((preemptor, pod, found))
                    return found
            return None

        return await self._play_in_two_orders(make_room)

    async def without_latecomers(self) -> Outcome:
        """As it would be had no younger pod of at most its priority overtaken it."""
        births = [member.metadata.creation_timestamp for member in self.members]
        since = max((birth.timestamp() for birth in births if birth), default=math.inf)

        async def make_room(
            state: CycleState, pod: Pod, verdicts: Verdicts, outcome: Outcome
        ) -> PreemptionCandidate | None:
            nodes = verdicts.nodes.subset(verdicts.resolvable)
            late = nodes.pods(below_priority=pod.priority + 1)
            late = late.subset((late.creation_time > since) & ~late.isin(self.in_cache()))
            node_of = nodes.positions(late)
            emptied = await self.handle.filter(state, pod, nodes.without_pods(late))
            counts = np.bincount(node_of, minlength=len(nodes))
            (hopeful,) = (emptied.passed & (counts > 0)).nonzero()
            if not len(hopeful):
                return None
            # A node that is being kept already stays kept, or the gang would never get one free.
            kept = nodes.named(nominations)[hopeful]
            best = hopeful[np.lexsort((counts[hopeful], ~kept))[0]]
            return PreemptionCandidate(nodes[best].name, list(late.subset(node_of == best)), 0)

        nominations = {self.handle.nominated_node(member) for member in self.members}
        return await self._play_in_two_orders(make_room)

    async def _play_in_two_orders(self, make_room: MakeRoom | None) -> Outcome:
        """The pod at hand first, so that it need not wait, and then the largest first.

        If members differ, those that found no node get another go, ahead of the others.
        """
        by_size = sorted(self.members, key=_size, reverse=True)
        first = await self._play(sorted(by_size, key=lambda m: m is not self.members[0]), make_room)
        if first.fits or all(_shape(member) == _shape(by_size[0]) for member in by_size):
            return first
        second = await self._play(
            sorted(by_size, key=lambda m: m not in first.obstacles), make_room
        )
        better = second if second.fits or len(second.nodes) > len(first.nodes) else first
        better.rejectors = first.rejectors | second.rejectors
        return better

    async def _play(self, members: Sequence[Pod], make_room: MakeRoom | None) -> Outcome:
        outcome = Outcome()
        nominations = {member: self.handle.nominated_node(member) for member in members}
        with self.handle.what_if() as trial:
            for member in members:
                trial.remove(member)
            while members:
                placed_before = len(outcome.nodes)
                for member in members:
                    if len(outcome.nodes) < self.needed:
                        await self._place(trial, member, nominations[member], outcome, make_room)
                # A member may have failed only because one that it wants beside it came later.
                progressed = placed_before < len(outcome.nodes) < self.needed
                members = [m for m in outcome.obstacles if progressed and _needs_company(m)]
            if len(outcome.nodes) >= self.needed:
                outcome.lacking = self._lacking()
                outcome.fits = not (outcome.lacking or outcome.wasted_room)
        return outcome

    async def _place(
        self, trial: WhatIf, pod: Pod, nomination: str, outcome: Outcome, make_room: MakeRoom | None
    ) -> None:
        result = await trial.place(pod, nomination) if nomination else None
        if not isinstance(result, str):
            result = await trial.place(pod)
        if isinstance(result, Status) and result.code is not Code.ERROR:
            state = CycleState()
            verdicts = await trial.filter(pod, state)
            outcome.rejectors.update(each.plugin for each in verdicts.blamed)
            outcome.obstacles[pod] = _obstacle(verdicts, result)
            if make_room and (room := await make_room(state, pod, verdicts, outcome)):
                for victim in room.victims:
                    trial.remove(victim)
                result = await trial.place(pod, room.node_name)
                # Otherwise later members would count on room that no one is going to make.
                outcome.wasted_room |= not isinstance(result, str)
        if isinstance(result, str):
            outcome.nodes[pod] = result
            outcome.obstacles.pop(pod, None)
        elif result.code is Code.ERROR:
            outcome.obstacles[pod] = f"failed ({result.message})"
            outcome.had_error = True

    def _lacking(self) -> list[str]:
        nodes, own = self.handle.nodes, self.in_cache()
        return [
            resource
            for resource, wanted in self.gang.min_resources.items()
            if np.maximum(nodes.allocatable(resource) - nodes.requested(resource), 0).sum(
                dtype=float
            )
            < wanted - own.requested(resource)
        ]


def _size(pod: Pod) -> tuple[int, ...]:
    devices = sum(amount for name, amount in pod.requests.items() if "/" in name)
    return pod.priority, devices, pod.requests.get("cpu", 0), pod.requests.get("memory", 0)


def _shape(pod: Pod) -> tuple[object, ...]:
    spec = pod.spec
    claims = [volume.persistent_volume_claim for volume in spec.volumes]
    return pod.requests, spec.node_selector, spec.affinity, spec.tolerations, claims


def _needs_company(pod: Pod) -> bool:
    return bool(pod.spec.affinity.pod_affinity.required or pod.spec.topology_spread_constraints)


def _counted(obstacle: str, count: int) -> str:
    verb, _, rest = obstacle.partition(" ")
    singular = {"are": "is", "find": "finds", "lack": "lacks"}.get(verb, verb)
    return f"{count} {singular if count == 1 else verb} {rest}"


def _obstacle(verdicts: Verdicts, refusal: Status) -> str:
    """The likeliest reason: the commonest one among the nodes that came closest."""
    if verdicts.pre_filter_status or verdicts.passed.any():
        return f"are refused ({(verdicts.pre_filter_status or refusal).message})"
    reasons = Counter[str]()
    for _, positions, status in verdicts.blamed:
        closest = int(verdicts.resolvable[positions].sum())
        for reason in status.reasons:
            reasons[reason] += closest * len(verdicts.nodes) + len(positions)
    reason = max(reasons, key=reasons.__getitem__, default="none fits")
    if reason.startswith("Insufficient "):
        return f"lack {reason.removeprefix('Insufficient ')}"
    return f"find no node ({reason})"
