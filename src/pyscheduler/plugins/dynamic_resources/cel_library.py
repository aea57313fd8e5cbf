"""Kubernetes' quantity, semver and set functions for CEL.

The CEL library takes no types of ours, so a quantity or a version is a map of one entry, with the
value in a canonical form. That makes `==` right, and `<` an error, as in Kubernetes.
"""

import re
from collections.abc import Callable
from typing import Any

from pyscheduler.framework import Quantity, nano_units

Boxed = dict[str, str]

_NANO = 10**9
_NUMBER = r"0|[1-9][0-9]*"
_IDENTIFIER = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_IDENTIFIER}(?:\.{_IDENTIFIER})*))?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_LOOSE_SEMVER = re.compile(r"v?([0-9]+)(?:\.([0-9]+)(?:\.([0-9]+)(.*))?)?")


def quantity(text: Quantity) -> Boxed:
    return {"quantity": str(nano_units(text))}


def semver(text: str, normalize: bool = False) -> Boxed:
    if normalize and (loose := _LOOSE_SEMVER.fullmatch(text)):
        text = ".".join(str(int(part or 0)) for part in loose.groups()[:3]) + (loose[4] or "")
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text!r} is not a semantic version such as 1.2.3")
    return {"semver": text.partition("+")[0]}


def _unboxed(value: Boxed, kind: str) -> str:
    if kind not in value:
        raise ValueError(f"no such overload: expected a {kind}")
    return value[kind]


def _nanos(value: Boxed | int) -> int:
    return value * _NANO if isinstance(value, int) else int(_unboxed(value, "quantity"))


def _precedence(value: Boxed) -> tuple[Any, ...]:
    release, _, pre_release = _unboxed(value, "semver").partition("-")
    parts = [(0, int(part)) if part.isdigit() else (1, part) for part in pre_release.split(".")]
    return *map(int, release.split(".")), not pre_release, parts


def _compare(left: Boxed, right: Boxed) -> int:
    rank: Callable[[Boxed], Any] = _precedence if "semver" in left else _nanos
    return int(rank(left) > rank(right)) - int(rank(left) < rank(right))


def _is_integer(value: Boxed) -> bool:
    whole, fraction = divmod(_nanos(value), _NANO)
    return not fraction and -(2**63) <= whole < 2**63


def _as_integer(value: Boxed) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _nanos(value) // _NANO


def _accepts(parse: Callable[..., Boxed]) -> Callable[..., bool]:
    def accepts(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return accepts


def _contains(items: list[Any], wanted: list[Any]) -> bool:
    return all(each in items for each in wanted)


# Each has its name, the overloads' parameter types, its result's type and its implementation.
# A leading dot makes it a method of the first parameter.
FUNCTIONS: list[tuple[str, list[str], str, Callable[..., Any]]] = [
    ("quantity", ["STRING"], "MAP", quantity),
    ("isQuantity", ["STRING"], "BOOL", _accepts(quantity)),
    ("semver", ["STRING", "STRING BOOL"], "MAP", semver),
    ("isSemver", ["STRING", "STRING BOOL"], "BOOL", _accepts(semver)),
    (".compareTo", ["MAP MAP"], "INT", _compare),
    (".isGreaterThan", ["MAP MAP"], "BOOL", lambda a, b: _compare(a, b) > 0),
    (".isLessThan", ["MAP MAP"], "BOOL", lambda a, b: _compare(a, b) < 0),
    (".add", ["MAP MAP", "MAP INT"], "MAP", lambda a, b: quantity(f"{_nanos(a) + _nanos(b)}n")),
    (".sub", ["MAP MAP", "MAP INT"], "MAP", lambda a, b: quantity(f"{_nanos(a) - _nanos(b)}n")),
    (".sign", ["MAP"], "INT", lambda a: _compare(a, quantity(0))),
    ("sign", ["MAP"], "INT", lambda a: _compare(a, quantity(0))),
    (".isInteger", ["MAP"], "BOOL", _is_integer),
    (".asInteger", ["MAP"], "INT", _as_integer),
    (".asApproximateFloat", ["MAP"], "DOUBLE", lambda a: _nanos(a) / _NANO),
    (".major", ["MAP"], "INT", lambda a: _precedence(a)[0]),
    (".minor", ["MAP"], "INT", lambda a: _precedence(a)[1]),
    (".patch", ["MAP"], "INT", lambda a: _precedence(a)[2]),
    ("sets.contains", ["LIST LIST"], "BOOL", _contains),
    ("sets.equivalent", ["LIST LIST"], "BOOL", lambda a, b: _contains(a, b) and _contains(b, a)),
    ("sets.intersects", ["LIST LIST"], "BOOL", lambda a, b: any(each in a for each in b)),
]
