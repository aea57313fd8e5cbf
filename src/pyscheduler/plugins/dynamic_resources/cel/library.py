"""The functions that the CEL library lacks, or has with other results than Kubernetes.

The library takes no types of ours, so a quantity or a version is boxed in a map, with its value in
a canonical form. `rewrite` keeps a box from passing for a map.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from math import prod
from typing import Any, TypeVar

from pyscheduler.plugins.dynamic_resources.cel import quantities, strings, versions
from pyscheduler.plugins.dynamic_resources.cel.quantities import Amount
from pyscheduler.plugins.dynamic_resources.cel.syntax import Unsupported

T = TypeVar("T")
Box = dict[str, str]

KIND = "@kind"
"""A key that only boxes have."""

# Costs are counted, so that they are the same on every machine. One is about a microsecond.
_MAX_COST = 250_000
_CALL_COST = 10
_UNICODE_CLASS_COST = 2_500
_REPETITION = re.compile(r"([0-9]{1,4}),?\}")


class Evaluation:
    """What the functions share while one expression is evaluated for one device."""

    def __init__(self) -> None:
        self.begin()

    def begin(self) -> None:
        self.cost = 0
        self.forms: dict[str, set[Amount]] = defaultdict(set)
        """How each value has been held. That cannot be in its box, or `==` would see it."""

    def is_affordable(self) -> bool:
        return self.cost <= _MAX_COST

    def charge(self, cost: int) -> None:
        self.cost += cost
        if not self.is_affordable():
            raise ValueError("too costly")


evaluation = Evaluation()


def quantity(*forms: Amount) -> Box:
    value = str(forms[0].nanos)
    evaluation.forms[value].update(forms)
    return {KIND: "quantity", "@value": value}


def semver(text: str, normalize: bool = False) -> Box:
    return {KIND: "semver", "@value": versions.canonical(text, normalize)}


def _unboxed(box: Box, kind: str) -> str:
    if box.get(KIND) != kind:
        raise ValueError(f"no such overload: expected a {kind}")
    return box["@value"]


def _forms(value: Box | int) -> set[Amount]:
    if isinstance(value, int):
        return {quantities.of_integer(value)}
    return evaluation.forms[_unboxed(value, "quantity")]


def _combine(operation: Callable[[Amount, Amount], Amount]) -> Callable[[Box, Box | int], Box]:
    def combine(left: Box, right: Box | int) -> Box:
        evaluation.charge(_CALL_COST * len(_forms(left)) * len(_forms(right)))
        return quantity(*(operation(a, b) for a in _forms(left) for b in _forms(right)))

    return combine


def _converted(box: Box, convert: Callable[[Amount], T]) -> T:
    result, *others = set(map(convert, _forms(box)))
    if others:
        raise Unsupported("converting a quantity that is spelt in two ways, as are 1 and 1000m")
    return result


def _as_integer(box: Box) -> int:
    if (number := _converted(box, Amount.as_integer)) is None:
        raise ValueError("cannot convert value to integer")
    return number


def _rank(box: Box, kind: str) -> Any:
    return (versions.precedence if kind == "semver" else int)(_unboxed(box, kind))


def _compare(left: Box, right: Box) -> int:
    a, b = (_rank(each, left.get(KIND, "quantity")) for each in (left, right))
    return int(a > b) - int(a < b)


def _accepts(parse: Callable[..., object]) -> Callable[..., bool]:
    def accepts(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return accepts


def _misused(box: Box) -> bool:
    raise ValueError(f"no such overload for a {box[KIND]}")


def _unsupported(what: str) -> bool:
    raise Unsupported(what)


def _charged_pattern(pattern: str) -> str:
    """The library compiles a pattern for each match, and `\\pL{400}` takes it half a second."""
    counts = [max(int(each), 1) for each in _REPETITION.findall(pattern)]
    copies = min(prod(counts) if "){" in pattern else max(counts, default=1), 1000)
    evaluation.charge(copies * (len(pattern) + _UNICODE_CLASS_COST * pattern.lower().count("\\p")))
    if "\\C" in pattern:
        raise ValueError("invalid escape sequence: \\C")
    return pattern


def _charged(function: Callable[..., T]) -> Callable[..., T]:
    def charged(*arguments: Any) -> T:
        evaluation.charge(_CALL_COST + sum(len(a) for a in arguments if isinstance(a, str)) // 4)
        try:
            return function(*arguments)
        except Unsupported as lacking:
            raise ValueError(f"pyscheduler does not support {lacking}") from None

    return charged


# Each has its name, the overloads' parameter types, its result's type and its implementation.
# A leading dot makes it a method of the first parameter. Only `rewrite` can call one with an `@`.
_Function = tuple[str, list[str], str, Callable[..., Any] | None]
_CHARGED: list[tuple[str, list[str], str, Callable[..., Any]]] = [
    ("quantity", ["STRING"], "MAP", lambda text: quantity(quantities.parse(text))),
    ("isQuantity", ["STRING"], "BOOL", _accepts(quantities.parse)),
    ("semver", ["STRING", "STRING BOOL"], "MAP", semver),
    ("isSemver", ["STRING", "STRING BOOL"], "BOOL", _accepts(semver)),
    (".compareTo", ["MAP MAP"], "INT", _compare),
    (".isGreaterThan", ["MAP MAP"], "BOOL", lambda a, b: _compare(a, b) > 0),
    (".isLessThan", ["MAP MAP"], "BOOL", lambda a, b: _compare(a, b) < 0),
    (".add", ["MAP MAP", "MAP INT"], "MAP", _combine(Amount.plus)),
    (".sub", ["MAP MAP", "MAP INT"], "MAP", _combine(Amount.minus)),
    (".sign", ["MAP"], "INT", lambda a: max(-1, min(_rank(a, "quantity"), 1))),
    ("sign", ["MAP"], "INT", lambda a: max(-1, min(_rank(a, "quantity"), 1))),
    (".isInteger", ["MAP"], "BOOL", lambda a: _converted(a, Amount.as_integer) is not None),
    (".asInteger", ["MAP"], "INT", _as_integer),
    (".asApproximateFloat", ["MAP"], "DOUBLE", lambda a: _converted(a, Amount.as_float)),
    (".major", ["MAP"], "INT", lambda a: _rank(a, "semver")[0]),
    (".minor", ["MAP"], "INT", lambda a: _rank(a, "semver")[1]),
    (".patch", ["MAP"], "INT", lambda a: _rank(a, "semver")[2]),
    ("@indexOf", ["STRING STRING", "STRING STRING INT"], "INT", strings.index_of),
    ("@lastIndexOf", ["STRING STRING", "STRING STRING INT"], "INT", strings.last_index_of),
    ("@substring", ["STRING INT", "STRING INT INT"], "STRING", strings.substring),
    ("@split", ["STRING STRING", "STRING STRING INT"], "LIST", strings.split),
    ("@checked", ["STRING STRING"], "STRING", strings.checked),
    ("@unsupported", ["STRING"], "BOOL", _unsupported),
    ("@pattern", ["STRING"], "STRING", _charged_pattern),
    ("@misused", ["MAP"], "BOOL", _misused),
]
CHARGED = frozenset(name.removeprefix(".") for name, *_ in _CHARGED)
FUNCTIONS: list[_Function] = [
    *((name, overloads, result, _charged(each)) for name, overloads, result, each in _CHARGED),
    ("@affordable", [""], "BOOL", evaluation.is_affordable),
]
UNDECLARED: list[_Function] = [
    ("optional.unwrap", ["LIST"], "LIST", None),
    (".unwrapOpt", ["LIST"], "LIST", None),
]
"""The library can run these, but its checker does not know them."""
