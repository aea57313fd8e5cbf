from pyscheduler.plugins.preemption.plugin import NO_PREEMPTION, DefaultPreemption

__all__ = ["NO_PREEMPTION", "DefaultPreemption"]
