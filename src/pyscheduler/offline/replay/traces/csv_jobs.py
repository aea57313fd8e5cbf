"""Reads a CSV with a row for each job."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

from pyscheduler.config.errors import Location, quote
from pyscheduler.offline.replay.job import Job, Trace
from pyscheduler.offline.replay.traces.cells import Cells
from pyscheduler.offline.replay.traces.columns import FIELDS, find_columns
from pyscheduler.offline.replay.traces.durations import parse_duration
from pyscheduler.offline.replay.traces.errors import TraceError
from pyscheduler.offline.replay.traces.limits import MAX_PODS_PER_JOB
from pyscheduler.offline.replay.traces.names import in_own_case, label_key, queue_name
from pyscheduler.offline.replay.traces.numbers import whole_number
from pyscheduler.offline.replay.traces.quantities import is_in_bytes, parse_quantity
from pyscheduler.offline.replay.traces.submissions import read_submissions, submission_notes
from pyscheduler.offline.replay.traces.table import Table, read_table
from pyscheduler.offline.tables.cells import count

_CLASS_NAME = re.compile(r"(?=.*[a-z])[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_LEAST_LIKELY_BYTES = 2**22
_NO_REQUESTS = (
    "no job asks for any resource, so none will wait; say what each pod needs in columns such as "
    '"cpu", "memory" and "nvidia.com/gpu"'
)


def read_csv(text: str, file: str) -> Trace:
    """Raises `TraceError`."""
    table = read_table(text, file)
    columns, notes = find_columns(table.header, Location(file, table.header_line))
    notes += _drop_totals(table, columns["name"]) + _check_widths(table)
    cells = Cells(table, columns)
    mark = cells.decimal_mark
    submitted, origin = read_submissions(cells)
    amounts = {
        name: cells.read(name, partial(parse_quantity, name, mark=mark(name)), "")
        for name in columns
        if name not in FIELDS
    }
    pods = partial(whole_number, mark=mark("pods"), least=1, most=MAX_PODS_PER_JOB)
    priority = partial(_priority, mark=mark("priority"))
    priorities: list[int | str] = cells.read("priority", priority, 0)
    jobs = map(
        Job,
        cells.read_required("name", str, ""),
        submitted,
        cells.read_required("duration", partial(parse_duration, mark=mark("duration")), 0.0),
        cells.read("expected", partial(_expected, mark=mark("expected")), None),
        cells.read("pods", pods, 1),
        cells.read("queue", _queue, ""),
        priorities,
        cells.read("topology", lambda text: label_key(in_own_case(text)), ""),
        _requests(amounts) or [{}] * len(table.rows),
    )
    cells.check()
    notes += [*submission_notes(cells), *_unit_notes(amounts, cells)]
    if not any(map(any, amounts.values())):
        notes.append(Location(file).describe(_NO_REQUESTS))
    return Trace(list(jobs), origin, notes)


def _drop_totals(table: Table, name_column: int) -> list[str]:
    *jobs, last = table.rows
    labels = (cell.strip() for cell in last[name_column : name_column + 1] + last[:1])
    if not jobs or not any(map(_TOTAL.fullmatch, labels)):
        return []
    table.rows.pop()
    return [Location(table.file, table.lines.pop()).describe("the row of totals is left out")]


def _check_widths(table: Table) -> list[str]:
    """A cell too many or too few may have moved the others into the wrong columns."""
    width = max(index for index, title in enumerate(table.header, 1) if title.strip())
    short = []
    for line, row in zip(table.lines, table.rows, strict=True):
        if len(row) < width:
            short.append(line)
        elif len(row) > width and "".join(row[width:]).strip():
            index = next(index for index in range(width, len(row)) if row[index].strip())
            message = (
                f"{quote(row[index])} is under no title; if a value in this row has "
                f"{quote(table.delimiter)} in it, put it in quotes"
            )
            raise TraceError((Location(table.file, line, f"column {index + 1}"), message))
    message = f"in {count(len(short), 'row')} from here on, missing last cells are read as empty"
    return [Location(table.file, line).describe(message) for line in short[:1]]


def _expected(text: str, mark: str) -> float | None:
    return None if text.lower() == "unlimited" else parse_duration(text, mark)  # Slurm's word


def _queue(text: str) -> str:
    return queue_name(text).lower()  # a Queue's name has no capitals


def _priority(text: str, mark: str) -> int | str:
    if not any(map(str.isalpha, text)) or re.fullmatch(r"[-+0-9.,]+[eE][-+]?[0-9]+", text):
        return whole_number(text, mark, -(2**31), 2**31 - 1)
    name = text.lower()  # a class's name has no capitals
    if not _CLASS_NAME.fullmatch(name) or name in ("nan", "inf", "infinity"):
        raise ValueError("is not a whole number, or the name of a PriorityClass")
    return name


def _requests(amounts: Mapping[str, list[str]]) -> list[Mapping[str, str]]:
    """Equal ones are one object."""
    rows = list(zip(*amounts.values(), strict=True))
    shared = {
        row: {name: amount for name, amount in zip(amounts, row, strict=True) if amount}
        for row in set(rows)
    }
    return [shared[row] for row in rows]


def _unit_notes(amounts: Mapping[str, list[str]], cells: Cells) -> Iterator[str]:
    for name in filter(is_in_bytes, amounts):
        for row, amount in enumerate(amounts[name]):
            if amount[-1:].isdigit() and float(amount) < _LEAST_LIKELY_BYTES:
                yield cells.place(row, name).describe(
                    f"a number with no unit is in bytes; did you mean {amount}Mi or {amount}Gi?"
                )
                break
