"""Rewrites a selector to mean what it does in Kubernetes, and finds out what it reads."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from pyscheduler.plugins.dynamic_resources.cel.environment import parse
from pyscheduler.plugins.dynamic_resources.cel.library import CHARGED, KIND
from pyscheduler.plugins.dynamic_resources.cel.strings import CHECKED
from pyscheduler.plugins.dynamic_resources.cel.syntax import (
    Call,
    Expr,
    List,
    Literal,
    Loop,
    Name,
    Select,
    Unsupported,
    string,
    with_children,
)
from pyscheduler.plugins.dynamic_resources.devices import Field

Reads = dict[Field, frozenset[str | int] | None]
"""For a field that is only compared with literals, those. All its other values are then alike."""

_LOOKUPS = {"_[_]": False, "_[?_]": True, "_?._": True}
"""With whether the result is optional."""
_PASSING_ON = {"_[_]", "_?_:_", "dyn", "orValue", "value"}
"""The library's functions whose result can be a box."""
_BOXING = {"quantity", "semver", "add", "sub"}
_MISSING = re.compile(
    r"url|isURL|ip|isIP|isCanonical|cidr|isCIDR|named|validate|find|findAll|isSorted|sum|min|max"
    r"|getMilliseconds"
)

# In templates, `BOX(x)` asks whether `x` is a box.
_NO_BOX = "cel.bind(_it, value, BOX(_it) ? _misused(_it) : _it)"
_TYPE = "cel.bind(_it, value, BOX(_it) ? _it[KIND] : type(_it))"
_EQUAL = """cel.bind(_a, left, cel.bind(_b, right,
    BOX(_a) && !(BOX(_b) && _a[KIND] == _b[KIND]) ? _misused(_a) : _a == _b))"""
_CHECKED = "cel.bind(_it, value, type(_it) == string ? _checked(reader, _it) : _it)"
_PRINTABLE = """cel.bind(_it, value,
    type(_it) in [google.protobuf.Duration, google.protobuf.Timestamp]
    || type(_it) == double && _it - _it != 0.0
    ? _unsupported("string() of a time, a duration or a number that is not finite") : _it)"""
_ORDERABLE = 'cel.bind(_it, value, _it == _it ? _it : _unsupported("a quotient that is NaN"))'
_FORMATTABLE = """value.map(_it, type(_it) in [string, int, uint, bool] ? _it
    : _unsupported("format() of anything but strings, integers and booleans"))"""
_DOMAIN = "domains[?key].orValue({})"


class _Place(NamedTuple):
    """A part of `device`: itself, its attributes or capacity, one domain of those, or a value."""

    depth: int
    section: str = ""
    name: str | None = None
    """A value's, unless it is computed."""


_DEVICE, _DOMAINS, _VALUES, _VALUE = range(4)
_Scope = Mapping[str, _Place | None]
_Visited = tuple[Expr, _Place | None]


