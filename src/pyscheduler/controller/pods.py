"""Every pod of the cluster, reduced to what the controller counts."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from pyscheduler.model import ObjectMeta, Pod, Resource
from pyscheduler.plugins.coscheduling.groups import GroupRef, group_of

OPT_IN = "pyscheduler.io/manage-deletion-cost"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


class PodFacts(NamedTuple):
    metadata: ObjectMeta
    """Without labels and annotations."""
    group: GroupRef | None
    phase: str
    node_name: str
    requests: dict[str, int]
    unplaceable: bool
    """A scheduler has tried it and failed."""
    wants_cost: bool
    cost: str | None

    @property
    def holds_room(self) -> bool:
        return bool(self.node_name) and self.phase not in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller_kind(self) -> str:
        owner = self.metadata.controller
        return owner.kind if owner else ""


def facts_of(json: bytes) -> PodFacts:
    pod = Pod(json)
    scheduled = pod.status.condition("PodScheduled")
    return PodFacts(
        ObjectMeta(
            name=pod.name,
            namespace=pod.namespace,
            uid=pod.uid,
            resource_version=pod.metadata.resource_version,
            deletion_timestamp=pod.metadata.deletion_timestamp,
            owner_references=pod.metadata.owner_references,
        ),
        group_of(pod),
        pod.status.phase,
        pod.spec.node_name,
        pod.requests,
        not pod.spec.node_name
        and scheduled is not None
        and scheduled.reason in ("Unschedulable", "QuotaExceeded", "SchedulerError"),
        pod.annotations.get(OPT_IN) == "true",
        pod.annotations.get(DELETION_COST),
    )


ALL_PODS = Resource("v1", "Pod", "pods", facts_of)
"""Unlike the scheduler's `PODS`, it has the finished ones, which a PodGroup's status counts."""


class PodIndex:
    """A sink for `ALL_PODS`."""

    def __init__(self) -> None:
        self.members: dict[GroupRef, dict[str, PodFacts]] = defaultdict(dict)
        self.wanting_cost: dict[str, PodFacts] = {}
        self.by_namespace: dict[str, Counter[str]] = defaultdict(Counter)
        """What is requested by the pods that hold room."""
        self.by_node: dict[str, Counter[str]] = defaultdict(Counter)
        """The same, but for daemons and static pods, which do not keep a node from removal."""
        self.on_change: Callable[[PodFacts], None] = lambda _: None
        self.is_synced = asyncio.Event()

    def changed(self, old: PodFacts | None, new: PodFacts | None) -> None:
        if old:
            self._count(old, -1)
            self.wanting_cost.pop(old.metadata.uid, None)
            if old.group:
                del self.members[old.group][old.metadata.uid]
                if not self.members[old.group]:
                    del self.members[old.group]
            self.on_change(old)
        if new:
            self._count(new, 1)
            if new.wants_cost:
                self.wanting_cost[new.metadata.uid] = new
            if new.group:
                self.members[new.group][new.metadata.uid] = new
            self.on_change(new)

    def synced(self) -> None:
        self.is_synced.set()

    def _count(self, pod: PodFacts, sign: int) -> None:
        if not pod.holds_room:
            return
        _add(self.by_namespace, pod.metadata.namespace, pod.requests, sign)
        if not pod.terminating and pod.controller_kind not in ("DaemonSet", "Node"):
            _add(self.by_node, pod.node_name, pod.requests | {"pods": 1}, sign)


def _add(totals: dict[str, Counter[str]], key: str, amounts: dict[str, int], sign: int) -> None:
    # Adding counters drops what has come to zero.
    totals[key] += Counter({name: sign * amount for name, amount in amounts.items()})
    if not totals[key]:
        del totals[key]
