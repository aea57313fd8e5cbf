"""As `Nodes.usage_memo`, for costs that also change with a node's devices."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from pyscheduler.framework import Ints, Nodes

_MAX_QUESTIONS = 128


class KeptCosts:
    def __init__(self) -> None:
        self._inputs: Ints = np.zeros((0, 0), np.int64)
        self._version = 0
        self._changed_at: Ints = np.zeros(0, np.int64)
        self._kept: dict[Hashable, tuple[Ints, Ints]] = {}
        """By question, each node's cost and the version that it is of."""

    def follow(self, columns: Sequence[Ints]) -> None:
        """Each has an entry for every node. Together they are all that its cost depends on."""
        inputs = np.array(columns)
        self._version += 1
        if inputs.shape == self._inputs.shape:
            self._changed_at[(inputs != self._inputs).any(axis=0)] = self._version
        else:
            self._changed_at = np.full(inputs.shape[1], self._version)
            self._kept.clear()
        self._inputs = inputs

    def get(self, question: Hashable, compute: Callable[[Nodes], Ints], nodes: Nodes) -> Ints:
        count = len(self._changed_at)
        kept = self._kept.pop(question, None)
        costs, as_of = kept or (np.zeros(count, np.int64), np.zeros(count, np.int64))
        rows = nodes.take(np.arange(count))
        if len(stale := rows[as_of[rows] < self._changed_at[rows]]):
            costs[stale], as_of[stale] = compute(nodes.all.subset(stale)), self._version
        if len(self._kept) >= _MAX_QUESTIONS:
            del self._kept[next(iter(self._kept))]
        self._kept[question] = costs, as_of
        return costs[rows]