class Rewrite:
    """Raises `Unsupported`."""

    def __init__(self, expr: Expr) -> None:
        self.reads: Reads | None = {}
        """Besides the names of the driver, domains and fields. None if it may read anything."""
        self.may_be_slow = False
        self._charged_calls = 0
        self.result = self._value(expr, {"device": _Place(_DEVICE)})

    def _value(self, expr: Expr, scope: _Scope) -> Expr:
        """For an expression whose result is put to a use that we do not follow."""
        return self._used(*self._visit(expr, scope))

    def _used(self, expr: Expr, place: _Place | None) -> Expr:
        if place:
            self._read(place, None)
        return expr

    def _read(self, place: _Place, literals: frozenset[str | int] | None) -> None:
        if place.depth < _VALUES:
            raise Unsupported(f"passing on {f'device.{place.section}'.rstrip('.')} as a whole")
        if place.name is None:
            self.reads = None
        elif self.reads is not None:
            field = Field(place.section, place.name)
            known = self.reads.get(field, frozenset())
            self.reads[field] = None if known is None or literals is None else known | literals

    def _visit(self, expr: Expr, scope: _Scope) -> _Visited:
        match expr:
            case Name(".device"):  # which would mean the list, in `for_many`
                self.may_be_slow = True
                return expr, _Place(_DEVICE)
            case Name():
                return expr, scope.get(expr.name)
            case Select():
                return self._select(expr, scope)
            case Call(function, [operand, key]) if function in _LOOKUPS:
                return self._look_up(expr, self._visit(operand, scope), self._value(key, scope))
            case Call("dyn", [operand]):
                return self._visit(operand, scope)
            case Call():
                return self._call(expr, scope), None
            case Loop():
                return self._loop(expr, scope), None
        return with_children(expr, lambda child: self._value(child, scope)), None

    def _select(self, select: Select, scope: _Scope) -> _Visited:
        operand, place = self._visit(select.operand, scope)
        key = string(select.field)
        if place and place.depth == _DOMAINS:
            if select.is_test:
                return _fill("true"), None
            return _fill(_DOMAIN, domains=operand, key=key), place._replace(depth=_VALUES)
        if select.is_test:
            self._tested(place, key)
            return replace(select, operand=operand), None
        return replace(select, operand=operand), self._within(place, key)

    def _look_up(self, call: Call, visited: _Visited, key: Expr) -> _Visited:
        operand, place = visited
        is_optional = _LOOKUPS[call.function]
        if place and place.depth == _DOMAINS:  # where every lookup succeeds
            found = _fill(_DOMAIN, domains=operand, key=key)
            found = _fill("optional.of(found)", found=found) if is_optional else found
            return found, place._replace(depth=_VALUES)
        inner = self._within(place, key)
        if is_optional and inner and inner.depth == _DOMAINS:
            raise Unsupported(f"device.?{inner.section}")
        return replace(call, operands=[operand, key]), inner

    def _within(self, place: _Place | None, key: Expr) -> _Place | None:
        name = key.value if isinstance(key, Literal) else None
        if place and place.depth == _DEVICE and isinstance(name, str):
            return _Place(_DOMAINS, name) if name in ("attributes", "capacity") else None
        if place and place.depth == _VALUES:
            return _Place(_VALUE, place.section, name if isinstance(name, str) else None)
        if place:
            self._read(place, None)
        return None

    def _tested(self, place: _Place | None, key: Expr) -> None:
        """For `has` and `in`."""
        if place and place.depth >= _VALUES and (value := self._within(place, key)):
            self._read(value, frozenset())

    def _call(self, call: Call, scope: _Scope) -> Expr:
        function = call.function
        if lacking := _lacking(call):
            raise Unsupported(lacking)
        visited = [self._visit(each, scope) for each in call.operands]
        match function, visited:
            case "_==_" | "_!=_", [(left, place), (Literal() as right, _)]:
                self._compared(place, [right])
                is_strict = function == "_==_" and not right.is_null
                return Call(function, [_no_box(left) if is_strict else left, right])
            case "_==_" | "_!=_", [(Literal() as left, _), (right, place)]:
                self._compared(place, [left])
                return Call(function, [left, right])
            case "_==_", [(left, _), _] if _may_be_box(left):
                left, right = (self._used(*each) for each in visited)
                return _fill(_EQUAL, left=left, right=right)
            case "@in", [(item, place), (List() as listed, _)]:
                self._compared(place, listed.items)
                is_plain = listed.items and all(isinstance(each, Literal) for each in listed.items)
                return Call(function, [_no_box(item) if is_plain else item, listed])
            case "@in", [key, (container, place)]:
                item = self._used(*key)
                self._tested(place, item)
                is_map = place and place.depth < _VALUE
                return Call(function, [item, container if is_map else _no_box(container)])
            case "size", [(operand, place)]:
                return Call(function, [self._listed(operand, place)])
            case "type", [(operand, place)]:
                return _fill(_TYPE, value=self._used(operand, place))
        call = replace(call, operands=[self._used(*each) for each in visited])
        corrected = _corrected(call)
        self.may_be_slow |= function == "matches"
        self._charged_calls += function in CHARGED or corrected is not call
        return corrected

    def _compared(self, place: _Place | None, others: list[Expr]) -> None:
        if place:
            values = [each.value if isinstance(each, Literal) else None for each in others]
            literals = frozenset(each for each in values if each is not None)
            self._read(place, None if None in values else literals)

    def _listed(self, container: Expr, place: _Place | None) -> Expr:
        """For what counts or goes through the keys."""
        if place and place.depth == _DOMAINS:
            return container
        return _no_box(self._used(container, place))

    def _loop(self, loop: Loop, scope: _Scope) -> Expr:
        if loop.is_binding:
            start, place = self._visit(loop.start, scope)
            result = self._value(loop.result, {**scope, loop.accumulator: place})
            return replace(loop, start=start, result=result)
        self.may_be_slow = True
        over, place = self._visit(loop.over, scope)
        over, start = self._listed(over, place), self._value(loop.start, scope)
        after = {**scope, loop.accumulator: None}
        inside: dict[str, _Place | None] = {**after, **dict.fromkeys(loop.variables)}
        if place and place.depth == _DOMAINS and loop.variables[1]:
            inside[loop.variables[1]] = place._replace(depth=_VALUES)
        before = self._charged_calls
        condition, step = self._value(loop.condition, inside), self._value(loop.step, inside)
        if self._charged_calls > before:  # an error would not end it, since `&&` can absorb one
            condition = Call("_&&_", [Call("@affordable", []), condition])
        result = self._value(loop.result, after)
        return Loop(loop.variables, loop.accumulator, over, start, condition, step, result)


