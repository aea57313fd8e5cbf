"""CEL selectors. Each is compiled once, and evaluated once for each distinct device."""

import re
from collections import defaultdict
from functools import cache, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from pyscheduler.plugins.dynamic_resources.cel_library import FUNCTIONS, quantity, semver
from pyscheduler.plugins.dynamic_resources.devices import Traits
from pyscheduler.plugins.dynamic_resources.objects import Attribute

_MISSING_KEY = re.compile(r'Key not found in map : "?([^"]*)')
_STATUS_CODE = re.compile(r"^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$")


class Expression:
    def __init__(self, text: str) -> None:
        self.text = text
        self._results = WeakKeyDictionary[Traits, bool | str]()
        self._compile_error = ""
        environment = _environment()
        try:
            self._program = environment.compile(text)
        except RuntimeError as error:
            self._compile_error = f"CEL compile error: {_cause(str(error))}"

    def matches(self, traits: Traits) -> bool | str:
        """A string says why there is no answer."""
        result = self._results.get(traits)
        if result is None:
            result = self._results[traits] = self._compile_error or self._evaluate(traits)
        return result

    def _evaluate(self, traits: Traits) -> bool | str:
        try:
            device = _variable(traits)
        except ValueError as error:
            return f"CEL runtime error: {error}"
        supplied = set()
        while True:
            result = self._program.eval(data={"device": device})
            kind, value = result.type().name(), result.plain_value()
            if isinstance(value, bool):
                return value
            if kind != "ERROR":
                return f"CEL runtime error: the result is of type {kind.lower()}, not bool"
            missing = _MISSING_KEY.search(value)
            if missing is None:
                return f"CEL runtime error: {_cause(value)}"
            if missing[1] in supplied:
                return f"CEL runtime error: no such key: {missing[1]}"
            # Looking up a domain that the device lacks gives an empty map. The library's maps
            # have no default, so supply it. If the key was an attribute's, the error comes again.
            supplied.add(missing[1])
            device["attributes"].setdefault(missing[1], {})
            device["capacity"].setdefault(missing[1], {})


@lru_cache(maxsize=256)
def compiled(text: str) -> Expression:
    return Expression(text)


def _cause(message: str) -> str:
    return _STATUS_CODE.sub("", message).partition("\n")[0]


def _variable(traits: Traits) -> dict[str, Any]:
    def by_domain(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
        domains = defaultdict[str, dict[str, Any]](dict)
        for qualified_name, value in values.items():
            domain, _, name = qualified_name.partition("/")
            domains[domain][name] = value
        return dict(domains)

    return {
        "driver": traits.driver,
        "attributes": by_domain({name: _value(each) for name, each in traits.attributes.items()}),
        "capacity": by_domain({name: quantity(each) for name, each in traits.capacity.items()}),
    }


def _value(attribute: Attribute) -> object:
    if attribute.version_value is not None:
        return semver(attribute.version_value)
    for value in (attribute.int_value, attribute.bool_value, attribute.string_value):
        if value is not None:
            return value
    raise ValueError("unsupported attribute value")


@cache
def _environment() -> Any:
    # The library is large, and many clusters have no claims.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    overloads = defaultdict(list)
    for name, signatures, result, implementation in FUNCTIONS:
        for signature in signatures:
            overloads[name.removeprefix(".")].append(
                cel.Overload(
                    f"{name} {signature}",
                    return_type=getattr(cel.Type, result),
                    parameters=[getattr(cel.Type, each) for each in signature.split()],
                    is_member=name.startswith("."),
                    impl=implementation,
                )
            )
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )
