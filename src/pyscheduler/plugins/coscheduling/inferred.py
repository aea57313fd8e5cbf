"""Gangs with no PodGroup: keeps track of their pods and owners, and of each one's record.

Succeeded pods are not members here. They lower the minimum instead, as a Job's status does for
those that are gone or have failed for good, so that none is counted twice.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from pyscheduler.framework import (
    SUCCEEDED_PODS,
    Action,
    ClusterEvent,
    Gang,
    Handle,
    Pod,
    SucceededPod,
)
from pyscheduler.plugins.coscheduling.groups import group_of
from pyscheduler.plugins.coscheduling.membership import (
    Membership,
    followers,
    membership_of,
    size_in,
)
from pyscheduler.plugins.coscheduling.minimum import (
    GANG_SIZE,
    NoMinimum,
    Traits,
    full_size,
    largest_to_come,
    of_group_size,
    with_minimum,
)
from pyscheduler.plugins.coscheduling.owners import OWNERS, Owner
from pyscheduler.plugins.coscheduling.record import GangRecord


@dataclass(eq=False, slots=True)
class _Job:
    """The pods that make one gang. It is kept while any of them is live or succeeded."""

    newest: Membership
    """Of its newest pod that tells its run, or else of the first that was seen."""
    created: float
    newest_created: float = 0.0
    pods: int = 0
    """Live or succeeded."""
    live: Counter[Traits] = field(default_factory=Counter)
    pending: dict[str, Pod] = field(default_factory=dict)
    succeeded: Counter[Traits] = field(default_factory=Counter)
    record: GangRecord | None = None
    """Made when it is first read."""


class _Seen(NamedTuple):
    job: _Job
    traits: Traits


class InferredGangs:
    def __init__(self, handle: Handle, defaults: Gang, *, from_owners: bool) -> None:
        """`defaults` has the times that the args set."""
        self._handle, self._defaults = handle, replace(defaults, role_of=self._role_of)
        self._jobs: dict[tuple[str, str], dict[str, _Job]] = {}
        """By the owner's kind and key, and then by instance."""
        self._live: dict[str, _Seen] = {}
        self._succeeded: dict[str, _Seen] = {}
        """Both by the pod's UID."""
        self._ended_in_job_sets: dict[str, Counter[str]] = {}
        """By the gang's key and by role, as the Jobs' status has it."""
        self._owners: dict[str, Mapping[str, Owner]] = {}
        for resource in OWNERS if from_owners else ():
            on_change = partial(self._owner_changed, resource.kind)
            self._owners[resource.kind] = handle.watch(resource, on_change)
        handle.watch(SUCCEEDED_PODS, self._succeeded_changed)

    def read(self, pod: Pod) -> GangRecord | None:
        """For a pod that names no PodGroup."""
        seen = self._live.get(pod.uid)
        if seen is None or not seen.traits.is_member or pod.status.phase == "Succeeded":
            return None
        if seen.job.record is None:
            seen.job.record = self._record_of(seen.job)
        return seen.job.record

    def events(self) -> list[ClusterEvent]:
        """For members that wait alone. A gang that waits is woken by being read again."""
        return [
            ClusterEvent(resource, Action.ALL, _may_ask_for_other_nodes, _owner_key)
            for resource in OWNERS
            if resource.kind in self._owners
        ]

    # What the watches say.

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        before = self._live.pop(old.uid, None) if old else None
        changed = set()
        if old and before:
            before.job.pending.pop(old.uid, None)
        if new and (traits := self._traits_of(new)):
            job = self._join(new, traits.membership)
            self._live[new.uid] = _Seen(job, traits)
            if traits.is_pending and traits.is_member:
                job.pending[new.uid] = new
            # Only the first and the last of a kind are news, and only a new run ends a problem.
            gang = job.record.gang if job.record else None
            has_problem = gang and gang.problem and gang.uid == job.newest.run
            if traits not in job.live and not has_problem:
                changed.add(job)
            job.live[traits] += 1
        if before:
            job, traits = before
            job.live[traits] -= 1
            if not job.live[traits]:
                del job.live[traits]
                changed.add(job)
            self._leave(job)
        for job in changed:
            self._update(job, self._reread)

    def _succeeded_changed(self, old: SucceededPod | None, new: SucceededPod | None) -> None:
        traits = self._traits_of(new.pod) if new else None
        if new and traits and new.pod.uid not in self._succeeded:
            job = self._join(new.pod, traits.membership)
            self._succeeded[new.pod.uid] = _Seen(job, traits)
            job.succeeded[traits] += 1
            self._update(job, self._retry)
        elif old and not traits and (seen := self._succeeded.pop(old.pod.uid, None)):
            if seen.job.newest.kind not in ("Job", "JobSet"):  # the others make the pod again
                seen.job.succeeded -= Counter([seen.traits])
                self._update(seen.job, self._reread)
            self._leave(seen.job)

    def _owner_changed(self, kind: str, old: Owner | None, new: Owner | None) -> None:
        owner = new or old
        assert owner is not None
        is_same = old is not None and new is not None and old.gist() == new.gist()
        if is_same and old and old.ended == owner.ended:
            return
        for job in self._jobs.get((kind, owner.key), {}).values():
            self._update(job, self._retry if is_same else self._reread)
        for each, sign in (old, -1), (new, +1):
            if each and each.part_of:
                self._count_ended(each.part_of, sign * each.ended)
        if part_of := owner.part_of or (old and old.part_of):
            jobs = self._jobs.get((part_of.kind, part_of.owner_key), {})
            if part_of.instance in jobs:
                self._update(jobs[part_of.instance], self._retry)

    # Keeping track.

    def _traits_of(self, pod: Pod) -> Traits | None:
        size = pod.annotations.get(GANG_SIZE)
        if (size is None and not self._owners) or pod.terminating:
            return None
        membership = membership_of(pod)
        if size is None and membership.kind not in self._owners:
            return None
        # A job that another scheduler or profile placed pod by pod is no gang unless it says so.
        is_meant = size is not None or pod.spec.scheduler_name == self._handle.profile_name
        is_member = is_meant and group_of(pod) is None
        if not (is_member or membership.role):
            return None
        return Traits(membership, size, not pod.spec.node_name, is_member)

    def _join(self, pod: Pod, membership: Membership) -> _Job:
        born = pod.metadata.creation_timestamp
        created = born.timestamp() if born else 0.0
        jobs = self._jobs.setdefault((membership.kind, membership.owner_key), {})
        job = jobs.get(membership.instance)
        if job is None:
            job = jobs[membership.instance] = _Job(membership, created)
        job.pods += 1
        if created < job.created:
            job.created = created
            self._update(job, self._reread)
        is_new_run = membership.run and all(membership.run != t.membership.run for t in job.live)
        if is_new_run and created >= job.newest_created:
            job.newest, job.newest_created = membership, created
        return job

    def _leave(self, job: _Job) -> None:
        job.pods -= 1
        if not job.pods:
            owner = job.newest.kind, job.newest.owner_key
            del self._jobs[owner][job.newest.instance]
            if not self._jobs[owner]:
                del self._jobs[owner]

    def _count_ended(self, part_of: Membership, change: int) -> None:
        ended = self._ended_in_job_sets.setdefault(part_of.key, Counter())
        # The status does not say which of a Job's pods they were.
        ended.update(dict.fromkeys((part_of.role, followers(part_of.role)), change))
        if not ended.total():
            del self._ended_in_job_sets[part_of.key]

    def _update(self, job: _Job, if_changed: Callable[[_Job], None]) -> None:
        if before := job.record:
            job.record = after = self._record_of(job)
            if (before.gang, before.annotations) != (after.gang, after.annotations):
                if_changed(job)

    def _reread(self, job: _Job) -> None:
        self._handle.reread_gang(job.newest.key)

    def _retry(self, job: _Job) -> None:
        """For each pod that ends, where a pass over all the members would cost too much."""
        self._handle.activate(job.pending.values())

    # The record.

    def _role_of(self, pod: Pod) -> str:
        seen = self._live.get(pod.uid)
        return seen.traits.membership.role if seen else ""

    def _record_of(self, job: _Job) -> GangRecord:
        newest = job.newest
        gang = replace(self._defaults, key=newest.key, name=newest.name, uid=newest.run)
        owner = self._owners.get(newest.kind, {}).get(newest.owner_key)
        if owner and newest.owner_uid not in ("", owner.metadata.uid):
            owner = None
        roles = owner.roles if owner else {}
        if roles and newest.group_size:
            roles = of_group_size(roles, newest.group_size)
        own = Counter({"": owner.ended if owner else 0})
        ended = self._ended_in_job_sets.get(gang.key, own)
        try:
            _check_owner(job, owner)
            gang = with_minimum(gang, job.live, job.succeeded, roles, ended)
        except NoMinimum as problem:
            gang = replace(gang, problem=str(problem))
        born = owner and owner.metadata.creation_timestamp
        return GangRecord(
            gang,
            born.timestamp() if born else job.created,
            owner.annotations if owner else {},
            full_size=full_size(job.live, roles),
            later=largest_to_come(job.live, roles, +ended),
        )


def _check_owner(job: _Job, owner: Owner | None) -> None:
    """Members that all state the size need no more than a controller."""
    kind, key = job.newest.kind, job.newest.owner_key
    sizes = [each.stated_size for each in job.live if each.is_member]
    if kind == "Pod" and any(size_in(size or "") > 1 for size in sizes):
        raise NoMinimum(f"{GANG_SIZE} counts the pods of one controller, and this pod has none")
    if None in sizes and owner is None:
        raise NoMinimum(f'its owner, {kind} "{key}", is not found')
    if None in sizes and owner and owner.problem:
        raise NoMinimum(f'its owner, {kind} "{key}", cannot be read: {owner.problem}')


def _may_ask_for_other_nodes(_pod: Pod, old: Owner | None, new: Owner | None) -> bool:
    return (old.annotations if old else {}) != (new.annotations if new else {})


def _owner_key(pod: Pod) -> list[str]:
    return [membership_of(pod).owner_key]
