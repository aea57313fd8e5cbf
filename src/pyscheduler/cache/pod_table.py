"""The pod table: a slot per placed or nominated pod, so that what-ifs are array work too."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from pyscheduler.cache.arrays import Columns, Floats, Ints, Mask, resized
from pyscheduler.cache.node_info import NodeInfo
from pyscheduler.model import Pod


class PodTable:
    """A pod keeps its slot until it is removed. Free slots are reused."""

    def __init__(self) -> None:
        self.slot_of: dict[str, int] = {}
        self.pods: dict[int, Pod] = {}
        self.homes: dict[int, NodeInfo] = {}
        """The node of each placed pod. Nominated pods have none."""
        self.charges = Columns()
        self.row: Ints = np.zeros(64, np.int64)
        """Of the pod's node, or of the node that it is nominated to; -1 if that is missing."""
        self.placed: Mask = np.zeros(64, bool)
        self.priority: Ints = np.zeros(64, np.int64)
        self.start_time: Floats = np.zeros(64)
        self.creation_time: Floats = np.zeros(64)
        self.leaving: Mask = np.zeros(64, bool)
        """Terminating, or in `evicting`."""
        self.evicting: set[str] = set()
        """The UIDs of our victims, until the watch shows their deletion."""
        self.overdue: set[str] = set()
        """The UIDs of the terminating pods that have outstayed their grace period."""
        self.version = 0
        """Changes with any pod."""
        self._free: list[int] = []

    def add(self, pod: Pod, amounts: Mapping[str, int], row: int, home: NodeInfo | None) -> int:
        slot = self._free.pop() if self._free else self._new_slot()
        self.slot_of[pod.uid] = slot
        if home is not None:
            self.homes[slot] = home
        self.row[slot] = row
        self.placed[slot] = home is not None
        created = pod.metadata.creation_timestamp
        self.creation_time[slot] = created.timestamp() if created else math.inf
        self.charges.write(slot, amounts)
        return self.replace(pod)

    def replace(self, pod: Pod) -> int:
        """With a version that has the same charges."""
        slot = self.slot_of[pod.uid]
        self.pods[slot] = pod
        self.version += 1
        self.priority[slot] = pod.spec.priority
        self.leaving[slot] = pod.terminating or pod.uid in self.evicting
        started = pod.status.start_time
        self.start_time[slot] = started.timestamp() if started else math.inf
        return slot

    def remove(self, uid: str, amounts: Mapping[str, int]) -> None:
        slot = self.slot_of.pop(uid)
        self.version += 1
        del self.pods[slot]
        self.charges.write(slot, dict.fromkeys(amounts, 0))
        self.homes.pop(slot, None)
        self.placed[slot] = False
        self._free.append(slot)

    def set_evicting(self, uid: str, evicting: bool) -> None:
        (self.evicting.add if evicting else self.evicting.discard)(uid)
        if uid in self.slot_of:
            self.replace(self.pods[self.slot_of[uid]])

    def slots_of(self, uids: Iterable[str]) -> Ints:
        return np.array([self.slot_of[uid] for uid in uids if uid in self.slot_of], np.int64)

    def on_nodes(self, slots: Ints) -> Ints:
        """Those of the pods that are placed on a node which exists."""
        return slots[self.placed[slots] & (self.row[slots] >= 0)]

    def _new_slot(self) -> int:
        slot = len(self.pods)
        self.charges.resize(slot + 1)
        if slot == len(self.row):
            self.row = resized(self.row, 2 * slot)
            self.placed = resized(self.placed, 2 * slot)
            self.leaving = resized(self.leaving, 2 * slot)
            self.priority = resized(self.priority, 2 * slot)
            self.start_time = resized(self.start_time, 2 * slot)
            self.creation_time = resized(self.creation_time, 2 * slot)
        return slot
