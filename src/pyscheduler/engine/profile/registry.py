"""Which extension points a plugin class joins."""

from collections.abc import Iterable

from pyscheduler.config import Catalog, PluginSpec
from pyscheduler.config.catalog import Defaults
from pyscheduler.framework import Plugin, ProfileRules
from pyscheduler.framework.plugin import overrides

# A class joins a point of the configuration if it overrides any of these methods.
JOINING_METHODS = {
    "preEnqueue": ("pre_enqueue", "queue_name_of", "next_turn"),
    "queueSort": ("sort_key",),
    "preFilter": ("pre_filter", "add_pod", "remove_pod", "gang_placements", "exceeded_limits"),
    "filter": ("filter", "filter_nodes", "counted_requests"),
    "postFilter": (
        *("post_filter", "evictable_pods", "protected_pods", "room_kept_from"),
        *("awaited_pods", "describe_wait", "objection_to_move"),
    ),
    "preScore": ("pre_score",),
    "score": ("score", "score_nodes"),
    "reserve": ("reserve", "unreserve"),
    "permit": ("permit", "read_gang"),
    "preBind": ("pre_bind",),
    "bind": ("bind",),
    "postBind": ("post_bind",),
}


def points_of(plugin: type[Plugin]) -> frozenset[str]:
    return frozenset(
        point
        for point, methods in JOINING_METHODS.items()
        if any(overrides(plugin, method) for method in methods)
    )


def catalog(plugins: Iterable[type[Plugin]], defaults: Defaults) -> Catalog:
    specs = {}
    for plugin in plugins:
        points = points_of(plugin)
        idle = frozenset(plugin.idle_points) - points
        stated: object = plugin.profile_rules  # an older plugin may mean something else by it
        rules = stated if isinstance(stated, ProfileRules) else ProfileRules()
        specs[plugin.name] = PluginSpec(
            points, plugin.Args, idle, replaces=rules.replaces, conflicts=rules.conflicts_with
        )
    return Catalog(specs, defaults)
