from pyscheduler.framework import (
    NODES,
    Action,
    ClusterEvent,
    CycleState,
    Nodes,
    Plugin,
    Pod,
    Rejections,
    Reuse,
    Status,
)

_OTHER_NODE = Status.unresolvable("node(s) didn't match the requested node name")


class NodeName(Plugin):
    """A pod that names a node fits no other."""

    idle_points = ("preFilter",)

    def events(self) -> list[ClusterEvent]:
        return [ClusterEvent(NODES, Action.ADD)]

    def reuse_for_replicas(self, pod: Pod) -> Reuse:
        return Reuse()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections | None:
        return [(~nodes.named([pod.spec.node_name]), _OTHER_NODE)] if pod.spec.node_name else None
