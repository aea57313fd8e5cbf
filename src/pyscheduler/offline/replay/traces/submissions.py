"""Reads the column `submitted`, which has either seconds or timestamps."""

import re
from datetime import UTC, datetime
from functools import partial

from pyscheduler.offline.replay.traces.cells import Cells
from pyscheduler.offline.replay.traces.durations import parse_duration
from pyscheduler.offline.replay.traces.limits import MAX_SECONDS, MAX_YEARS
from pyscheduler.offline.replay.traces.timestamps import is_day_first, is_timestamp, parse_timestamp

_COLUMN = "submitted"
_YEARS = range(1971, 2201)
_ONE_KIND = "use one kind in the whole column"
# What a spreadsheet makes of times. They are also numbers of seconds, so they are not refused.
_SUSPECTS = {
    r"4[0-9]{4}([.,][0-9]+)?": "a spreadsheet's numbers of days",
    r"20[0-9]{2}[01][0-9][0-3][0-9]": "dates with no dashes",
    r"1[.,][0-9]{1,5}E\+09": "times that a spreadsheet has rounded",
}


def read_submissions(cells: Cells) -> tuple[list[float], datetime | None]:
    """Seconds, and the time from which they count if the file has timestamps."""
    texts = cells.texts(_COLUMN)
    if not is_timestamp(texts[0]):
        parse = partial(_seconds, mark=cells.decimal_mark(_COLUMN))
        return cells.read_required(_COLUMN, parse, 0.0), None
    times = cells.read_required(_COLUMN, partial(_time, day_first=is_day_first(texts)), None)
    origin = min(filter(None, times), default=datetime.fromtimestamp(0, UTC))
    seconds = [(time - origin).total_seconds() if time else 0.0 for time in times]
    if (latest := max(seconds)) > MAX_SECONDS:
        line = cells.place(times.index(origin), _COLUMN).line
        message = f"is more than {MAX_YEARS} years after the time on line {line}"
        cells.refuse(seconds.index(latest), _COLUMN, message)
    return seconds, origin


def submission_notes(cells: Cells) -> list[str]:
    return [
        cells.place(0, _COLUMN).describe(
            f"the values are read as seconds, but look like {what}; if they are, write them as "
            "2024-03-31 14:30:00"
        )
        for pattern, what in _SUSPECTS.items()
        if all(map(re.compile(pattern).fullmatch, cells.texts(_COLUMN)))
    ]


def _seconds(text: str, mark: str) -> float:
    try:
        return parse_duration(text, mark)
    except ValueError:
        if is_timestamp(text):
            raise ValueError(f"is a timestamp, but the first job has none; {_ONE_KIND}") from None
        if not re.fullmatch(r"[-+0-9.,:eE]+", text):
            raise ValueError("is not seconds, or a timestamp such as 2024-03-31 14:30:00") from None
        raise


def _time(text: str, day_first: bool | None) -> datetime | None:
    if re.fullmatch(r"[0-9]+([.,][0-9]+)?", text):
        raise ValueError(f"is a number, but the first job has a timestamp; {_ONE_KIND}")
    if (time := parse_timestamp(text, day_first)).year not in _YEARS:
        raise ValueError(f"is not between the years {_YEARS[0]} and {_YEARS[-1]}")
    return time
