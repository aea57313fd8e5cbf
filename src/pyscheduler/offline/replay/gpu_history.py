"""How the free GPUs of one resource stood at each moment of a replay."""

from array import array
from collections import defaultdict

from pyscheduler.plugins.fragmentation.census import FreeGpus

Figure = str | int
"""A field of `FreeGpus`, or a key of its `by_largest_request`."""

FIELDS = ("whole_free_nodes", "free", "scattered", "shares_only", "on_full_nodes", "unavailable")


class GpuHistory:
    """Only changes are kept, and in arrays, since a trace may have a million moments."""

    def __init__(self) -> None:
        self.nodes = 0
        self.changes = defaultdict[Figure, "array[float]"](lambda: array("d"))
        """For each figure, times in turn with the level from then on. It begins at 0."""
        self._levels: dict[Figure, float] = {}

    def add(self, time: float, gpus: FreeGpus) -> None:
        levels: dict[Figure, float] = {name: getattr(gpus, name) for name in FIELDS}
        levels.update(gpus.by_largest_request.items())
        for figure in levels.keys() | self._levels.keys():
            if (level := levels.get(figure, 0)) != self._levels.get(figure, 0):
                self.changes[figure].extend((time, level))
        self._levels, self.nodes = levels, max(self.nodes, gpus.nodes)
