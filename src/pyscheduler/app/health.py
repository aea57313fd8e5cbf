"""What the probes and the elector ask, from their own thread, about the scheduling loop."""

import time

from pyscheduler.engine import Scheduler

STUCK_AFTER = 60.0


class Health:
    def __init__(self, stuck_after: float = STUCK_AFTER) -> None:
        self.scheduler: Scheduler | None = None
        self.waits_for_cache = True
        """False on a standby that fills no cache, which would otherwise never be ready."""
        self.died = False
        self._stuck_after = stuck_after

    def why_not_live(self) -> str | None:
        if self.died:
            return "the scheduling loop has died"
        if self.scheduler and time.monotonic() - self.scheduler.heartbeat > self._stuck_after:
            return f"the scheduling loop has been stuck for over {self._stuck_after:g}s"
        return None

    def why_not_ready(self) -> str | None:
        synced = self.scheduler.synced.is_set() if self.scheduler else not self.waits_for_cache
        return None if synced else "the caches are not synced"
