"""Who may be evicted for a workload, and who must go with them.

A victim is a lone pod, a spare member of a gang, or a whole gang. A gang's `disruption` may say
that it has no spare member, or that each member may go alone.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pyscheduler.cache import Cache
from pyscheduler.engine.plan.evictor import Evictor
from pyscheduler.engine.profile.hooks import Hook
from pyscheduler.engine.profile.policies import Guard
from pyscheduler.engine.profile.profile import VictimPolicy
from pyscheduler.engine.state.gangs import Gangs, is_unread
from pyscheduler.engine.state.members import Members, Quorum, role_of
from pyscheduler.framework import (
    Disruption,
    Floats,
    Gang,
    Guarantees,
    Ints,
    Mask,
    Nodes,
    Pod,
    Pods,
    Workload,
)

MAY_PREEMPT = "PreemptLowerPriority"
_ALONE, _SPARE, _MISSED, _NEEDED = range(4)
"""A member is missed if its gang is short without it, and needed if the others then go too."""


class _RunningGang(NamedTuple):
    gang: Gang
    members: Members
    staying: list[Pod]
    gone: list[Pod]
    """Those that are being evicted, or that the plan has removed."""

    unbound: list[Pod]
    """Their Bindings may yet fail, so they make no bound member spare."""

    def breaks_without(self, victims: Collection[Pod]) -> bool:
        """Whether the other members must go with these."""
        if self.gang.disruption is Disruption.SPARE_FIRST:
            return self.is_short_without(victims)
        return self.gang.disruption is Disruption.ALL

    def tie(self) -> int:
        """How much a member's loss would matter. Among whole gangs, the larger counts for more."""
        if self.gang.disruption is Disruption.ALL:
            return _NEEDED + len(self.staying)
        if not all(self.is_short_without([each]) for each in _one_of_each_role(self)):
            return _SPARE
        return _MISSED if self.gang.disruption is Disruption.SINGLE else _NEEDED

    def is_short_without(self, victims: Collection[Pod]) -> bool:
        is_any_bound = not {pod.uid for pod in self.unbound}.issuperset(v.uid for v in victims)
        absent = *self.gone, *victims, *(self.unbound if is_any_bound else ())
        return self.members.quorum(self.gang, without=absent).missing > 0


