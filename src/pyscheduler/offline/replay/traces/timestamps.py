"""Dates and times as programs and spreadsheets write them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY, _YEAR = "(?P<day>[0-9]{1,2})", "(?P<year>[0-9]{4}|[0-9]{2})(?![0-9:])"
_EITHER_ORDER = re.compile(rf"(?P<first>[0-9]{{1,2}})[-/](?P<second>[0-9]{{1,2}})[-/]{_YEAR}")
_DATES = [
    re.compile(rf"(?P<year>[0-9]{{4}})[-/.](?P<month>[0-9]{{1,2}})[-/.]{_DAY}"),
    _EITHER_ORDER,
    re.compile(rf"{_DAY}\. ?(?P<month>[0-9]{{1,2}})\. ?{_YEAR}"),  # with dots the day is first
    re.compile(rf"{_WEEKDAY}{_DAY}[- ]{_MONTH}[- ]{_YEAR}"),
    re.compile(rf"{_WEEKDAY}{_MONTH} {_DAY},? {_YEAR}"),
    re.compile(r"(?P<year>[0-9]{4})(?P<month>[0-9]{2})(?P<day>[0-9]{2})(?=t)"),
]
_TIME = re.compile(
    r"(?:(?:t|,? )(?P<hour>[0-9]{1,2})(?P<rest>(?::?[0-9]{2}){1,2}(?:[.,][0-9]+)?)"
    r" ?(?P<half>am|pm)? ?(?:z|utc|gmt)?(?P<offset>[+-][0-9:]{2,5})?(?: utc)?)?"
)
_EXAMPLE = "2024-03-31 14:30:00"


def is_timestamp(text: str) -> bool:
    """Whether it starts with a date, if only with one that no calendar has."""
    return not text.isdigit() and _date_in(text) is not None


def is_day_first(cells: Iterable[str]) -> bool | None:
    """As a date such as 31/03/2024 shows, or None if none does or they disagree."""
    dates = filter(None, map(_EITHER_ORDER.match, cells))
    shown = {(int(date["first"]) > 12, int(date["second"]) > 12) for date in dates}
    orders = {first for first, second in shown if first != second}
    return orders.pop() if len(orders) == 1 else None


def parse_timestamp(text: str, day_first: bool | None) -> datetime:
    """With no zone it is in UTC."""
    date = _date_in(text)
    time = date and _TIME.fullmatch(date.string, date.end())
    if not (date and time):
        raise ValueError(f"is not a timestamp such as {_EXAMPLE} or 2024-03-31T14:30:00+02:00")
    year = date["year"] if len(date["year"]) == 4 else f"20{date['year']}"
    month, day = _month_and_day(date, day_first)
    hour = int(time["hour"] or 0)
    if time["half"] and hour <= 12:
        hour = hour % 12 + 12 * (time["half"] == "pm")
    try:
        return datetime.fromisoformat(
            f"{year}-{month:02}-{day:02}T{hour:02}{time['rest'] or ''}{time['offset'] or 'Z'}"
        ).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("is not a date and time that exists") from None


def _date_in(text: str) -> re.Match[str] | None:
    text = " ".join(text.lower().split())
    for pattern in _DATES:
        if date := pattern.match(text):
            return date
    return None


def _month_and_day(date: re.Match[str], day_first: bool | None) -> tuple[int, int]:
    if date.re is not _EITHER_ORDER:
        month = date["month"]
        return int(month) if month.isdigit() else _MONTHS.index(month) + 1, int(date["day"])
    first, second = int(date["first"]), int(date["second"])
    if first == second or max(first, second) > 12:
        return min(first, second), max(first, second)
    if day_first is None:
        raise ValueError(f"could have the day or the month first; write dates as {_EXAMPLE}")
    return (second, first) if day_first else (first, second)
