"""Puts into a plan a few moves after which a job fits.

The job is placed first, on the nodes that are cheapest to clear, and then the replacements of the
pods that were in its way. One that finds no node stays where it is, and the search starts again.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.devices import clearable
from pyscheduler.engine.actions.fewest import fewest
from pyscheduler.engine.actions.fill import PodsToPlace, fill, shape_of
from pyscheduler.engine.actions.move_estimate import least_moves, needs_of, uses_devices
from pyscheduler.engine.actions.placements import Placements
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.movable import Movable
from pyscheduler.engine.plan.plan import Plan, Refusal
from pyscheduler.engine.plan.relocation import NOWHERE, destinations, relocate, tightest
from pyscheduler.engine.plan.sizes import largest_first
from pyscheduler.engine.state.moves import Move
from pyscheduler.framework import (
    NO_PREEMPTION,
    Floats,
    Gang,
    Holding,
    Mask,
    NodeInfo,
    Nodes,
    Placement,
    Pod,
    Pods,
)

_MAX_STARTS = 16
_MAX_FUTILE_NODES = 32
"""Those that are rehearsed in vain. Any number may be passed over for their pods' objections."""


@dataclass
class MoveSearch:
    plan: Plan
    wanted: PodsToPlace
    movable: Movable
    most: float
    """How many moves it may make."""
    patience: int = 1
    """Multiplies the bounds on its work, for when no other pod has to wait meanwhile."""
    nodes: dict[Pod, str] = field(default_factory=dict)
    """After a success, where the job's pods go."""
    stuck: dict[Pod, str] = field(default_factory=dict)
    """Pods in the job's way, with why they stay."""
    _unplaceable: set[Hashable] = field(default_factory=set)
    _passed_over: dict[Hashable, set[NodeInfo]] = field(default_factory=dict)
    """By what a member needs, the nodes that could not be cleared for it since the last start."""
    _futile: int = 0

    async def run(self) -> list[Move] | None:
        """None if no moves will do. It is empty if pods that are leaving anyway make the room."""
        gang = self.wanted.workload.gang
        return await self._first_of(await self._cheapest_placements(gang) if gang else [None])

    async def _cheapest_placements(self, gang: Gang) -> list[Placement]:
        nodes, counts = self.plan.profile.cache.nodes, await Counts.of(self.plan, self.wanted)
        pods = nodes.pods()
        at_best = await counts.once_ended(self.plan, pods.subset(self._is_candidate(pods)))
        moves = self._estimate(self.wanted.pods[0], nodes)
        moves[at_best.copies_of_commonest() <= counts.copies_of_commonest()] = math.inf

        def cost(placement: Placement) -> int:
            cheapest = np.sort(placement.nodes.take(moves))[: counts.missing(placement)]
            return int(cheapest[cheapest < math.inf].astype(int).sum())

        return sorted(Placements(gang, self.wanted, at_best), key=cost)

    async def _first_of(self, placements: Iterable[Placement | None]) -> list[Move] | None:
        self.plan.wants_devices = self.wanted.pods
        starts_left = _MAX_STARTS * self.patience
        for placement in placements:
            while starts_left:
                starts_left -= 1
                await self.plan.roll_back()
                self._passed_over.clear()
                self.plan.assume_released(self.wanted.pods)
                if await fill(self.plan, self.wanted, placement, self._make_room):
                    break
                self.nodes = self.plan.nodes
                if (moves := await self._relocate()) is not None:
                    return moves
        return None

    async def _relocate(self) -> list[Move] | None:
        """Only to room that is free now, so that no move depends on another."""
        plan, moves = self.plan, []
        is_open = ~plan.profile.cache.nodes.named(pod.spec.node_name for pod in plan.victims)
        for pod in largest_first(self._moving):
            if not (node_name := await relocate(plan, pod, is_open, tightest)):
                self.stuck[pod] = NOWHERE
                return None
            moves.append(Move(pod, node_name))
        return moves

    @property
    def _moving(self) -> list[Pod]:
        under_way = self.movable.evictor.under_way
        return [pod for pod in self.plan.victims if not (pod.terminating or pod.uid in under_way)]

    # Clearing a node for one member.

    async def _make_room(self, pod: Pod, refusal: Refusal) -> Attempt | None:
        verdicts, profile = refusal.verdicts, self.plan.profile
        if NO_PREEMPTION in refusal.state or verdicts.pre_filter_status:
            return None
        needs = needs_of(pod, profile)
        passed_over = self._passed_over.setdefault(tuple(needs.items()), set())
        for node in self._cheapest_first(pod, clearable(self.plan, verdicts)):
            if self._futile >= _MAX_FUTILE_NODES * self.patience:
                break
            if node not in passed_over and (placed := await self._clear(pod, needs, node)):
                return placed
            passed_over.add(node)
        return None

    def _cheapest_first(self, pod: Pod, nodes: Nodes) -> Nodes:
        moves, left = self._estimate(pod, nodes), self.most - len(self._moving)
        is_exact = not uses_devices(pod, self.plan.profile.supplied_resources)
        (possible,) = (moves < (left + 1 if is_exact else math.inf)).nonzero()
        return nodes.subset(possible[moves[possible].argsort(kind="stable")])

    def _estimate(self, pod: Pod, nodes: Nodes) -> Floats:
        pods = nodes.pods()
        candidates = pods.subset(self._is_candidate(pods) & ~pods.leaving)
        emptier = nodes.without_pods(pods.subset(pods.leaving))
        return least_moves(pod, self.plan.profile, emptier, candidates)

    def _is_candidate(self, pods: Pods) -> Mask:
        is_lower = pods.priority <= self.wanted.workload.pod.priority
        return (is_lower & ~pods.isin(self.wanted.pods)) | pods.leaving

    async def _clear(self, pod: Pod, needs: Mapping[str, int], node: NodeInfo) -> Attempt | None:
        plan, holding = self.plan, self.plan.profile.room.holding
        leaving = [each for each in node.pods if holding(each.uid) is Holding.LEAVING]
        lack = Counter({r: node.requested(r) + n - node.allocatable(r) for r, n in needs.items()})
        lack -= _freed_by(leaving)
        place = partial(self._place_instead_of, pod, node.name, leaving)
        if leaving and not lack and (placed := await place(())):
            return placed

        async def is_enough(pods: Sequence[Pod]) -> bool:
            start = plan.checkpoint()
            placed = await place(pods)
            await plan.roll_back(start)
            return placed is not None

        while movable := self._most_helpful_first(pod, node, lack):
            self._futile += 1
            chosen = await fewest(movable, is_enough)
            if not chosen or len(self._moving) + len(chosen) > self.most:
                break
            if await self._have_somewhere_to_go(chosen):
                self._futile -= 1
                return await place(chosen)
        return None

    async def _place_instead_of(
        self, pod: Pod, name: str, leaving: Sequence[Pod], moving: Sequence[Pod]
    ) -> Attempt | None:
        workload = self.wanted.workload
        return await self.plan.place_instead_of([*leaving, *moving], pod, name, workload)

    def _most_helpful_first(self, pod: Pod, node: NodeInfo, lack: Counter[str]) -> list[Pod]:
        """Those of the node's pods that may be moved together. None, if they cannot be enough."""
        profile = self.plan.profile
        supplied = profile.supplied_resources
        wants_devices = uses_devices(pod, supplied)

        def use_of(other: Pod) -> float:
            parts = (
                min(other.requests.get(name, name == "pods") / n, 1) for name, n in lack.items()
            )
            return sum(parts) + (wants_devices and uses_devices(other, supplied))

        uses = {p: use_of(p) for p in node.pods if profile.room.holding(p.uid) is Holding.PLACED}
        helpful = largest_first(each for each in uses if uses[each])
        movable = self._movable_of(sorted(helpful, key=uses.__getitem__)[::-1], [], self.stuck)
        if lack - _freed_by(movable) or (wants_devices and not (lack or movable)):
            return []
        # The others may be in the way by a port or an affinity.
        others = largest_first(each for each in uses if not uses[each])[::-1]
        return self._movable_of(others, movable, {} if helpful else self.stuck)

    def _movable_of(
        self, pods: Iterable[Pod], movable: list[Pod], stuck: dict[Pod, str]
    ) -> list[Pod]:
        """Adds to `movable` those that may go beside it, and the others to `stuck`."""
        moving = self._moving
        for pod in pods:
            if self.stuck.get(pod) == NOWHERE or pod.uid in self.plan.profile.cache.assumed:
                continue
            objection = self.movable.objection(pod, [*moving, *movable])
            if not objection and self._unplaceable and self._shape(pod) in self._unplaceable:
                objection = NOWHERE
            if objection:
                stuck[pod] = objection
            else:
                movable.append(pod)
        return movable

    async def _have_somewhere_to_go(self, pods: Sequence[Pod]) -> bool:
        """Each by itself. That rules out most nodes before the whole job has been placed."""
        plan, start = self.plan, self.plan.checkpoint()
        plan.evict(pods)
        anywhere = np.ones(len(plan.profile.cache.nodes), bool)
        homeless = [pod for pod in pods if not len(await destinations(plan, pod, anywhere))]
        await plan.roll_back(start)
        self.stuck |= dict.fromkeys(homeless, NOWHERE)
        self._unplaceable.update(map(self._shape, homeless))
        return not homeless

    def _shape(self, pod: Pod) -> Hashable:
        return pod.namespace, shape_of(pod.stand_in(), self.plan.profile)


def _freed_by(pods: Sequence[Pod]) -> Counter[str]:
    freed = Counter(pods=len(pods))
    for pod in pods:
        freed.update(pod.requests)
    return freed
