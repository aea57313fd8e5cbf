"""The affinity terms of the pods in the cache, added up for the pod that they select.

Thousands of terms may select one pod. Beyond the first few, none is looked at by itself.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np

from pyscheduler.cache.arrays import Ints, resized
from pyscheduler.cache.node_table import NodeTable
from pyscheduler.cache.pod_sets import ComputedPodSet, PodIndex, PodSet
from pyscheduler.cache.pod_table import PodTable
from pyscheduler.model import Pod
from pyscheduler.model.selector_index import SelectorTable, Shelves
from pyscheduler.model.selectors import NAMESPACE_KEY, Requirement, Selector, selectable_labels

# Up to this many groups, their kept counts are quicker than a pass over the pod table.
_FEW_GROUPS = 4


class AffinityTerm(Protocol):
    """Hashable. It selects pods in the namespaces that it lists, and in those that it selects."""

    @property
    def topology_key(self) -> str: ...
    @property
    def selector(self) -> Selector: ...
    @property
    def namespaces(self) -> frozenset[str]: ...
    @property
    def namespace_selector(self) -> Selector | None: ...
    @property
    def weight(self) -> int: ...


Terms = tuple[AffinityTerm, ...]


@dataclass(eq=False, slots=True)
class _Entry:
    topology_key: str
    selector: Selector
    weight: int
    group: int
    row: int | None = None
    """In the table, if the shelves had no room."""


@dataclass(slots=True)
class _Group:
    """The pods that have the same terms, as replicas do."""

    members: PodSet
    entries: list[_Entry] = field(default_factory=list)


class _OnOneKey:
    """The terms that share a topology key."""

    def __init__(self) -> None:
        self.shelves = Shelves[_Entry]()
        self.table: SelectorTable | None = None
        self.groups = self.weights = _NO_ROWS

    def __len__(self) -> int:
        return len(self.shelves.filed_under) + len(self.table.selectors if self.table else ())

    def add(self, entry: _Entry) -> None:
        if self.shelves.add(entry, entry.selector):
            return
        self.table = self.table or SelectorTable()
        entry.row = row = self.table.add(entry.selector)
        if row == len(self.groups):
            self.groups = resized(self.groups, 2 * row + 8)
            self.weights = resized(self.weights, 2 * row + 8)
        self.groups[row], self.weights[row] = entry.group, entry.weight

    def remove(self, entry: _Entry) -> None:
        if self.table and entry.row is not None:
            self.table.remove(entry.row)
            self.table = self.table if self.table.selectors else None
        else:
            self.shelves.remove(entry)

    def weigh(self, labels: Mapping[str, str], group_count: int) -> dict[int, int] | Ints:
        """Each group's weight for such a pod: of the few that have any, or else of all."""
        few: dict[int, int] = {}
        for entry in self.shelves.matching(labels):
            few[entry.group] = few.get(entry.group, 0) + entry.weight
        if self.table is None or not len(rows := self.table.matching(labels)):
            return few
        weights = np.bincount(self.groups[rows], self.weights[rows], group_count).astype(np.int64)
        for group, weight in few.items():
            weights[group] += weight
        (groups,) = weights.nonzero()
        if len(groups) > _FEW_GROUPS:
            return weights
        return dict(zip(groups.tolist(), weights[groups].tolist(), strict=True))


_NO_ROWS: Ints = np.zeros(0, np.int64)


