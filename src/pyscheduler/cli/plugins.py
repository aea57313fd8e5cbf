"""`pyscheduler plugins`: what a configuration may name."""

import contextlib
import enum
import inspect
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import inspect as types

from pyscheduler.cli.options import kubernetes_version_option, plugin_dir_option, version_to_follow
from pyscheduler.config import POINTS, ConfigError, Duration, parse
from pyscheduler.config.names import describe_unknown, with_gang_alias
from pyscheduler.config.schema import API_VERSION
from pyscheduler.engine import PluginSetupError
from pyscheduler.framework import OWN_POD, PODS, Action, ClusterEvent, Plugin
from pyscheduler.loader import PluginLoadError, Registry, load_plugins
from pyscheduler.model.versions import OLDEST, KubernetesVersion
from pyscheduler.offline.world.scheduler import OfflineScheduler
from pyscheduler.telemetry import logs

_TYPE_NAMES = {types.StrType: "string", types.FloatType: "number", types.NoneType: "null"}
_BOUNDS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@plugin_dir_option
@kubernetes_version_option(str(OLDEST))
def plugins(
    names: tuple[str, ...], plugin_dirs: tuple[Path, ...], kubernetes_version: str | None
) -> None:
    """List plugins with their extension points, events and args: all, or those named.

    No cluster is needed. Events are those of a plugin that is given no args.
    """
    logs.configure(0, "text")
    try:
        registry = load_plugins(plugin_dirs)
    except PluginLoadError as error:
        click.echo(str(error), err=True)
        sys.exit(1)
    by_name = {plugin.name: plugin for plugin in registry.classes}
    catalog = with_gang_alias(registry.catalog)
    for name in names:
        if name not in catalog.plugins:
            raise click.ClickException(logs.printable(describe_unknown(name, catalog)))
    serving = [catalog.plugins[name].served_by or name for name in names]
    version = version_to_follow(kubernetes_version)
    blocks = (_describe(by_name[name], registry, version) for name in serving or by_name)
    click.echo("\n\n".join("\n".join(map(logs.printable, block)) for block in blocks))


def _describe(
    plugin: type[Plugin], registry: Registry, version: KubernetesVersion
) -> Iterator[str]:
    yield f"{plugin.name} ({registry.origins[plugin.name]})"
    if plugin.__doc__:
        yield "  " + " ".join(inspect.cleandoc(plugin.__doc__).split("\n\n")[0].split())
    points = registry.catalog.plugins[plugin.name].points
    sections = {
        "points": [", ".join(point for point in POINTS if point in points)],
        "events": _events(plugin, registry, version),
        "args": list(_fields(types.type_info(plugin.Args))) if plugin.Args else [],
    }
    for title, lines in sections.items():
        for index, line in enumerate(lines or ["-"]):
            yield f"  {'' if index else title:<8}{line}"


def _events(plugin: type[Plugin], registry: Registry, version: KubernetesVersion) -> list[str]:
    """Only an instance can say, so start one in a profile that has little else."""
    points = registry.catalog.plugins[plugin.name].points
    if plugin.events is Plugin.events:
        can_reject = not points.isdisjoint(
            ("preEnqueue", "preFilter", "filter", "reserve", "permit")
        )
        return ["any change"] if can_reject else []
    required = {"queueSort": "PrioritySort", "bind": "DefaultBinder"}
    names = [plugin.name, *(name for point, name in required.items() if point not in points)]
    listed = {"disabled": [{"name": "*"}], "enabled": [{"name": name} for name in names]}
    config = {
        "apiVersion": API_VERSION,
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"plugins": {"multiPoint": listed}}],
    }
    try:
        configuration = parse(json.dumps(config), "", registry.catalog).following(version)
        with contextlib.closing(OfflineScheduler(configuration, registry.classes)) as offline:
            (profile,) = offline.scheduler.profiles.values()
            events = profile.plugins[plugin.name].events()
            return ["any change"] if events is None else list(dict.fromkeys(map(_event, events)))
    except ConfigError:
        return ["not known until it is given its args"]
    except PluginSetupError as error:
        cause = error.__cause__
        return [f"not known, as it does not start offline ({type(cause).__name__}: {cause})"]


def _event(event: ClusterEvent) -> str:
    special = {OWN_POD: "the pod itself", PODS: "pods on nodes"}
    action, names = event.action, []
    for each in (Action.ADD, Action.DELETE, Action.UPDATE, *Action):
        if each in action:
            names.append(str(each.name))
            action &= ~each
    return f"{special.get(event.resource, event.resource.kind)}: {', '.join(names)}"


def _fields(kind: types.Type, within: tuple[type, ...] = (), parent: Any = None) -> Iterator[str]:
    """A line for each field, with those of nested structs indented under theirs."""
    if not isinstance(kind, types.StructType):
        for inner in _parts(kind):
            yield from _fields(inner, within, parent)
        return
    if kind.cls in within:
        return
    for field in kind.fields:
        default = field.default
        if isinstance(parent, kind.cls):
            default = getattr(parent, field.name)
        elif field.default_factory is not msgspec.NODEFAULT:
            default = field.default_factory()
        line = f"{field.encode_name}: {_type_name(field.type)}"
        if default is msgspec.NODEFAULT:
            line += ", required"
        elif default is not None and not isinstance(default, msgspec.Struct):
            line += f" = {json.dumps(_plain(default), default=str, ensure_ascii=False)}"
        yield line
        yield from (f"  {each}" for each in _fields(field.type, (*within, kind.cls), default))


def _parts(kind: types.Type) -> list[types.Type]:
    single = (getattr(kind, name, None) for name in ("type", "item_type", "value_type"))
    return [*getattr(kind, "types", ()), *filter(None, single)]


def _type_name(kind: types.Type) -> str:
    parts = [_type_name(part) for part in _parts(kind) if not isinstance(part, types.NoneType)]
    match kind:
        case types.UnionType() | types.Metadata():
            return " or ".join(parts)
        case types.CollectionType():
            return f"list of {parts[0]}"
        case types.DictType():
            return f"map of {parts[0]}"
        case types.StructType():
            return "object"
        case types.LiteralType():
            return " | ".join(str(value) for value in kind.values if value != "")
        case types.EnumType():
            return " | ".join(str(member.value) for member in kind.cls)
        case types.CustomType():
            return kind.cls.__name__.lower()
    name = _TYPE_NAMES.get(type(kind), type(kind).__name__.removesuffix("Type").lower())
    limits = {sign: getattr(kind, key, None) for key, sign in _BOUNDS.items()}
    bounds = [f"{sign} {limit}" for sign, limit in limits.items() if limit is not None]
    return f"{name} ({', '.join(bounds)})" if bounds else name


def _plain(value: Any) -> Any:
    """As the file would spell it."""
    if isinstance(value, Duration):
        return value.go_syntax()
    if isinstance(value, enum.Enum):
        return value.value
    return msgspec.to_builtins(value, enc_hook=str)
