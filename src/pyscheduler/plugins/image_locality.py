import numpy as np

from pyscheduler.framework import (
    MAX_NODE_SCORE,
    Behaviour,
    CycleState,
    Ints,
    Nodes,
    Plugin,
    Pod,
    Reuse,
)

_MIB = 1024 * 1024
_WORTHLESS_BELOW = 23 * _MIB
_BEST_PER_IMAGE = 1000 * _MIB


class ImageLocality(Plugin):
    """Prefers nodes that already hold the pod's images."""

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        names, count = self._images(pod)
        worth: Ints | None = None
        for name in names:
            if image := nodes.image(_with_tag(name)):
                # A rare image counts for less, or its few nodes would attract every such pod.
                own = image.held * int(image.size * (image.node_count / len(nodes.all)))
                worth = own if worth is None else worth + own
        if worth is None:
            return 0
        best = _BEST_PER_IMAGE * count
        total: Ints = np.clip(worth, _WORTHLESS_BELOW, best)
        return MAX_NODE_SCORE * (total - _WORTHLESS_BELOW) // (best - _WORTHLESS_BELOW)

    def reuse_for_replicas(self, pod: Pod) -> Reuse:
        return Reuse()

    def _images(self, pod: Pod) -> tuple[list[str], int]:
        """Those whose sizes add up, and how many a node would need for the full score."""
        spec, version = pod.spec, self.handle.kubernetes_version
        names = [container.image for container in spec.init_containers + spec.containers]
        count = len(names)
        for volume in spec.volumes:
            if volume.image and version.has(Behaviour.IMAGE_VOLUME_SIZES):
                names.append(volume.image.reference)
                count += version.has(Behaviour.IMAGE_VOLUME_COUNT)
        return names, count


def _with_tag(image: str) -> str:
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"
