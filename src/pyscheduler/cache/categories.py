"""A property of nodes, interned, so that a question is asked once per distinct value."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pyscheduler.cache.arrays import Ints, Mask, frozen, resized
from pyscheduler.cache.node_info import NodeInfo
from pyscheduler.model import Node
from pyscheduler.model.selectors import Requirement

V = TypeVar("V", bound=Hashable)


class Categories(NamedTuple, Generic[V]):
    """Node `i` has the value `values[codes[i]]`. Code 0 is always None."""

    codes: Ints
    values: Sequence[V | None]

    def map(self, function: Callable[[V | None], Any], dtype: DTypeLike = bool) -> NDArray[Any]:
        """`function(value)` for each node, called once for each distinct value."""
        return np.fromiter(map(function, self.values), dtype, len(self.values))[self.codes]


class CategoryColumn(Generic[V]):
    """Keeps one `Categories` current. Rows are re-read on use, not when they change."""

    def __init__(self, value_of: Callable[[Node], V | None], rows: int) -> None:
        self.value_of = value_of
        self.used = True
        self._reset(rows)

    def _reset(self, rows: int) -> None:
        self.code_of: dict[V | None, int] = {None: 0}
        self._values: list[V | None] = [None]
        self._codes: Ints = np.zeros(rows, np.int64)
        self._stale = set(range(rows))
        self._current = Categories(frozen(self._codes), self._values)

    def invalidate(self, row: int) -> None:
        self._stale.add(row)

    def read(self, infos: Sequence[NodeInfo]) -> Categories[V]:
        self.used = True
        if self._stale:
            self._refresh(infos)
        return self._current

    def _refresh(self, infos: Sequence[NodeInfo]) -> None:
        if len(self._values) > 2 * len(infos) + 64:
            self._reset(len(infos))  # node churn leaves values that no node has any more
        codes = resized(self._codes, len(infos))
        for row in self._stale:
            if row < len(infos):
                value = self.value_of(infos[row].node)
                codes[row] = code = self.code_of.setdefault(value, len(self._values))
                if code == len(self._values):
                    self._values.append(value)
        self._stale.clear()
        self._codes = codes
        self._current = Categories(frozen(codes), self._values)


def accepted_codes(requirement: Requirement, code_of: Mapping[str | None, int]) -> Mask:
    """For each code of an interned label, whether its value meets the requirement."""
    if requirement.operator in ("Gt", "Lt"):
        return np.fromiter(map(requirement.accepts, code_of), bool, len(code_of))
    # All values that the requirement does not list share one answer, and there may be
    # thousands of them (host names).
    accepted = np.full(len(code_of), requirement.operator in ("NotIn", "Exists"))
    if requirement.operator in ("In", "NotIn"):
        listed = list(filter(None, map(code_of.get, requirement.values)))
        accepted[listed] = requirement.operator == "In"
    accepted[0] = requirement.accepts(None)
    return accepted
