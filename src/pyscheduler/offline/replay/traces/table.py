"""Finds the header and the rows in a CSV, as spreadsheets save it."""

import csv
import io
from dataclasses import dataclass, field

from pyscheduler.config.errors import Location, did_you_mean, quote
from pyscheduler.config.syntax import with_unix_lines
from pyscheduler.offline.replay.traces.columns import REQUIRED, folded
from pyscheduler.offline.replay.traces.errors import TraceError
from pyscheduler.offline.replay.traces.limits import MAX_JOBS, TOO_MANY_JOBS

_DELIMITERS = ",;\t|"
_HEAD = 2**16
"""The header is within so many characters of the start."""


@dataclass
class Table:
    file: str
    delimiter: str
    header: list[str]
    header_line: int
    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    """Where each row starts."""

    def column(self, index: int) -> list[str]:
        return [row[index].strip() if index < len(row) else "" for row in self.rows]


def read_table(text: str, file: str) -> Table:
    """It has the required columns and at least one row. Raises `TraceError`."""
    text = with_unix_lines(text)
    above, delimiter = _find_header(text, file)
    lines = io.StringIO(text.split("\n", above)[-1])
    # Unless it is strict, a stray quote swallows the rows below it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        header = next(reader)
        table = Table(file, delimiter, header, line)
        line = above + reader.line_num + 1
        for row in reader:
            if row and row != header and not _is_blank(row):  # joined files repeat the header
                table.rows.append(row)
                table.lines.append(line)
                if len(table.rows) > MAX_JOBS:
                    raise TraceError((Location(file), TOO_MANY_JOBS))
            line = above + reader.line_num + 1
    except csv.Error as error:
        message = f"the row is not valid CSV ({error}); is a quote left open, or out of place?"
        raise TraceError((Location(file, line), message)) from None
    if not table.rows:
        raise TraceError((Location(file, table.header_line), "there are no jobs below the header"))
    return table


def _is_blank(row: list[str]) -> bool:
    """Or a comment, which unlike a job named `#12` has nothing in the other cells."""
    return not "".join(row[1:] if row[0].startswith("#") else row).strip()


def _find_header(text: str, file: str) -> tuple[int, str]:
    """How many lines are above it, and its delimiter."""
    nearest: tuple[int, int, list[str]] = 0, 0, []
    for above, line in enumerate(text[:_HEAD].split("\n")):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if not cells or (cells[0].startswith("#") and cells[0].strip() != "#"):
                continue
            found = len(set(map(folded, cells)).intersection(REQUIRED))
            if found == len(REQUIRED):
                return above, delimiter
            if found > nearest[0]:
                nearest = found, above + 1, cells
    _, number, cells = nearest
    if not cells:
        raise TraceError((Location(file), _no_header(text)))
    missing = [name for name in REQUIRED if name not in map(folded, cells)]
    raise TraceError(*((Location(file, number), _no_column(name, cells)) for name in missing))


def _no_header(text: str) -> str:
    first = text[:_HEAD].strip().partition("\n")[0]
    if not first:
        return "the file is empty"
    return (
        'expected a UTF-8 CSV whose header has "name", "submitted" and "duration", or the output '
        f"of kubectl get pods -o json, but the file starts with {quote(first)}"
    )


def _no_column(name: str, cells: list[str]) -> str:
    others = [cell for cell in cells if folded(cell) not in REQUIRED]
    near = (cell for cell in others if name in folded(cell) or did_you_mean(cell, [name]))
    meant = next(near, "")
    return f"the header has no column {quote(name)}" + (
        f"; if {quote(meant)} is that, rename it" if meant else ""
    )
