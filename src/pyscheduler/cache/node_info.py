"""One node with the pods that count against it."""

from collections.abc import Collection, Mapping
from typing import Any

from pyscheduler.model import Node, Pod
from pyscheduler.model.node import NodeSpec, NodeStatus

# Kept beside the real resources, under names that no resource can have.
NON_ZERO = {"cpu": "non-zero cpu", "memory": "non-zero memory"}


def charges(pod: Pod) -> dict[str, int]:
    """What a pod adds to its node's `requested` columns."""
    amounts = {**pod.requests, "pods": 1}
    for resource, column in NON_ZERO.items():
        amounts[column] = pod.non_zero_requests.get(resource, 0)
    return amounts


class NodeInfo:
    """A node as plugins see it. Treat it as read-only, and do not keep it between cycles."""

    __slots__ = ("_pods", "charged", "labels", "name", "node", "row")

    node: Node
    """Unset while pods name a node that does not exist. Plugins never see such a one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.labels: dict[str, str] = {}
        self.row = -1
        self.charged: dict[str, int] = {}
        self._pods: dict[str, Pod] = {}

    @property
    def annotations(self) -> dict[str, str]:
        return self.node.annotations

    @property
    def spec(self) -> NodeSpec:
        return self.node.spec

    @property
    def status(self) -> NodeStatus:
        return self.node.status

    @property
    def raw(self) -> dict[str, Any]:
        return self.node.raw

    @property
    def pods(self) -> Collection[Pod]:
        """Bound and assumed pods, of every scheduler."""
        return self._pods.values()

    def allocatable(self, resource: str) -> int:
        return self.node.allocatable.get(resource, 0)

    def requested(self, resource: str) -> int:
        """The sum over the node's pods. For `pods`, their number."""
        return self.charged.get(resource, 0)

    def non_zero_requested(self, resource: str) -> int:
        """As `requested`, with scoring's defaults for containers that state no CPU or memory."""
        return self.charged.get(NON_ZERO.get(resource, resource), 0)

    def add_pod(self, pod: Pod, amounts: Mapping[str, int]) -> None:
        """`amounts` are the pod's `charges`."""
        self._pods[pod.uid] = pod
        for name, amount in amounts.items():
            if amount:
                self.charged[name] = self.charged.get(name, 0) + amount

    def replace_pod(self, pod: Pod) -> None:
        """With a version that has the same charges."""
        self._pods[pod.uid] = pod

    def remove_pod(self, pod: Pod, amounts: Mapping[str, int]) -> None:
        del self._pods[pod.uid]
        for name, amount in amounts.items():
            if left := self.charged.pop(name, 0) - amount:
                self.charged[name] = left

    def clone(self) -> "NodeInfo":
        clone = NodeInfo(self.name)
        clone.node, clone.labels, clone.row = self.node, self.labels, self.row
        clone.charged, clone._pods = dict(self.charged), dict(self._pods)
        return clone

    def __repr__(self) -> str:
        return f"NodeInfo({self.name})"
