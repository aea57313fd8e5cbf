"""Merging a profile with the default plugins, by kube-scheduler's rules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from pyscheduler.config.args import ArgsError, PluginArgs
from pyscheduler.config.catalog import GANG_POST_FILTER, POINTS, Catalog, PluginSpec
from pyscheduler.config.configuration import Profile
from pyscheduler.config.decoder import decode
from pyscheduler.config.document import Value
from pyscheduler.config.errors import ConfigError, Location, quote
from pyscheduler.config.names import (
    FIT,
    NOT_IMPLEMENTED,
    SCORE_ALIASES,
    STRATEGIES,
    describe_unknown,
    with_gang_alias,
)
from pyscheduler.config.schema import (
    API_VERSION,
    DEFAULT_NAME,
    OLD_API_VERSIONS,
    ConfigFile,
    ProfileSection,
)
from pyscheduler.model.versions import KubernetesVersion

_MULTI_POINT = "multiPoint"


@dataclass(frozen=True)
class _Entry:
    name: str
    weight: int
    source: Value


def build_profiles(
    file: ConfigFile, root: Value, catalog: Catalog, warnings: list[str], version: KubernetesVersion
) -> tuple[Profile, ...]:
    catalog = with_gang_alias(catalog)
    sections = file.profiles or (ProfileSection(),)
    sources = [root["profiles"][index] for index in range(len(sections))]
    profiles = tuple(
        _Merge(section, source, catalog, warnings).profile(file, version)
        for section, source in zip(sections, sources, strict=True)
    )
    # The profiles share one queue.
    (sorter,) = profiles[0].plugins["queueSort"]
    for profile, source in zip(profiles, sources, strict=True):
        if profile.plugins["queueSort"] != (sorter,):
            raise source.at("plugins.queueSort").error(
                f"all profiles must sort the queue alike, but this one uses "
                f"{profile.plugins['queueSort'][0]} and the first uses {sorter}"
            )
        if arg := _unlike_arg(profile.args.get(sorter), profiles[0].args.get(sorter)):
            raise source["pluginConfig"].error(
                f"{sorter} sorts the queue, so it must have the same args in all profiles, "
                f"but {arg} differs from the first profile's"
            )
    return profiles


def _unlike_arg(args: PluginArgs | None, first: PluginArgs | None) -> str | None:
    """The name in the file of an arg that differs, and may not."""
    if args is None:
        return None
    for field in msgspec.structs.fields(args):
        differs = getattr(args, field.name) != getattr(first, field.name)
        if differs and field.name not in args._per_profile:
            return field.encode_name
    return None


def _may_be_enabled(name: str, spec: PluginSpec, key: str) -> bool:
    if key == GANG_POST_FILTER:
        return "postFilter" in spec.points
    if key == "placementScore":
        return name == FIT
    return key in (_MULTI_POINT, *spec.points, *spec.idle_points)


class _Merge:
    def __init__(
        self, section: ProfileSection, source: Value, catalog: Catalog, warnings: list[str]
    ) -> None:
        self._section = section
        self._source = source
        self._catalog = catalog
        self._warnings = warnings
        self._enabled: dict[str, list[_Entry]] = {}
        self._disabled: dict[str, list[_Entry]] = {}
        for key, listed in section.plugins.by_key().items():
            for entries, side, items in (
                (self._enabled, "enabled", listed.enabled),
                (self._disabled, "disabled", listed.disabled),
            ):
                entries[key] = [
                    _Entry(item.name, item.weight, source["plugins"][key][side][index])
                    for index, item in enumerate(items)
                ]
        self._stated_args: dict[str, Value] = {}
        for index, config in enumerate(section.plugin_config):
            item = source["pluginConfig"][index]
            if config.name in self._stated_args:
                raise item["name"].error(f"{quote(config.name)} is configured twice")
            if config.name not in catalog.plugins:
                self._warn_unknown(item, config.name)
            self._stated_args[config.name] = item["args"]

    def profile(self, file: ConfigFile, version: KubernetesVersion) -> Profile:
        self._resolve_score_aliases()
        if problems := list(self._check_enabled()):
            raise ConfigError(*sorted(problems, key=lambda problem: problem[0].line))
        known = {"*", *self._catalog.plugins, *NOT_IMPLEMENTED}
        for entries in self._disabled.values():
            for entry in entries:
                if entry.name not in known:
                    self._warn_unknown(entry.source, entry.name)

        multi_point = self._merge_multi_point(version)
        plugins = {point: self._order(point, multi_point) for point in POINTS}
        self._check_conflicts(plugins)
        plugins = self._without_replaced(plugins)
        self._check_required_points(plugins)
        for entry in self._enabled["placementScore"]:
            self._warn(entry.source, "has no effect: a gang takes the first placement that fits")
        # A weight that is left out is 1, even if the default plugin's was more.
        entries = [*multi_point, *self._enabled["score"]]
        weights = {entry.name: entry.weight or 1 for entry in entries}
        percentage = self._section.percentage_of_nodes_to_score
        return Profile(
            scheduler_name=self._section.scheduler_name or DEFAULT_NAME,
            percentage_of_nodes_to_score=(
                file.percentage_of_nodes_to_score if percentage is None else percentage
            ),
            plugins=plugins,
            weights={name: weights[name] for name in plugins["score"]},
            args=self._decode_args(plugins, file),
            not_for_gangs=self._not_for_gangs(plugins["postFilter"]),
        )

    def _is_alias(self, name: str) -> bool:
        plugins = self._catalog.plugins
        return name not in plugins and SCORE_ALIASES.get(name) in plugins

    def _resolve_score_aliases(self) -> None:
        strategy = self._args_of(FIT).at("scoringStrategy.type").plain()
        for entry in self._enabled["score"]:
            if entry.name in STRATEGIES and self._is_alias(entry.name):
                if strategy not in (None, entry.name):
                    raise entry.source["name"].error(
                        f"{entry.name} is a strategy of {FIT}, which this profile "
                        f"already gives the strategy {quote(str(strategy))}"
                    )
                strategy = entry.name
                self._override_fit(strategy, "scoringStrategy", "type")
        # Disabling a strategy that is not in use disables nothing.
        unused = {name for name in STRATEGIES if name != (strategy or "LeastAllocated")}
        for side in (self._enabled, self._disabled):
            side["score"] = [
                replace(entry, name=SCORE_ALIASES[entry.name])
                if self._is_alias(entry.name)
                else entry
                for entry in side["score"]
                if not (self._is_alias(entry.name) and entry.name in unused)
            ]

    def _check_enabled(self) -> Iterator[tuple[Location, str]]:
        for key, entries in self._enabled.items():
            seen = set()
            for entry in entries:
                location = entry.source["name"].location
                spec = self._catalog.plugins.get(entry.name)
                if spec is None:
                    yield location, describe_unknown(entry.name, self._catalog)
                elif entry.name in seen:
                    yield location, f"{entry.name} is already enabled at {key}"
                elif not _may_be_enabled(entry.name, spec, key):
                    has = ", ".join(point for point in POINTS if point in spec.points)
                    yield location, f"{entry.name} does not run at {key}, only at {has}"
                elif key in (_MULTI_POINT, "score") and entry.weight < 0:
                    yield entry.source["weight"].location, "must not be negative"
                seen.add(entry.name)

    def _merge_multi_point(self, version: KubernetesVersion) -> list[_Entry]:
        disabled = {entry.name for entry in self._disabled[_MULTI_POINT]}
        merged = {
            name: _Entry(name, weight, self._source)
            for name, weight in self._catalog.defaults(version)
            if disabled.isdisjoint((name, "*"))
        }
        # A default that is listed again keeps its place.
        merged.update((entry.name, entry) for entry in self._enabled[_MULTI_POINT])
        # Upstream's plugin has other points than the one that serves it, so any stands for all.
        for entry in (entry for point in POINTS for entry in self._enabled[point]):
            if self._catalog.plugins[entry.name].served_by:
                merged.setdefault(entry.name, entry)
        return list(merged.values())

    def _order(self, point: str, multi_point: list[_Entry]) -> tuple[str, ...]:
        disabled = {entry.name for entry in self._disabled[point]}
        own = [entry.name for entry in self._enabled[point]]
        shared = [entry.name for entry in multi_point if disabled.isdisjoint((entry.name, "*"))]
        ordered = dict.fromkeys([*(name for name in own if name in shared), *shared, *own])
        specs = self._catalog.plugins
        running = (specs[name].served_by or name for name in ordered if point in specs[name].points)
        return tuple(dict.fromkeys(running))

    def _check_conflicts(self, plugins: dict[str, tuple[str, ...]]) -> None:
        enabled = dict.fromkeys(name for names in plugins.values() for name in names)
        for name in enabled:
            for other, reason in self._catalog.plugins[name].conflicts.items():
                if other in enabled:
                    raise self._source["plugins"].error(
                        f"{name} and {other} may not be in one profile: {reason}"
                    )

    def _without_replaced(self, plugins: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        """A plugin gives way only at the points where the one that replaces it runs."""
        kept = {}
        for point, names in plugins.items():
            by = {other: name for name in names for other in self._catalog.plugins[name].replaces}
            kept[point] = tuple(name for name in names if name not in by)
            for name in by.keys() & names & self._stated_args.keys():
                if point == "postFilter":
                    self._warn(self._stated_args[name], f"no effect: {by[name]} takes its place")
        return kept

    def _not_for_gangs(self, post_filters: tuple[str, ...]) -> tuple[str, ...]:
        for entry in self._enabled[GANG_POST_FILTER]:
            if entry.name not in post_filters:
                self._warn(entry.source, f"has no effect unless {entry.name} is at postFilter too")
        enabled = {entry.name for entry in self._enabled[GANG_POST_FILTER]}
        disabled = {entry.name for entry in self._disabled[GANG_POST_FILTER]}
        return tuple(
            name for name in post_filters if disabled & {name, "*"} and name not in enabled
        )

    def _check_required_points(self, plugins: dict[str, tuple[str, ...]]) -> None:
        for point in ("queueSort", "bind"):
            if not plugins[point]:
                able = [
                    name for name, spec in self._catalog.plugins.items() if point in spec.points
                ]
                raise self._source["plugins"][point].error(
                    f"the profile needs a {point} plugin; enable {' or '.join(able)}"
                )
        if len(plugins["queueSort"]) > 1:
            raise self._source.at("plugins.queueSort").error(
                f"only one plugin may sort the queue, but there are "
                f"{' and '.join(plugins['queueSort'])}; disable the others here"
            )

    def _decode_args(self, plugins: dict[str, tuple[str, ...]], file: ConfigFile) -> dict[str, Any]:
        enabled = dict.fromkeys(name for names in plugins.values() for name in names)
        ignored = [
            resource.name
            for extender in file.extenders
            for resource in extender.managed_resources
            if resource.ignored_by_scheduler
        ]
        if ignored and FIT in enabled:
            stated = self._args_of(FIT)["ignoredResources"]
            if any(item.plain() not in ignored for item in stated.elements()):
                self._warn(stated, "replaced by the extenders' ignoredByScheduler resources")
            self._override_fit(ignored, "ignoredResources")

        decoded = {}
        # Like upstream, check the args of a disabled plugin too.
        for name in dict.fromkeys([*enabled, *self._stated_args]):
            if spec := self._catalog.plugins.get(name):
                args = self._without_header(name, self._args_of(name))
                if spec.args is not None:
                    decoded[name] = self._decode(name, args, spec.args)
                elif args.plain():
                    self._warn(args, f"{name} takes no args, so these have no effect")
        return {name: args for name, args in decoded.items() if name in enabled}

    def _decode(self, name: str, args: Value, kind: type) -> Any:
        try:
            return decode(args, kind)
        except ConfigError as error:
            if name in self._stated_args:
                raise
            location, message = error.problems[0]
            field = location.path.removeprefix(args.location.path).removeprefix(".")
            reason = ArgsError(field, message) if field else message
            raise self._source["pluginConfig"].error(f"{name} needs args here ({reason})") from None

    def _without_header(self, name: str, args: Value) -> Value:
        if self._catalog.plugins[name].args is not None:
            if args["apiVersion"].plain() not in (None, "", API_VERSION, *OLD_API_VERSIONS):
                raise args["apiVersion"].error(f'must be "{API_VERSION}"')
            if args["kind"].plain() not in (None, "", f"{name}Args"):
                raise args["kind"].error(f'must be "{name}Args"')
        return args.without("apiVersion", "kind")

    def _args_of(self, name: str) -> Value:
        return self._stated_args.get(name, self._source["pluginConfig"][name])

    def _override_fit(self, value: Any, *keys: str) -> None:
        self._stated_args[FIT] = self._args_of(FIT).overridden(value, *keys)

    def _warn_unknown(self, item: Value, name: str) -> None:
        self._warn(item["name"], f"has no effect: {describe_unknown(name, self._catalog)}")

    def _warn(self, value: Value, message: str) -> None:
        self._warnings.append(value.location.describe(message))
