"""Lengths of time as people, spreadsheets and Slurm write them."""

import re

from pyscheduler.offline.replay.traces.limits import MAX_SECONDS, MAX_YEARS
from pyscheduler.offline.replay.traces.numbers import NUMBER, plain_number

_UNITS = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_NUMBER = re.compile(NUMBER)
_TERM = re.compile(rf"({NUMBER})\s*({'|'.join(_UNITS)})(?![a-z])(?:,\s)?\s*")
_TERMS = re.compile(f"(?:{_TERM.pattern})+")
_ISO = re.compile(r"p([0-9]+d)?(?:t([0-9.hms]+))?")
_CLOCK = re.compile(
    r"(?:([0-9]+)(?:-| days?,? ))?([0-9]+):([0-5]?[0-9])(?::([0-5]?[0-9](?:[.,][0-9]+)?))?"
)


def parse_duration(text: str, mark: str) -> float:
    """In seconds. `mark` is the decimal mark, if that is known."""
    seconds = _seconds(text.lower().removeprefix("+"), mark)
    if seconds > MAX_SECONDS:
        raise ValueError(f"is more than {MAX_YEARS} years; a number with no unit is in seconds")
    return seconds


def _seconds(text: str, mark: str) -> float:
    if _NUMBER.fullmatch(text):
        return float(plain_number(text, mark))
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = clock.groups("")
        if not (days or seconds):
            raise ValueError(
                f"could be hours or minutes; write {text}:00 for hours, or 0:{text} for minutes"
            )
        whole = int(days or 0) * 86400 + int(hours) * 3600 + int(minutes) * 60
        return whole + float(seconds.replace(",", ".") or 0)
    if iso := _ISO.fullmatch(text):
        text, mark = "".join(iso.groups("")), "."
    if _TERMS.fullmatch(text):
        terms = _TERM.findall(text)
        return round(sum(float(plain_number(each, mark)) * _UNITS[unit] for each, unit in terms), 9)
    if text.startswith(("-", "\N{MINUS SIGN}")) and text[1:2].isdigit():
        raise ValueError("must not be negative")
    raise ValueError("is not a number of seconds, or a duration such as 90m, 1h30m or 01:30:00")
