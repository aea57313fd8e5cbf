"""The framework runtime and the scheduling cycle. It does no I/O of its own."""

from pyscheduler.engine.runtime import Backend
from pyscheduler.engine.scheduler import Scheduler

__all__ = ["Backend", "Scheduler"]
