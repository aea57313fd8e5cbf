"""The free GPUs of a scheduler's cluster."""

from pyscheduler.engine import Scheduler
from pyscheduler.plugins.fragmentation.census import Census, FreeGpus


def census_of(scheduler: Scheduler) -> Census:
    """Profiles share their allocations, so the devices of any one will do."""
    plugins = (each for p in scheduler.profiles.values() for each in p.plugins.values())
    return Census(plugins)


def free_gpus(scheduler: Scheduler) -> dict[str, FreeGpus]:
    return census_of(scheduler).by_resource(scheduler.cache.nodes)
