"""What a simulation came to. As JSON, this is the output of `simulate -o json`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal

import msgspec
import numpy as np

from pyscheduler.framework import Node, Pod
from pyscheduler.offline.manifests.skipped import SkippedWorkload
from pyscheduler.offline.world.pods import is_daemon
from pyscheduler.plugins.fair_share.report import QueueReport
from pyscheduler.plugins.fragmentation.census import FreeGpus

EvictionReason = Literal["Drained", "Moved", "Preempted", "Restarted"]


class _Record(msgspec.Struct, rename="camel", gc=False):
    pass


class Device(_Record):
    driver: str
    pool: str
    device: str

    def __str__(self) -> str:
        return f"{self.driver}/{self.pool}/{self.device}"


class Placement(_Record):
    namespace: str
    name: str
    node: str | None
    message: str
    devices: list[Device] = []
    """As its claims list them, so a device is there once for each share."""


class Eviction(_Record):
    namespace: str
    name: str
    node: str
    reason: EvictionReason
    replaced: bool
    message: str = ""
    """Of its `Preempted` or `Moved` event: who took its room, and why."""


class WorkloadPlacement(_Record):
    """Those pods of a workload that the simulation has had to place. A bare pod is its own."""

    kind: str
    namespace: str
    name: str
    nodes: dict[str, int] = {}
    pending: dict[str, int] = {}
    """Message → how many pods."""
    devices: dict[str, int] = {}
    """`driver/pool/device` → how often its pods have it."""


class NodeUse(_Record):
    name: str
    unschedulable: bool
    used: bool
    """Whether it runs more than daemons."""
    allocatable: dict[str, int]
    requested: dict[str, int]


class ResourceUse(_Record):
    allocatable: int
    requested: int
    stranded: int
    """What is free on nodes that have room for none of the pods that ask for this resource."""


class Fit(_Record):
    copies: int
    nodes: dict[str, int]
    message: str
    """Why no more fit."""


class Outcome(_Record):
    config: str
    kubernetes_version: str
    pods: list[Placement]
    workloads: list[WorkloadPlacement]
    evictions: list[Eviction]
    nodes: list[NodeUse]
    resources: dict[str, ResourceUse]
    notes: list[str]
    skipped_workloads: list[SkippedWorkload] = []
    queues: list[QueueReport] | msgspec.UnsetType = msgspec.UNSET
    """Only if a profile has FairShare."""
    free_gpus: dict[str, FreeGpus] | msgspec.UnsetType = msgspec.UNSET
    """By resource. Only if the cluster has GPUs."""
    fit: Fit | None = None
    compared: "Outcome | None" = None

    @property
    def pending(self) -> int:
        return sum(pod.node is None for pod in self.pods)


def node_use(nodes: Collection[Node], pods: Collection[Pod]) -> list[NodeUse]:
    requested = {node.name: defaultdict[str, int](int) for node in nodes}
    used = set()
    for pod in pods:
        if (total := requested.get(pod.spec.node_name)) is not None:
            for name, amount in pod.requests.items():
                total[name] += amount
            total["pods"] += 1
            if not is_daemon(pod):
                used.add(pod.spec.node_name)
    return [
        NodeUse(
            node.name,
            node.spec.unschedulable,
            node.name in used,
            dict(sorted(node.allocatable.items())),
            dict(sorted(requested[node.name].items())),
        )
        for node in sorted(nodes, key=lambda node: node.name)
    ]


def resource_use(
    nodes: Sequence[NodeUse], pods: Collection[Pod], from_devices: Collection[str]
) -> dict[str, ResourceUse]:
    """Of the nodes that take pods. Those that lack one of `from_devices` serve it by claims."""

    def counts(node: NodeUse, name: str) -> bool:
        return name not in from_devices or bool(node.allocatable.get(name))

    nodes = [node for node in nodes if not node.unschedulable]
    sizes = {tuple(pod.requests.items()) for pod in pods if not is_daemon(pod)}
    shapes = [[("pods", 1), *((name, amount) for name, amount in size if amount)] for size in sizes]
    offered = {name for node in nodes for name, amount in node.allocatable.items() if amount}
    asked = {name for shape in shapes for name, _ in shape}
    free = {
        name: np.array(
            [max(n.allocatable.get(name, 0) - n.requested.get(name, 0), 0) for n in nodes], np.int64
        )
        for name in offered | asked
    }
    usable = {name: np.full(len(nodes), name not in asked) for name in free}
    by_claims = {name: np.array([not counts(node, name) for node in nodes], bool) for name in asked}
    for shape in shapes:
        fits = np.logical_and.reduce([(free[name] >= n) | by_claims[name] for name, n in shape])
        for name, _ in shape:
            usable[name] |= fits
    return {
        name: ResourceUse(
            sum(node.allocatable.get(name, 0) for node in nodes),
            sum(node.requested.get(name, 0) for node in nodes if counts(node, name)),
            sum(free[name][~usable[name]].tolist()),
        )
        for name in sorted(offered, key=lambda name: (name not in ("cpu", "memory"), name))
    }
