"""Figures that are kept for each device or each site, until that one changes."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyscheduler.framework import Ints

UNKNOWN = -1


class Changes:
    """When each entry last changed. A change costs the same however many columns follow it."""

    def __init__(self) -> None:
        self.version = 0
        self.changed_at: Ints = np.zeros(0, np.int64)

    def touch(self, index: int) -> None:
        self.version += 1
        self.changed_at = with_room(self.changed_at, index)
        self.changed_at[index] = self.version


class Column:
    def __init__(self, changes: Changes, dtype: DTypeLike = np.int32) -> None:
        self._changes = changes
        self._version = 0
        self._values: NDArray[Any] = np.zeros(0, dtype)

    def read(self) -> NDArray[Any]:
        """The reader fills in those that it needs of the entries that are `UNKNOWN`."""
        changes = self._changes
        if self._version != changes.version:
            self._values = with_room(self._values, len(changes.changed_at) - 1)
            self._values[changes.changed_at > self._version] = UNKNOWN
            self._version = changes.version
        return self._values


def with_room(array: NDArray[Any], index: int) -> NDArray[Any]:
    """Lengths are powers of two, so arrays with room for the same index are equally long."""
    if index < len(array):
        return array
    grown = np.zeros(1 << index.bit_length(), array.dtype)
    grown[: len(array)] = array
    return grown
