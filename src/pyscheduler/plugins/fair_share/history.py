"""Past use, as a moving average with a half-life.

Every replica keeps it. The leader also writes it to the Queues, for replicas that start later.
"""

import math
from collections.abc import Mapping
from datetime import datetime

import msgspec

from pyscheduler.framework import Clock
from pyscheduler.plugins.fair_share.objects import OwnQueue
from pyscheduler.plugins.fair_share.tree import Queue

RECORDS_PER_HALF_LIFE = 20
_MOST_HALVINGS = 10


class PastUse(msgspec.Struct):
    fraction: float
    """Of its pool, by dominant resource, that the queue has held beyond its guarantee."""
    time: datetime


class History:
    def __init__(self, clock: Clock, half_life: float, stored: Mapping[str, OwnQueue]) -> None:
        self.half_life = half_life
        self.period = min(math.ceil(half_life / RECORDS_PER_HALF_LIFE), 10)
        """The whole seconds between two records."""
        self._clock, self._stored = clock, stored
        self._past: dict[str, PastUse] = {}
        self._held: Mapping[str, float] = {}
        self._last_due: object = None

    def is_due(self, changes: object) -> bool:
        """Where there is no steady beat: once `changes` differs, or shares may have drifted."""
        state = changes, self._clock.monotonic() * RECORDS_PER_HALF_LIFE // self.half_life
        is_due, self._last_due = state != self._last_due, state
        return is_due

    def of(self, name: str) -> PastUse | None:
        return self._past.get(name) or self.stored(name)

    def stored(self, name: str) -> PastUse | None:
        queue = self._stored.get(name)
        try:
            past = msgspec.convert(queue.status.get("pastUse") if queue else None, PastUse)
        except msgspec.ValidationError:
            return None
        return past if past.time.tzinfo and past.fraction >= 0 else None

    def record(self, fractions: Mapping[str, float]) -> None:
        """Each queue holds that much now, and is taken to do so until the next record."""
        now, past = self._clock.now(), {}
        for name, fraction in fractions.items():
            before = self.of(name) or PastUse(0, now)
            kept = 0.5 ** (max((now - before.time).total_seconds(), 0) / self.half_life)
            held = self._held.get(name, fraction)
            past[name] = PastUse(before.fraction * kept + held * (1 - kept), now)
        self._past, self._held = past, fractions

    def discount(self, queue: Queue, due: float) -> float:
        """For its weight, which halves for each time that it has had its due."""
        past = self.of(queue.name)
        return float(0.5 ** min(past.fraction / due, _MOST_HALVINGS)) if past else 1
