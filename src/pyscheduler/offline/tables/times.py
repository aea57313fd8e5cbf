"""Times of day, and how far off they are."""

from datetime import UTC, datetime


def timestamp(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def how_soon(time: datetime, now: datetime) -> str:
    seconds = (time - now).total_seconds()
    if abs(seconds) < 60:
        return "in under a minute" if seconds > 0 else "due now"
    hours, minutes = divmod(round(abs(seconds) / 60), 60)
    days, hours = divmod(hours, 24)
    parts = ((days, "d"), (hours, "h")) if days else ((hours, "h"), (minutes, "min"))
    span = " ".join(f"{number} {unit}" for number, unit in parts if number)
    return f"in {span}" if seconds > 0 else f"overdue by {span}"
