"""A filter and a score in the array form: each answers for all nodes in one call."""

from datetime import datetime
from typing import Literal

import numpy as np

from pyscheduler.framework import (
    NODES,
    OWN_POD,
    Action,
    ClusterEvent,
    Duration,
    Plugin,
    PluginArgs,
    Status,
    scale_to_max,
)

GPU = "nvidia.com/gpu"
MAY_USE_GPUS = "example.com/gpu-workload"
# A monitoring agent writes these on each node: a percentage, and an RFC 3339 time.
UTILIZATION = "example.com/gpu-utilization"
MEASURED_AT = "example.com/gpu-utilization-time"


class GPUFilter(Plugin):
    """Lets only pods labelled `example.com/gpu-workload=true` use nodes that have GPUs."""

    def events(self):
        return [
            ClusterEvent(NODES, Action.ADD | Action.UPDATE_NODE_ALLOCATABLE),
            ClusterEvent(OWN_POD, Action.UPDATE_POD_LABEL),
        ]

    def filter_nodes(self, state, pod, nodes):
        if pod.labels.get(MAY_USE_GPUS) != "true":
            # Unresolvable, because no eviction would change it.
            yield nodes.allocatable(GPU) > 0, Status.unresolvable("node(s) were kept for GPU pods")


class GPUScore(Plugin):
    """Prefers the most free GPUs, or else packs them (70%) on nodes that are idle (30%)."""

    class Args(PluginArgs):
        strategy: Literal["MostFree", "Pack"] = "MostFree"
        max_age: Duration = Duration(120)

    def pre_score(self, state, pod, nodes):
        return None if pod.requests.get(GPU) else Status.skip()

    def score_nodes(self, state, pod, nodes):
        total, used = nodes.allocatable(GPU), nodes.requested(GPU)
        if self.args.strategy == "MostFree":
            return scale_to_max(np.maximum(total - used, 0))
        packing = np.minimum(100 * (used + pod.requests[GPU]) / np.maximum(total, 1), 100)
        return np.rint(0.7 * packing + 0.3 * self._idleness(nodes))

    def _idleness(self, nodes):
        """A node with no fresh reading counts as busy."""
        percent, measured_at = nodes.memo(readings, readings).T
        age = self.handle.clock.now().timestamp() - measured_at
        return np.where(abs(age) <= self.args.max_age, 100 - percent, 0)


def readings(nodes):
    """A row for each node. `memo` calls it again only after a node has changed."""
    return np.array([reading(node) for node in nodes])


def reading(node):
    try:
        percent = float(node.annotations[UTILIZATION])
        measured_at = datetime.fromisoformat(node.annotations[MEASURED_AT]).timestamp()
    except (KeyError, ValueError):
        return 100.0, 0.0
    return (percent, measured_at) if 0 <= percent <= 100 else (100.0, 0.0)
