"""Applies a changed configuration or plugin folder, and keeps the old one if the new is bad."""

import asyncio
from contextlib import suppress

from pyscheduler.app.options import StartupError
from pyscheduler.app.settings import Settings, Version
from pyscheduler.config import ConfigError
from pyscheduler.engine import Scheduler
from pyscheduler.engine.profile import PluginSetupError
from pyscheduler.loader import PluginLoadError
from pyscheduler.telemetry.logs import get_logger
from pyscheduler.telemetry.metrics import Metrics

log = get_logger()

_POLL_INTERVAL = 1.0
# An editor, or `cp` of several files, is given this long to finish.
_SETTLE_TIME = 0.1
_EXPLAINED = (ConfigError, PluginLoadError, PluginSetupError, StartupError)


class Reloader:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._requested = asyncio.Event()
        reloads = metrics.for_plugins.counter(
            "scheduler_config_reloads_total", "Reloads of the configuration.", ["result"]
        )
        self._successes, self._failures = reloads.labels("success"), reloads.labels("error")
        self._is_current = metrics.for_plugins.gauge(
            "scheduler_config_last_reload_successful",
            "0 while the files hold a change that was refused.",
        )
        self._is_current.set(1)

    def request(self) -> None:
        """Reload even if nothing seems to have changed, and start the plugin files afresh."""
        self._requested.set()

    async def run(self, scheduler: Scheduler) -> None:
        tried = self._settings.version
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_INTERVAL):
                    await self._requested.wait()
            version, requested = self._settings.version_on_disk(), self._requested.is_set()
            if not requested:
                if version == tried:
                    continue
                await asyncio.sleep(_SETTLE_TIME)
                if version != self._settings.version_on_disk():
                    continue
            self._requested.clear()
            tried = version
            await self._try(scheduler, version, requested)

    async def _try(self, scheduler: Scheduler, version: Version, requested: bool) -> None:
        try:
            await self._reload(scheduler, version, requested)
        except Exception as error:  # or the same files would end every replica at once
            log.error(
                "Could not reload; the last good configuration stays",
                err=str(error),
                exc_info=not isinstance(error, _EXPLAINED),
            )
            self._failures.inc()
            self._is_current.set(0)
        else:
            log.info("Reloaded the configuration and the plugins")
            self._successes.inc()
            self._is_current.set(1)

    async def _reload(self, scheduler: Scheduler, version: Version, requested: bool) -> None:
        settings, old_registry = self._settings, self._settings.registry
        import_again = requested or version.plugins != settings.version.plugins
        # In a thread, since a plugin may take seconds to import.
        configuration, registry = await asyncio.to_thread(settings.read, import_again=import_again)
        try:
            await scheduler.reload(
                configuration,
                registry.classes,
                old_registry.unload if import_again else lambda: None,
            )
        except PluginSetupError:
            settings.discard(registry)
            raise
        settings.version, settings.configuration, settings.registry = (
            version,
            configuration,
            registry,
        )
