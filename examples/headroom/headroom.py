from typing import Annotated

from msgspec import Meta

from pyscheduler.framework import Status
from pyscheduler.plugins import NodeResourcesFit


class FitWithHeadroom(NodeResourcesFit):
    """NodeResourcesFit, with a share of each node's CPU and memory kept for urgent pods."""

    # The built-in's args, score and events are inherited.
    class Args(NodeResourcesFit.Args):
        headroom_percent: Annotated[int, Meta(ge=0, le=100)] = 10
        urgent_priority: int = 1000

    def filter_nodes(self, state, pod, nodes):
        yield from super().filter_nodes(state, pod, nodes)
        if pod.priority >= self.args.urgent_priority:
            return
        for name, amount in self.requests(pod):
            if name in ("cpu", "memory"):
                allocatable = nodes.allocatable(name)
                left = allocatable - nodes.requested(name) - amount
                intrudes = (left >= 0) & (100 * left < self.args.headroom_percent * allocatable)
                yield intrudes, Status.unschedulable(f"node(s) had only headroom left of {name}")
