"""The profiles of one configuration, and how a reload replaces them while pods are in flight."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field

from pyscheduler import config
from pyscheduler.engine.errors import PluginSetupError
from pyscheduler.engine.extenders import Extenders
from pyscheduler.engine.loop.handle import PluginHandle
from pyscheduler.engine.profile.profile import Instance, Profile
from pyscheduler.engine.profile.triggers import triggers_of
from pyscheduler.engine.state.budgets import Budgets
from pyscheduler.engine.state.inbox import Inbox
from pyscheduler.engine.state.watches import Watches
from pyscheduler.framework import Clock, MoveRules, Plugin
from pyscheduler.framework.backend import ExtenderError
from pyscheduler.framework.plugin import overrides
from pyscheduler.model.succeeded import SUCCEEDED_PODS

_SYNC_TIMEOUT = 60.0
_SYNC_POLL = 0.02


@dataclass(eq=False)
class Generation:
    configuration: config.Configuration
    profiles: dict[str, Profile] = field(default_factory=dict)
    handles: dict[tuple[str, str], PluginHandle] = field(default_factory=dict)
    """By profile and plugin."""
    extenders: list[Extenders] = field(default_factory=list)
    on_closed: Callable[[], None] = lambda: None

    def close(self) -> None:
        for extenders in self.extenders:
            extenders.close()
        for handle in self.handles.values():
            handle.close()
        self.on_closed()


@dataclass
class Generations:
    new_handle: Callable[[str, str], PluginHandle]
    new_extenders: Callable[[], Extenders]
    new_profile: Callable[[config.Profile, Mapping[str, Instance], Extenders], Profile]
    on_installed: Callable[[Generation], None]
    watches: Watches
    inbox: Inbox
    clock: Clock
    _current: Generation | None = None
    _retired: list[Generation] = field(default_factory=list)
    _leading: dict[str, PluginHandle] = field(default_factory=dict)
    """By plugin, the instance that runs its work for the leader."""

    def build(
        self, configuration: config.Configuration, plugins: Iterable[type[Plugin]]
    ) -> Generation:
        """Start the plugins, and with them their watches. No pod meets them until `install`."""
        generation = Generation(configuration)
        classes = {plugin.name: plugin for plugin in plugins}
        try:
            for spec in configuration.profiles:
                self._add_profile(generation, spec, classes)
        except PluginSetupError:
            generation.close()
            raise
        return generation

    def install(self, generation: Generation) -> None:
        if self._current:
            self._retired.append(self._current)
        self._current = generation
        profiles = generation.profiles
        for (name, plugin), handle in generation.handles.items():
            handle.profile = profiles[name]
            handle.enabled_in = frozenset(n for n in profiles if plugin in profiles[n].plugins)
        self.on_installed(generation)

    def assign_leader_work(self) -> None:
        """For the leader, as it starts to schedule and after each `install`."""
        handles = self._current.handles if self._current else {}
        for plugin, handle in list(self._leading.items()):
            if handle not in handles.values():
                self._leading.pop(plugin).stop_leader_work()
        for (_, plugin), handle in handles.items():
            if handle.leader_work and plugin not in self._leading:
                self._leading[plugin] = handle
                handle.start_leader_work()

    async def replace(
        self,
        configuration: config.Configuration,
        plugins: Iterable[type[Plugin]],
        on_old_closed: Callable[[], None],
        is_superseded: Callable[[], bool],
    ) -> None:
        generation = await self.inbox.call(lambda: self.build(configuration, plugins))
        try:
            await self._wait_for_watches(generation, is_superseded)
        except BaseException:
            self.inbox.put(generation.close)
            raise
        if self._current:
            self._current.on_closed = on_old_closed
        await self.inbox.call(lambda: self.install(generation))

    def close_idle(self, busy: Callable[[], Set[Profile]]) -> None:
        for generation in list(self._retired):
            if busy().isdisjoint(generation.profiles.values()):
                self._retired.remove(generation)
                self.inbox.put(generation.close)  # behind its last rollbacks

    def close(self) -> None:
        for generation in filter(None, (*self._retired, self._current)):
            generation.close()

    def _add_profile(
        self, generation: Generation, spec: config.Profile, classes: Mapping[str, type[Plugin]]
    ) -> None:
        generation.extenders.append(extenders := self.new_extenders())
        try:
            extenders.connect(generation.configuration.extenders)
        except ExtenderError as error:
            raise PluginSetupError(str(error)) from None
        names = dict.fromkeys(name for names in spec.plugins.values() for name in names)
        instances = {
            name: self._take_over(generation, spec, classes[name])
            or self._start(generation, spec, classes[name])
            for name in names
        }
        profile = generation.profiles[spec.scheduler_name] = self.new_profile(
            spec, instances, extenders
        )
        for hook in profile.read_gang:
            generation.handles[profile.name, hook.plugin].watch_for_hints(SUCCEEDED_PODS)

    def _take_over(
        self, generation: Generation, spec: config.Profile, plugin_class: type[Plugin]
    ) -> Instance | None:
        """A plugin of the running profile of that name is kept if its class and args are equal."""
        name, current = plugin_class.name, self._current
        running = current.profiles.get(spec.scheduler_name) if current else None
        if not (current and running) or type(running.plugins.get(name)) is not plugin_class:
            return None
        if running.spec.args.get(name) != spec.args.get(name):
            return None
        handle = generation.handles[running.name, name] = current.handles[running.name, name]
        handle.holders += 1
        return running.instances[name]

    def _start(
        self, generation: Generation, spec: config.Profile, plugin_class: type[Plugin]
    ) -> Instance:
        name, profile = plugin_class.name, spec.scheduler_name
        handle = generation.handles[profile, name] = self.new_handle(name, profile)
        try:
            plugin = plugin_class.create(handle, spec.args.get(name))
            budgets, events, triggers = None, plugin.events(), None
            if isinstance(plugin.move_rules, MoveRules):
                budgets = Budgets(handle, strict=True)
            elif overrides(plugin, "evictable_pods"):
                budgets = Budgets(handle, strict=plugin.eviction_rules.respect_disruption_budgets)
            if events is not None:
                triggers = triggers_of(name, [*events, *(budgets.events() if budgets else ())])
                for trigger in triggers:
                    handle.watch_for_hints(trigger.event.resource)
        except (Exception, SystemExit) as error:
            raise PluginSetupError(
                f'starting plugin "{name}" of profile "{profile}": {type(error).__name__}: {error}'
            ) from error
        return Instance(plugin, triggers, budgets, lambda: handle.keeps_ledger)

    async def _wait_for_watches(
        self, generation: Generation, is_superseded: Callable[[], bool]
    ) -> None:
        """Only its own, since the reload may be what removes a watch that cannot list."""
        watched = {each for handle in generation.handles.values() for each in handle.watched}

        def unsynced() -> list[str]:
            return [each.plural for each in self.watches.unsynced if each in watched]

        clock = self.clock
        deadline = clock.monotonic() + _SYNC_TIMEOUT
        while names := ", ".join(unsynced()):
            if clock.monotonic() > deadline:
                raise PluginSetupError(f"could not list {names} within {_SYNC_TIMEOUT:g}s")
            if is_superseded():
                raise PluginSetupError(f"could not list {names} before the files changed again")
            await asyncio.sleep(_SYNC_POLL)