@dataclass
class Victims:
    workload: Workload
    policy: VictimPolicy
    guards: Sequence[Guard]
    vetoes: Sequence[Hook[bool]]
    cache: Cache
    gangs: Gangs
    evictor: Evictor
    note: str = ""
    """For users: why one of the pods that the policy allows is of no use."""
    _running: dict[Members, _RunningGang | None] = field(default_factory=dict)
    _unbreakable: set[Members] = field(default_factory=set)

    @property
    def as_upstream(self) -> bool:
        """With no gang or guarantee about, victims are chosen exactly as kube-scheduler would."""
        return not (self.gangs or self.guards)

    @property
    def plugins(self) -> list[str]:
        """Those whose events may change who can be evicted."""
        return [self.policy.plugin, *(guard.plugin for guard in self.guards)]

    def evictable(self, nodes: Nodes, *, together: bool = False) -> Pods:
        """The most that may go from each node, if it alone lost pods, or from all `together`."""
        pods = nodes.pods()
        pods = pods.subset(self._allowed(pods))
        if self.gangs:
            pods = self._without_unbreakable(pods)
        for guard in self.guards:
            protection = self._ask(guard, pods)
            if isinstance(protection, Guarantees):
                groups = np.zeros(len(pods), np.int64) if together else nodes.positions(pods)
                protection = ~self._within_surplus(protection, pods, groups)
            pods = pods if protection is None else pods.subset(~protection | pods.leaving)
        return pods

    def are_vetoed(self, pods: Sequence[Pod]) -> bool:
        """Whether a guard refuses them together, on top of the plan's victims so far."""
        return not all(hook.ask(self.workload, pods) for hook in self.vetoes)

    def rounds(self) -> Iterator[int]:
        """Yields each round that the policy does not skip. The last always runs."""
        last = self.policy.rules.rounds - 1
        try:
            for number in range(last + 1):
                self.workload.round = number
                self._unbreakable.clear()
                no_pods = self.cache.pods(())
                if number == last or self.policy.evictable.ask(self.workload, no_pods) is not None:
                    yield number
        finally:
            self.workload.round = 0

    def by_importance(self, pods: Pods, groups: Ints) -> Ints:
        """An order in which each group's pods come together, the most important first."""
        if self.as_upstream:
            return np.lexsort((pods.leaving, pods.start_time, -pods.priority, groups))
        ties = self._ties(pods)
        started = self._start_times(pods, of_gang=ties > _NEEDED)
        return np.lexsort((started, -ties, -pods.priority, pods.leaving, groups))

    def weights(self, pods: Pods) -> Ints:
        """Roughly what each eviction costs. A whole gang is dearer than any number of lone pods."""
        weights = (~pods.leaving).astype(np.int64)
        is_needed = self._ties(pods) >= _MISSED
        sizes = [len(self.gangs.by_member[pod.uid].placed) for pod in pods.subset(is_needed)]
        weights[is_needed] *= np.array(sizes, np.int64) * len(pods)
        return weights

    def broken_by(self, victims: Iterable[Pod]) -> list[list[Pod]] | None:
        """The gangs that must go whole with these victims. None if one of them may not.

        A gang includes the spare members that the plan has evicted already.
        """
        broken = []
        for members, lost in self._by_gang(victims).items():
            if (running := self._running_gang(members)) and running.breaks_without(lost):
                if members in self._unbreakable:
                    return None
                removed = (pod for pod in running.gone if not self.cache.entry(pod.uid))
                broken.append(
                    [*running.staying, *(p for p in removed if p.uid not in members.former)]
                )
        return broken

    def count_left_short(self, victims: Iterable[Pod]) -> int:
        """The gangs that these victims take below their minimum, and that stay even so."""
        return sum(
            running.is_short_without(lost) and not running.is_short_without(())
            for members, lost in self._by_gang(victims).items()
            if (running := self._running_gang(members))
            and running.gang.disruption is Disruption.SINGLE
        )

    def violations(self, pods: Iterable[Pod], leaving: Sequence[Pod] = ()) -> int:
        """How many of these victims a disruption budget does not cover."""
        together = self.cache.pods(pod.uid for pod in pods)
        as_one = np.zeros(len(together), np.int64)
        return int(self.policy.budgets.violations(together, as_one, leaving).sum())

    def within_budgets(self, pods: Pods) -> Mask:
        """Those that could go if no other node lost a pod."""
        return ~self.policy.budgets.violations(pods, self.cache.nodes.positions(pods))

    def _allowed(self, pods: Pods) -> Mask:
        allowed = self.policy.evictable.ask(self.workload, pods)
        if allowed is None:
            return np.zeros(len(pods), bool)
        self.policy.evictable.check_length(len(pods), allowed)
        overdue, refused = self.cache.pod_table.overdue, self.evictor.refused
        if overdue or refused:
            useless = allowed & np.isin(pods.slots, self.cache.pods((*overdue, *refused)).slots)
            if not self.note and (pod := next(iter(pods.subset(useless)), None)):
                why = refused.get(pod.uid, "it has outstayed its grace period")
                self.note = f"Pod {pod.key} is passed over as a victim, since {why}."
            allowed = allowed & ~useless
        if own := self.gangs.by_member.get(self.workload.pod.uid):
            is_sibling = [
                self.gangs.by_member.get(p.uid) is own and p.uid not in own.former for p in pods
            ]
            allowed = allowed & ~np.array(is_sibling, bool)
        return allowed

    def _ask(self, guard: Guard, pods: Pods) -> Mask | Guarantees | None:
        answer = guard.ask(self.workload, pods) if len(pods) else None
        if isinstance(answer, Guarantees):
            guard.check_length(len(pods), answer.owners, *answer.surplus.values())
        elif answer is not None:
            guard.check_length(len(pods), answer)
        return answer

    def _within_surplus(self, guarantees: Guarantees, pods: Pods, groups: Ints) -> Mask:
        """In each group, each owner's least important pods, until it is down to its guarantee."""
        owners = guarantees.owners
        groups = groups * (int(owners.max()) + 2) + owners + 1
        order = self.by_importance(pods, -groups)[::-1]
        first = np.searchsorted(groups[order], groups[order])
        within: Mask = owners < 0
        for resource, surplus in guarantees.surplus.items():
            amounts = (pods.requests(resource) * ~pods.leaving)[order]
            before = np.cumsum(amounts) - amounts
            within[order] |= (amounts > 0) & (before - before[first] < surplus[order])
        return within

    # Gangs.

    def _by_gang(self, victims: Iterable[Pod]) -> dict[Members, list[Pod]]:
        hit: dict[Members, list[Pod]] = {}
        for victim in victims if self.gangs else ():
            members = self.gangs.by_member.get(victim.uid)
            if members and self._is_staying(victim) and victim.uid not in members.former:
                hit.setdefault(members, []).append(victim)
        return hit

    def _start_times(self, pods: Pods, of_gang: Mask) -> Floats:
        """For those pods, when the first member of their gang started."""
        if not of_gang.any():
            return pods.start_time
        gang_of = [self.gangs.by_member[pod.uid] for pod in pods.subset(of_gang)]
        first = {each: self.cache.pods(each.placed).start_time.min() for each in set(gang_of)}
        times = pods.start_time.copy()
        times[of_gang] = [first[members] for members in gang_of]
        return times

    def _without_unbreakable(self, pods: Pods) -> Pods:
        """A gang may be broken only if each of its members may be evicted."""
        self._running.clear()  # the plan may have changed since
        gang_of = [self.gangs.by_member.get(pod.uid) for pod in pods]
        touched = filter(None, map(self._running_gang, filter(None, dict.fromkeys(gang_of))))
        everyone = self.cache.pods(pod.uid for running in touched for pod in running.staying)
        if not len(everyone):
            return pods
        allowed = self._allowed(everyone)
        for guard in self.guards:
            if isinstance(protected := self._ask(guard, everyone), np.ndarray):
                allowed = allowed & ~protected
        self._unbreakable |= {self.gangs.by_member[pod.uid] for pod in everyone.subset(~allowed)}
        must_stay = self._unbreakable | self._vetoed_gangs(gang_of)
        of_those = np.array([members in must_stay for members in gang_of], bool)
        return pods.subset(~(of_those & (self._ties(pods) >= _NEEDED)) | pods.leaving)

    def _vetoed_gangs(self, gangs: Iterable[Members | None]) -> set[Members]:
        """Or each node's search could settle on one of their members, and find no other victim."""
        distinct = filter(None, set(gangs)) if self.vetoes else ()
        running = filter(None, map(self._running_gang, distinct))
        return {each.members for each in running if self.are_vetoed(each.staying)}

    def _ties(self, pods: Pods) -> Ints:
        """How much each pod's loss would matter to a gang."""
        ties: dict[Members | None, int] = {None: _ALONE}
        gang_of = [self.gangs.by_member.get(pod.uid) for pod in pods]
        for members in filter(None, set(gang_of)):
            running = self._running_gang(members)
            ties[members] = running.tie() if running else _ALONE
        return np.array([ties[members] for members in gang_of], np.int64)

    def _running_gang(self, members: Members) -> _RunningGang | None:
        """None if its pods are as good as lone ones."""
        if members not in self._running:
            staying, gone = list[Pod](), list[Pod]()
            for uid, pod in members.placed.items():
                entry = self.cache.entry(uid)
                is_staying = entry and self._is_staying(pod) and uid not in members.former
                (staying if is_staying else gone).append(entry.pod if entry else pod)
            gang = self.gangs.read(staying[0]) if len(staying) > 1 else None
            if gang and is_unread(gang):  # it may need them all
                gang = replace(gang, min_members=len(staying))
            is_gang = gang and (Quorum(gang).minimum > 1 or gang.disruption is Disruption.ALL)
            unbound = [pod for pod in staying if pod.uid in self.cache.assumed]
            self._running[members] = (
                _RunningGang(gang, members, staying, gone, unbound) if gang and is_gang else None
            )
        return self._running[members]

    def _is_staying(self, pod: Pod) -> bool:
        return pod.uid not in self.evictor.under_way


def _one_of_each_role(running: _RunningGang) -> Iterable[Pod]:
    if not running.gang.min_roles:
        return (running.unbound or running.staying)[:1]
    return {
        role_of(running.gang, pod): pod for pod in (*running.staying, *running.unbound)
    }.values()
