"""What a gang with no PodGroup needs now, by its members' annotations and by its owner."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from pyscheduler.framework import Gang, Pod
from pyscheduler.plugins.coscheduling.membership import Membership, size_in
from pyscheduler.plugins.coscheduling.owners import Role, Roles

GANG_SIZE = "pyscheduler.io/gang-size"
_LONGEST_QUOTE = 20


class Traits(NamedTuple):
    """All that the minimum depends on in a pod. Most of a job's pods have the same."""

    membership: Membership
    stated_size: str | None
    is_pending: bool
    is_member: bool
    """Otherwise it names another scheduler or a PodGroup, and is not to be waited for."""


class NoMinimum(Exception):
    """With a message for the pods."""


@dataclass(frozen=True)
class _RoleOf:
    """Unlike a closure it compares by value, so that an unchanged gang is seen to be that."""

    counted_as: Mapping[str, str]
    role_in_job: Callable[[Pod], str]

    def __call__(self, pod: Pod) -> str:
        return self.counted_as.get(self.role_in_job(pod), "")


def with_minimum(
    gang: Gang,
    live: Collection[Traits],
    succeeded: Mapping[Traits, int],
    roles: Roles,
    ended: Counter[str],
) -> Gang:
    """`roles` are the owner's, and `ended` is by role, as the status of its Jobs has it."""
    done_by_role, done_by_size = Counter[str](), Counter[int]()
    for each, count in succeeded.items():
        done_by_role[each.membership.role] += count
        done_by_size[size_in(each.stated_size or "")] += count
    ended = ended | done_by_role  # the status lags behind the pods, and outlasts them

    present = {each.membership.role for each in live if each.is_member}
    elsewhere = {each.membership.role for each in live} - present
    to_come = {name for name, role in roles.items() if role.is_late and name not in present}
    awaited = roles.keys() - elsewhere - to_come
    needed = Counter({name: roles[name].size for name in sorted(awaited)}) - ended
    counted_as = {name: name for name in (*needed, *present)}

    for size, names in _roles_by_stated_size(live).items():
        by_owner, together = sum(needed.pop(name, 0) for name in names), " and ".join(names)
        counted_as |= dict.fromkeys(names, together)
        if not roles:
            needed[together] = size - done_by_size[size]
        else:  # the stated size may include pods that are to come, or have ended
            needed[together] = min(size, by_owner) if to_come or ended else size

    needed = +needed
    gang = replace(gang, min_members=max(needed.total(), 1))
    if len(set(counted_as.values())) <= 1:  # without roles, the engine need only count
        return gang
    return replace(gang, min_roles=dict(needed), role_of=_RoleOf(counted_as, gang.role_of))


def full_size(live: Collection[Traits], roles: Roles) -> int:
    """Of the roles that have pods, with their spare ones, and as if none had ended."""
    stated = {size_in(each.stated_size or "") for each in live}
    present = roles.keys() & {each.membership.role for each in live}
    return max(sum(stated), sum(roles[name].size + roles[name].spare for name in present))


def largest_to_come(live: Collection[Traits], roles: Roles, ended: Collection[str]) -> Role:
    """Of the roles whose pods will join these."""
    seen = {*ended, *(each.membership.role for each in live)}
    to_come = (role for name, role in roles.items() if role.requests and name not in seen)
    return max(to_come, key=lambda role: role.size, default=Role(0))


def of_group_size(roles: Roles, size: int) -> Roles:
    """During a rolling update, a LeaderWorkerSet's older groups keep the size that they had."""
    return {**roles, "worker": roles["worker"]._replace(size=size - 1)}


def _roles_by_stated_size(pods: Collection[Traits]) -> dict[int, list[str]]:
    """Pending pods overrule placed ones, or a rolling update could never change the size."""
    pending: dict[str, set[str]] = {}
    sizes: dict[str, int] = {}
    for each in pods:
        role, text = each.membership.role, each.stated_size
        if each.is_member and text is not None:
            if each.is_pending:
                pending.setdefault(role, set()).add(text)
            elif size := size_in(text):
                sizes[role] = max(size, sizes.get(role, 0))
    sizes |= {role: _agreed_size(texts) for role, texts in pending.items()}
    by_size: dict[int, list[str]] = {}
    for role in sorted(sizes):
        by_size.setdefault(sizes[role], []).append(role)
    return by_size


def _agreed_size(texts: Collection[str]) -> int:
    if bad := [text for text in texts if not size_in(text)]:
        text = min(bad)
        quoted = json.dumps(text[:_LONGEST_QUOTE] + "..." * (len(text) > _LONGEST_QUOTE))
        raise NoMinimum(f"{GANG_SIZE} must be a whole number from 1 to 999999999, not {quoted}")
    size, *others = sorted(set(map(size_in, texts)))
    if others:
        raise NoMinimum(f"the gang's members disagree on {GANG_SIZE}: {size} and {others[0]}")
    return size
