"""Which gang each pod is in, whichever profile it names."""

from collections.abc import Callable, Iterable
from itertools import islice

from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.state.members import Members
from pyscheduler.framework import Gang, Pod
from pyscheduler.model.succeeded import SucceededPod

_UNREAD = "unread "
_REREADS_AT_A_TIME = 100


def is_unread(gang: Gang) -> bool:
    """Whether it only stands in for the gang of a pod whose reader has failed."""
    return gang.key.startswith(_UNREAD)


def is_trivial(gang: Gang) -> bool:
    """Whether its members are as good as lone pods."""
    return gang.min_members <= 1 and not (gang.min_roles or gang.min_resources or gang.has_topology)


class Gangs:
    def __init__(self) -> None:
        self._read: Callable[[Pod], Gang | None] | None = None
        self.by_key: dict[str, Members] = {}
        self.by_member: dict[str, Members] = {}
        """By the UID of a pod that is pending or placed."""
        self._by_succeeded: dict[str, Members] = {}
        self._unread: dict[str, Pod] = {}
        self._priorities: dict[str, int] = {}
        """By UID, for the pods whose gang has another priority than their own."""
        self.reranked: dict[str, Pod] = {}
        """Those for which that has changed with no change of the pod. `Changes` empties it."""
        self.stale: set[str] = set()
        """The keys of the gangs that a plugin wants read again."""
        self.may_have_started: dict[Members, None] = {}
        """Kept until the leader has looked, so that a new one misses none."""

    def __bool__(self) -> bool:
        """Whether any profile has gangs."""
        return self._read is not None

    def read(self, pod: Pod) -> Gang | None:
        try:
            gang = self._read(pod) if self._read else None
        except PluginError as error:  # it may be a member, so it must not start alone
            return Gang(f"{_UNREAD}{pod.uid}", pod.name, 1, problem=str(error))
        members = self.by_key.get(gang.key) if gang else None
        if gang and members and gang.uid not in ("", members.gang_uid):
            if members.gang_uid:
                members.former = {*members.placed, *members.succeeded}
            members.gang_uid = gang.uid
        return gang

    def ranked(self, pod: Pod) -> Pod:
        """The pod as the cache and the queue are to see it: with its gang's priority, if any."""
        priority = self._priorities.get(pod.uid)
        return pod if priority is None else pod.with_priority(priority)

    def mark_stale(self, key: str) -> None:
        if key in self.by_key:
            self.stale.add(key)

    def short_gang_of(self, pod: Pod) -> str:
        """The key of the pod's gang, unless the pod may be scheduled alone."""
        members = self.by_member.get(pod.uid)
        gang = self.read(pod) if members else None
        if members is None or gang is None:
            return ""
        members.was_whole = not gang.problem and (is_trivial(gang) or not members.is_short(gang))
        return "" if members.was_whole else members.key

    def regroup(
        self,
        read: Callable[[Pod], Gang | None] | None,
        pods: Iterable[Pod],
        succeeded: Iterable[SucceededPod],
    ) -> None:
        """With other readers, or once theirs have seen all their objects."""
        self._read = read
        for pod in pods if read or self.by_key or self._priorities else ():
            self.pod_changed(pod, pod)
        for uid in list(self._by_succeeded):
            self._forget_succeeded(uid)
        for each in succeeded:
            self.succeeded_changed(None, each)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> list[Members]:
        """Returns the gangs whose placed members have changed. `old is new` reads it again."""
        pod = new or old
        assert pod is not None
        before = self.by_member.pop(pod.uid, None)
        self._unread.pop(pod.uid, None)
        gang = self.read(new) if new and not new.terminating else None
        after = self._members_of(gang)
        if new is None:
            self._priorities.pop(pod.uid, None)
        elif not new.terminating or self._read is None:  # a victim keeps its rank while it leaves
            self._rank(new, gang, is_reread=old is new)
        was_placed = before is not None and pod.uid in before.placed
        if before:
            before.pending.pop(pod.uid, None)
        if before and before is not after:
            before.unplace(pod)
            before.bound.discard(pod.uid)
            before.former.discard(pod.uid)
            self._drop_if_empty(before)
        if after:
            self.by_member[pod.uid] = after
            if pod.spec.node_name:
                after.place(pod)
                if old is new or pod.uid not in after.bound:
                    after.bound.add(pod.uid)
                    self.may_have_started[after] = None
            else:
                after.pending[pod.uid] = pod
            if after.key.startswith(_UNREAD):
                self._unread[pod.uid] = pod
        left = before if was_placed else None
        joined = after if after and pod.uid in after.placed else None
        return [] if left is joined else list(filter(None, (left, joined)))

    def reread(self) -> tuple[list[str], list[Members]]:
        """Of some pods whose reader has failed: the UIDs that it now reads, and changed gangs."""
        pods = list(islice(self._unread.values(), _REREADS_AT_A_TIME))
        changed = [members for pod in pods for members in self.pod_changed(pod, pod)]
        return [pod.uid for pod in pods if pod.uid not in self._unread], changed

    def reread_stale(self) -> list[Members]:
        """Returns the gangs that have changed."""
        changed = list(filter(None, map(self.by_key.get, sorted(self.stale))))
        self.stale.clear()
        pods = [pod for each in changed for pod in (each.placed | each.pending).values()]
        return changed + [members for pod in pods for members in self.pod_changed(pod, pod)]

    def succeeded_changed(
        self, old: SucceededPod | None, new: SucceededPod | None
    ) -> Members | None:
        if old:
            self._forget_succeeded(old.pod.uid)
        members = self._members_of(self.read(new.pod) if new and not new.pod.terminating else None)
        if new and members:
            members.succeeded[new.pod.uid] = new
            self._by_succeeded[new.pod.uid] = members
        return members

    def set_assumed(self, pod: Pod, assumed: bool) -> None:
        if members := self.by_member.get(pod.uid):
            if assumed:
                members.place(pod)
            else:
                members.unplace(pod)

    def _rank(self, pod: Pod, gang: Gang | None, *, is_reread: bool) -> None:
        earlier = self._priorities.pop(pod.uid, None)
        if gang and gang.priority is not None and gang.priority != pod.priority:
            self._priorities[pod.uid] = gang.priority
        if is_reread and self._priorities.get(pod.uid) != earlier:
            self.reranked[pod.uid] = pod

    def _members_of(self, gang: Gang | None) -> Members | None:
        if gang and gang.key not in self.by_key:
            self.by_key[gang.key] = Members(gang.key, gang.uid)
        return self.by_key[gang.key] if gang else None

    def _forget_succeeded(self, uid: str) -> None:
        if members := self._by_succeeded.pop(uid, None):
            del members.succeeded[uid]
            self._drop_if_empty(members)

    def _drop_if_empty(self, members: Members) -> None:
        if not (members.pending or members.placed or members.succeeded):
            del self.by_key[members.key]
            self.may_have_started.pop(members, None)
