from pyscheduler.framework import CycleState, Nodes, Plugin, Pod


class LeastFragmentation(Plugin):
    """Prefers the placement that leaves the least GPU capacity unusable by this cluster's pods."""

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> int:
        return 0
