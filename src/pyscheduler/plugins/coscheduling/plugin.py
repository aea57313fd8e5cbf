from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import msgspec

from pyscheduler.framework import (
    NODES,
    PODS,
    Action,
    ArgsError,
    ClusterEvent,
    CycleState,
    Gang,
    GangOutcome,
    GangRoom,
    Nodes,
    Placement,
    Plugin,
    PluginArgs,
    Pod,
    PreFilterResult,
    QueuedPod,
    Rejections,
    Resource,
    Status,
    is_qualified_name,
)
from pyscheduler.plugins.coscheduling.affinity import affinity_domains
from pyscheduler.plugins.coscheduling.conditions import Condition, ConditionWriter
from pyscheduler.plugins.coscheduling.domains import DomainSearch
from pyscheduler.plugins.coscheduling.groups import (
    NATIVE_API_GROUP,
    POD_GROUPS,
    GroupRef,
    NativePodGroup,
    PodGroup,
    differs,
    group_keys,
    group_of,
    task_of,
)
from pyscheduler.plugins.coscheduling.inferred import InferredGangs
from pyscheduler.plugins.coscheduling.minimum import GANG_SIZE
from pyscheduler.plugins.coscheduling.native import NativeGroups
from pyscheduler.plugins.coscheduling.record import GangRecord
from pyscheduler.plugins.coscheduling.spares import confine, nodes_in_use
from pyscheduler.plugins.coscheduling.topology import Ask, levels_for, requiring_key
from pyscheduler.plugins.coscheduling.volcano import VolcanoPhases

_Seconds = Annotated[int, msgspec.Meta(ge=0)]
_RELABELLED = Action.ADD | Action.UPDATE_NODE_LABEL | Action.DELETE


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
        topology_levels: tuple[str, ...] = ()
        # scheduler-plugins holds nodes while it waits for members, and these two tune that wait.
        # We hold none, so they are accepted and ignored.
        pod_group_reject_percentage: Annotated[int, msgspec.Meta(ge=0, le=100)] = 10
        denied_pg_expiration_time_seconds: _Seconds = msgspec.field(
            default=0, name="deniedPGExpirationTimeSeconds"
        )

        # A pod's own profile reads its gang, for the sort and for every profile's preemptors.
        _per_profile = ("infer_gangs",)

        def __post_init__(self) -> None:
            for index, label in enumerate(self.topology_levels):
                field = f"topologyLevels[{index}]"
                if not is_qualified_name(label):
                    raise ArgsError(field, "must be the name of a node label")
                if label in self.topology_levels[:index]:
                    raise ArgsError(field, "is listed twice")

    args: Args
    idle_points = ("postFilter", "reserve", "postBind")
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
            ClusterEvent(resource, Action.ALL, lambda _, old, new: differs(old, new), group_keys)
            for resource in POD_GROUPS
        )
        return [
            *of_groups,
            *self._inferred.events(),
            ClusterEvent(NODES, _RELABELLED, lambda pod, _, __: self._asks_for_topology(pod)),
        ]

    def sort_key(self, queued: QueuedPod) -> tuple[int, float, float]:
        """By priority, and then the oldest gang or lone pod first."""
        return -queued.pod.priority, self.birth_of(queued.pod), queued.timestamp

    def birth_of(self, pod: Pod) -> float:
        """Its gang's, if it has one. In seconds since the epoch."""
        record = self._record_of(pod)
        return record.created if record else _created(pod)

    async def pre_filter(self, state: CycleState, pod: Pod) -> PreFilterResult | Status | None:
        """Only for a member that is scheduled alone. For the others, placements decide."""
        record = None if state.workload and state.workload.gang else self._record_of(pod)
        if record is None or record.gang.problem or not (ask := record.ask_of(pod)):
            return Status.skip()
        if ask.problem:
            return Status.unresolvable(ask.problem)
        levels = levels_for(ask, self.args.topology_levels)
        state[self] = confinement = await confine(self.handle, pod, record, levels)
        if self in self.handle.plugins_at("filter"):
            return None
        inside = self.handle.nodes.subset(confinement.inside)
        return PreFilterResult({node.name for node in inside})

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        if confinement := state.get(self):
            yield ~nodes.take(confinement.inside), Status.unresolvable(confinement.reason)

    def read_gang(self, pod: Pod) -> Gang | None:
        record = self._record_of(pod)
        if record and record.gang.min_members <= 1 and record.ask_of(pod):
            return replace(record.gang, has_topology=True)
        return record.gang if record else None

    def gang_placements(
        self, gang: Gang, members: Sequence[Pod], room: GangRoom
    ) -> Iterator[Placement]:
        record, nodes = self._record_of(members[0]), room.nodes
        asks = record.asks_of(members) if record else {}
        ask = Ask.all_of(asks.values())
        if problem := ask.problem or (ask.required and self._misconfiguration()):
            yield Placement(nodes.subset(nodes.named([])), shortfall=problem)
            return
        if record and ask:
            levels = levels_for(ask, self.args.topology_levels)
            used = nodes_in_use(self.handle, record, levels[-1])
            yield from DomainSearch(
                levels, record, list(asks), len(members) - len(asks), room, used
            )
        if not ask.required:
            yield Placement(nodes)
            yield from affinity_domains(members, nodes)

    def report_gang(self, gang: Gang, outcome: GangOutcome) -> None:
        key = gang.key.removesuffix(f".{NATIVE_API_GROUP}")
        if key != gang.key and outcome.result != "incomplete":
            self._conditions.set(key, Condition.of(gang, outcome))

    def _record_of(self, pod: Pod) -> GangRecord | None:
        ref = group_of(pod)
        if ref is None:
            return self._inferred.read(pod) or self._of_one(pod)
        if record := self._records.get(ref):
            return record
        problem = f'PodGroup "{ref.key}" of {ref.api_group} not found'
        gang = Gang(str(ref), ref.key.partition("/")[2], 1, problem=problem)
        return GangRecord(gang, _created(pod))

    def _of_one(self, pod: Pod) -> GangRecord | None:
        """For a pod that asks for a topology, and is in no gang."""
        if not (ask := Ask.of(pod.annotations)):
            return None
        owner = pod.metadata.controller
        subject = owner or pod.metadata
        gang = replace(self._defaults, key=f"topology {subject.uid}", name=subject.name)
        if owner and ask.required:  # the first pod would choose for itself alone
            key = requiring_key(pod.annotations)
            gang = replace(gang, problem=f"the annotation {key} needs a gang: add {GANG_SIZE}")
        return GangRecord(gang, _created(pod))

    def _misconfiguration(self) -> str:
        if self in self.handle.plugins_at("preFilter"):
            return ""
        return "a required topology needs Coscheduling to be enabled at preFilter"

    def _asks_for_topology(self, pod: Pod) -> bool:
        record = self._record_of(pod)
        return bool(record and record.ask_of(pod))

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
            self._records[ref] = GangRecord(
                gang, _created(group), group.annotations, group.topology
            )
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
            min_roles=group.min_tasks,
            role_of=task_of,
            min_resources=group.min_resources,
            permit_timeout=group.spec.schedule_timeout_seconds or self._defaults.permit_timeout,
        )


def _created(subject: Pod | PodGroup) -> float:
    created = subject.metadata.creation_timestamp
    return created.timestamp() if created else 0.0
