"""Places members in a plan until there are enough. Every action on a gang is built on this."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from pyscheduler.engine.actions.setback import Obstacle, Setback
from pyscheduler.engine.plan.attempt import Attempt
from pyscheduler.engine.plan.plan import Plan, Refusal
from pyscheduler.engine.plan.sizes import size_of
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.members import Quorum
from pyscheduler.framework import Code, Gang, Placement, Pod, Workload

MakeRoom = Callable[[Pod, Refusal], Awaitable[Attempt | None]]
"""Given a member that was refused, it may change the plan and place the member after all."""

# The labels and annotations by which controllers number their replicas.
_ORDINALS = ("-index", "/pod-name")
_ALONE = Gang("alone", "", 1)


@dataclass
class PodsToPlace:
    pods: Sequence[Pod]
    """The largest first."""
    quorum: Quorum
    workload: Workload
    profile: Profile

    def __post_init__(self) -> None:
        node_of = self.profile.cache.nominated_node
        self.promised = {pod: node for pod in self.pods if (node := node_of(pod.uid))}
        """The nodes where room was kept for them, which are tried first."""

    @classmethod
    def alone(cls, workload: Workload, profile: Profile) -> "PodsToPlace":
        return cls([workload.pod], Quorum(_ALONE), workload, profile)

    @classmethod
    def of_gang(
        cls, gang: Gang, pods: Collection[Pod], quorum: Quorum, profile: Profile
    ) -> "PodsToPlace":
        """Its workload asks for the least with which it can start."""
        pods = sorted(pods, key=lambda pod: (pod.priority, size_of(pod)), reverse=True)
        missing, requests, least = quorum.copy(), Counter[str](), list[Pod]()
        for pod in reversed(pods):
            if missing.wants(pod):
                missing.add(pod)
                least.append(pod)
                for name, amount in pod.requests.items():
                    requests[name] += amount
        return cls(pods, quorum, Workload(pods[0], requests, gang, members=least), profile)

    @cached_property
    def shapes(self) -> dict[Pod, Hashable]:
        return {pod: shape_of(pod, self.profile) for pod in self.pods}


async def fill(
    plan: Plan,
    wanted: PodsToPlace,
    placement: Placement | None,
    make_room: MakeRoom | None = None,
    order: Sequence[Pod] = (),
) -> Setback | None:
    """After a setback the plan is as it was. If members differ, the refused get a go in front."""
    start, order = plan.checkpoint(), order or wanted.pods
    if confined := _confined_by(placement):
        # Those that may go anywhere come last, so that they take no room from the others.
        order = sorted(order, key=lambda pod: pod not in confined)
    best: Setback | None = None
    for _ in range(2):
        filling = _Filling(plan, wanted, placement, make_room)
        setback = await filling.in_order(order)
        if setback is None:
            return None
        await plan.roll_back(start)
        if best:
            best.also_blame(setback)
            setback.also_blame(best)
        best = setback if best is None or setback.placed > best.placed else best
        earlier, order = order, sorted(order, key=lambda pod: pod not in filling.refused)
        if list(map(_rough_shape, earlier)) == list(map(_rough_shape, order)):
            break
    return best


class _Filling:
    def __init__(
        self,
        plan: Plan,
        wanted: PodsToPlace,
        placement: Placement | None,
        make_room: MakeRoom | None,
    ) -> None:
        self._plan = plan
        self._wanted = wanted
        nodes = placement.nodes if placement else None
        self._within = None if nodes is None or nodes is nodes.all else nodes
        self._confined = _confined_by(placement)
        self._make_room = make_room
        self._quorum = wanted.quorum.copy()
        self._blame = Setback("")
        self._everywhere: set[Obstacle] = set()
        """Those that PreFilter has put in the way, whatever the nodes."""
        self.refused: dict[Pod, Obstacle] = {}

    async def in_order(self, pods: Sequence[Pod]) -> Setback | None:
        quorum, needed = self._quorum, self._quorum.missing
        while pods:
            missing = quorum.missing
            await self._try_each(pods)
            if not quorum.missing:
                return None
            # A member may have failed only because one that it wants beside it came later.
            pods = [pod for pod in self.refused if quorum.missing < missing and needs_company(pod)]
        obstacles = Counter(why for pod, why in self.refused.items() if quorum.wants(pod))
        setback = Setback.of_members(
            needed - quorum.missing, needed, obstacles, self._wanted.quorum.present
        )
        setback.rejectors, setback.is_transient = self._blame.rejectors, self._blame.is_transient
        hopeless = sum(obstacles[why] for why in self._everywhere)
        if len(self._wanted.pods) - hopeless >= needed:
            nodes, placed = self._plan.profile.cache.nodes, self._plan.nodes
            assumed = self._plan.profile.cache.pods(pod.uid for pod in placed)
            setback.fitted = dict(zip(placed, nodes.positions(assumed).tolist(), strict=True))
        return setback

    async def _try_each(self, pods: Sequence[Pod]) -> None:
        """A member is not tried if one just like it has been refused."""
        spare = len(self._wanted.pods) - self._wanted.quorum.missing
        by_shape: dict[Hashable, Obstacle] = {}
        by_rough_shape: dict[Hashable, Obstacle] = {}
        for pod in filter(self._quorum.wants, pods):
            known = by_shape.get(self._wanted.shapes[pod]) if by_shape else None
            # Once the gang has failed, a rough likeness will do: only its message is at stake.
            if by_rough_shape and len(self.refused) > spare:
                known = known or by_rough_shape.get(_rough_shape(pod))
            if obstacle := known or await self._try(pod):
                self.refused[pod] = obstacle
                by_shape[self._wanted.shapes[pod]] = by_rough_shape[_rough_shape(pod)] = obstacle
            else:
                self.refused.pop(pod, None)
                self._quorum.add(pod)

    async def _try(self, pod: Pod) -> Obstacle | None:
        plan, workload = self._plan, self._wanted.workload
        within = self._within if not self._confined or pod in self._confined else None
        if promised := self._wanted.promised.get(pod):
            nodes = plan.profile.cache.nodes if within is None else within
            there = nodes.subset(nodes.named([promised]))
            if len(there) and isinstance(await plan.place(pod, there, workload), Attempt):
                return None
        result = await plan.place(pod, within, workload)
        if isinstance(result, Attempt):
            return None
        obstacle, rejectors = Obstacle.of(result), result.rejectors
        if self._make_room and not result.by_reserve and await self._make_room(pod, result):
            return None
        early = result.verdicts.pre_filter_status
        if early and early.code is Code.UNSCHEDULABLE_AND_UNRESOLVABLE:
            self._everywhere.add(obstacle)
        self._blame.blame(pod, rejectors)
        self._blame.is_transient |= result.by_reserve is not None
        return obstacle


def _confined_by(placement: Placement | None) -> frozenset[Pod]:
    """The members that must go there. Empty if all must."""
    return frozenset((placement and placement.members) or ())


def needs_company(pod: Pod) -> bool:
    """Whether another member's placement could open a node to it."""
    return bool(pod.spec.affinity.pod_affinity.required or pod.spec.topology_spread_constraints)


def shape_of(pod: Pod, profile: Profile) -> Hashable:
    """Equal for replicas, unless each has claims of its own or a filter may read its number."""
    spec, ignored = pod.spec, _ORDINALS if profile.has_only_built_in_filters else ()
    if spec.resource_claims or any(volume.ephemeral for volume in spec.volumes):
        return pod.uid
    claims = [each.persistent_volume_claim for each in spec.volumes if each.persistent_volume_claim]
    marks = [
        each
        for each in (*pod.labels.items(), *pod.annotations.items())
        if not each[0].endswith(ignored)
    ]
    return msgspec.json.encode((msgspec.structs.replace(spec, volumes=()), claims, marks))


def _rough_shape(pod: Pod) -> Hashable:
    spec = pod.spec
    return msgspec.json.encode((pod.requests, spec.node_selector, spec.affinity, spec.tolerations))
