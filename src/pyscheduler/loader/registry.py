"""All the plugins that a configuration may name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from pyscheduler.config import Catalog
from pyscheduler.config.errors import Location
from pyscheduler.engine.profile.registry import catalog, points_of
from pyscheduler.framework import KubernetesVersion, Plugin
from pyscheduler.loader import checks
from pyscheduler.loader.folders import read_sources
from pyscheduler.loader.package import PrivatePackage
from pyscheduler.loader.problems import PluginLoadError, Problem, import_problem, locate
from pyscheduler.plugins import BUILT_IN, default_plugins

ENTRY_POINT_GROUP = "pyscheduler.plugins"
_BUILT_IN_ORIGIN = "built in"
# Built in since 0.1.0, which let users have these names. Their plugins keep them.
_YIELDING_NAMES = frozenset(
    ["NodeDeclaredFeatures", "FairShare", "Defragmentation", "LeastFragmentation"]
)

_Found = dict[type[Plugin], str]
"""Each class with its origin."""


@dataclass(frozen=True)
class Registry:
    classes: tuple[type[Plugin], ...]
    catalog: Catalog
    origins: Mapping[str, str]
    """By plugin name: `built in`, `package NAME`, or a file's path."""
    _packages: Sequence[PrivatePackage] = field(default=(), repr=False)

    @property
    def from_folders(self) -> tuple[type[Plugin], ...]:
        modules = {name for package in self._packages for name in package.modules}
        return tuple(plugin for plugin in self.classes if plugin.__module__ in modules)

    def unload(self) -> None:
        """Drop the folders' modules from `sys.modules`. Plugins that are running go on working."""
        for package in self._packages:
            package.unload()


def load_plugins(directories: Sequence[Path] = ()) -> Registry:
    """The built-in plugins, the installed ones, and a fresh import of those in `directories`.

    Raises `PluginLoadError` with every problem that was found, and then leaves nothing loaded.
    """
    problems: list[Problem] = []
    packages: list[PrivatePackage] = []
    try:
        found = _installed(problems)
        for directory in _distinct(directories):
            try:
                packages.append(PrivatePackage(directory, read_sources(directory)))
            except OSError as error:
                place = Location(str(error.filename or directory))
                problems.append((place, f"cannot be read: {error.strerror}"))
            else:
                problems += packages[-1].import_all()
        modules = [module for package in packages for module in package.modules.values()]
        for module in modules:
            found |= dict.fromkeys(_plugins_in(module), str(module.__file__))
        if not problems:
            problems += _missing_base_classes(modules, found)
        return _registry(found, problems, packages)
    except BaseException:
        for package in packages:
            package.unload()
        raise


def with_built_ins(plugins: Iterable[type[Plugin]]) -> Registry:
    """A registry of classes that are already imported, checked as loaded ones are."""
    return _registry({plugin: plugin.__module__ for plugin in plugins}, [], [])


def _distinct(directories: Sequence[Path]) -> Iterable[Path]:
    by_real_path: dict[Path, Path] = {}
    for directory in directories:
        by_real_path.setdefault(directory.resolve(), directory)
    return by_real_path.values()


def _registry(found: _Found, problems: list[Problem], packages: list[PrivatePackage]) -> Registry:
    found = {plugin: origin for plugin, origin in found.items() if plugin not in BUILT_IN}
    problems += checks.problems_of(found)
    by_name = {plugin.name: plugin for plugin in BUILT_IN}
    taken_over = set[str]()
    for plugin in found:
        is_private = plugin.__name__.startswith("_") or not points_of(plugin)
        if not isinstance(plugin.name, str) or (is_private and checks.is_base(plugin, found)):
            continue
        if plugin.name in _YIELDING_NAMES and by_name.get(plugin.name) in BUILT_IN:
            taken_over.add(plugin.name)
            del by_name[plugin.name]
        if (first := by_name.setdefault(plugin.name, plugin)) is not plugin:
            problems.append((locate(plugin), _name_clash(first)))
    if problems:
        raise PluginLoadError(*sorted(problems, key=lambda each: (each[0].file, each[0].line)))
    classes = tuple(by_name.values())
    origins = {plugin.name: found.get(plugin, _BUILT_IN_ORIGIN) for plugin in classes}
    return Registry(classes, _catalog(classes, taken_over), origins, packages)


def _catalog(classes: Sequence[type[Plugin]], taken_over: set[str]) -> Catalog:
    """A user's plugin runs only where a profile enables it, even under a default's name."""

    def defaults(version: KubernetesVersion) -> list[tuple[str, int]]:
        return [
            (name, weight) for name, weight in default_plugins(version) if name not in taken_over
        ]

    warnings = tuple(
        locate(plugin).describe(f"this hides the built-in {plugin.name}; rename it to have both")
        for plugin in classes
        if plugin.name in taken_over
    )
    return replace(catalog(classes, defaults), warnings=warnings)


def _name_clash(first: type[Plugin]) -> str:
    if first in BUILT_IN:
        return (
            f"{first.name} is the name of a built-in plugin; to replace that, "
            f"give yours another name and disable {first.name} in the profile"
        )
    return f"there is already a plugin named {first.name}, at {locate(first)}; rename one of them"


def _installed(problems: list[Problem]) -> _Found:
    """An entry point names a plugin class, or a module that has some."""
    found: _Found = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        origin = f"package {entry.dist.name if entry.dist else entry.name}"
        place = f'{origin}, entry point "{entry.name} = {entry.value}"'
        try:
            target = entry.load()
        except (Exception, SystemExit) as error:
            problems.append(import_problem(error, _FilesOf(entry.module), place))
            continue
        values = vars(target).values() if isinstance(target, ModuleType) else [target]
        plugins = [each for each in values if _is_plugin(each) and each not in BUILT_IN]
        if not plugins:
            problems.append((Location(place), "must name a Plugin class, or a module with one"))
        found |= dict.fromkeys(plugins, origin)
    return found


class _FilesOf:
    """The paths of a module's top-level package, which a failed import leaves no record of."""

    def __init__(self, module: str) -> None:
        self._top = module.partition(".")[0]

    def __contains__(self, path: object) -> bool:
        return self._top in Path(str(path)).with_suffix("").parts


def _is_plugin(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Plugin) and value is not Plugin


def _classes_in(module: ModuleType) -> list[type]:
    values = vars(module).values()
    return [v for v in values if isinstance(v, type) and v.__module__ == module.__name__]


def _plugins_in(module: ModuleType) -> list[type[Plugin]]:
    return [each for each in _classes_in(module) if issubclass(each, Plugin)]


def _missing_base_classes(modules: list[ModuleType], found: _Found) -> Iterator[Problem]:
    for module in modules:
        if not _plugins_in(module):
            for each in _classes_in(module):
                name = each.__name__
                is_mixin = name.startswith("_") or checks.is_base(each, found)
                if checks.has_hook_signature(each) and not is_mixin:
                    advice = f"write `class {name}(Plugin):`"
                    yield locate(each), f"{name} has hooks but is not a plugin; {advice}"
