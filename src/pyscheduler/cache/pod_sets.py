"""Sets of pods whose per-node counts are kept current as pods come and go."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from pyscheduler.cache.arrays import Ints, frozen
from pyscheduler.cache.categories import Categories
from pyscheduler.cache.label_index import LabelIndex
from pyscheduler.cache.node_table import NodeTable
from pyscheduler.cache.pod_table import PodTable
from pyscheduler.model import Pod
from pyscheduler.model.selector_index import SelectorIndex, Shelves
from pyscheduler.model.selectors import Selector, selectable_labels

K = TypeVar("K", bound=Hashable)

# Counting a set this small afresh is as quick as reading a kept column, and takes no memory.
_SMALL = 32
# Each pod that comes or goes updates these, and one quota can name thousands of resources.
_MAX_TOTALS = 16
_MAX_PARTITIONS = 4
_MAX_COMPUTED = 8


class PodSet:
    """Some of the cluster's pods. `Nodes.count` says how many are on each node.

    It is false when it has no pod at all, placed or nominated. Ask for it anew in each cycle.
    """

    __slots__ = (
        *("_by_domain", "_counts", "_layout", "_nodes", "_pods", "_slot_array", "_totals"),
        *("slots", "used"),
    )

    def __init__(self, nodes: NodeTable, pods: PodTable, slots: Iterable[int] = ()) -> None:
        self._nodes = nodes
        self._pods = pods
        self.slots = set(slots)
        self.used = True
        self._counts: Ints | None = None
        self._by_domain: tuple[tuple[Ints, Ints], ...] = ()
        """Each node's code, with the count for each code. It lasts as long as `_counts`."""
        self._layout = -1
        self._slot_array: Ints | None = None
        self._totals: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self.slots)

    def __iter__(self) -> Iterator[Pod]:
        """The placed pods, including those whose node is missing."""
        return (self._pods.pods[slot] for slot in self.slots if slot in self._pods.homes)

    def requested(self, resource: str) -> int:
        """The sum over the placed pods. For `pods`, their number."""
        if resource not in self._totals:
            if len(self._totals) >= _MAX_TOTALS:
                self._totals.clear()
            self._totals[resource] = self._sum(resource, self.slot_array())
        return self._totals[resource]

    def leaving(self, resource: str) -> int:
        """The part of `requested` that is held by pods which are terminating or being evicted."""
        slots = self.slot_array()
        return self._sum(resource, slots[self._pods.leaving[slots]])

    def overdue(self, resource: str) -> int:
        """The part of `leaving` that is held by pods past their grace period, as on a dead node."""
        if not self._pods.overdue:
            return 0
        overdue = self._pods.slots_of(self._pods.overdue)
        return self._sum(resource, np.intersect1d(overdue, self.slot_array(), assume_unique=True))

    def counts(self) -> Ints:
        if self._counts is not None and self._layout == self._nodes.layout:
            return frozen(self._counts)
        counts = np.bincount(self._rows(), minlength=len(self._nodes.infos))
        self._counts = counts if len(self.slots) > _SMALL else None
        self._by_domain, self._layout = (), self._nodes.layout
        return frozen(counts)

    def counts_by(self, domains: Categories[Any]) -> Ints:
        """How many are placed in each of `domains.values`, which covers the whole cluster."""
        codes, size = domains.codes, len(domains.values)
        if len(self.slots) <= _SMALL:
            return np.bincount(codes.take(self._rows()), minlength=size)
        per_node = self.counts()
        for known, counts in self._by_domain:
            if known is codes:
                return frozen(counts)
        counts = np.bincount(codes, per_node, size).astype(np.int64)
        self._by_domain = ((codes, counts), *self._by_domain)[:_MAX_PARTITIONS]
        return frozen(counts)

    def slot_array(self) -> Ints:
        if self._slot_array is None:
            self._slot_array = np.fromiter(self.slots, np.int64, len(self.slots))
        return self._slot_array

    def update(self, slot: int, change: int) -> None:
        """Add (+1) or remove (-1) the pod in that slot, while it is still in the pod table."""
        if change > 0:
            self.slots.add(slot)
        else:
            self.slots.remove(slot)
        self._slot_array = None
        for resource in self._totals if slot in self._pods.homes else ():
            self._totals[resource] += change * int(self._pods.charges[resource][slot])
        if self._counts is not None and self._layout == self._nodes.layout:
            home = self._pods.homes.get(slot)
            if home is not None and home.row >= 0:
                self._counts[home.row] += change
                for codes, counts in self._by_domain:
                    counts[codes[home.row]] += change

    def _rows(self) -> Ints:
        """Of each placed pod's node, if that exists."""
        homes = map(self._pods.homes.get, self.slots)
        return np.array([home.row for home in homes if home and home.row >= 0], np.int64)

    def _sum(self, resource: str, slots: Ints) -> int:
        amounts = self._pods.charges[resource][slots]
        return sum(amounts[(amounts != 0) & self._pods.placed[slots]].tolist())  # cannot overflow


class ComputedPodSet(PodSet):
    """A set that is found anew once any pod has changed, so that only its reader pays for it."""

    __slots__ = ("_find", "_version")

    def __init__(self, nodes: NodeTable, pods: PodTable, find: Callable[[], Ints]) -> None:
        super().__init__(nodes, pods)
        self._find = find
        self._version = -1

    def __bool__(self) -> bool:
        return len(self.slot_array()) > 0

    def __iter__(self) -> Iterator[Pod]:
        slots = self.slot_array()
        return map(self._pods.pods.__getitem__, slots[self._pods.placed[slots]].tolist())

    def requested(self, resource: str) -> int:
        return self._sum(resource, self.slot_array())

    def slot_array(self) -> Ints:
        if self._slot_array is None or self._version != self._pods.version:
            self._slot_array, self._version = self._find(), self._pods.version
        return self._slot_array

    def _rows(self) -> Ints:
        return self._pods.row[self._pods.on_nodes(self.slot_array())]


