"""Free volumes or spare capacity as a table, so that all nodes find their best offer at once.

There may be an offer for every node, each with a selector of its own. But they select by the same
few label keys, so each set of keys divides the nodes into cells, and an offer has a row per cell.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pyscheduler.framework import Ints, Mask, Nodes, Selector
from pyscheduler.plugins.volumes.claims import Groups
from pyscheduler.plugins.volumes.topology import Topology

NO_OFFER = -1
_MAX_CELLS = 256
_OUTSIDE = 0
"""The cell of the nodes that no offer of a grid reaches."""

_SIZE, _CAPACITY, _NUMBER, _KIND, _GRID, _CELL, _HELD = range(7)


class Offer(NamedTuple):
    size: int
    """The largest claim that it can serve."""
    capacity: int
    """All that it holds."""
    topology: Topology
    kind: Hashable = None
    """Whatever else decides who can use it. There are few distinct ones."""
    labels: Mapping[str, str] = {}


@dataclass(eq=False)
class _Grid:
    """Divides the nodes that match a selector by their values for some label keys."""

    number: int
    keys: tuple[str, ...]
    selector: Selector
    cells: dict[Hashable, int] = field(default_factory=lambda: {None: _OUTSIDE})
    """Only offers add to them, so that nodes can come and go without a trace."""

    def cell(self, values: Hashable) -> int:
        return self.cells.setdefault(values, len(self.cells))

    def cells_of(self, nodes: Nodes) -> Ints:
        return nodes.memo((self, len(self.cells)), self._divide)

    def _divide(self, nodes: Nodes) -> Ints:
        keys = self.keys
        values = nodes.categories(("labels", keys), lambda node: tuple(map(node.labels.get, keys)))
        cells = values.map(lambda each: self.cells.get(each, _OUTSIDE), np.int64)
        return np.where(nodes.matching(self.selector), cells, _OUTSIDE)


class Taken:
    """The offers that each node has used up for a pod's earlier claims."""

    def __init__(self) -> None:
        self.picks: list[Ints] = []
        self.times: Ints = np.zeros(0, np.int64)
        """By number, on how many nodes."""

    def add(self, numbers: Ints, row_count: int) -> None:
        times = np.bincount(numbers[numbers != NO_OFFER], minlength=row_count)
        self.times = self.times + times if self.picks else times
        self.picks.append(numbers)

    def has(self, numbers: Ints) -> Mask:
        """For an offer on each node."""
        has, is_offer = np.zeros(len(numbers), bool), numbers != NO_OFFER
        if self.picks and self.times[numbers[is_offer]].any():
            for each in self.picks:
                has |= (each == numbers) & is_offer
        return has


