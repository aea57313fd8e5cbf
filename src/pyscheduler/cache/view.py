"""What plugins read: some rows of the node table, perhaps with pods added or removed."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pyscheduler.cache.arrays import ArrayT, Floats, Ints, Mask, frozen
from pyscheduler.cache.categories import Categories, CategoryColumn, accepted_codes
from pyscheduler.cache.node_info import NON_ZERO, NodeInfo, charges
from pyscheduler.cache.node_table import NodeTable
from pyscheduler.cache.pod_sets import PodSet
from pyscheduler.cache.pod_table import PodTable
from pyscheduler.model import Node, Pod
from pyscheduler.model.selectors import (
    NodeSelector,
    NodeSelectorTerm,
    Requirement,
    Selector,
    UnsupportedConstraint,
    as_int64,
)

V = TypeVar("V", bound=Hashable)

# Pods may name any number of labels that no node has. This one's column answers for them all.
_ABSENT = "<absent>"


class Pods:
    """Pods as arrays, with an entry per pod. Valid until the cache next changes."""

    def __init__(self, table: PodTable, slots: Ints) -> None:
        self._table = table
        self.slots = slots

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator[Pod]:
        return map(self._table.pods.__getitem__, self.slots.tolist())

    def subset(self, which: Mask | Ints) -> "Pods":
        return Pods(self._table, self.slots[which])

    @property
    def priority(self) -> Ints:
        return self._table.priority[self.slots]

    @property
    def start_time(self) -> Floats:
        """In seconds since the epoch, and infinite for a pod that has not started."""
        return self._table.start_time[self.slots]

    @property
    def creation_time(self) -> Floats:
        return self._table.creation_time[self.slots]

    @property
    def leaving(self) -> Mask:
        """Those that are terminating, or that are being evicted."""
        return self._table.leaving[self.slots]

    def requests(self, resource: str) -> Ints:
        return self._table.charges[resource].take(self.slots)

    def isin(self, members: PodSet | Iterable[Pod]) -> Mask:
        flags = np.zeros(len(self._table.row), bool)
        if isinstance(members, PodSet):
            flags[members.slot_array()] = True
        else:
            flags[self._table.slots_of(pod.uid for pod in members)] = True
        return flags[self.slots]


class Image(NamedTuple):
    held: Mask
    size: int
    node_count: int
    """In the whole cluster."""


_Change = tuple[Pods, int]
"""Pods that are added (+1) or removed (-1)."""


class Nodes:
    """A list of nodes whose properties are arrays with an entry per node, in that order.

    A view made by `with_pods` or `without_pods` asks a separate question of each node: what if
    *this* node had its changes, and the rest of the cluster stayed as it is? Arrays may be shared
    with the cache, so they are read-only, and valid only during the cycle.
    """

    def __init__(
        self,
        table: NodeTable,
        pods: PodTable,
        rows: Ints | None = None,
        changes: tuple[_Change, ...] = (),
        whole: "Nodes | None" = None,
    ) -> None:
        self._table = table
        self._pods = pods
        self._rows = rows
        self._changes = changes
        self._located: list[tuple[Pods, int, Ints]] | None = None
        self._position_of_row: Ints | None = None
        self.all: Nodes = whole if whole is not None else self
        """The whole cluster, as it really is."""

    def __len__(self) -> int:
        return len(self._table.infos if self._rows is None else self._rows)

    def __getitem__(self, position: int) -> NodeInfo:
        info = self._table.infos[position if self._rows is None else self._rows[position]]
        if self._changes and (changes := self.changes_at(position)):
            info = info.clone()
            for pod, sign in changes:
                (info.add_pod if sign > 0 else info.remove_pod)(pod, charges(pod))
        return info

    def __iter__(self) -> Iterator[NodeInfo]:
        if self._changes:
            return map(self.__getitem__, range(len(self)))
        infos = self._table.infos
        return iter(infos) if self._rows is None else map(infos.__getitem__, self._rows.tolist())

    def take(self, column: ArrayT) -> ArrayT:
        """These nodes' entries, out of an array with an entry for each node of `all`."""
        return column if self._rows is None else column.take(self._rows, 0)  # type: ignore[return-value]

    # Resources: millicores for `cpu`, whole units for the rest.

    def allocatable(self, resource: str) -> Ints:
        return self.take(self._table.allocatable[resource])

    def requested(self, resource: str) -> Ints:
        """The sum over each node's pods. For `pods`, their number."""
        requested = self.take(self._table.requested[resource])
        if self._changes:
            requested = requested.copy() if self._rows is None else requested
            for pods, sign, positions in self._located_changes():
                (np.add if sign > 0 else np.subtract).at(
                    requested, positions, pods.requests(resource)
                )
        return requested

    def non_zero_requested(self, resource: str) -> Ints:
        """As `requested`, with scoring's defaults for containers that state no CPU or memory."""
        return self.requested(NON_ZERO.get(resource, resource))

    def usage_memo(
        self, key: Hashable, compute: Callable[[Any], Any], *, takes_one_node: bool = False
    ) -> Ints:
        """`compute(self)`, where a node's entry depends only on that node and what is requested.

        For a key that keeps coming, only the nodes whose pods have changed are computed again.
        With `takes_one_node`, that may be by giving `compute` a `NodeInfo`, which is quicker.
        Fractions are dropped from what it returns.
        """
        memos = self._table.usage_memos
        kept = None if self._changes else memos.get(key, compute, self.all, takes_one_node)
        if kept is not None:
            return self.take(kept)
        if self._changes or 2 * len(self) < len(self.all):
            return np.asarray(compute(self), np.int64)
        # Picking most of the rows out of one result is quicker than out of each column.
        return self.take(np.asarray(compute(self.all), np.int64))

    # Properties of the Node objects. These are cached until a node changes.

    def memo(self, key: Hashable, compute: Callable[["Nodes"], ArrayT]) -> ArrayT:
        """These nodes' entries of `compute(self.all)`, which must not depend on pods."""
        return self.take(self._table.memo(key, lambda: frozen(compute(self.all))))

    def categories(self, key: Hashable, value_of: Callable[[Node], V | None]) -> Categories[V]:
        """Intern a property. `value_of` is called again only for nodes that have changed."""
        return self._read(self._table.column(key, value_of))

    def label(self, key: str) -> Categories[str]:
        return self._read(self._label_column(key))

    def has_label(self, key: str) -> Mask:
        key = key if key in self._table.label_keys else _ABSENT
        return self.memo(("has label", key), lambda nodes: nodes.label(key).codes > 0)

    def label_is_unique(self, key: str) -> bool:
        """Whether each node of the cluster has a value of its own for it, as with host names."""

        def compute() -> bool:
            codes = self.all.label(key).codes
            return bool(codes.all()) and len(np.unique(codes)) == len(codes)

        return key in self._table.label_keys and self._table.memo(("unique label", key), compute)

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.all), bool)
        mask[[info.row for info in map(self._table.get, names) if info]] = True
        return self.take(mask)

    def matching(self, selector: Selector | NodeSelector | NodeSelectorTerm) -> Mask:
        return self.memo(selector, lambda nodes: nodes._match(selector))

    def image(self, name: str) -> Image | None:
        """An image by its exact name, or None if no node of the cluster holds it."""
        image = self._table.images.get(name)
        if image is None:
            return None
        held = self.memo(("image", name), lambda nodes: nodes.named(image.holders))
        return Image(held, image.size, len(image.holders))

    # Pods.

    def count(self, members: PodSet) -> Ints:
        """How many of the set's pods are on each node."""
        counts, change = self.take(members.counts()), self.change_in(members)
        return counts if change is None else counts + change

    def change_in(self, members: PodSet, resource: str = "pods") -> Ints | None:
        """How far this view's `count` is from the real one, or None if nowhere.

        A rule over a topology domain adds this to the domain's real count. With a `resource`,
        it is the difference in what the set's pods request.
        """
        change = None
        for pods, sign, positions in self._located_changes() if self._changes and members else ():
            affected = pods.isin(members)
            if affected.any():
                change = np.zeros(len(self), np.int64) if change is None else change
                np.add.at(change, positions[affected], sign * pods.requests(resource)[affected])
        return change

    def pods(self, below_priority: int | None = None) -> Pods:
        """The pods that are really placed on these nodes."""
        table = self._pods
        wanted = table.placed & (table.row >= 0)
        if below_priority is not None:
            wanted &= table.priority < below_priority
        pods = Pods(table, np.flatnonzero(wanted))
        return pods if self._rows is None else pods.subset(self.positions(pods) >= 0)

    def positions(self, pods: Pods) -> Ints:
        """For each pod, where its node is in this list, or -1."""
        rows = self._pods.row.take(pods.slots)
        if self._rows is None:
            return rows
        if self._position_of_row is None:
            # The extra entry answers for row -1.
            self._position_of_row = np.full(len(self._table.infos) + 1, -1, np.int64)
            self._position_of_row[self._rows] = np.arange(len(self._rows))
        return self._position_of_row.take(rows)

    # Deriving views.

    def subset(self, which: Mask | Ints) -> "Nodes":
        """The nodes under a mask, or at distinct positions."""
        positions = (
            which.nonzero()[0] if which.dtype == bool else which.astype(np.int64, copy=False)
        )
        rows = positions if self._rows is None else self._rows[positions]
        return Nodes(self._table, self._pods, rows, self._changes, self.all)

    def with_pods(self, nominees: Pods) -> "Nodes":
        return self._changed((nominees, +1))

    def without_pods(self, pods: Pods) -> "Nodes":
        return self._changed((pods, -1))

    @property
    def is_changed(self) -> bool:
        return bool(self._changes)

    def changes_at(self, position: int) -> list[tuple[Pod, int]]:
        """The pods that this view adds to (+1) or removes from (-1) one node."""
        return [
            (pod, sign)
            for pods, sign, positions in self._located_changes()
            for pod in pods.subset(positions == position)
        ]

    def _changed(self, change: _Change) -> "Nodes":
        view = Nodes(self._table, self._pods, self._rows, (*self._changes, change), self.all)
        view._position_of_row = self._position_of_row
        return view

    def _located_changes(self) -> list[tuple[Pods, int, Ints]]:
        """Each change, cut down to these nodes, with the position of each pod's node."""
        if self._located is None:
            self._located = []
            for pods, sign in self._changes:
                positions = self.positions(pods)
                (here,) = (positions >= 0).nonzero()
                self._located.append((pods.subset(here), sign, positions.take(here)))
        return self._located

    def _label_column(self, key: str) -> CategoryColumn[str]:
        key = key if key in self._table.label_keys else _ABSENT
        return self._table.column(("label", key), lambda node: node.labels.get(key))

    def _read(self, column: CategoryColumn[V]) -> Categories[V]:
        whole = column.read(self._table.infos)
        return whole if self._rows is None else Categories(self.take(whole.codes), whole.values)

    def _match(self, selector: Selector | NodeSelector | NodeSelectorTerm) -> Mask:
        if isinstance(selector, NodeSelector):
            mask = np.zeros(len(self), bool)
            for term in selector.node_selector_terms:
                mask |= self.matching(term)
            return mask
        mask = np.ones(len(self), bool)
        if isinstance(selector, Selector):
            for requirement in selector.requirements:
                mask &= self._meeting(requirement)
            return mask
        for expression in selector.match_expressions:
            mask &= self._meeting(Requirement.of(expression))
        for expression in selector.match_fields:
            mask &= self._meeting_field(Requirement.of(expression))
        return mask & bool(selector.match_expressions or selector.match_fields)

    def _meeting(self, requirement: Requirement) -> Mask:
        if requirement.operator in ("Gt", "Lt"):
            return self._comparing(requirement)
        column = self._label_column(requirement.key)
        codes = self._read(column).codes
        return accepted_codes(requirement, column.code_of).take(codes)

    def _comparing(self, requirement: Requirement) -> Mask:
        """The label is parsed once, however many terms compare it."""

        def parse(nodes: Nodes) -> Ints:
            label = nodes.label(requirement.key)
            numbers = [(each or 0, each is not None) for each in map(as_int64, label.values)]
            return np.array(numbers, np.int64)[label.codes]

        bound = requirement.bound
        if bound is None or requirement.key not in self._table.label_keys:
            return np.zeros(len(self), bool)
        number, is_number = self.memo(("label as number", requirement.key), parse).T
        met: Mask = number > bound if requirement.operator == "Gt" else number < bound
        met &= is_number > 0
        return met

    def _meeting_field(self, requirement: Requirement) -> Mask:
        if requirement.key != "metadata.name" or requirement.operator not in ("In", "NotIn"):
            raise UnsupportedConstraint(
                f"matchFields {requirement.key} {requirement.operator} is not supported"
            )
        named = self.named(requirement.values)
        return named if requirement.operator == "In" else ~named
