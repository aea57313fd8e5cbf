"""GPUs that are free but of no use: a score against that, and a count of them."""

from pyscheduler.plugins.fragmentation.plugin import LeastFragmentation

__all__ = ["LeastFragmentation"]
