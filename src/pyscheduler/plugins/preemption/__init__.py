from pyscheduler.plugins.preemption.plugin import DefaultPreemption

__all__ = ["DefaultPreemption"]