class PodIndex(Generic[K]):
    """Groups pods under keys of a plugin's choosing: a host port, a claim, an affinity term."""

    def __init__(
        self,
        nodes: NodeTable,
        pods: PodTable,
        keys_of: Callable[[Pod], set[K]],
        selector_of: Callable[[K], Selector] | None,
        on_change: Callable[[Pod], None] | None,
    ) -> None:
        self.keys_of = keys_of
        self._on_change = on_change
        self._nodes = nodes
        self._pods = pods
        self._selector_of = selector_of
        self._selectors = SelectorIndex[K]()
        self._sets: dict[K, PodSet] = {}
        self._filed: set[int] = set()
        """The slots of the pods that have any key, which in most indexes are few."""
        self._empty = PodSet(nodes, pods)
        for slot, pod in pods.pods.items():
            self.update(pod, slot, +1)

    def __getitem__(self, key: K) -> PodSet:
        return self._sets.get(key, self._empty)

    def __iter__(self) -> Iterator[K]:
        return iter(self._sets)

    def selecting(self, pod: Pod) -> list[K]:
        """The keys whose selector selects `pod`, if the index was given `selector_of`."""
        return list(self._selectors.selecting(pod)) if self._sets else []

    def update(self, pod: Pod, slot: int, change: int) -> None:
        if (change > 0 or slot in self._filed) and (keys := self.keys_of(pod)):
            self._file(pod, keys, slot, change)
            (self._filed.add if change > 0 else self._filed.remove)(slot)

    def replace(self, old: Pod, new: Pod, slot: int) -> None:
        before, after = self.keys_of(old) if slot in self._filed else set(), self.keys_of(new)
        if before != after:
            (self._filed.add if after else self._filed.remove)(slot)
            self._file(old, before - after, slot, -1)
            self._file(new, after - before, slot, +1)

    def touch(self, pod: Pod, slot: int) -> None:
        if self._on_change and slot in self._filed:
            self._on_change(pod)

    def _file(self, pod: Pod, keys: set[K], slot: int, change: int) -> None:
        if self._on_change:
            self._on_change(pod)
        for key in keys:
            members = self._sets.get(key)
            if members is None:
                members = self._sets[key] = PodSet(self._nodes, self._pods)
                self._open(key, members)
            members.update(slot, change)
            if not members:
                del self._sets[key]
                self._close(key, members)

    def _open(self, key: K, members: PodSet) -> None:
        if self._selector_of:
            self._selectors.add(key, self._selector_of(key))

    def _close(self, key: K, members: PodSet) -> None:
        if self._selector_of:
            self._selectors.remove(key)


class PodSets:
    """All kept sets: those of selectors, built on first use, and those of plugins' indexes.

    A pod pays to update each kept set that it is in. So a selector's set is kept only if the
    shelves have room for it, which bounds that cost. The others are computed.
    """

    def __init__(self, nodes: NodeTable, pods: PodTable) -> None:
        self._nodes = nodes
        self._pods = pods
        self.labels = LabelIndex(pods)
        self.by_selector: dict[Selector, PodSet] = {}
        self.computed: dict[Selector, PodSet] = {}
        """The latest few, since one cycle asks many times."""
        self._selectors = Shelves[Selector]()
        self.indexes: list[PodIndex[Any]] = []

    def matching(self, selector: Selector) -> PodSet:
        members = self.by_selector.get(selector)
        if members is None:
            members = self.computed.get(selector)
        if members is None:
            members = self._new_set(selector)
        members.used = True
        return members

    def add_index(
        self,
        keys_of: Callable[[Pod], set[K]],
        selector_of: Callable[[K], Selector] | None = None,
        on_change: Callable[[Pod], None] | None = None,
    ) -> PodIndex[K]:
        index = PodIndex(self._nodes, self._pods, keys_of, selector_of, on_change)
        self.indexes.append(index)
        return index

    def replace(self, old: Pod, new: Pod, slot: int) -> None:
        """With a version that has the same node and charges."""
        if old.labels != new.labels or old.terminating != new.terminating:
            self.update(old, slot, -1)
            self.update(new, slot, +1)
        else:
            for index in self.indexes:
                index.replace(old, new, slot)

    def update(self, pod: Pod, slot: int, change: int) -> None:
        labels = selectable_labels(pod)
        self.labels.update(labels, slot, change)
        if self.by_selector:
            for selector in self._selectors.matching(labels):
                self.by_selector[selector].update(slot, change)
        for index in self.indexes:
            index.update(pod, slot, change)

    def evict_unused(self) -> None:
        for selector, members in list(self.by_selector.items()):
            if not members.used:
                del self.by_selector[selector]
                self._selectors.remove(selector)
            members.used = False
        self.computed.clear()
        self.labels.columns.clear()

    def _new_set(self, selector: Selector) -> PodSet:
        find = partial(self.labels.find, selector)
        if self._selectors.add(selector, selector):
            members = self.by_selector[selector] = PodSet(self._nodes, self._pods, find().tolist())
            return members
        if len(self.computed) >= _MAX_COMPUTED:
            self.computed.clear()
        members = self.computed[selector] = ComputedPodSet(self._nodes, self._pods, find)
        return members
