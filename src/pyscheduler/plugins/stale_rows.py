"""For plugins that keep arrays of their own, with a row for each node of the cluster."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

from pyscheduler.framework import Categories, Handle, Node, NodeInfo

V = TypeVar("V", bound=Hashable)


class StaleRows(Generic[V]):
    """Says which rows to write again: those that were marked, or have another node in them.

    `identity` gives a node's name, with whatever else of the Node object a row depends on.
    """

    def __init__(self, handle: Handle, identity: Callable[[Node], V]) -> None:
        self._handle = handle
        self._identity = identity
        self._names: set[str] = set()
        self._current: Categories[V] | None = None
        self._codes = np.zeros(0, np.int64)

    def mark(self, node_name: str) -> None:
        self._names.add(node_name)
        if len(self._names) > 2 * len(self._codes) + 64:  # nothing reads them on a standby
            self.mark_all()

    def mark_all(self) -> None:
        self._current = None
        self._names.clear()

    def take(self) -> list[tuple[NodeInfo, V]]:
        nodes = self._handle.nodes
        current = nodes.categories(self._identity, self._identity)
        rows = {node.row for node in map(self._handle.node, self._names) if node}
        self._names.clear()
        if current is not self._current:
            moved = np.ones(len(nodes), bool)
            if self._current is not None and self._current.values is current.values:
                kept = min(len(nodes), len(self._codes))
                moved[:kept] = self._codes[:kept] != current.codes[:kept]
            rows.update(np.flatnonzero(moved).tolist())
            self._current, self._codes = current, current.codes.copy()
        identities = ((row, current.values[current.codes[row]]) for row in rows)
        return [(nodes[row], identity) for row, identity in identities if identity is not None]
