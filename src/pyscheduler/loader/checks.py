"""The mistakes in a plugin class that would otherwise show only at a pod's cost, or never."""

import difflib
import inspect
from collections.abc import Iterable, Iterator, Set
from types import CodeType
from typing import Any

import msgspec.inspect

from pyscheduler.engine.profile.registry import JOINING_METHODS, points_of
from pyscheduler.framework import Plugin, PluginArgs
from pyscheduler.framework.plugin import HOOKS, QUEUE_HOOKS, overrides
from pyscheduler.loader.problems import Problem, locate

PARAMETERS = {
    name: tuple(inspect.signature(member).parameters)[1:]
    for name, member in vars(Plugin).items()
    if name in HOOKS
} | {"__init__": (), "events": ()}
"""Each method that the scheduler calls, with what it passes."""

_POLICY_HOOKS = (
    *("read_gang", "gang_placements", "counted_requests", "exceeded_limits", "evictable_pods"),
    *("protected_pods", "room_kept_from", "queue_name_of", "next_turn", "supplied_resources"),
    *("report_gang", "assume_ended", "objection_to_move", "reuse_for_replicas"),
    *sorted(QUEUE_HOOKS),
)
NEVER_ASYNC = (
    "__init__",
    "events",
    "pre_enqueue",
    "sort_key",
    "add_pod",
    "remove_pod",
    *_POLICY_HOOKS,
)
_MAY_YIELD = ("events", "filter_nodes", "explain", "gang_placements", "exceeded_limits")
_NEEDS_ONE_OF = {
    "normalize_score": ("score", "score_nodes"),
    "pre_bind_pre_flight": ("pre_bind",),
    "explain": ("filter", "filter_nodes", "pre_filter"),
    "counted_requests": ("filter", "filter_nodes"),
    "supplied_resources": ("filter", "filter_nodes"),
    "assume_ended": ("reserve",),
    "report_gang": ("read_gang",),
    "exceeded_limits": ("pre_filter",),
    "evictable_pods": ("post_filter",),
    "queue_name_of": ("next_turn",),
    "next_turn": ("queue_name_of",),
}


def _folded(name: str) -> str:
    return name.lower().replace("_", "").replace("ise", "ize")


# With what kube-scheduler calls them. Older plugins may have helpers named like policy hooks.
_SPELLINGS = {
    _folded(name): name for name in PARAMETERS if name not in ("__init__", *_POLICY_HOOKS)
} | {
    "eventstoregister": "events",
    "less": "sort_key",
    "queuesort": "sort_key",
    "normalize": "normalize_score",
    "preflight": "pre_bind_pre_flight",
}


def problems_of(plugins: Iterable[type[Plugin]]) -> Iterator[Problem]:
    plugins = list(plugins)
    # A method that the author's code mentions is a helper, whatever its name.
    mentioned = {
        name
        for plugin in plugins
        for owner, member in _members(plugin).values()
        if not owner.__module__.startswith("pyscheduler.")
        for name in _names_in(_code_of(member))
    }
    for plugin in plugins:
        problems = [*_check_methods(plugin, mentioned), *_check_attributes(plugin)]
        if not (problems or points_of(plugin) or is_base(plugin, plugins)):
            advice = "give it a hook, such as filter(self, state, pod, node)"
            problems = [(locate(plugin), f"{plugin.__name__} joins no extension point; {advice}")]
        yield from problems
        if not is_base(plugin, plugins):
            yield from _check_combination(plugin, mentioned)


def is_base(candidate: type, plugins: Iterable[type[Plugin]]) -> bool:
    return any(candidate in plugin.__mro__[1:] for plugin in plugins)


def has_hook_signature(candidate: type) -> bool:
    """Whether a class that is no `Plugin` was plainly meant to be one."""
    return any(
        inspect.isfunction(member) and tuple(inspect.signature(member).parameters)[1:] == expected
        for name, member in vars(candidate).items()
        if (expected := PARAMETERS.get(name)) and name not in QUEUE_HOOKS
    )


def _members(plugin: type[Plugin]) -> dict[str, tuple[type, Any]]:
    """What the class has besides `Plugin`'s own, each with the class that defines it."""
    return {
        name: (owner, member)
        for owner in reversed(plugin.__mro__)
        if owner not in Plugin.__mro__
        for name, member in vars(owner).items()
    }


def _code_of(member: Any) -> CodeType | None:
    function = member.fget if isinstance(member, property) else member
    return getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None


def _names_in(code: object) -> Iterator[str]:
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from _names_in(constant)


def _check_methods(plugin: type[Plugin], mentioned: Set[str]) -> Iterator[Problem]:
    for name, (owner, member) in _members(plugin).items():
        fault = None
        if name in QUEUE_HOOKS and not overrides(plugin, name):
            continue
        if name in PARAMETERS:
            fault = _fault_in_hook(plugin, name, member)
        elif inspect.isfunction(member) and not (name.startswith("_") or name in mentioned):
            fault = _misspelling(plugin, name, member)
        if fault:
            yield locate(owner, member), f"{owner.__name__}.{name} {fault}"


