from pyscheduler.plugins.defragmentation.plugin import Defragmentation

__all__ = ["Defragmentation"]
