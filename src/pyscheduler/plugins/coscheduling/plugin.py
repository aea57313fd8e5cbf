"""Gangs are placed all at once or not at all.

The first member to be tried rehearses the whole gang in a what-if. If it fits, the other members
are scheduled next, each on its rehearsed node, and Permit releases them together. So only one gang
at a time holds nodes without being complete, and only for as long as its own cycles take.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

import msgspec

from pyscheduler.framework import (
    OWN_POD,
    PODS,
    Action,
    ClusterEvent,
    CycleState,
    Plugin,
    PluginArgs,
    Pod,
    PostFilterResult,
    PreFilterResult,
    QueuedPod,
    Sieve,
    Status,
    Verdicts,
)
from pyscheduler.plugins.coscheduling.groups import (
    POD_GROUPS,
    Gang,
    GroupRef,
    Groups,
    differs,
    group_of,
)
from pyscheduler.plugins.coscheduling.rehearsal import Outcome, Rehearsal
from pyscheduler.plugins.coscheduling.roster import Roster, Squad, Stall
from pyscheduler.plugins.node_resources import NodeResourcesFit, room
from pyscheduler.plugins.preemption import NO_PREEMPTION, DefaultPreemption

_Seconds = Annotated[int, msgspec.Meta(ge=0)]

# A stalled gang is rehearsed at most this often, however many events wake its members.
_MIN_REHEARSAL_GAP = 0.5
_REHEARSAL_GAP_PER_MEMBER = 0.02
_RETRY_DELAY = 1.0
_IMMEDIATE_BIND_RETRIES = 3
# Its events include each deletion that makes room for a member, and each new node that has room.
_ROOM = frozenset(["NodeResourcesFit"])


@dataclass
class _Plan:
    ref: GroupRef
    squad: Squad
    gang: Gang
    nodes: dict[str, str]
    """By UID."""
    reached_permit: set[str] = field(default_factory=set)


class Coscheduling(Plugin):
    """Schedules the pods of a PodGroup together, once at least `minMember` of them fit."""

    class Args(PluginArgs):
        permit_waiting_time_seconds: _Seconds = 60
        pod_group_backoff_seconds: _Seconds = 0
        reserve_after_seconds: _Seconds = 60
        # These two tune a Permit barrier's guesses, which a rehearsal has no need of.
        pod_group_reject_percentage: Annotated[int, msgspec.Meta(ge=0, le=100)] = 10
        denied_pg_expiration_time_seconds: _Seconds = msgspec.field(
            default=0, name="deniedPGExpirationTimeSeconds"
        )

    args: Args
    idle_points = ("filter", "postBind")
    handles_pod_groups = True

    def __init__(self) -> None:
        self._plan: _Plan | None = None
        self._roster = Roster(self.handle, self._member_left)
        self._groups = Groups(self.handle, self._group_changed)

    def events(self) -> list[ClusterEvent]:
        freed = Action.DELETE | Action.UPDATE_POD_SCALE_DOWN
        by_member = Sieve(lambda pod: (group_of(pod), room.size(pod)))
        return [
            ClusterEvent(OWN_POD, Action.UPDATE),
            ClusterEvent(PODS, freed, self._may_help_the_gang, sieve=by_member),
            *(
                ClusterEvent(
                    resource, Action.ALL, lambda _, old, new: differs(old, new), _group_key
                )
                for resource in POD_GROUPS
            ),
        ]

    def _may_help_the_gang(self, pod: Pod, old: Pod, new: Pod | None) -> bool:
        """NodeResourcesFit's hint is about one pod, and several members may want one node."""
        ref = group_of(pod)
        squad = self._roster.squads.get(ref) if ref else None
        if not (squad and squad.stall and squad.stall.rejectors >= _ROOM):
            return False
        if any(room.held(old, name) > room.held(new, name) for name in squad.stall.lacking):
            return True
        node = self.handle.node(old.spec.node_name)
        return (
            node is not None
            and all(
                amount <= node.allocatable(name)
                for fit in self.handle.plugins_at("filter")
                if isinstance(fit, NodeResourcesFit)
                for name, amount in fit.requests(pod)
            )
            and any(other.priority < pod.priority for other in node.pods)
        )

    def sort_key(self, queued: QueuedPod) -> tuple[int, float, float]:
        """By priority, and then the oldest gang or lone pod first."""
        ref = group_of(queued.pod)
        gang = self._groups.get(ref) if ref else None
        created = gang.created if gang else queued.pod.metadata.creation_timestamp
        return -queued.pod.priority, created.timestamp() if created else 0.0, queued.timestamp

    # Deciding

    async def pre_filter(self, state: CycleState, pod: Pod) -> PreFilterResult | Status:
        if self.handle.in_what_if:
            return Status.skip()
        state[self] = None
        if self._plan and pod.uid not in self._plan.nodes:
            self._abort("a member was held up")
        ref = group_of(pod)
        if ref is None:
            return Status.skip()
        if self._plan is None:
            gang, squad = self._groups.get(ref), self._roster.squads[ref]
            if gang is None:
                return self._refuse(pod, f'PodGroup "{ref.key}" of {ref.api_group} not found')
            if gang.unsupported:
                return self._refuse(pod, f"a PodGroup's {gang.unsupported} is not supported")
            if squad.placed >= gang.min_member or (gang.min_member <= 1 and not gang.min_resources):
                return Status.skip()
            state[self] = stall = await self._plan_or_stall(pod, ref, gang, squad)
            if stall:
                return Status.unresolvable(f'gang "{gang.name}" waits: {stall.message}')
        assert self._plan is not None
        state[NO_PREEMPTION] = True
        return PreFilterResult({self._plan.nodes[pod.uid]})

    def post_filter(
        self, state: CycleState, pod: Pod, verdicts: Verdicts
    ) -> PostFilterResult | Status:
        if stall := state.get(self):
            return PostFilterResult(None, Status.unschedulable(), stall.rejectors)
        self._member_left(pod)
        return Status.unschedulable()

    def _refuse(self, pod: Pod, reason: str) -> Status:
        self.handle.nominate(pod, "")
        return Status.unresolvable(reason)

    async def _plan_or_stall(
        self, pod: Pod, ref: GroupRef, gang: Gang, squad: Squad
    ) -> Stall | None:
        now = self.handle.clock.monotonic()
        if squad.stall and now < squad.stall.fresh_until:
            # What woke this member may have come after the rehearsal.
            self._roster.retry_after(squad, squad.stall.fresh_until - now)
            return squad.stall
        too_few = Stall(f"it has fewer than {gang.min_member} members to schedule")
        if squad.stall == too_few and len(squad.pending) + len(squad.bound) < gang.min_member:
            return too_few
        preemptors = [
            p for p in self.handle.plugins_at("postFilter") if isinstance(p, DefaultPreemption)
        ]
        making_room = any(
            preemptor.is_making_room(member)
            for member in squad.pending.values()
            for preemptor in preemptors
        )
        members = sorted(self._roster.schedulable(squad), key=lambda each: each.uid != pod.uid)
        needed = gang.min_member - squad.placed
        if holders := {m.uid for m in self._roster.in_cache(ref)} & {m.uid for m in members}:
            self._let_go(holders, gang, "it starts again")  # a reload may have lost their plan
            self._roster.retry_after(squad, _RETRY_DELAY)
            return Stall("its last attempt is being undone")

        rehearsal = Rehearsal(
            self.handle, gang, partial(self._roster.in_cache, ref), members, needed
        )
        outcome = await rehearsal.as_things_are() if len(members) >= needed else None
        if outcome and outcome.fits:
            return self._adopt(pod, _Plan(ref, squad, gang, {}), outcome)
        if making_room:
            return self._stall(squad, "preempted pods are leaving", _ROOM)
        if outcome is None:
            self._nominate(squad, {})
            squad.stalled_since = None
            squad.stall = too_few
            return too_few
        return await self._make_room(rehearsal, squad, outcome, preemptors)

    async def _make_room(
        self,
        rehearsal: Rehearsal,
        squad: Squad,
        failed: Outcome,
        preemptors: list[DefaultPreemption],
    ) -> Stall:
        message = failed.describe(squad.placed, rehearsal.gang.min_member)
        rejectors = frozenset(failed.rejectors) | (_ROOM if failed.lacking else frozenset())
        lacking = tuple(failed.lacking)
        if failed.had_error:
            self._roster.retry_after(squad, 10 * _RETRY_DELAY)
        if preemptors:
            outcome = await rehearsal.with_preemption(preemptors)
            rejectors |= outcome.rejectors
            lacking += tuple(outcome.lacking)
            if outcome.fits:
                for preemptor, member, candidate in outcome.evictions:
                    preemptor.evict(member, candidate)
                self._nominate(squad, outcome.nodes)
                return self._stall(squad, "preempted pods are leaving", rejectors | _ROOM)

        kept: dict[Pod, str] = {}
        if self._is_starving(squad):
            outcome = await rehearsal.without_latecomers()
            if outcome.fits:
                kept = outcome.nodes
                message += "; nodes are kept for it"
        self._nominate(squad, kept)
        return self._stall(squad, message, rejectors | (_ROOM if kept else frozenset()), lacking)

    def _is_starving(self, squad: Squad) -> bool:
        now = self.handle.clock.monotonic()
        if squad.stalled_since is None:
            squad.stalled_since = now
        patience = squad.stalled_since + self.args.reserve_after_seconds - now
        if patience > 0 and not any(map(self.handle.nominated_node, squad.pending.values())):
            self._roster.retry_after(squad, patience)
            return False
        return True

    def _stall(
        self, squad: Squad, message: str, rejectors: frozenset[str], lacking: tuple[str, ...] = ()
    ) -> Stall:
        gap = max(
            _MIN_REHEARSAL_GAP,
            _REHEARSAL_GAP_PER_MEMBER * len(squad.pending),
            self.args.pod_group_backoff_seconds,
        )
        before = squad.stall
        squad.stall = Stall(message, rejectors, self.handle.clock.monotonic() + gap, lacking)
        if before and (before.message, before.rejectors) != (message, rejectors):
            # So that each member says, and waits for, the same.
            self.handle.activate(squad.pending.values())
        return squad.stall

    def _nominate(self, squad: Squad, nodes: dict[Pod, str]) -> None:
        for member in squad.pending.values():
            self.handle.nominate(member, nodes.get(member, ""))

    def _adopt(self, pod: Pod, plan: _Plan, outcome: Outcome) -> Stall | None:
        squad, order = plan.squad, list(outcome.nodes)
        plan.nodes = {member.uid: node for member, node in outcome.nodes.items()}
        self._plan, squad.stall = plan, None
        # Its cycle would see its siblings' nominations, which the rehearsal left out.
        goes_now = order[0].uid == pod.uid and not any(map(self.handle.nominated_node, order[1:]))
        self._nominate(squad, {})
        self.handle.activate(order[1:] if goes_now else order, first=True)
        return None if goes_now else Stall("it fits, and its members take their turns")

    # Carrying out the plan

    def permit(self, state: CycleState, pod: Pod, node_name: str) -> Status | None:
        if self not in state and group_of(pod):
            return Status.error("Coscheduling must be enabled at preFilter too")
        plan = self._plan
        if plan is None or pod.uid not in plan.nodes:
            return None
        plan.reached_permit.add(pod.uid)
        if len(plan.nodes) == 1:
            self._complete(plan)
            return None
        if len(plan.reached_permit) == len(plan.nodes):
            # Only after this cycle, since a later Permit plugin may yet refuse the pod.
            self.handle.submit(partial(self._release, plan))
        return Status.wait(plan.gang.timeout or self.args.permit_waiting_time_seconds or 60)

    def _release(self, plan: _Plan) -> None:
        if self._plan is not plan:
            return
        members = [self.handle.waiting_pods.get(uid) for uid in plan.nodes]
        if not all(member and self.name in member.pending_plugins for member in members):
            self._abort("a member was rejected")
            return
        for member in filter(None, members):
            member.allow(self.name)
        self._complete(plan)

    def _complete(self, plan: _Plan) -> None:
        self._plan, plan.squad.stalled_since = None, None
        plan.squad.released |= plan.reached_permit
        self.handle.activate(self._roster.schedulable(plan.squad))  # those beyond minMember

    def unreserve(self, state: CycleState, pod: Pod, node_name: str) -> None:
        self._member_left(pod)
        ref = group_of(pod)
        squad = self._roster.squads.get(ref) if ref else None
        if squad and pod.uid in squad.released:
            # Its siblings are being bound, so no other pod may take its room meanwhile.
            squad.drop_placement(pod.uid)
            squad.failed_binds[pod.uid] += 1
            if squad.failed_binds[pod.uid] <= _IMMEDIATE_BIND_RETRIES:
                self.handle.activate([pod], first=True)
            else:
                self._roster.retry_after(squad, 10 * _RETRY_DELAY)

    def _member_left(self, pod: Pod) -> None:
        if self._plan and pod.uid in self._plan.nodes:
            self._abort(f"{pod.name} could not take its place")

    def _group_changed(self, ref: GroupRef, deleted: bool) -> None:
        if self._plan and self._plan.ref == ref:
            self._abort("its PodGroup changed")
        if squad := self._roster.squads.get(ref):
            squad.doubt_stall()
            squad.stalled_since = None
            if deleted:
                squad.outlive_group()

    def _abort(self, reason: str) -> None:
        plan, self._plan = self._plan, None
        assert plan is not None
        self._let_go(plan.reached_permit, plan.gang, reason)
        delay = max(_RETRY_DELAY, self.args.pod_group_backoff_seconds)
        plan.squad.stall = Stall(reason, fresh_until=self.handle.clock.monotonic() + delay)
        self._roster.retry_after(plan.squad, delay)

    def _let_go(self, uids: set[str], gang: Gang, reason: str) -> None:
        for waiting in filter(None, map(self.handle.waiting_pods.get, uids)):
            if self.name in waiting.pending_plugins:
                waiting.reject(self.name, f'gang "{gang.name}" lets go, as {reason}')


def _group_key(pod: Pod) -> list[str]:
    return [ref.key] if (ref := group_of(pod)) else []
