"""What the probes and the elector ask, from their own thread, about the scheduling loop."""

import time

from pyscheduler.engine import Scheduler

STUCK_AFTER = 60.0


class Health:
    def __init__(self) -> None:
        self.scheduler: Scheduler | None = None
        self.waits_for_cache = True
        """False on a standby that fills no cache, which would otherwise never be ready."""
        self.died = False

    def why_not_live(self) -> str | None:
        if self.died:
            return "the scheduling loop has died"
        if self.scheduler and time.monotonic() - self.scheduler.last_sign_of_life > STUCK_AFTER:
            return f"the scheduling loop has been stuck for over {STUCK_AFTER:g}s"
        return None

    def why_not_ready(self) -> str | None:
        if self.scheduler is None:
            return "the caches are not synced" if self.waits_for_cache else None
        if self.scheduler.synced.is_set():
            return None
        names = ", ".join(each.plural for each in self.scheduler.watches.unsynced)
        return f"the caches are not synced: {names}"
