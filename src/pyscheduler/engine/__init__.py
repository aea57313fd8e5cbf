"""The framework runtime and the scheduling cycle. It does no I/O of its own."""

from pyscheduler.engine.loop.scheduler import Scheduler
from pyscheduler.engine.runtime import Backend

__all__ = ["Backend", "Scheduler"]
