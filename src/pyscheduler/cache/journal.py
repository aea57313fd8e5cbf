"""Changes that can be taken back, which is how a what-if forks the cache and plugins' state."""

from collections.abc import Callable, Hashable, Iterator, MutableMapping
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Trial:
    def __init__(self, outer: "Trial | None") -> None:
        self.outer = outer
        self.undo_steps: list[Callable[[], object]] = []

    def keep(self) -> None:
        """Hand the changes so far to the enclosing trial, to be taken back when that one ends."""
        if self.outer is not None:
            self.outer.undo_steps += self.undo_steps
            self.undo_steps = []


class Journal:
    def __init__(self) -> None:
        self._trial: Trial | None = None

    @property
    def recording(self) -> bool:
        return self._trial is not None

    def record(self, undo: Callable[[], object]) -> None:
        if self._trial is not None:
            self._trial.undo_steps.append(undo)

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Take back, on exit, all that was recorded meanwhile. Trials may nest."""
        self._trial = trial = Trial(self._trial)
        try:
            yield trial
        finally:
            self._trial = None
            for undo in reversed(trial.undo_steps):
                undo()
            self._trial = trial.outer


class Ledger(MutableMapping[K, V]):
    """A dict for what a plugin reserves. What is written to it in a what-if is taken back.

    Replace values instead of changing them in place. Write only from the scheduling cycle,
    `unreserve`, watch callbacks or `Handle.submit`.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._entries: dict[K, V] = {}
        self.listeners: list[Callable[[K, V | None, V | None], None]] = []

    def __getitem__(self, key: K) -> V:
        return self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[K]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __setitem__(self, key: K, value: V) -> None:
        self._remember(key)
        self._set(key, value)

    def __delitem__(self, key: K) -> None:
        if key not in self._entries:
            raise KeyError(key)
        self._remember(key)
        self._delete(key)

    def _remember(self, key: K) -> None:
        if key in self._entries:
            self._journal.record(partial(self._set, key, self._entries[key]))
        else:
            self._journal.record(partial(self._delete, key))

    def _set(self, key: K, value: V) -> None:
        old, self._entries[key] = self._entries.get(key), value
        for listener in self.listeners:
            listener(key, old, value)

    def _delete(self, key: K) -> None:
        old = self._entries.pop(key)
        for listener in self.listeners:
            listener(key, old, None)
