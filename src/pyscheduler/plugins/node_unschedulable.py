from collections.abc import Iterator

import numpy as np

from pyscheduler.framework import (
    NODES,
    OWN_POD,
    Action,
    ClusterEvent,
    CycleState,
    Finding,
    Mask,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejections,
    Remedy,
    Reuse,
    Sieve,
    Status,
    Taint,
    is_tolerated,
)

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
_CORDONED = Status.unresolvable("node(s) were unschedulable")


class NodeUnschedulable(Plugin):
    """Keeps pods off cordoned nodes, unless they tolerate that."""

    idle_points = ("preFilter",)

    def events(self) -> list[ClusterEvent]:
        return [
            ClusterEvent(
                NODES,
                Action.ADD | Action.UPDATE_NODE_TAINT,
                _node_opened,
                sieve=Sieve(_tolerates, _may_be_open, local=True),
            ),
            ClusterEvent(OWN_POD, Action.UPDATE_POD_TOLERATION, lambda pod, *_: _tolerates(pod)),
        ]

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        cordoned = nodes.memo("cordoned", _cordoned)
        if np.count_nonzero(cordoned) and not _tolerates(pod):
            yield cordoned, _CORDONED

    def reuse_for_replicas(self, pod: Pod) -> Reuse:
        return Reuse()

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        patch: dict[str, object] = {"unschedulable": None}
        if any(taint.key == _CORDON.key for taint in node.spec.taints):
            # The node controller takes its taint off a node that is uncordoned.
            patch["taints"] = [t for t in node.raw["spec"]["taints"] if t["key"] != _CORDON.key]
        remedy = Remedy(f"uncordon {node.name}", node_patch={"spec": patch}, cost=2)
        yield Finding("is cordoned", remedy)


def _cordoned(nodes: Nodes) -> Mask:
    return nodes.categories("cordoned", lambda node: node.spec.unschedulable).map(bool)


def _tolerates(pod: Pod) -> bool:
    return is_tolerated(_CORDON, pod.spec.tolerations)


def _node_opened(pod: Pod, old: Node | None, new: Node) -> bool:
    return not new.spec.unschedulable and (old is None or old.spec.unschedulable)


def _may_be_open(pod: Pod, old: Node | None, new: Node) -> bool:
    """A gang's member waits on its siblings' rejectors too, and may itself tolerate a cordon."""
    return _node_opened(pod, old, new) or _tolerates(pod)