class TermIndex(PodIndex[Terms]):
    """Terms on a topology key that no node has are left out of its answers, and cost nothing."""

    def __init__(
        self, nodes: NodeTable, pods: PodTable, keys_of: Callable[[Pod], set[Terms]]
    ) -> None:
        self.by_key: dict[str, _OnOneKey] = {}
        self.groups: dict[int, _Group] = {}
        self.number_of: dict[PodSet, int] = {}
        self.group_of: Ints = _NO_ROWS
        """By slot. Numbers start at 1, and 0 is for the pods that have no terms."""
        self._free: list[int] = []
        super().__init__(nodes, pods, keys_of, None, None)

    def holders(
        self, pod: Pod, namespace_labels: Mapping[str, str], keys: Iterable[str] | None = None
    ) -> list[tuple[str, PodSet]]:
        """Topology keys, with the pods whose terms on that key give `pod` a weight.

        `keys` are the topology keys to ask about, in place of those that nodes have.
        """
        found: list[tuple[str, PodSet]] = []
        for key, weights in self._weigh(pod, namespace_labels, keys):
            if isinstance(weights, dict):
                found += [(key, self.groups[n].members) for n in weights if weights[n]]
            else:
                find = partial(np.flatnonzero, weights.take(self.group_of) != 0)
                found.append((key, ComputedPodSet(self._nodes, self._pods, find)))
        return found

    def weights(self, pod: Pod, namespace_labels: Mapping[str, str]) -> dict[str, Ints]:
        """By topology key, the weight that each node's pods give `pod`."""
        found: dict[str, Ints] = {}
        for key, weights in self._weigh(pod, namespace_labels, None):
            if isinstance(weights, dict):
                pulls = (self.groups[n].members.counts() * weight for n, weight in weights.items())
                found[key] = sum(pulls, next(pulls))
            else:
                by_slot = weights.take(self.group_of)
                slots = self._pods.on_nodes(np.flatnonzero(by_slot != 0))
                totals = np.bincount(self._pods.row[slots], by_slot[slots], len(self._nodes.infos))
                found[key] = totals.astype(np.int64)
        return found

    def _weigh(
        self, pod: Pod, namespace_labels: Mapping[str, str], keys: Iterable[str] | None
    ) -> Iterator[tuple[str, dict[int, int] | Ints]]:
        if not self.by_key:
            return
        labels = selectable_labels(pod)
        for key, value in namespace_labels.items():
            labels[NAMESPACE_KEY + key] = value
        group_count = len(self.groups) + len(self._free) + 1
        for key in self.by_key.keys() & (self._nodes.label_keys.keys() if keys is None else keys):
            if len(weights := self.by_key[key].weigh(labels, group_count)):
                yield key, weights

    def _open(self, key: Terms, members: PodSet) -> None:
        number = self.number_of[members] = self._free.pop() if self._free else len(self.groups) + 1
        group = self.groups[number] = _Group(members)
        for term in key:
            for selector in selectors_of(term):
                group.entries.append(_Entry(term.topology_key, selector, term.weight, number))
                if term.topology_key not in self.by_key:
                    self.by_key[term.topology_key] = _OnOneKey()
                self.by_key[term.topology_key].add(group.entries[-1])

    def _close(self, key: Terms, members: PodSet) -> None:
        number = self.number_of.pop(members)
        self._free.append(number)
        for entry in self.groups.pop(number).entries:
            self.by_key[entry.topology_key].remove(entry)
            if not self.by_key[entry.topology_key]:
                del self.by_key[entry.topology_key]

    def _file(self, pod: Pod, keys: set[Terms], slot: int, change: int) -> None:
        super()._file(pod, keys, slot, change)
        if slot >= len(self.group_of):
            self.group_of = resized(self.group_of, len(self._pods.row))
        for key in keys:
            self.group_of[slot] = self.number_of[self[key]] if change > 0 else 0


def selectors_of(term: AffinityTerm) -> Iterator[Selector]:
    """They read a namespace's labels beside the pod's own, and no pod matches both."""
    if term.namespaces:
        yield term.selector.in_namespaces(term.namespaces)
    if term.namespace_selector is not None:
        requirements = {
            each._replace(key=NAMESPACE_KEY + each.key)
            for each in term.namespace_selector.requirements
        }
        if term.namespaces:
            requirements.add(Requirement(NAMESPACE_KEY, "NotIn", term.namespaces))
        yield Selector(term.selector.requirements | requirements)
