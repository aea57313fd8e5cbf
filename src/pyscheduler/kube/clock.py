"""Real time."""

import time
from datetime import UTC, datetime
from functools import lru_cache


class SystemClock:
    def monotonic(self) -> float:
        return time.monotonic()

    def now(self) -> datetime:
        return datetime.now(UTC)


def micro_time(nanoseconds: int) -> str:
    """A time since the epoch as the API's MicroTime, which must have exactly six decimals."""
    seconds, rest = divmod(nanoseconds, 10**9)
    return f"{_whole_seconds(seconds)}.{rest // 1000:06}Z"


@lru_cache(maxsize=1)  # events come by the hundred each second
def _whole_seconds(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"