class Offers:
    """An offer's number is that of its first row, and holds until the next `put` or `remove`."""

    def __init__(self) -> None:
        self._offers: dict[str, Offer] = {}
        self._held: set[str] = set()
        self._rebuild()

    def __len__(self) -> int:
        return len(self._offers)

    def put(self, key: str, offer: Offer) -> None:
        self.remove(key)
        self._offers[key] = offer
        self._append(key, offer)

    def remove(self, key: str) -> None:
        if self._offers.pop(key, None):
            self._held.discard(key)
            rows = self._rows.pop(key)
            self._table[_SIZE, rows.start : rows.stop] = -1
            self._dead += len(rows)
            if 2 * self._dead > len(self._keys):
                self._rebuild()

    def hold(self, key: str, is_held: bool) -> None:
        """An offer that is held suits no one."""
        if (rows := self._rows.get(key)) is not None:
            (self._held.add if is_held else self._held.discard)(key)
            self._table[_HELD, rows.start : rows.stop] = is_held

    def key_of(self, number: int) -> str:
        return self._keys[number]

    def capacities(self, numbers: Ints) -> Ints:
        return np.where(numbers == NO_OFFER, 0, self._table[_CAPACITY][numbers])

    def suitable(
        self,
        size: int,
        *,
        accepts: Callable[[Any], bool] = lambda kind: True,
        selector: Selector = Selector.EVERYTHING,
    ) -> Mask:
        """The rows of the offers that are large enough, of an accepted kind, and selected."""
        table = self._table[:, : len(self._keys)]
        kinds = np.fromiter(map(accepts, self._kinds), bool, len(self._kinds))
        rows: Mask = (table[_SIZE] >= max(size, 0)) & kinds[table[_KIND]]
        rows &= table[_HELD] == 0
        for requirement in selector.requirements:
            by_value = self._labelled.get(requirement.key, Groups())
            usual, values = requirement.accepts(None), requirement.values or by_value
            unusual = [row for value in values for row in by_value.of(value)]
            if usual:  # which is how the rows without the label fare
                rows[unusual] = False
            else:
                rows, kept = np.zeros_like(rows), rows[unusual]
                rows[unusual] = kept
        return rows

    def smallest(self, suitable: Mask, nodes: Nodes, taken: Taken | None = None) -> Ints:
        """For each node, the number of the smallest offer that it reaches, or `NO_OFFER`.

        It passes over those that the node has `taken`, and adds its answer to them.
        """
        rows = np.flatnonzero(suitable)
        if taken and taken.picks:
            rows = rows[~self._used_up(taken, nodes)[self._table[_NUMBER][rows]]]
        rows = rows[np.argsort(self._table[_SIZE][rows], kind="stable")]
        # From here an offer is known by its rank in `rows`, and one past the end means none.
        none = len(rows)
        numbers = np.append(self._table[_NUMBER][rows], NO_OFFER)
        grids, cells = self._table[_GRID][rows], self._table[_CELL][rows]
        best = np.full(len(nodes), none)
        for grid in self._grids.values():
            ranks = np.flatnonzero(grids == grid.number)
            while len(ranks):  # each cell's best, and its next best while a node has taken that
                first = np.full(len(grid.cells), none)
                np.minimum.at(first, cells[ranks], ranks)
                found = first[grid.cells_of(nodes)]
                is_taken = taken.has(numbers[found]) if taken else False
                best = np.minimum(best, np.where(is_taken, none, found))
                if not (found < best).any():
                    break
                ranks = ranks[first[cells[ranks]] != ranks]
        chosen: Ints = numbers[best]
        if taken:
            taken.add(chosen, len(self._keys))
        return chosen

    def _used_up(self, taken: Taken, nodes: Nodes) -> Mask:
        """By number, whether all nodes that reach it have taken it. Few others get in the way."""
        table = self._table[:, : len(self._keys)]
        reach = np.zeros(len(self._keys), np.int64)
        for grid in self._grids.values():
            rows = table[_GRID] == grid.number
            sizes = np.bincount(grid.cells_of(nodes), minlength=len(grid.cells))
            np.add.at(reach, table[_NUMBER][rows], sizes[table[_CELL][rows]])
        return taken.times >= reach

    def _rebuild(self) -> None:
        """Start afresh, without the rows, kinds and cells of what has gone."""
        self._table: Ints = np.zeros((7, 16), np.int64)
        self._keys: list[str] = []
        self._rows: dict[str, range] = {}
        self._dead = 0
        self._kinds: dict[Hashable, int] = {}
        self._grids: dict[Hashable, _Grid] = {}
        self._labelled: dict[str, Groups[str, int]] = {}
        for key, offer in self._offers.items():
            self._append(key, offer)

    def _append(self, key: str, offer: Offer) -> None:
        first = len(self._keys)
        kind = self._kinds.setdefault(offer.kind, len(self._kinds))
        for grid, cell in dict.fromkeys(self._cells(offer.topology)):
            row = len(self._keys)
            if row == self._table.shape[1]:
                self._table = np.hstack([self._table, np.zeros_like(self._table)])
            is_held = key in self._held
            self._table[:, row] = offer.size, offer.capacity, first, kind, grid, cell, is_held
            self._keys.append(key)
            for label, value in offer.labels.items():
                self._labelled.setdefault(label, Groups()).add(value, row)
        self._rows[key] = range(first, len(self._keys))

    def _cells(self, topology: Topology) -> Iterator[tuple[int, int]]:
        for selector in topology:
            listed = sorted(selector.anchors, key=lambda each: (each.key, sorted(each.values)))
            if prod(len(each.values) for each in listed) > _MAX_CELLS:
                listed = []
            keys = tuple(each.key for each in listed)
            rest = Selector(selector.requirements.difference(listed))
            grid = self._grids.setdefault((keys, rest), _Grid(len(self._grids), keys, rest))
            for values in product(*(sorted(each.values) for each in listed)):
                yield grid.number, grid.cell(values)
