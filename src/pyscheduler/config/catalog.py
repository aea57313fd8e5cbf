"""The plugins that a configuration may name, as plain data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pyscheduler.model.versions import KubernetesVersion

Defaults = Callable[[KubernetesVersion], Sequence[tuple[str, int]]]
"""Gives a version's default multiPoint list, with each plugin's weight or 0."""

POINTS = (
    "preEnqueue",
    "queueSort",
    "preFilter",
    "filter",
    "postFilter",
    "preScore",
    "score",
    "reserve",
    "permit",
    "preBind",
    "bind",
    "postBind",
)
"""The extension points by their keys in the file, in the order that a pod meets them."""

GANG_POST_FILTER = "podGroupPostFilter"
"""It has no hooks of its own, but says which postFilter plugins may evict for a gang."""


@dataclass(frozen=True)
class PluginSpec:
    points: frozenset[str]
    args: type | None = None
    idle_points: frozenset[str] = frozenset()
    """Points that upstream's plugin of this name has and ours has no work at. A configuration
    may enable it there, to no effect."""
    served_by: str = ""
    """For a name with no class of its own: the plugin that runs in its place."""
    replaces: Sequence[str] = ()
    conflicts: Mapping[str, str] = field(default_factory=dict)
    """By the name of a plugin that may not be in its profile, the reason."""


@dataclass(frozen=True)
class Catalog:
    plugins: Mapping[str, PluginSpec]
    defaults: Defaults
    warnings: tuple[str, ...] = ()
    """On how the plugins were found. Every configuration repeats them."""
