"""One gang's members, and how many more it needs."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from pyscheduler.framework import Gang, Pod
from pyscheduler.model.succeeded import SucceededPod
from pyscheduler.telemetry.logs import get_logger

log = get_logger()


def role_of(gang: Gang, pod: Pod) -> str:
    try:
        return str(gang.role_of(pod))
    except Exception as error:  # it is a plugin's function
        log.error("Could not tell a member's role", pod=pod.key, gang=gang.name, err=repr(error))
        return ""


class Quorum:
    """How many more members a gang needs."""

    def __init__(self, gang: Gang) -> None:
        self._gang = gang
        self._roles = {role: count for role, count in gang.min_roles.items() if count > 0}
        """How many more each role needs, of the roles that need any."""
        in_roles = sum(self._roles.values())
        self._others = max(gang.min_members - in_roles, 0)
        self.missing = self.minimum = in_roles + self._others

    @property
    def present(self) -> int:
        return self.minimum - self.missing

    @property
    def missing_roles(self) -> list[str]:
        return sorted(self._roles)

    def wants(self, pod: Pod) -> bool:
        return self._others > 0 or (self.missing > 0 and role_of(self._gang, pod) in self._roles)

    def add(self, pod: Pod) -> None:
        if self._roles:
            self.add_many(role_of(self._gang, pod), 1)
        else:
            self.add_any(1)

    def add_many(self, role: str, count: int) -> None:
        needed = self._roles.pop(role, 0)
        in_role = min(needed, count)
        if needed > in_role:
            self._roles[role] = needed - in_role
        self.missing -= in_role
        self.add_any(count - in_role)

    def add_any(self, count: int) -> None:
        counted = min(self._others, count)
        self._others -= counted
        self.missing -= counted

    def copy(self) -> "Quorum":
        clone = copy.copy(self)
        clone._roles = self._roles.copy()
        return clone


class _RoleCounts:
    """Kept up, because a pass over all members for each spare one would be quadratic."""

    def __init__(self, gang: Gang, placed: Iterable[str]) -> None:
        self.role_of: Callable[[Pod], str] = gang.role_of
        self.changed = set(placed)
        """The UIDs of those that have come, gone or changed since the last count."""
        self._roles: dict[str, str] = {}
        self._counts = Counter[str]()

    def count(self, gang: Gang, placed: Mapping[str, Pod], absent: set[str]) -> Counter[str]:
        while self.changed:
            uid = self.changed.pop()
            if uid in self._roles:
                self._counts[self._roles.pop(uid)] -= 1
            if uid in placed:
                self._roles[uid] = role = role_of(gang, placed[uid])
                self._counts[role] += 1
        return self._counts - Counter(self._roles[uid] for uid in absent if uid in placed)


@dataclass(eq=False)
class Members:
    """The pods that name one gang. Terminating ones are not among them."""

    key: str
    gang_uid: str = ""
    pending: dict[str, Pod] = field(default_factory=dict)
    placed: dict[str, Pod] = field(default_factory=dict)
    """Bound or assumed."""
    bound: set[str] = field(default_factory=set)
    succeeded: dict[str, SucceededPod] = field(default_factory=dict)
    former: set[str] = field(default_factory=set)
    """Those of an earlier gang of this name, which count for nothing."""
    was_whole: bool = False
    _by_role: _RoleCounts | None = None

    def place(self, pod: Pod) -> None:
        self.placed[pod.uid] = pod
        if self._by_role:
            self._by_role.changed.add(pod.uid)

    def unplace(self, pod: Pod) -> None:
        if self.placed.pop(pod.uid, None) and self._by_role:
            self._by_role.changed.add(pod.uid)

    def quorum(self, gang: Gang, without: Iterable[Pod] = ()) -> Quorum:
        quorum = Quorum(gang)
        absent = self.former.union(pod.uid for pod in without)
        if gang.min_roles:
            if self._by_role is None or self._by_role.role_of != gang.role_of:
                self._by_role = _RoleCounts(gang, self.placed)
            for role, count in self._by_role.count(gang, self.placed, absent).items():
                quorum.add_many(role, count)
        else:
            self._by_role = None
            quorum.add_any(len(self.placed) - len(self.placed.keys() & absent))
        for pod in self._succeeded_in_this_run() if self.succeeded and quorum.missing else ():
            if pod.uid not in absent:
                quorum.add(pod)
                if not quorum.missing:
                    break
        return quorum

    def is_short(self, gang: Gang) -> bool:
        """Whether less than its minimum is placed."""
        are_too_few = len(self.placed) + len(self.succeeded) < gang.min_members
        return are_too_few or self.quorum(gang).missing > 0

    def has_started(self, gang: Gang) -> bool:
        """Whether its minimum is bound."""
        if len(self.bound) + len(self.succeeded) < gang.min_members:
            return False
        if len(self.bound) - len(self.former) >= gang.min_members and not gang.min_roles:
            return True  # without a pass over the members, for each one that is bound
        assumed = (self.placed[uid] for uid in self.placed.keys() - self.bound)
        return not self.quorum(gang, without=assumed).missing

    def _succeeded_in_this_run(self) -> Iterator[Pod]:
        """A CronJob's runs may share one gang, so the last run's pods must not count."""
        live = [*self.pending.values(), *self.placed.values()]
        controllers = set(map(_controller_uid, live)) - {""}
        began = min(filter(None, (pod.metadata.creation_timestamp for pod in live)), default=None)
        for pod, finished in self.succeeded.values():
            overlapped = began is not None and finished is not None and finished > began
            if pod.uid not in self.placed and (overlapped or _controller_uid(pod) in controllers):
                yield pod


def _controller_uid(pod: Pod) -> str:
    controller = pod.metadata.controller
    return controller.uid if controller else ""
