"""Array types, and named int64 columns that grow together."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

ArrayT = TypeVar("ArrayT", bound=NDArray[Any])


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
    """An int64 column per name. A column that was never written reads as zeros."""

    def __init__(self) -> None:
        self._columns: dict[str, Ints] = {}
        self._zeros: Ints = np.zeros(64, np.int64)
        self._length = 0
        self._views: dict[str | None, Ints] = {}

    def __getitem__(self, name: str) -> Ints:
        key = name if name in self._columns else None
        view = self._views.get(key)
        if view is None:
            view = self._views[key] = frozen(self._columns.get(name, self._zeros)[: self._length])
        return view

    def names(self) -> list[str]:
        return list(self._columns)

    def set(self, name: str, row: int, value: int) -> None:
        column = self._columns.get(name)
        if column is None:
            column = self._columns[name] = self._zeros.copy()
        column[row] = value

    def append_row(self) -> None:
        self._length += 1
        self._views.clear()
        if self._length > len(self._zeros):
            self._zeros = resized(self._zeros, 2 * self._length)
            for name, column in self._columns.items():
                self._columns[name] = resized(column, len(self._zeros))

    def remove_row(self, row: int) -> None:
        """Fill the gap with the last row."""
        self._length -= 1
        self._views.clear()
        for column in self._columns.values():
            column[row] = column[self._length]
            column[self._length] = 0
