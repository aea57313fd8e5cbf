from pyscheduler.plugins.coscheduling.plugin import Coscheduling

__all__ = ["Coscheduling"]
