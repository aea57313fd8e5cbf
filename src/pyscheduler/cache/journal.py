"""Changes that can be taken back, which is how a plan forks the cache and plugins' state."""

from collections.abc import Callable, Hashable, Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# Other tasks run while a cycle awaits. This tells its own code from theirs.
_CYCLE: ContextVar[object] = ContextVar("cycle", default=False)


class Journal:
    def __init__(self) -> None:
        self._cycle: object = None
        self._undo_steps: list[Callable[[], object]] | None = None
        self._is_rehearsal = False

    def begin_cycle(self) -> None:
        self._cycle = object()
        _CYCLE.set(self._cycle)

    def end_cycle(self) -> None:
        self._cycle = None

    @property
    def recording(self) -> bool:
        return self._undo_steps is not None and _CYCLE.get() is self._cycle

    @property
    def in_rehearsal(self) -> bool:
        return self._is_rehearsal and self.recording

    def record(self, undo: Callable[[], object]) -> None:
        if self._undo_steps is not None and self.recording:
            self._undo_steps.append(undo)

    @contextmanager
    def trial(self, *, rehearsal: bool) -> Iterator[None]:
        """Take back, on exit, all that was recorded meanwhile and not kept. Trials may nest."""
        if _CYCLE.get() is not self._cycle:
            raise RuntimeError("a what-if can be opened only by a hook of the scheduling cycle")
        outer = self._undo_steps, self._is_rehearsal
        self._undo_steps, self._is_rehearsal = [], rehearsal or self._is_rehearsal
        try:
            yield
        finally:
            self.undo_to(0)
            self._undo_steps, self._is_rehearsal = outer

    def __len__(self) -> int:
        """The number of changes in the innermost trial."""
        return len(self._undo_steps or ())

    def undo_to(self, length: int) -> None:
        steps, self._undo_steps = self._undo_steps or [], None
        while len(steps) > length:
            steps.pop()()
        self._undo_steps = steps

    def keep(self) -> None:
        """Make the innermost trial's changes so far permanent."""
        self._undo_steps = []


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
