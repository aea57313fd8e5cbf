"""The profiles of one configuration, and how a reload replaces them while pods are in flight."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from pyscheduler.config import Configuration
from pyscheduler.engine.plan.binding import Bindings
from pyscheduler.engine.profile.profile import PluginSetupError, Profile
from pyscheduler.engine.runtime import Runtime
from pyscheduler.framework import Plugin

_SYNC_TIMEOUT = 60.0
_SYNC_POLL = 0.02


@dataclass(eq=False)
class Generation:
    configuration: Configuration
    profiles: dict[str, Profile] = field(default_factory=dict)
    on_closed: Callable[[], None] = lambda: None

    def close(self) -> None:
        for profile in self.profiles.values():
            profile.close()
        self.on_closed()


class Generations:
    def __init__(self, runtime: Runtime, bindings: Bindings) -> None:
        self._runtime = runtime
        self._bindings = bindings
        self._current: Generation | None = None
        self._retired: list[Generation] = []

    def build(self, configuration: Configuration, plugins: Iterable[type[Plugin]]) -> Generation:
        """Start the plugins, and with them their watches. No pod meets them until `install`."""
        generation = Generation(configuration)
        classes = {plugin.name: plugin for plugin in plugins}
        try:
            for spec in configuration.profiles:
                generation.profiles[spec.scheduler_name] = Profile(
                    spec, classes, self._runtime, configuration.extenders
                )
        except PluginSetupError:
            generation.close()
            raise
        return generation

    def install(self, generation: Generation) -> None:
        runtime, configuration = self._runtime, generation.configuration
        if self._current:
            self._retired.append(self._current)
        self._current = generation
        runtime.profiles = generation.profiles
        for profile in generation.profiles.values():
            for handle in profile.handles.values():
                handle.profile = profile
        runtime.queue.timing = replace(
            runtime.queue.timing,
            initial_backoff=configuration.pod_initial_backoff_seconds,
            max_backoff=configuration.pod_max_backoff_seconds,
        )
        runtime.queue.change_policies(generation.profiles)
        for pod in runtime.pending.values():
            policy = generation.profiles.get(pod.spec.scheduler_name)
            if policy and not (pod.terminating or runtime.queue.get(pod.uid)):
                runtime.queue.add(pod, policy)

    async def replace(
        self,
        configuration: Configuration,
        plugins: Iterable[type[Plugin]],
        on_old_closed: Callable[[], None],
        is_superseded: Callable[[], bool],
    ) -> None:
        inbox = self._runtime.inbox
        generation = await inbox.call(lambda: self.build(configuration, plugins))
        try:
            await self._wait_for_watches(generation, is_superseded)
        except BaseException:
            inbox.put(generation.close)
            raise
        if self._current:
            self._current.on_closed = on_old_closed
        await inbox.call(lambda: self.install(generation))

    def close_idle(self) -> None:
        if not self._retired:
            return
        busy = {attempt.profile for attempt in self._bindings.running.values()}
        for generation in list(self._retired):
            if busy.isdisjoint(generation.profiles.values()):
                self._retired.remove(generation)
                self._runtime.inbox.put(generation.close)  # behind its last rollbacks

    def close(self) -> None:
        for generation in filter(None, (*self._retired, self._current)):
            generation.close()

    async def _wait_for_watches(
        self, generation: Generation, is_superseded: Callable[[], bool]
    ) -> None:
        """Only its own, since the reload may be what removes a watch that cannot list."""
        handles = [h for profile in generation.profiles.values() for h in profile.handles.values()]
        watched = {resource for handle in handles for resource in handle.watched}

        def unsynced() -> list[str]:
            return [each.plural for each in self._runtime.watches.unsynced if each in watched]

        clock = self._runtime.backend.clock
        deadline = clock.monotonic() + _SYNC_TIMEOUT
        while names := ", ".join(unsynced()):
            if clock.monotonic() > deadline:
                raise PluginSetupError(f"could not list {names} within {_SYNC_TIMEOUT:g}s")
            if is_superseded():
                raise PluginSetupError(f"could not list {names} before the files changed again")
            await asyncio.sleep(_SYNC_POLL)
