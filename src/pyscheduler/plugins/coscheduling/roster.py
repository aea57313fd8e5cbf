"""Each gang's members, and what the plugin remembers of the gang between cycles."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from pyscheduler.framework import PODS, Handle, Pod, PodSet
from pyscheduler.plugins.coscheduling.groups import GroupRef, group_of


@dataclass(frozen=True)
class Stall:
    """Why a gang waits. Its other members are told the same, without another rehearsal."""

    message: str
    rejectors: frozenset[str] = frozenset()
    fresh_until: float = 0.0
    lacking: tuple[str, ...] = ()
    """The resources of `minResources` that the cluster is short of."""


@dataclass(eq=False)
class Squad:
    """The pods that name one group. Terminating ones are not among them."""

    pending: dict[str, Pod] = field(default_factory=dict)
    bound: set[str] = field(default_factory=set)
    released: set[str] = field(default_factory=set)
    """The pending members that are past Permit, and on their way to being bound."""
    former: set[str] = field(default_factory=set)
    """Those that were placed for an earlier PodGroup of this name, and so count for nothing."""
    stall: Stall | None = None
    stalled_since: float | None = None
    failed_binds: Counter[str] = field(default_factory=Counter)
    retries_due: set[float] = field(default_factory=set)

    @property
    def placed(self) -> int:
        return len(self.bound) + len(self.released) - len(self.former)

    def outlive_group(self) -> None:
        self.former = self.bound | self.released

    def drop_placement(self, uid: str) -> None:
        for placed in (self.bound, self.released, self.former):
            placed.discard(uid)

    def doubt_stall(self) -> None:
        """Have the next member that is tried rehearse the gang again."""
        self.stall = self.stall and replace(self.stall, fresh_until=0.0)


class Roster:
    def __init__(self, handle: Handle, on_departure: Callable[[Pod], None]) -> None:
        self._handle = handle
        self._on_departure = on_departure
        self.squads: dict[GroupRef, Squad] = {}
        self._in_cache = handle.index_pods(lambda pod: filter(None, [group_of(pod)]))
        handle.watch(PODS, self._pod_changed)

    def in_cache(self, ref: GroupRef) -> PodSet:
        return self._in_cache[ref]

    def schedulable(self, squad: Squad) -> list[Pod]:
        """The pending members that are ours to place, and that nothing gates."""
        return [
            pod
            for uid, pod in squad.pending.items()
            if uid not in squad.released
            and pod.spec.scheduler_name == self._handle.profile_name
            and not self._handle.is_gated(pod)
        ]

    def retry_after(self, squad: Squad, delay: float) -> None:
        """Have one member tried then, which tries the gang. An earlier retry stands for it."""
        due = self._handle.clock.monotonic() + delay
        if not any(other <= due for other in squad.retries_due):
            squad.retries_due.add(due)
            self._handle.spawn(self._retry(squad, delay, due))

    async def _retry(self, squad: Squad, delay: float, due: float) -> None:
        await asyncio.sleep(delay)

        def retry() -> None:
            squad.retries_due.discard(due)
            squad.doubt_stall()
            self._handle.activate(self.schedulable(squad)[:1])

        self._handle.submit(retry)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        before, after = _membership(old), _membership(new)
        if old and before and before != after:
            self._leave(before, old)
        if new and after:
            self._note(after, new)

    def _note(self, ref: GroupRef, pod: Pod) -> None:
        squad = self.squads.get(ref) or self.squads.setdefault(ref, Squad())
        if not pod.spec.node_name:
            squad.pending[pod.uid] = pod
            if pod.uid in squad.bound:  # only a restored etcd unbinds a pod
                squad.drop_placement(pod.uid)
        elif pod.uid not in squad.bound:
            squad.bound.add(pod.uid)
            self._stop_pending(squad, pod)

    def _leave(self, ref: GroupRef, pod: Pod) -> None:
        squad = self.squads[ref]
        squad.drop_placement(pod.uid)
        self._stop_pending(squad, pod)
        if not (squad.pending or squad.bound):
            del self.squads[ref]

    def _stop_pending(self, squad: Squad, pod: Pod) -> None:
        squad.pending.pop(pod.uid, None)
        squad.released.discard(pod.uid)
        del squad.failed_binds[pod.uid]
        self._on_departure(pod)
        if squad.stall and squad.pending:
            # The gang's size has changed, and no event says so.
            fresh_for = squad.stall.fresh_until - self._handle.clock.monotonic()
            self.retry_after(squad, max(fresh_for, 0.1))


def _membership(pod: Pod | None) -> GroupRef | None:
    return group_of(pod) if pod and not pod.terminating else None
