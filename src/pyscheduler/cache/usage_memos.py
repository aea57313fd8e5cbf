"""Per-node results that follow what is requested, updated only for the rows that have changed.

Replicas of a workload ask the same question one after another, and between two of them a single
node has changed.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pyscheduler.cache.arrays import Ints, frozen
from pyscheduler.cache.touches import Touches

_MAX_KEYS = 128
# Up to this many rows, plain integers are quicker than NumPy's cost for each call.
_FEW_ROWS = 4


class _View(Protocol):
    def __getitem__(self, position: int) -> object: ...

    def subset(self, which: Ints) -> object: ...


@dataclass(slots=True)
class _Memo:
    values: Ints
    read_only: Ints
    touches_seen: int


class UsageMemos:
    def __init__(self, touches: Touches) -> None:
        self._memos: dict[Hashable, _Memo | None] = {}
        """None for a key that has come only once, and may never return."""
        self._touches = touches

    def clear(self) -> None:
        self._memos.clear()

    def get(
        self, key: Hashable, compute: Callable[[Any], Any], every: _View, takes_one_node: bool
    ) -> Ints | None:
        """`compute(every)`, or None if the key is new."""
        memo = self._memos.get(key)
        if memo is None or (rows := self._touches.since(memo.touches_seen)) is None:
            return self._start(key, compute, every)
        if takes_one_node and len(rows) <= _FEW_ROWS:
            for row in rows:
                memo.values[row] = compute(every[row])
        elif rows:
            stale = np.fromiter(rows, np.int64, len(rows))
            memo.values[stale] = compute(every.subset(stale))
        memo.touches_seen = self._touches.position
        return memo.read_only

    def _start(self, key: Hashable, compute: Callable[[Any], Any], every: _View) -> Ints | None:
        if key not in self._memos:
            if len(self._memos) >= _MAX_KEYS:
                del self._memos[next(iter(self._memos))]
            self._memos[key] = None
            return None
        values = np.array(compute(every), np.int64)
        memo = self._memos[key] = _Memo(values, frozen(values), self._touches.position)
        return memo.read_only
