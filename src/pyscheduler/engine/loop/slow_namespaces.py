"""Keeps a backlog of slow cycles, as under an extender that hangs, from taking the whole loop."""

import math
from collections.abc import Set

SLOW_CYCLE_SECONDS = 1.0


class SlowNamespaces:
    """After a slow cycle, the other namespaces' pods go first for as long again."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        """Those whose last cycle was slow."""
        self._give_way_until = -math.inf

    def record(self, namespace: str, seconds: float, now: float) -> None:
        if seconds >= SLOW_CYCLE_SECONDS:
            self._names.add(namespace)
            self._give_way_until = now + seconds
        else:
            self._names.discard(namespace)

    def giving_way(self, now: float) -> Set[str]:
        return self._names if now < self._give_way_until else frozenset()

    def clear(self) -> None:
        self._names.clear()
