"""The one door through which the `defragment` command tries moves. They are never made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pyscheduler.engine.actions.fill import PodsToPlace, fill
from pyscheduler.engine.actions.limits import may_not_start
from pyscheduler.engine.actions.move_estimate import adds_up, total_needs
from pyscheduler.engine.actions.move_search import MoveSearch
from pyscheduler.engine.plan.min_resources import MinResources
from pyscheduler.engine.plan.movable import Movable
from pyscheduler.engine.plan.plan import Plan
from pyscheduler.engine.plan.relocation import NOWHERE, Choose, relocate
from pyscheduler.engine.plan.sizes import largest_first
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.engine.state.gangs import Gangs
from pyscheduler.engine.state.members import Quorum
from pyscheduler.engine.state.moves import Move
from pyscheduler.framework import Gang, Mask, Nodes, Pod, Workload

_PATIENCE = 32


def waiting_job(pods: Sequence[Pod], profile: Profile, gangs: Gangs) -> PodsToPlace:
    """The gang of the first of them, or if that has none, all of them together."""
    gang, members = gangs.read(pods[0]), gangs.by_member.get(pods[0].uid)
    if gang and members and profile.places_gangs and gangs.short_gang_of(pods[0]):
        pending = [gangs.ranked(pod) for pod in members.pending.values()]
        return PodsToPlace.of_gang(gang, pending, members.quorum(gang), profile)
    if len(pods) == 1:
        return PodsToPlace.alone(Workload.of(pods[0]), profile)
    together = Gang("together", pods[0].name, len(pods))
    return PodsToPlace.of_gang(together, pods, Quorum(together), profile)


@dataclass
class MoveTrial:
    """The cluster shows its moves until it ends. Its methods raise `PluginError`."""

    _plan: Plan
    _movable: Movable
    _job: PodsToPlace | None
    _min_resources: MinResources
    stuck: dict[Pod, str] = field(default_factory=dict)
    """Pods that were in the way, with why they stay."""
    _moves: dict[str, Move] = field(default_factory=dict)
    """By the UID of the stand-in, in the order in which they were placed."""

    @property
    def nodes(self) -> Nodes:
        return self._plan.profile.cache.nodes

    @property
    def moves(self) -> list[Move]:
        return list(self._moves.values())

    async def make_room(self, most: float) -> dict[Pod, str] | str:
        """Where the job's pods would then go, or else why they wait. They are not left there."""
        plan, job = self._plan, self._job
        assert job is not None
        profile, workload = plan.profile, job.workload
        if workload.gang and workload.gang.problem:
            return workload.gang.problem
        if gate := next(filter(None, map(profile.gate, job.pods)), None):
            return gate.message
        if len(job.pods) < job.quorum.missing:
            return f"only {len(job.pods)} of the {job.quorum.missing} pods that it needs exist"
        if limit := may_not_start(profile, self._min_resources, workload):
            return limit.message
        search = MoveSearch(plan, job, self._movable, most, _PATIENCE)
        if not adds_up(total_needs(job), self.nodes) or (moves := await search.run()) is None:
            await plan.roll_back()
            self.stuck = search.stuck
            setback = await fill(plan, job, None)
            await plan.roll_back()
            return setback.message if setback else "no domain of its topology has room"
        for pod in search.nodes:
            plan.remove(pod)
        self._moves = {move.pod.stand_in().uid: move for move in moves}
        return search.nodes

    async def move_all(
        self,
        pods: Sequence[Pod],
        is_open: Mask,
        choose: Choose,
        is_worth_it: Callable[[int], bool],
    ) -> bool:
        """All or none. `is_worth_it` is asked once they have left, with the moves then in all.

        A stand-in among them gets another destination, so that no pod is moved twice.
        """
        plan, start, moved = self._plan, self._plan.checkpoint(), list(self._plan.victims)
        new = [pod for pod in pods if not pod.is_stand_in]
        for pod in new:
            if objection := self._movable.objection(pod, moved):
                self.stuck[pod] = objection
                return False
            moved.append(pod)
        rerouted = [pod for pod in pods if pod.is_stand_in]
        for stand_in in rerouted:
            plan.remove(stand_in)
        plan.wants_devices = [pod.stand_in() for pod in new]
        plan.evict(new)
        originals = [*new, *(self._moves[each.uid].pod for each in rerouted)]
        moves = await self._relocate(originals, is_open, choose) if is_worth_it(len(moved)) else {}
        if not moves:
            await plan.roll_back(start)
            return False
        for stand_in in rerouted:
            del self._moves[stand_in.uid]
        self._moves |= moves
        return True

    async def _relocate(self, pods: list[Pod], is_open: Mask, choose: Choose) -> dict[str, Move]:
        """By the UID of each stand-in. It is empty unless they all have found a node."""
        moves = {}
        for pod in largest_first(pods):
            uid = pod.stand_in().uid
            if not (node_name := await relocate(self._plan, pod, is_open, choose)):
                if uid not in self._moves:  # else it keeps the destination that it had
                    self.stuck[pod] = NOWHERE
                return {}
            moves[uid] = Move(pod, node_name)
        return moves
