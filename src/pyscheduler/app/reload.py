"""Applies a changed configuration or plugin folder, and keeps the old one if the new is bad."""

import asyncio
from contextlib import suppress

from pyscheduler.app.options import StartupError
from pyscheduler.app.settings import Settings, Version
from pyscheduler.config import ConfigError
from pyscheduler.engine import PluginSetupError, Scheduler
from pyscheduler.loader import PluginLoadError
from pyscheduler.telemetry.logs import get_logger
from pyscheduler.telemetry.metrics import Metrics

log = get_logger()

_POLL_INTERVAL = 1.0
# An editor, or `cp` of several files, is given this long to finish.
_SETTLE_TIME = 0.1
_FIRST_RETRY = 2.0
_LONGEST_RETRY = 30.0
# A permission or a file that the configuration names may come later, with no change to our files.
_CAUSED_ELSEWHERE = (PluginSetupError, StartupError)
_EXPLAINED = (ConfigError, PluginLoadError, *_CAUSED_ELSEWHERE)


class Reloader:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._due = asyncio.Event()
        self._wanted = settings.version
        self._requests = self._requests_served = 0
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
        self._requests += 1
        self._wanted = self._settings.version_on_disk()
        self._due.set()

    async def run(self, scheduler: Scheduler) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._poll_files())
            retry_in: float | None = None
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(retry_in):
                        await self._due.wait()
                        retry_in = None
                self._due.clear()
                if await self._try(scheduler):
                    retry_in = None
                else:
                    retry_in = min(2 * retry_in, _LONGEST_RETRY) if retry_in else _FIRST_RETRY

    async def _poll_files(self) -> None:
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            version = self._settings.version_on_disk()
            if version != self._wanted:
                await asyncio.sleep(_SETTLE_TIME)
                if version == self._settings.version_on_disk() != self._wanted:
                    self._wanted = version
                    self._due.set()

    async def _try(self, scheduler: Scheduler) -> bool:
        """False if the same files may do better later."""
        requests = self._requests
        try:
            await self._reload(scheduler, self._wanted, requests > self._requests_served)
        except Exception as error:  # or the same files would end every replica at once
            will_retry = isinstance(error, _CAUSED_ELSEWHERE)
            log.error(
                "Could not reload; the last good configuration stays",
                err=str(error),
                willRetry=will_retry,
                exc_info=not isinstance(error, _EXPLAINED),
            )
            self._failures.inc()
            self._is_current.set(0)
            return not will_retry
        log.info("Reloaded the configuration and the plugins")
        self._requests_served = requests
        self._successes.inc()
        self._is_current.set(1)
        return True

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
                is_superseded=lambda: version != self._wanted,
            )
        except PluginSetupError:
            settings.discard(registry)
            raise
        settings.version, settings.configuration, settings.registry = (
            version,
            configuration,
            registry,
        )
