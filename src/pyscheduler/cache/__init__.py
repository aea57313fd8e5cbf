"""The node table, the pod table, their indexes, and views of them."""

from pyscheduler.cache.cache import Cache, Entry, PodState

__all__ = ["Cache", "Entry", "PodState"]
