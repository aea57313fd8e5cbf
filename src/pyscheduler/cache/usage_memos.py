"""Per-node results that follow what is requested, updated only for the rows that have changed.

Replicas of a workload ask the same question one after another, and between two of them a single
node has changed.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from pyscheduler.cache.arrays import Ints, frozen

_MAX_KEYS = 128
_MAX_TOUCHES = 4096


@dataclass(slots=True)
class _Memo:
    values: Ints | None = None
    touches_seen: int = 0


class UsageMemos:
    def __init__(self) -> None:
        self._memos: dict[Hashable, _Memo] = {}
        self._touched: list[int] = []

    def clear(self) -> None:
        self._memos.clear()
        self._touched.clear()

    def touch(self, row: int) -> None:
        if len(self._touched) >= _MAX_TOUCHES:
            self.clear()
        self._touched.append(row)

    def get(self, key: Hashable, compute: Callable[[Ints | None], Ints]) -> Ints | None:
        """None the first time, so that a key which never returns costs nothing.

        `compute` is given the rows to answer for, or None for all.
        """
        memo = self._memos.get(key)
        if memo is None:
            if len(self._memos) >= _MAX_KEYS:
                del self._memos[next(iter(self._memos))]
            self._memos[key] = _Memo()
            return None
        if memo.values is None:
            memo.values = compute(None).copy()
        elif memo.touches_seen < len(self._touched):
            rows = np.array(list(set(self._touched[memo.touches_seen :])), np.int64)
            memo.values[rows] = compute(rows)
        memo.touches_seen = len(self._touched)
        return frozen(memo.values)
