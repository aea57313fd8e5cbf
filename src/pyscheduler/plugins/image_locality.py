import numpy as np

from pyscheduler.framework import MAX_NODE_SCORE, CycleState, Ints, Nodes, Plugin, Pod

_MIB = 1024 * 1024
_WORTHLESS_BELOW = 23 * _MIB
_BEST_PER_CONTAINER = 1000 * _MIB


class ImageLocality(Plugin):
    """Prefers nodes that already hold the pod's images."""

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        containers = pod.spec.init_containers + pod.spec.containers
        worth: Ints | None = None
        for container in containers:
            if image := nodes.image(_with_tag(container.image)):
                # A rare image counts for less, or its few nodes would attract every such pod.
                own = image.held * int(image.size * (image.node_count / len(nodes.all)))
                worth = own if worth is None else worth + own
        if worth is None:
            return 0
        best = _BEST_PER_CONTAINER * len(containers)
        total: Ints = np.clip(worth, _WORTHLESS_BELOW, best)
        return MAX_NODE_SCORE * (total - _WORTHLESS_BELOW) // (best - _WORTHLESS_BELOW)


def _with_tag(image: str) -> str:
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"
