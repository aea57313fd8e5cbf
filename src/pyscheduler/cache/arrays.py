"""Array types, and named int64 columns that grow together."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

ArrayT = TypeVar("ArrayT", bound=NDArray[Any])

# A name gets an array once one row in this many has it, and loses it at a quarter of that.
_DENSE_SHARE = 16
_FEW_ARRAYS = 32


def frozen(array: ArrayT) -> ArrayT:
    """A read-only view, so that a plugin's `+=` cannot corrupt the cache."""
    view = array.view()
    view.setflags(write=False)
    return view


def resized(array: NDArray[Any], length: int) -> NDArray[Any]:
    """A copy that is cut, or padded with zeros, to `length`."""
    result = np.zeros(length, array.dtype)
    kept = min(length, len(array))
    result[:kept] = array[:kept]
    return result


class Columns:
    """An int64 column per name. A column that was never written reads as zeros.

    One object can bring thousands of names. So a column is a dict of its few rows, unless many
    rows have it, or it is read while there are few arrays.
    """

    def __init__(self) -> None:
        self._dense: dict[str, Ints] = {}
        self._sparse: dict[str, dict[int, int]] = {}
        self._zeros: Ints = np.zeros(256, np.int64)
        self._length = 0
        self._views: dict[str | None, Ints] = {}

    def __getitem__(self, name: str) -> Ints:
        if name in self._sparse:
            if len(self._dense) >= _FEW_ARRAYS:
                return self._read(name)
            self._make_dense(name)
        key = name if name in self._dense else None
        view = self._views.get(key)
        if view is None:
            view = self._views[key] = self._read(name)
        return view

    def entries(self) -> dict[tuple[str, int], int]:
        """All that is not zero, by name and row."""
        columns = self._sparse | {name: _entries(each) for name, each in self._dense.items()}
        return {(name, row): each[row] for name, each in columns.items() for row in each}

    def write(self, row: int, amounts: Mapping[str, int]) -> None:
        for name, amount in amounts.items():
            column = self._dense.get(name)
            if column is not None:
                column[row] = amount
            elif amount:
                entries = self._sparse.setdefault(name, {})
                entries[row] = amount
                if len(entries) * _DENSE_SHARE >= len(self._zeros):
                    self._make_dense(name)
            elif self._sparse.get(name, {}).pop(row, 0) and not self._sparse[name]:
                del self._sparse[name]

    def resize(self, length: int) -> None:
        """Rows that are cut off must be all zeros."""
        self._length = length
        self._views.clear()
        if length > len(self._zeros):
            self._zeros = resized(self._zeros, 2 * length)
            self.compact()
            self._dense = {name: resized(each, 2 * length) for name, each in self._dense.items()}

    def compact(self) -> None:
        """Give up the arrays that have become nearly empty."""
        self._views.clear()
        for name, column in list(self._dense.items()):
            if 4 * _DENSE_SHARE * np.count_nonzero(column) < len(self._zeros):
                del self._dense[name]
                if entries := _entries(column):
                    self._sparse[name] = entries
        # A dict keeps the size that it has had, and its copy does not.
        self._dense, self._sparse = dict(self._dense), dict(self._sparse)

    def _read(self, name: str) -> Ints:
        column = (
            self._expanded(name) if name in self._sparse else self._dense.get(name, self._zeros)
        )
        return frozen(column[: self._length])

    def _expanded(self, name: str) -> Ints:
        column, entries = np.zeros(len(self._zeros), np.int64), self._sparse[name]
        column[list(entries)] = list(entries.values())
        return column

    def _make_dense(self, name: str) -> None:
        self._dense[name] = self._expanded(name)
        del self._sparse[name]


def _entries(column: Ints) -> dict[int, int]:
    (rows,) = column.nonzero()
    return dict(zip(rows.tolist(), column[rows].tolist(), strict=True))
