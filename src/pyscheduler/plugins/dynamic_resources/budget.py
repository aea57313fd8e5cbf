"""How long work on one pod's claims may hold the scheduling loop."""

import math

from pyscheduler.framework import Clock


class OutOfTime(Exception):
    """What has been worked out is kept, so the same call goes on from there."""


class Budget:
    """The time runs from the first step, so each call gets at least that far.

    A virtual clock stands still while work is done, so offline no budget is ever spent.
    """

    def __init__(
        self, clock: Clock, seconds: float = math.inf, *, allows_slow_steps: bool = True
    ) -> None:
        self.ran_out = False
        self._clock = clock
        self._seconds = seconds
        self._allows_slow_steps = allows_slow_steps
        self._started: float | None = None

    @property
    def used(self) -> float:
        return 0.0 if self._started is None else self._clock.monotonic() - self._started

    def spend(self, *, may_be_slow: bool = False) -> None:
        """Call it before each step. One that is not slow takes about a millisecond at most."""
        if self.used > self._seconds or (may_be_slow and not self._allows_slow_steps):
            self.ran_out = True
            raise OutOfTime
        if self._started is None:
            self._started = self._clock.monotonic()
