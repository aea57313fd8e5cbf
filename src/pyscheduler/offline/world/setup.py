"""A configuration with its plugins, and the kinds of object that a run with it needs."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pyscheduler import config
from pyscheduler.framework import Plugin, Resource
from pyscheduler.loader import Registry
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.scheduler import OfflineScheduler


@dataclass(frozen=True)
class Setup:
    name: str
    configuration: config.Configuration
    plugins: tuple[type[Plugin], ...]
    resources: tuple[Resource[Any], ...]

    @classmethod
    def load(cls, path: Path | None, registry: Registry) -> Self:
        """Raises `ConfigError` or `PluginSetupError`."""
        configuration = config.load(path, registry.catalog)
        with closing(OfflineScheduler(configuration, registry.classes)) as offline:
            watches = offline.scheduler.watches
            read = [*watches.resources, *watches.listed]
        resources = tuple(dict.fromkeys([*kinds.NEEDED, *read]))
        return cls(str(path or "defaults"), configuration, tuple(registry.classes), resources)