def _misspelling(plugin: type[Plugin], name: str, function: Any) -> str | None:
    folded = _folded(name)
    meant = _SPELLINGS.get(folded)
    if meant is None:
        alike = [
            spelling
            for spelling, hook in _SPELLINGS.items()
            if len(PARAMETERS[hook]) + 1 == len(inspect.signature(function).parameters)
        ]
        close = [spelling for spelling in alike if sorted(spelling) == sorted(folded)]
        close += difflib.get_close_matches(folded, alike, n=1, cutoff=0.82)
        meant = _SPELLINGS[close[0]] if close else None
    if meant is None or meant in vars(plugin):
        return None
    return (
        f"is never called; did you mean {_signature(meant)}? "
        f"If it is a helper, start its name with an underscore"
    )


def _fault_in_hook(plugin: type[Plugin], name: str, member: Any) -> str | None:
    function, expected = getattr(plugin, name), PARAMETERS[name]
    if not callable(function):
        return f"must be a method: {_signature(name)}"
    if inspect.iscoroutinefunction(function) and name in NEVER_ASYNC:
        return "cannot be async; do the waiting in a task that self.handle.spawn starts"
    if inspect.isasyncgenfunction(function):
        advice = "return a list instead" if name in _MAY_YIELD else "return its answer instead"
        return f"cannot both be async and yield; {advice}"
    if inspect.isgeneratorfunction(function) and name not in _MAY_YIELD:
        return "cannot yield; return its answer instead"
    takes_self = inspect.isfunction(member) or (name == "__init__")
    if not (takes_self or isinstance(member, staticmethod | classmethod)):
        return None  # some other callable, whose binding cannot be known
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        given = signature.bind(*["self"] * takes_self, *expected).arguments
    except TypeError:
        pass
    else:
        if all(value == key for key, value in given.items() if key in expected):
            return None
    advice = "; self.handle and self.args are already set" if name == "__init__" else ""
    return f"takes ({', '.join(signature.parameters)}), but must be {_signature(name)}{advice}"


def _signature(hook: str) -> str:
    return f"{hook}({', '.join(('self', *PARAMETERS[hook]))})"


def _check_combination(plugin: type[Plugin], mentioned: Set[str]) -> Iterator[Problem]:
    members = _members(plugin)
    for name, needed in _NEEDS_ONE_OF.items():
        if name in members and members.keys().isdisjoint(needed):
            fault = f"is never called without {' or '.join(needed)}; add {_signature(needed[0])}"
            yield locate(*members[name]), f"{plugin.__name__}.{name} {fault}"
    if "score" in vars(plugin) and "score_nodes" in members and "score" not in mentioned:
        fault = f"is never called, since {members['score_nodes'][0].__name__} has score_nodes"
        yield locate(*members["score"]), f"{plugin.__name__}.score {fault}; write that instead"


def _check_attributes(plugin: type[Plugin]) -> Iterator[Problem]:
    title = plugin.__name__
    name: object = plugin.name
    if not (isinstance(name, str) and name.isprintable() and name.strip("* ")):
        yield locate(plugin, name), f'{title}.name must be a string, as in name = "{title}"'
    timeout: object = plugin.timeout
    if not (isinstance(timeout, property) or (isinstance(timeout, int | float) and timeout > 0)):
        yield locate(plugin), f"{title}.timeout must be a number of seconds above 0"
    idle: object = plugin.idle_points
    if not (isinstance(idle, tuple | list) and all(each in [*JOINING_METHODS] for each in idle)):
        yield (
            locate(plugin),
            f'{title}.idle_points must list extension points, as in ("preFilter",)',
        )
    args: object = plugin.Args
    if args is None:
        for key, member in vars(plugin).items():
            if isinstance(member, type) and issubclass(member, PluginArgs):
                yield locate(plugin, member), f"{title}.{key} is never used; call it Args"
    elif not (isinstance(args, type) and issubclass(args, PluginArgs)):
        yield locate(plugin, args), f"{title}.Args must be declared as `class Args(PluginArgs):`"
    else:
        yield from _check_args(plugin, args)


def _check_args(plugin: type[Plugin], args: type[PluginArgs]) -> Iterator[Problem]:
    title = f"{plugin.__name__}.Args"
    try:
        msgspec.inspect.type_info(args)
    except Exception as error:
        yield locate(plugin, args), f"{title} has a type that cannot be used: {error}"
        return
    for key, member in vars(args).items():
        is_plain = isinstance(member, str | int | float | tuple | list | dict) and key.islower()
        if is_plain and not (key.startswith("_") or key in inspect.get_annotations(args)):
            advice = f"write `{key}: {type(member).__name__} = ...`"
            yield locate(plugin, args), f"{title}.{key} has no type, so it cannot be set; {advice}"
