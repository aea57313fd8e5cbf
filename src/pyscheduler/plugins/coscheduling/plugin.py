from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np

from pyscheduler.framework import (
    PODS,
    Action,
    ClusterEvent,
    CycleState,
    Gang,
    GangOutcome,
    Nodes,
    Placement,
    Plugin,
    PluginArgs,
    Pod,
    PreFilterResult,
    QueuedPod,
    Resource,
    Selector,
    Status,
)
from pyscheduler.plugins.coscheduling.conditions import Condition, ConditionWriter
from pyscheduler.plugins.coscheduling.groups import (
    NATIVE_API_GROUP,
    POD_GROUPS,
    GroupRef,
    NativePodGroup,
    PodGroup,
    differs,
    group_of,
    task_of,
)
from pyscheduler.plugins.coscheduling.inferred import InferredGangs
from pyscheduler.plugins.coscheduling.native import NativeGroups
from pyscheduler.plugins.coscheduling.record import GangRecord
from pyscheduler.plugins.coscheduling.volcano import VolcanoPhases

_Seconds = Annotated[int, msgspec.Meta(ge=0)]


class Coscheduling(Plugin):
    """Schedules the pods of a PodGroup together, once at least `minMember` of them fit."""

    class Args(PluginArgs):
        permit_waiting_time_seconds: _Seconds = 60
        pod_group_backoff_seconds: _Seconds = 0
        reserve_after_seconds: _Seconds = 60
        keep_min_resources_seconds: _Seconds = 600
        release_broken_after_seconds: _Seconds | None = None
        infer_gangs: bool = False
        write_volcano_phases: bool = False
        # scheduler-plugins holds nodes while it waits for members, and these two tune that wait.
        # We hold none, so they are accepted and ignored.
        pod_group_reject_percentage: Annotated[int, msgspec.Meta(ge=0, le=100)] = 10
        denied_pg_expiration_time_seconds: _Seconds = msgspec.field(
            default=0, name="deniedPGExpirationTimeSeconds"
        )

    args: Args
    idle_points = ("filter", "postFilter", "reserve", "postBind")
    handles_pod_groups = True

    def __init__(self) -> None:
        args = self.args
        self._defaults = Gang(
            "defaults",
            "",
            1,
            keep_resources=args.keep_min_resources_seconds,
            permit_timeout=args.permit_waiting_time_seconds or 60,
            backoff=args.pod_group_backoff_seconds,
            reserve_after=args.reserve_after_seconds,
            release_broken_after=args.release_broken_after_seconds,
        )
        self._records: dict[GroupRef, GangRecord] = {}
        self._groups: dict[GroupRef, dict[Resource[Any], PodGroup]] = {}
        """In each version that is served."""
        self._native = NativeGroups(self.handle.kubernetes_version)
        self._conditions = ConditionWriter(self.handle)
        self._inferred = InferredGangs(self.handle, self._defaults, from_owners=args.infer_gangs)
        self._volcano = VolcanoPhases(self.handle) if args.write_volcano_phases else None
        self.handle.watch(PODS, self._pod_changed)
        for resource in POD_GROUPS:
            self.handle.watch(resource, partial(self._group_changed, resource))

    def events(self) -> list[ClusterEvent]:
        of_groups = (
            ClusterEvent(resource, Action.ALL, lambda _, old, new: differs(old, new), _group_key)
            for resource in POD_GROUPS
        )
        return [*of_groups, *self._inferred.events()]

    def sort_key(self, queued: QueuedPod) -> tuple[int, float, float]:
        """By priority, and then the oldest gang or lone pod first."""
        pod, record = queued.pod, self._record_of(queued.pod)
        return -pod.priority, record.created if record else _created(pod), queued.timestamp

    async def pre_filter(self, state: CycleState, pod: Pod) -> PreFilterResult | Status:
        """The scheduler decides for the gang. This is here for subclasses that await it."""
        return Status.skip()

    def read_gang(self, pod: Pod) -> Gang | None:
        record = self._record_of(pod)
        return record.gang if record else None

    def gang_placements(
        self, gang: Gang, members: Sequence[Pod], nodes: Nodes
    ) -> Iterator[Placement]:
        """The first member's best node may be in a domain that is too small for its companions."""
        yield Placement(nodes)
        key, together = _bound_together(members, nodes)
        if together:
            codes = nodes.label(key).codes
            order = np.argsort(codes, kind="stable")
            domains = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
            for rows in sorted(domains, key=len, reverse=True):
                if len(rows) and codes[rows[0]]:
                    yield Placement(nodes.subset(rows), together)

    def report_gang(self, gang: Gang, outcome: GangOutcome) -> None:
        key = gang.key.removesuffix(f".{NATIVE_API_GROUP}")
        if key != gang.key and outcome.result != "incomplete":
            self._conditions.set(key, Condition.of(gang, outcome))

    def _record_of(self, pod: Pod) -> GangRecord | None:
        ref = group_of(pod)
        if ref is None:
            return self._inferred.read(pod)
        if record := self._records.get(ref):
            return record
        problem = f'PodGroup "{ref.key}" of {ref.api_group} not found'
        gang = Gang(str(ref), ref.key.partition("/")[2], 1, problem=problem)
        return GangRecord(gang, _created(pod))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._inferred.pod_changed(old, new)
        for ref in self._native.pod_changed(old, new):
            self._read_group(ref)

    def _group_changed(
        self, resource: Resource[Any], old: PodGroup | None, new: PodGroup | None
    ) -> None:
        group = new or old
        assert group is not None
        ref = GroupRef(resource.group, group.key)
        versions = self._groups.setdefault(ref, {})
        versions[resource] = group
        if new is None:
            del versions[resource]
        if not versions:
            del self._groups[ref]
        self._read_group(ref)

    def _read_group(self, ref: GroupRef) -> None:
        before = self._records.pop(ref, None)
        is_native = ref.api_group == NATIVE_API_GROUP
        if versions := self._groups.get(ref):
            resource = min(versions, key=POD_GROUPS.index)
            group = versions[resource]
            gang = self._as_gang(ref, group)
            if isinstance(group, NativePodGroup):
                gang = self._native.complete(gang, resource, group)
                self._conditions.note(resource, group)
            self._records[ref] = GangRecord(gang, _created(group), group.annotations)
        elif is_native:
            self._conditions.forget(ref.key)
        if is_native and self._records.get(ref) != before:
            self.handle.reread_gang(str(ref))

    def _as_gang(self, ref: GroupRef, group: PodGroup) -> Gang:
        return replace(
            self._defaults,
            key=str(ref),
            name=group.name,
            min_members=group.min_members,
            uid=group.metadata.uid,
            problem=group.problem,
            min_roles=group.spec.min_task_member or {},
            role_of=task_of,
            min_resources=group.min_resources,
            permit_timeout=group.spec.schedule_timeout_seconds or self._defaults.permit_timeout,
        )


def _bound_together(members: Sequence[Pod], nodes: Nodes) -> tuple[str, frozenset[Pod]]:
    """The narrowest topology key by which members require each other, and those members."""
    holders: dict[tuple[str, Selector], list[Pod]] = {}
    for pod in members:
        for term in pod.spec.affinity.pod_affinity.required:
            holders.setdefault((term.topology_key, Selector.of(term.label_selector)), []).append(
                pod
            )
    by_key: dict[str, set[Pod]] = {}
    for (key, selector), pods in holders.items():
        if selected := [pod for pod in members if selector.matches(pod.labels)]:
            by_key.setdefault(key, set()).update(pods, selected)
    key = max(by_key, key=lambda key: len(nodes.label(key).values), default="")
    return key, frozenset(by_key.get(key, ()))


def _created(subject: Pod | PodGroup) -> float:
    created = subject.metadata.creation_timestamp
    return created.timestamp() if created else 0.0


def _group_key(pod: Pod) -> list[str]:
    return [ref.key] if (ref := group_of(pod)) else []
