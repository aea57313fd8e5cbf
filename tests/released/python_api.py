"""The public Python API, as a line for each name: `python module.Class.method(parameters)`."""

import ast
import importlib
import inspect
import re
import typing

import msgspec

from tests.support import docs

MODULES = ("framework", "framework.storage", "plugins", "testing")
# Classes that no module exports, but that public attributes hand out.
HANDED_OUT = {
    "framework.Node.spec": "pyscheduler.model.node:NodeSpec",
    "framework.Node.status": "pyscheduler.model.node:NodeStatus",
    "framework.Pod.metadata": "pyscheduler.model.meta:ObjectMeta",
    "framework.Pod.spec": "pyscheduler.model.podspec:PodSpec",
    "framework.Pod.status": "pyscheduler.model.podspec:PodStatus",
    "testing.ControlPlane.client": "pyscheduler.testing.client:Client",
    "testing.ControlPlane.kubelet": "pyscheduler.testing.kubelet:Kubelet",
    "testing.ControlPlane.apiserver": "pyscheduler.testing.processes:Process",
}
SCHEDULERS_OWN = {"Pod.placed_on", "Selector.anchors"}
MADE_BY_THE_SCHEDULER = {"Ledger", "CycleState"}
PROTOCOLS = {"__len__", "__iter__", "__bool__", "__getitem__", "__contains__", "__enter__"}


def lines():
    for module_name in MODULES:
        module = importlib.import_module(f"pyscheduler.{module_name}")
        for name in module.__all__:
            path, value = f"{module_name}.{name}", getattr(module, name)
            if module_name == "plugins":
                yield from _plugin(path, value)
            elif inspect.isclass(value):
                yield from _class(path, value)
            else:
                yield _line(path, value)
    for path, place in HANDED_OUT.items():
        module_name, name = place.split(":")
        yield from _members(path, getattr(importlib.import_module(module_name), name))
    fixtures = importlib.import_module("pyscheduler.pytest_plugin")
    yield from (f"fixture {name}" for name in vars(fixtures) if name.startswith("pyscheduler_"))


def accepts(now, released):
    """Whether each call that the line `released` allowed is allowed by the line `now`."""
    if "(" not in released or "(" not in now:
        return "(" not in released
    if now.endswith(" async") != released.endswith(" async"):
        return False
    new, old = _arguments(now), _arguments(released)
    new_order, old_order = _positional(new), _positional(old)
    by_keyword = {each.arg for each in (*new.args, *new.kwonlyargs)}
    return (
        len(new_order) >= len(old_order)
        and all(new_order[len(old.posonlyargs) + i] == a.arg for i, a in enumerate(old.args))
        and {each.arg for each in (*old.args, *old.kwonlyargs)} <= by_keyword
        and _required(new) <= _required(old)
        and (old.vararg is None or (new.vararg is not None and len(new_order) == len(old_order)))
        and (old.kwarg is None or new.kwarg is not None)
    )


def _arguments(line):
    return ast.parse(f"def f{line[line.index('(') : line.rindex(')') + 1]}: ...").body[0].args


def _positional(arguments):
    return [each.arg for each in (*arguments.posonlyargs, *arguments.args)]


def _required(arguments):
    """Positions and keywords."""
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    positions = range(len(_positional(arguments)) - len(arguments.defaults))
    return {*positions, *(each.arg for each, default in keywords if default is None)}


def _line(path, value):
    if not (inspect.isfunction(inspect.unwrap(value)) or inspect.ismethod(value)):
        return f"python {path}"
    return f"python {path}{_parameters(value)}{' async' * inspect.iscoroutinefunction(value)}"


def _parameters(function):
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("=0", "=...")


def _is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.startswith("pyscheduler.")


def _listed_members():
    """For the classes that show the cache, the docs say which members are public."""
    table = docs.page("plugins.md").partition("| Class | Members |")[2]
    rows = re.findall(r"(?m)^\| `([A-Z]\w+)` \|(.*)", table)
    return {name: set(re.findall(r"`(\w+)`", members)) for name, members in rows}


def _class(path, kind):
    listed = _listed_members().get(kind.__name__)
    ours = [vars(base) for base in kind.__mro__ if _is_ours(base)]
    has_constructor = issubclass(kind, msgspec.Struct) or any("__init__" in it for it in ours)
    is_hidden = listed or kind.__name__ in MADE_BY_THE_SCHEDULER or vars(kind).get("_is_protocol")
    yield f"python {path}{_parameters(kind) if has_constructor and not is_hidden else ''}"
    if kind.__name__ != "Ledger":  # which is public only as a mapping
        yield from _members(path, kind, listed)


def _members(path, kind, only=None):
    names, types = set(), {}
    for base in filter(_is_ours, reversed(kind.__mro__)):
        types |= vars(base).get("__annotations__", {})
        names |= {*vars(base), *types}
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            names |= set(constructor.__code__.co_names) & _assigned_in(base)
    for name in sorted(names):
        is_public = not name.startswith("_") and (only is None or name in only)
        if (is_public or name in PROTOCOLS) and f"{kind.__name__}.{name}" not in SCHEDULERS_OWN:
            yield _line(f"{path}.{name}", getattr(kind, name, None))
            if only is None and name != "metadata":  # which every object shares with a pod
                for struct in _structs_in(types.get(name)):
                    yield from _fields(f"{path}.{name}", struct)


def _assigned_in(kind):
    nodes = ast.walk(ast.parse(inspect.getsource(kind)))
    attributes = (node for node in nodes if isinstance(node, ast.Attribute))
    return {node.attr for node in attributes if ast.unparse(node.value) == "self"}


def _structs_in(annotation):
    if _is_ours(annotation) and issubclass(annotation, msgspec.Struct):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _structs_in(argument)


def _fields(path, struct):
    """Those of a part, such as a pod's `spec`, unless its class has a public name of its own."""
    exported = (importlib.import_module(f"pyscheduler.{name}").__all__ for name in MODULES)
    if not any(struct.__name__ in names for names in exported):
        yield from _members(path, struct)


def _plugin(path, plugin):
    yield f"python {path}"
    hooks = re.findall(r"(?m)^\| `(\w+)\(.*?\)` \| (?:yes|no) \|", docs.page("plugins.md"))
    for name in (*hooks, "events", *(["requests"] if plugin.name == "NodeResourcesFit" else [])):
        if hasattr(plugin, name):
            yield _line(f"{path}.{name}", getattr(plugin, name))
    if plugin.Args:
        yield from (f"python {path}.Args.{name}" for name in plugin.Args.__struct_fields__)
        yield from (f"arg {plugin.name}.{field}" for field in spelt_fields(plugin.Args))


def spelt_fields(struct):
    """The paths of a struct's fields, as a file spells them."""
    for field in msgspec.structs.fields(struct):
        yield field.encode_name
        for inner in _structs_in(field.type):
            yield from (f"{field.encode_name}.{rest}" for rest in spelt_fields(inner))
