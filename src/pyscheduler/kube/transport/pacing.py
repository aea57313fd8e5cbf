"""Spaces out retries, requests and log lines."""

import asyncio
import math
import random
import time
from collections.abc import Hashable


def backoff(failures: int, first: float, longest: float) -> float:
    """The jittered pause after `failures` failures in a row."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) * random.uniform(0.5, 1.0)


class TokenBucket:
    def __init__(self, qps: float, burst: int) -> None:
        self._qps = qps
        self._burst = self._tokens = float(max(burst, 1))
        self._counted_at = time.monotonic()

    async def take(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._counted_at) * self._qps, self._burst) - 1
        self._counted_at = now
        if self._tokens < 0:
            await asyncio.sleep(-self._tokens / self._qps)


class LogLimiter:
    """Lets one line through per key and interval. Keys must come from a small set."""

    def __init__(self, interval: float = 30.0) -> None:
        self._interval = interval
        self._logged_at: dict[Hashable, float] = {}

    def allows(self, key: Hashable = None) -> bool:
        now = time.monotonic()
        if now - self._logged_at.get(key, -math.inf) < self._interval:
            return False
        self._logged_at[key] = now
        return True
