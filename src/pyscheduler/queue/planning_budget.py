"""Bounds the time that goes to gangs which keep failing, so that other pods always get turns."""

from pyscheduler.framework import Clock

_SHARE = 0.15
"""Of the loop's time."""
_BURST_SECONDS = 0.25
_SHORT_REST_SECONDS = 1.0


class PlanningBudget:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._paid_until = clock.monotonic()

    @property
    def has_room(self) -> bool:
        return self._paid_until - self._clock.monotonic() <= _BURST_SECONDS / _SHARE

    def charge(self, seconds: float) -> None:
        """One huge gang stops the others' retries for no longer than it took itself."""
        now = self._clock.monotonic()
        longest = now + _BURST_SECONDS / _SHARE + max(seconds, _SHORT_REST_SECONDS)
        self._paid_until = min(max(self._paid_until, now - seconds) + seconds / _SHARE, longest)
