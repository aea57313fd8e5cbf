"""A configuration with its plugins, and the kinds of object that a run with it needs."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pyscheduler import config
from pyscheduler.framework import KubernetesVersion, Plugin, Resource
from pyscheduler.loader import Registry
from pyscheduler.model.versions import NEWEST
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.scheduler import OfflineScheduler
from pyscheduler.telemetry import logs


@dataclass(frozen=True)
class Setup:
    name: str
    configuration: config.Configuration
    plugins: tuple[type[Plugin], ...]

    @classmethod
    def load(cls, path: Path | None, registry: Registry) -> Self:
        """Raises `ConfigError`."""
        return cls(str(path or "defaults"), config.load(path, registry.catalog), registry.classes)

    def following(self, version: KubernetesVersion) -> Self:
        if version == self.configuration.kubernetes_version:
            return self
        return replace(self, configuration=self.configuration.following(version))

    @cached_property
    def resources(self) -> tuple[Resource[Any], ...]:
        """Raises `PluginSetupError`."""
        return tuple(dict.fromkeys([*kinds.NEEDED, *self.watched]))

    @cached_property
    def watched(self) -> tuple[Resource[Any], ...]:
        """Those that the scheduler itself reads. Raises `PluginSetupError`."""
        # The run repeats what plugins log as they start, and may follow another version.
        with (
            logs.silenced(),
            closing(OfflineScheduler(self.configuration, self.plugins)) as offline,
        ):
            watches = offline.scheduler.watches
            return tuple(dict.fromkeys([*watches.resources, *watches.listed]))

    @property
    def readable(self) -> tuple[Resource[Any], ...]:
        """For files, which are read before the version is known: what it may turn out to need."""
        return (*self.resources, *self.following(NEWEST).resources)
