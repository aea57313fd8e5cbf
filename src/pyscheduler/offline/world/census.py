"""The free GPUs of a scheduler's cluster."""

from pyscheduler.engine import Scheduler
from pyscheduler.plugins.fragmentation.census import Census, FreeGpus


def census_of(scheduler: Scheduler, *, only_named: bool = False) -> Census:
    """Profiles share their allocations, so the devices of any one will do."""
    plugins = (each for p in scheduler.profiles.values() for each in p.plugins.values())
    return Census(plugins, only_named=only_named)


def free_gpus(scheduler: Scheduler, *, only_named: bool = False) -> dict[str, FreeGpus]:
    return census_of(scheduler, only_named=only_named).by_resource(scheduler.cache.nodes)
