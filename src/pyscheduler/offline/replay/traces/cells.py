"""Reads a table's cells a column at a time, and gathers the bad ones."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from pyscheduler.config.errors import Location, quote
from pyscheduler.offline.replay.traces.errors import TraceError
from pyscheduler.offline.replay.traces.numbers import decimal_marks
from pyscheduler.offline.replay.traces.table import Table

T = TypeVar("T")

_SHOWN = 5
_LONGEST = 320
"""Enough for any label's key."""
_OF_TEXT = ("name", "queue", "topology")
# What R, databases and people put where there is no number.
_NO_NUMBER = frozenset(["", "-", "NA", "N/A", "n/a", "NULL", "null", "None"])


class Cells:
    def __init__(self, table: Table, columns: dict[str, int]) -> None:
        self._table, self._columns = table, columns
        self._texts = {name: table.column(index) for name, index in columns.items()}
        self._problems: list[tuple[int, int, str]] = []

    def texts(self, name: str) -> list[str]:
        return self._texts.get(name) or [""] * len(self._table.rows)

    def read(self, name: str, parse: Callable[[str], T], default: T) -> list[T]:
        """`default` stands for an empty cell, and for a bad one until `check` is called."""
        empty = frozenset([""]) if name in _OF_TEXT else _NO_NUMBER
        return self._read(name, lambda text: default if text in empty else parse(text), default)

    def read_required(self, name: str, parse: Callable[[str], T], default: T) -> list[T]:
        def parse_stated(text: str) -> T:
            if not text:
                raise ValueError("is empty, but each job needs a value here")
            return parse(text)

        return self._read(name, parse_stated, default)

    def _read(self, name: str, parse: Callable[[str], T], default: T) -> list[T]:
        texts, values, bad = self.texts(name), {}, {}
        for text in dict.fromkeys(texts):
            try:
                if len(text) > _LONGEST and name != "name":
                    raise ValueError("is too long")
                values[text] = parse(text)
            except ValueError as error:
                bad[text] = str(error)
                if len(bad) > _SHOWN:
                    break
        for row in [row for row, text in enumerate(texts) if text in bad][: _SHOWN + 1]:
            self.refuse(row, name, bad[texts[row]])
        return [values.get(text, default) for text in texts]

    def decimal_mark(self, name: str) -> str:
        """The one that the column's numbers show, or else the file's. Empty if neither does."""
        marks = self._marks.get(name, set())
        if not marks and self._table.delimiter == ",":
            marks = {"."}.union(*self._marks.values())
            if any("," in text for text in self.texts(name)):
                return ""
        return "".join(marks) if len(marks) == 1 else ""

    @cached_property
    def _marks(self) -> dict[str, set[str]]:
        numeric = (name for name in self._texts if name not in _OF_TEXT)
        return {name: decimal_marks(self._texts[name]) for name in numeric}

    def place(self, row: int, name: str) -> Location:
        column = f"column {self._columns[name] + 1} ({name})"
        return Location(self._table.file, self._table.lines[row], column)

    def refuse(self, row: int, name: str, problem: str) -> None:
        text = self.texts(name)[row]
        subject = quote(text) if text else "the cell"
        self._problems.append((row, self._columns[name], f"{subject} {problem}"))

    def check(self) -> None:
        """Raises `TraceError` with the first bad cells."""
        names = {index: name for name, index in self._columns.items()}
        problems = [
            (self.place(row, names[index]), message)
            for row, index, message in sorted(self._problems)
        ]
        if len(problems) > _SHOWN:
            problems[_SHOWN:] = [(Location(self._table.file), "more cells are bad after these")]
        if problems:
            raise TraceError(*problems)
