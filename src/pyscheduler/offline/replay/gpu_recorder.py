"""Counts the free GPUs after each moment at which a pod has come to a node or left it."""

from collections import defaultdict
from collections.abc import Callable, Collection

from pyscheduler.framework import NodeInfo
from pyscheduler.offline.replay.gpu_history import GpuHistory
from pyscheduler.offline.replay.timed_stage import TimedStage
from pyscheduler.offline.world.census import census_of
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.pods import is_binding

# The clock moves only once all that is due has been done, so by then the moment has settled.
_SETTLED = 1e-4


class GpuRecorder:
    def __init__(
        self,
        stage: TimedStage,
        nodes: Collection[NodeInfo],
        in_trace_time: Callable[[float], float],
    ) -> None:
        self.histories = defaultdict[str, GpuHistory](GpuHistory)
        """By resource."""
        every = stage.scheduler.cache.nodes
        self._nodes = every.subset(every.named(node.name for node in nodes))  # they never change
        self._census = census_of(stage.scheduler)
        self._loop, self._in_trace_time = stage.loop, in_trace_time
        self._is_due = False
        self._count(self._loop.time())
        if self.histories:
            stage.cluster.listeners.append(self._changed)

    def _changed(self, old: Manifest | None, new: Manifest | None) -> None:
        if self._is_due or not old or old["kind"] != "Pod":
            return
        if new is None or is_binding(old, new):
            self._is_due = True
            self._loop.call_later(_SETTLED, self._count, self._loop.time())

    def _count(self, time: float) -> None:
        self._is_due = False
        for resource, gpus in self._census.by_resource(self._nodes).items():
            self.histories[resource].add(self._in_trace_time(time), gpus)
