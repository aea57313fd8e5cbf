"""An expression's syntax tree, which the CEL library gives and takes only as protobuf bytes.

The field numbers are those of `cel.expr.ParsedExpr`, inside a `google.protobuf.Any`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

_VARINT, _FIXED64, _BYTES = 0, 1, 2
_TYPE_URL = "type.googleapis.com/cel.expr.ParsedExpr"


@dataclass(slots=True)
class Literal:
    encoded: bytes

    @property
    def value(self) -> str | int | None:
        """None unless it is a string or a natural number."""
        fields = _fields(self.encoded)
        if fields[6]:
            return _text(fields[6])
        return next((number for number in fields[3] if number < 2**63), None)

    @property
    def is_null(self) -> bool:
        return bool(_fields(self.encoded)[1])


@dataclass(slots=True)
class Name:
    name: str


@dataclass(slots=True)
class Select:
    """`operand.field`, or as a test `has(operand.field)`."""

    operand: "Expr"
    field: str
    is_test: bool = False


@dataclass(slots=True)
class Call:
    """Operators are calls too, such as `_==_`. A method's receiver is its first operand."""

    function: str
    operands: list["Expr"]
    is_method: bool = False


@dataclass(slots=True)
class List:
    items: list["Expr"]
    optional_indices: bytes = b""


@dataclass(slots=True)
class Map:
    entries: list[tuple["Expr", "Expr", bool]]
    """A key, a value, and whether the entry is optional."""


@dataclass(slots=True)
class Loop:
    """What macros such as `all` expand to. `cel.bind` is one that only sets its accumulator."""

    variables: tuple[str, str]
    accumulator: str
    over: "Expr"
    start: "Expr"
    condition: "Expr"
    step: "Expr"
    result: "Expr"

    @property
    def is_binding(self) -> bool:
        return self.variables[0] == "#unused"


Expr = Literal | Name | Select | Call | List | Map | Loop


class Unsupported(Exception):
    """Its text names something that Kubernetes can evaluate, and we cannot."""


def with_children(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    match expr:
        case Select():
            return Select(change(expr.operand), expr.field, expr.is_test)
        case Call():
            return Call(expr.function, list(map(change, expr.operands)), expr.is_method)
        case List():
            return List(list(map(change, expr.items)), expr.optional_indices)
        case Map():
            return Map([(change(key), change(value), rest) for key, value, rest in expr.entries])
        case Loop():
            parts = ("over", "start", "condition", "step", "result")
            changed: dict[str, Any] = {part: change(getattr(expr, part)) for part in parts}
            return replace(expr, **changed)
    return expr


def string(text: str) -> Literal:
    return Literal(_field(6, text))


def decode(serialized: bytes) -> Expr:
    [parsed] = _fields(serialized)[2]
    return _decode(*_fields(parsed)[2])


def encode(expr: Expr) -> bytes:
    return _field(1, _TYPE_URL) + _field(2, _field(2, _encode(expr, count(1))))


def _decode(data: bytes) -> Expr:
    [(kind, [body])] = (each for each in _fields(data).items() if each[0] != 2)
    if kind == 3:
        return Literal(body)
    fields = _fields(body)
    match kind:
        case 4:
            return Name(_text(fields[1]))
        case 5:
            return Select(_decode(*fields[1]), _text(fields[2]), any(fields[3]))
        case 6:
            operands = list(map(_decode, fields[1] + fields[3]))
            return Call(_text(fields[2]), operands, is_method=bool(fields[1]))
        case 7:
            return List(list(map(_decode, fields[1])), b"".join(fields[2]))
        case 8 if not fields[1]:
            entries = map(_fields, fields[2])
            return Map([(_decode(*each[3]), _decode(*each[4]), any(each[5])) for each in entries])
        case 9:
            parts = (_decode(*fields[number]) for number in (2, 4, 5, 6, 7))
            return Loop((_text(fields[1]), _text(fields[8])), _text(fields[3]), *parts)
    raise Unsupported("message literals")


def _encode(expr: Expr, ids: Iterator[int]) -> bytes:
    def child(number: int, each: Expr) -> bytes:
        return _field(number, _encode(each, ids))

    match expr:
        case Literal():
            kind, parts = 3, [expr.encoded]
        case Name():
            kind, parts = 4, [_field(1, expr.name)]
        case Select():
            kind, parts = 5, [child(1, expr.operand), _field(2, expr.field)]
            parts.append(_field(3, expr.is_test))
        case Call():
            kind, parts = 6, [_field(2, expr.function)]
            for position, each in enumerate(expr.operands):
                parts.append(child(1 if expr.is_method and not position else 3, each))
        case List():
            kind, parts = 7, [child(1, each) for each in expr.items]
            parts.append(_field(2, expr.optional_indices))
        case Map():
            kind, parts = 8, []
            for key, value, is_optional in expr.entries:
                entry = _field(1, next(ids)) + child(3, key) + child(4, value)
                parts.append(_field(2, entry + _field(5, is_optional)))
        case Loop():
            first, second = expr.variables
            kind, parts = 9, [_field(1, first), _field(8, second), _field(3, expr.accumulator)]
            parts += [child(2, expr.over), child(4, expr.start), child(5, expr.condition)]
            parts += [child(6, expr.step), child(7, expr.result)]
    return _field(2, next(ids)) + _field(kind, b"".join(parts))


# The wire format.


def _fields(data: bytes) -> dict[int, list[Any]]:
    fields, at = defaultdict[int, list[Any]](list), 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        number, at = (8, at) if tag & 7 == _FIXED64 else _read_varint(data, at)
        if tag & 7 == _VARINT:
            fields[tag >> 3].append(number)
        else:
            fields[tag >> 3].append(data[at : at + number])
            at += number
    return fields


def _text(values: list[bytes]) -> str:
    return b"".join(values).decode()


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] & 0x80:
        number |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return number | data[at] << shift, at + 1


def _field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _BYTES) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    if number < 0x80:
        return number.to_bytes()
    return (number & 0x7F | 0x80).to_bytes() + _varint(number >> 7)
