"""How many members could fit at most, by arithmetic on the node table.

A gang that these counts rule out is not tried member by member, and is not woken until enough
room has been freed to change them.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import and_, or_

import numpy as np

from pyscheduler.engine.actions.fill import PodsToPlace, needs_company
from pyscheduler.engine.actions.setback import Obstacle, Setback
from pyscheduler.engine.plan.plan import Plan, Refusal
from pyscheduler.engine.profile.filtering import run_filters, run_pre_filters
from pyscheduler.framework import CycleState, Ints, Mask, Nodes, Placement, Pod, Pods
from pyscheduler.queue import Event

# With more kinds of member than this, no sample of each is put to the filters.
_MAX_SAMPLES = 8
# Stands for "any number" on one node, and leaves sums far from overflowing.
_MANY = 2**20


@dataclass(eq=False)
class _Kind:
    """The members that ask for the same amounts."""

    pods: list[Pod]
    needs: Mapping[str, int]
    rejectors: frozenset[str]
    supplied: Collection[str]
    """The needs that a plugin judges on the nodes that have none, where they set no bound here."""
    usable: Mask | bool = True
    """False where the filters refuse them whatever is evicted."""
    obstacle: Obstacle | None = None
    """Set if not even one of them fits as things are."""

    @cached_property
    def members(self) -> frozenset[Pod]:
        return frozenset(self.pods)

    def room(self, nodes: Nodes) -> Iterator[tuple[str, Ints]]:
        """For how many of them each node has enough of each resource."""
        for name, amount in self.needs.items():
            allocatable = nodes.allocatable(name)
            room = np.maximum(allocatable - nodes.requested(name), 0) // amount
            if name in self.supplied:
                room[allocatable == 0] = _MANY
            yield name, room * self.usable

    def copies(self, nodes: Nodes) -> Ints:
        copies: Ints = np.full(len(nodes), _MANY) * self.usable
        for _, room in self.room(nodes):
            copies = np.minimum(copies, room)
        return copies


class Counts:
    def __init__(self, wanted: PodsToPlace, kinds: Sequence[_Kind], nodes: Nodes) -> None:
        self._wanted = wanted
        self._kinds = kinds
        self._nodes = nodes
        self._copies = [kind.copies(nodes) for kind in kinds]
        self._totals = [int(each.sum()) for each in self._copies]

    @classmethod
    async def of(cls, plan: Plan, wanted: PodsToPlace) -> "Counts":
        profile, groups = plan.profile, dict[Hashable, list[Pod]]()
        for pod in wanted.pods:
            groups.setdefault(tuple(pod.requests.items()), []).append(pod)
        kinds = []
        for pods in groups.values():
            counted = {hook.plugin: hook.ask(pods[0]) for hook in profile.counted_requests}
            needs = {name: amount for each in counted.values() for name, amount in each.items()}
            supplied = needs.keys() & profile.supplied_resources
            kinds.append(_Kind(pods, needs, frozenset(counted), supplied))
            if len(groups) <= _MAX_SAMPLES:
                await _sample(plan, wanted, kinds[-1])
        nodes, held = profile.cache.nodes, profile.room.kept_from(wanted.pods[0], wanted.workload)
        return cls(wanted, kinds, nodes if held is None else nodes.with_pods(held))

    @property
    def has_one_kind(self) -> bool:
        return len(self._kinds) == 1

    def without(self, pods: Pods) -> "Counts":
        """As they would be with those pods gone."""
        return (
            Counts(self._wanted, self._kinds, self._nodes.without_pods(pods)) if len(pods) else self
        )

    async def once_ended(self, plan: Plan, pods: Pods) -> "Counts":
        """As `without`, but with their devices back too, and those of pods that have just gone."""
        counts, before, members = self, plan.checkpoint(), self._wanted.pods
        plan.assume_released(members)
        if len(pods):
            plan.assume_ended(members, pods)
        if plan.checkpoint() != before:  # the filters may now pass other nodes
            counts = await Counts.of(plan, self._wanted)
            await plan.roll_back(before)
        return counts.without(pods)

    def missing(self, placement: Placement | None = None) -> int:
        """For how many members, at the least, there is no room."""
        return max(self._wanted.quorum.missing - sum(self._fitting(placement)), 0)

    def copies(self, members: Collection[Pod]) -> Ints:
        """By node, for a pod that asks for as little of each resource as any of these."""
        kinds = [kind for kind in self._kinds if not kind.members.isdisjoint(members)]
        if len(kinds) == 1:
            return self._copies[self._kinds.index(kinds[0])]
        least = reduce(and_, (Counter(kind.needs) for kind in kinds))
        usable = reduce(or_, (kind.usable for kind in kinds))
        return replace(kinds[0], needs=least, usable=usable).copies(self._nodes)

    def copies_of_commonest(self) -> Ints:
        return self.copies(max(self._kinds, key=lambda kind: len(kind.pods)).pods)

    def setback(self, placement: Placement | None = None) -> Setback:
        obstacles, blame = Counter[Obstacle](), {}
        for kind, fitting in zip(self._kinds, self._fitting(placement), strict=True):
            if fitting < len(kind.pods):
                obstacles[self._obstacle(kind, placement)] += len(kind.pods) - fitting
                blame[kind.pods[0]] = kind.rejectors
        needed = self._wanted.quorum.missing
        setback = Setback.of_members(
            needed - self.missing(placement), needed, obstacles, self._wanted.quorum.present
        )
        setback.rejectors = blame
        return setback

    def blame_all_kinds(self, setback: Setback) -> None:
        for kind in self._kinds:
            setback.blame(kind.pods[0], kind.rejectors)

    def shortfall(self, missing: int) -> "Shortfall":
        supplied = {name for kind in self._kinds for name in kind.supplied}
        return Shortfall(missing, [kind.needs for kind in self._kinds], supplied)

    def _fitting(self, placement: Placement | None) -> Iterator[int]:
        for kind, copies, total in zip(self._kinds, self._copies, self._totals, strict=True):
            if placement:
                anywhere = len(kind.members.difference(placement.members or kind.members))
                total = min(total, int(placement.nodes.take(copies).sum()) + anywhere)
            yield min(total, len(kind.pods))

    def _obstacle(self, kind: _Kind, placement: Placement | None) -> Obstacle:
        there = placement.nodes if placement else self._nodes.all
        room = {
            name: int(there.take(each).clip(max=len(kind.pods)).sum())
            for name, each in kind.room(self._nodes)
        }
        scarcest = min(room, key=lambda name: (room[name], "/" not in name), default="nodes")
        return kind.obstacle or Obstacle.lack_of(scarcest)


@dataclass
class Shortfall:
    """Adds up the most that each freed bit of room could be worth to a gang."""

    missing: int
    needs: Sequence[Mapping[str, int]]
    supplied: Collection[str]

    def is_made_up_by(self, event: Event) -> bool:
        if event.node is None:
            return False
        allocatable, freed = event.node.allocatable, event.old.requests
        for needs in self.needs:
            lacks = (name for name, amount in needs.items() if amount > allocatable.get(name, 0))
            if all(name in self.supplied and not allocatable.get(name) for name in lacks):
                gains = (-(-freed.get(name, 0) // amount) for name, amount in needs.items())
                self.missing -= max([1, *gains])
        return self.missing <= 0


async def _sample(plan: Plan, wanted: PodsToPlace, kind: _Kind) -> None:
    """Learn from one member where its kind cannot go, if it speaks for them all."""
    pod, state = kind.pods[0], CycleState()
    if needs_company(pod) or any(wanted.shapes[each] != wanted.shapes[pod] for each in kind.pods):
        return
    state.workload, wanted.workload.pod = wanted.workload, pod
    verdicts = await run_pre_filters(plan.profile, state, pod)
    if verdicts.pre_filter_status is None:
        await run_filters(plan.profile, state, pod, verdicts)
    usable = verdicts.passed | verdicts.resolvable
    is_only_kind = len(kind.pods) == len(wanted.pods)
    # One that is refused everywhere may be waiting, by some plugin's rule, for another kind.
    if (is_only_kind or usable.any()) and not any(verdicts.errors()):
        refusal = Refusal(state, verdicts)
        kind.usable, kind.rejectors = usable, kind.rejectors | refusal.rejectors
        kind.obstacle = None if verdicts.passed.any() else Obstacle.of(refusal)
