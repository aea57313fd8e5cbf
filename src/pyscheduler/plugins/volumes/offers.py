"""Free volumes or spare capacity as a table, so that all nodes find their best offer at once.

There may be an offer for every node, each with a selector of its own. But they select by the same
few label keys, so each set of keys divides the nodes into cells, and an offer has a row per cell.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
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

_SIZE, _NUMBER, _KIND, _GRID, _CELL = range(5)


class Offer(NamedTuple):
    size: int
    topology: Topology
    kind: Hashable = None
    """Whatever else decides who can use it. There are few distinct ones."""
    labels: Mapping[str, str] = {}


@dataclass(eq=False)
class _Grid:
    """Divides nodes by their values for some label keys, or by whether they match a selector."""

    number: int
    by: tuple[str, ...] | Selector
    cells: dict[Hashable, int] = field(default_factory=dict)

    def cell(self, value: Hashable) -> int:
        return self.cells.setdefault(value, len(self.cells))

    def cells_of(self, nodes: Nodes) -> Ints:
        return nodes.memo(self, self._divide)

    def _divide(self, nodes: Nodes) -> Ints:
        by = self.by
        if isinstance(by, Selector):
            return np.where(nodes.matching(by), self.cell(True), self.cell(False))
        values = nodes.categories(("labels", by), lambda node: tuple(map(node.labels.get, by)))
        return values.map(self.cell, np.int64)


class Offers:
    """An offer's number is that of its first row, and holds until the next `put` or `remove`."""

    def __init__(self) -> None:
        self._offers: dict[str, Offer] = {}
        self._rebuild()

    def __len__(self) -> int:
        return len(self._offers)

    def put(self, key: str, offer: Offer) -> None:
        self.remove(key)
        self._offers[key] = offer
        self._append(key, offer)

    def remove(self, key: str) -> None:
        if self._offers.pop(key, None):
            rows = self._rows.pop(key)
            self._table[_SIZE, rows.start : rows.stop] = -1
            self._dead += len(rows)
            if 2 * self._dead > len(self._keys):
                self._rebuild()

    def key_of(self, number: int) -> str:
        return self._keys[number]

    def suitable(
        self,
        size: int,
        *,
        accepts: Callable[[Any], bool] = lambda kind: True,
        selector: Selector = Selector.EVERYTHING,
        without: Iterable[str] = (),
    ) -> Mask:
        """The rows of the offers that are large enough, of an accepted kind, and selected."""
        table = self._table[:, : len(self._keys)]
        kinds = np.fromiter(map(accepts, self._kinds), bool, len(self._kinds))
        rows: Mask = (table[_SIZE] >= max(size, 0)) & kinds[table[_KIND]]
        for requirement in selector.requirements:
            accepted = np.full(len(rows), requirement.accepts(None))
            by_value = self._labelled.get(requirement.key, Groups())
            for value in requirement.values or by_value:
                accepted[list(by_value.of(value))] = requirement.accepts(value)
            rows &= accepted
        rows[[row for key in without for row in self._rows.get(key, ())]] = False
        return rows

    def smallest(self, suitable: Mask, nodes: Nodes, taken: Sequence[Ints] = ()) -> Ints:
        """For each node, the number of the smallest offer that it reaches, or `NO_OFFER`.

        Each array in `taken` holds an offer that each node has already used up.
        """
        rows = np.flatnonzero(suitable)
        rows = rows[np.argsort(self._table[_SIZE][rows], kind="stable")]
        # From here an offer is known by its rank in `rows`, and one past the end means none.
        none = len(rows)
        numbers = np.append(self._table[_NUMBER][rows], NO_OFFER)
        grids, cells = self._table[_GRID][rows], self._table[_CELL][rows]
        best = np.full(len(nodes), none)
        for grid in self._grids.values():
            ranks = np.flatnonzero(grids == grid.number)
            for _ in range(len(taken) + 1):  # a cell's best few, one of which is not taken
                if not len(ranks):
                    break
                node_cells = grid.cells_of(nodes)
                first = np.full(len(grid.cells), none)
                np.minimum.at(first, cells[ranks], ranks)
                found = first[node_cells]
                for each in taken:
                    found[numbers[found] == each] = none
                best = np.minimum(best, found)
                ranks = ranks[first[cells[ranks]] != ranks]
        chosen: Ints = numbers[best]
        return chosen

    def _rebuild(self) -> None:
        """Start afresh, without the rows, kinds and cells of what has gone."""
        self._table: Ints = np.zeros((5, 16), np.int64)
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
            self._table[:, row] = offer.size, first, kind, grid, cell
            self._keys.append(key)
            for label, value in offer.labels.items():
                self._labelled.setdefault(label, Groups()).add(value, row)
        self._rows[key] = range(first, len(self._keys))

    def _cells(self, topology: Topology) -> Iterator[tuple[int, int]]:
        for selector in topology:
            lists = sorted((each.key, sorted(each.values)) for each in selector.anchors)
            by: tuple[str, ...] | Selector = selector
            values: Iterable[Hashable] = [True]
            if (
                len(lists) == len(selector.requirements)
                and prod(len(each) for _, each in lists) <= _MAX_CELLS
            ):
                by, values = tuple(key for key, _ in lists), product(*(each for _, each in lists))
            grid = self._grids.setdefault(by, _Grid(len(self._grids), by))
            for value in values:
                yield grid.number, grid.cell(value)
