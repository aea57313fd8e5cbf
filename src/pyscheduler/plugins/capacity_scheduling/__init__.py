from pyscheduler.plugins.capacity_scheduling.plugin import CapacityScheduling

__all__ = ["CapacityScheduling"]