def for_many(expr: Expr) -> Expr:
    """Takes a list in `device.all`, and gives an int with a bit for each answer, first highest."""
    step = _fill("bits * 2 + (answer ? 1 : 0)", bits=Name("@bits"), answer=expr)
    over, start, condition = _fill("device.all"), _fill("0"), _fill("true")
    return Loop(("device", ""), "@bits", over, start, condition, step, Name("@bits"))


def _lacking(call: Call) -> str | None:
    match call:
        case Call("cel.@mapInsert"):
            return "transformMap and transformMapEntry"
        case Call("exists_one"):  # with one variable, it has become a loop
            return "exists_one with two variables, which is also called existsOne"
    return f"the function {call.function}" if _MISSING.fullmatch(call.function) else None


def _corrected(call: Call) -> Expr:
    match call.function, call.operands:
        case "_/_", _:
            return _fill(_ORDERABLE, value=call)
        case "matches", [text, pattern]:
            operands = [text, Call("@pattern", [pattern])]
        case "string", [value]:
            operands = [_fill(_PRINTABLE, value=value)]
        case "format", [text, values]:
            operands = [Call("@checked", [string("format"), text])]
            operands.append(_fill(_FORMATTABLE, value=values))
        case function, [value] if function in CHECKED:
            operands = [_fill(_CHECKED, reader=string(function), value=value)]
        case function, operands if f"@{function}" in CHARGED:
            return Call(f"@{function}", operands)
        case _:
            return call
    return replace(call, operands=operands)


def _may_be_box(expr: Expr) -> bool:
    match expr:
        case Call():
            return expr.function in _PASSING_ON or expr.function in _BOXING
        case Select(Name("device"), "driver"):
            return False
    return isinstance(expr, Name | Select | Loop)


def _no_box(expr: Expr) -> Expr:
    return _fill(_NO_BOX, value=expr) if _may_be_box(expr) else expr


def _fill(template: str, **holes: Expr) -> Expr:
    def fill(expr: Expr) -> Expr:
        return holes.get(expr.name, expr) if isinstance(expr, Name) else with_children(expr, fill)

    return fill(_template(template))


@cache
def _template(text: str) -> Expr:
    """`_name` becomes `@name`, which no selector can spell."""

    def hide(name: str) -> str:
        return re.sub(r"^_(?=[a-z]+$)", "@", name)

    def private(expr: Expr) -> Expr:
        match expr := with_children(expr, private):
            case Name(name):
                return Name(hide(name))
            case Call(function):
                return replace(expr, function=hide(function))
            case Loop((first, second), accumulator):
                return replace(expr, variables=(hide(first), second), accumulator=hide(accumulator))
        return expr

    text = re.sub(r"BOX\((\w+)\)", r"(type(\1) == map && KIND in \1)", text)
    return private(parse(text.replace("KIND", f'"{KIND}"')))
