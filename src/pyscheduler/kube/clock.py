"""Real time."""

import time
from datetime import UTC, datetime


class SystemClock:
    def monotonic(self) -> float:
        return time.monotonic()

    def now(self) -> datetime:
        return datetime.now(UTC)


def micro_time(moment: datetime) -> str:
    """A time in UTC as the API's MicroTime, which must have exactly six decimals."""
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
