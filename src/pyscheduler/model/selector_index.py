"""Finds the selectors that match a set of labels, at a cost that no one's selectors can run up."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import repeat
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyscheduler.model.meta import HasMetadata
from pyscheduler.model.selectors import Selector, selectable_labels

K = TypeVar("K", bound=Hashable)

_SHELF_SIZE = 8
_MAX_REQUIREMENTS = 16

_Shelf = tuple[str, str] | None
_Label = tuple[str, str] | str
"""A key with one value, or with any."""


class Shelves(Generic[K]):
    """Files each selector under the label values of one of its anchors, or else under None.

    A look-up tries all that is filed under its labels. So a shelf takes only a few short selectors.
    """

    def __init__(self) -> None:
        self._shelves: dict[_Shelf, dict[K, Selector]] = {}
        self.filed_under: dict[K, list[_Shelf]] = {}

    def add(self, key: K, selector: Selector) -> bool:
        """False if there is no room for it."""
        if len(selector.requirements) > _MAX_REQUIREMENTS:
            return False
        choices: list[Iterable[_Shelf]] = [
            zip(repeat(anchor.key), anchor.values) for anchor in selector.anchors
        ] or [[None]]
        with_room = [each for each in map(self._with_room, choices) if each is not None]
        if not with_room:
            return False
        # The emptiest shelves, so that a label which every selector shares is not the anchor.
        shelves = min(with_room, key=self._load)
        self.filed_under[key] = shelves
        for shelf in shelves:
            self._shelves.setdefault(shelf, {})[key] = selector
        return True

    def remove(self, key: K) -> None:
        for shelf in self.filed_under.pop(key):
            del self._shelves[shelf][key]
            if not self._shelves[shelf]:
                del self._shelves[shelf]

    def matching(self, labels: Mapping[str, str]) -> Iterator[K]:
        for shelf in (None, *labels.items()):
            if selectors := self._shelves.get(shelf):
                for key, selector in selectors.items():
                    if selector.matches(labels):
                        yield key

    def _with_room(self, shelves: Iterable[_Shelf]) -> list[_Shelf] | None:
        found = []
        for shelf in shelves:
            if len(self._shelves.get(shelf, ())) >= _SHELF_SIZE:
                return None
            found.append(shelf)
        return found

    def _load(self, shelves: list[_Shelf]) -> int:
        return sum(len(self._shelves.get(shelf, ())) for shelf in shelves)


class SelectorTable:
    """Any number of selectors, a row each, which are all tried at once.

    A row starts with the number of its requirements that fail when there are no labels. Each
    label then meets some requirements and breaks others, and the rows that end at zero match.
    """

    def __init__(self) -> None:
        self.selectors: dict[int, Selector] = {}
        self._unmet: NDArray[np.int64] = np.ones(0, np.int64)
        """A free row has 1, and no label changes that."""
        self._changes: dict[_Label, dict[int, int]] = {}
        self._arrays: dict[_Label, NDArray[np.int64]] = {}
        """The same, as rows and changes, for the labels that have been looked up."""
        self._comparing: set[int] = set()
        self._free: list[int] = []

    def add(self, selector: Selector) -> int:
        row = self._free.pop() if self._free else len(self.selectors)
        if row == len(self._unmet):
            self._unmet = np.concatenate((self._unmet, np.ones(row + 8, np.int64)))
        self.selectors[row] = selector
        self._unmet[row] = sum(not each.accepts(None) for each in selector.requirements)
        for label, change in _changes_of(selector).items():
            self._changes.setdefault(label, {})[row] = change
            self._arrays.pop(label, None)
        if any(each.operator in ("Gt", "Lt") for each in selector.requirements):
            self._comparing.add(row)
        return row

    def remove(self, row: int) -> None:
        for label in _changes_of(self.selectors.pop(row)):
            del self._changes[label][row]
            self._arrays.pop(label, None)
            if not self._changes[label]:
                del self._changes[label]
        self._unmet[row] = 1
        self._comparing.discard(row)
        self._free.append(row)

    def matching(self, labels: Mapping[str, str]) -> NDArray[np.intp]:
        unmet = self._unmet.copy()
        present: list[_Label] = [*labels, *labels.items()]
        for label in present:
            if changes := self._changes.get(label):
                if label not in self._arrays:
                    self._arrays[label] = np.array([list(changes), list(changes.values())])
                rows, amounts = self._arrays[label]
                unmet[rows] += amounts
        for row in self._comparing:
            unmet[row] = not self.selectors[row].matches(labels)
        return np.flatnonzero(unmet == 0)


def _changes_of(selector: Selector) -> Counter[_Label]:
    changes = Counter[_Label]()
    for key, operator, values in selector.requirements:
        labels = [(key, value) for value in values] if operator in ("In", "NotIn") else [key]
        for label in labels:
            changes[label] += 1 if operator in ("NotIn", "DoesNotExist") else -1
    return changes


class SelectorIndex(Generic[K]):
    """Finds the selectors that match a set of labels without trying them one by one."""

    def __init__(self) -> None:
        self._shelves = Shelves[K]()
        self._table = SelectorTable()
        """For those that the shelves have no room for."""
        self._row_of: dict[K, int] = {}
        self._key_at: dict[int, K] = {}

    def __len__(self) -> int:
        return len(self._shelves.filed_under) + len(self._row_of)

    def __contains__(self, key: K) -> bool:
        return key in self._shelves.filed_under or key in self._row_of

    def add(self, key: K, selector: Selector) -> None:
        if not self._shelves.add(key, selector):
            row = self._row_of[key] = self._table.add(selector)
            self._key_at[row] = key

    def remove(self, key: K) -> None:
        row = self._row_of.pop(key, None)
        if row is None:
            self._shelves.remove(key)
        else:
            del self._key_at[row]
            self._table.remove(row)

    def matching(self, labels: Mapping[str, str]) -> Iterator[K]:
        yield from self._shelves.matching(labels)
        if self._row_of:
            yield from map(self._key_at.__getitem__, self._table.matching(labels).tolist())

    def selecting(self, candidate: HasMetadata) -> Iterator[K]:
        """As `matching`, for selectors that use `in_namespaces` or `not_terminating`."""
        return self.matching(selectable_labels(candidate))
