"""Turning a document's values into typed objects, strictly, with errors that point at the text."""

import enum
import operator
import re
import types
import typing
from collections import abc
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec.structs import FieldInfo

from pyscheduler.config.args import ArgsError, Duration
from pyscheduler.config.document import Value
from pyscheduler.config.errors import ConfigError, did_you_mean, quote
from pyscheduler.config.redact import is_secret, redact

T = TypeVar("T")

_TYPE_NAMES: dict[type, str] = {
    dict: "a mapping",
    list: "a list",
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    type(None): "nothing",
}
_SEQUENCES: dict[Any, type] = {
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    abc.Sequence: tuple,
    abc.Set: frozenset,
}
_BOUNDS = (
    ("gt", operator.gt, "greater than"),
    ("ge", operator.ge, "at least"),
    ("lt", operator.lt, "less than"),
    ("le", operator.le, "at most"),
    ("multiple_of", lambda value, step: value % step == 0, "a multiple of"),
)


def decode(value: Value, kind: type[T]) -> T:
    """Unknown fields are refused at every depth, and a null field is an absent one.

    A struct may explain well-known wrong fields in a class variable, `FIELD_HINTS`.
    """
    decoded: T = _decode(value, kind)
    return decoded


def _decode(value: Value, kind: Any) -> Any:
    origin, parameters = get_origin(kind) or kind, get_args(kind)
    if kind in (Any, object):
        return value.plain()
    if isinstance(kind, typing.NewType):
        return _decode(value, kind.__supertype__)
    if origin is Annotated:
        decoded = _decode(value, parameters[0])
        for meta in parameters[1:]:
            if isinstance(meta, msgspec.Meta) and decoded is not None:
                _check_bounds(value, decoded, meta)
        return decoded
    if origin in (typing.Union, types.UnionType):
        return _decode_union(value, parameters)
    if origin is Literal:
        return _choose(value, parameters)
    if origin in _SEQUENCES:
        return _decode_sequence(value, origin, parameters)
    if origin in (dict, abc.Mapping):
        _expect(value, dict)
        key_kind, item_kind = parameters or (str, Any)
        return {
            _convert(item, key, key_kind, strict=False): _decode(item, item_kind)
            for key, item in value.fields().items()
        }
    if isinstance(origin, type) and issubclass(origin, msgspec.Struct):
        return _decode_struct(value, kind)
    if isinstance(kind, enum.EnumType):
        return kind(_choose(value, [member.value for member in kind.__members__.values()]))  # type: ignore[var-annotated]
    return _decode_scalar(value, kind)


def _decode_scalar(value: Value, kind: Any) -> Any:
    plain = value.plain()
    if kind is Duration:
        try:
            return Duration.parse(plain if isinstance(plain, str) else "")
        except ValueError as error:
            raise value.error(f"{error}; got {_describe(value)}") from None
    if kind is bytes:
        _expect(value, str)
        try:
            return msgspec.convert("".join(plain.split()), bytes)
        except msgspec.ValidationError:
            raise value.error("expected base64") from None
    if kind is float and value.type is int:
        return float(plain)
    if kind is int and value.type is float and plain.is_integer():
        plain = int(plain)
    elif kind in _TYPE_NAMES:
        _expect(value, kind)
    else:
        return _convert(value, plain, kind, strict=True)
    if kind is int and not -(2**63) <= plain < 2**63:
        raise value.error("the number is too large")
    return plain


def _convert(value: Value, plain: Any, kind: Any, strict: bool) -> Any:
    try:
        return msgspec.convert(plain, kind, strict=strict)
    except (msgspec.ValidationError, TypeError) as error:
        raise value.error(str(error)) from None


def _decode_union(value: Value, kinds: tuple[Any, ...]) -> Any:
    if value.is_null and type(None) in kinds:
        return None
    if value.type in kinds and value.type not in (dict, list):
        return _decode(value, value.type)
    errors = []
    for kind in kinds:
        if kind is not type(None):
            try:
                return _decode(value, kind)
            except ConfigError as error:
                errors.append(error)
    # The alternative that got furthest is the one that the writer meant.
    raise max(errors, key=lambda error: len(error.problems[0][0].path))


def _choose(value: Value, choices: abc.Sequence[Any]) -> Any:
    plain = value.plain()
    if any(type(choice) is value.type and choice == plain for choice in choices):
        return plain
    names = [str(choice) for choice in choices if choice not in ("", None)]
    hint = did_you_mean(plain, names) if isinstance(plain, str) else ""
    raise value.error(f"expected one of {', '.join(names)}, got {_describe(value)}{hint}")


def _decode_sequence(value: Value, origin: Any, parameters: tuple[Any, ...]) -> Any:
    _expect(value, list)
    elements = value.elements()
    if origin is tuple and parameters and parameters[-1] is not ...:
        if len(elements) != len(parameters):
            raise value.error(f"expected {len(parameters)} items, got {len(elements)}")
        return tuple(map(_decode, elements, parameters))
    kind = parameters[0] if parameters else Any
    return _SEQUENCES[origin](_decode(element, kind) for element in elements)


@lru_cache(maxsize=256)  # bounded, as each reload brings new classes
def _fields(kind: Any) -> dict[str, FieldInfo]:
    return {info.encode_name: info for info in msgspec.structs.fields(kind)}


def _decode_struct(value: Value, kind: Any) -> Any:
    if not value.is_null:
        _expect(value, dict)
    config = kind.__struct_config__
    if config.tag_field is not None:
        _choose(value[config.tag_field], [config.tag])
        value = value.without(config.tag_field)
    fields = _fields(kind)
    given = value.fields()
    unknown = [
        (item.location, f"unknown field{_hint(key, kind)}")
        for key, item in given.items()
        if key not in fields
    ]
    if unknown:
        raise ConfigError(*unknown)
    decoded = {}
    for key, info in fields.items():
        if key in given and not given[key].is_null:
            decoded[info.name] = _decode(given[key], info.type)
        elif info.required:
            raise value[key].error("is required")
    try:
        return kind(**decoded)
    except ArgsError as error:
        raise value.at(error.field).error(error.message) from None
    except ValueError as error:
        raise value.error(str(error)) from None
    except Exception as error:  # __post_init__ may be a plugin author's
        raise value.error(f"checking it raised {type(error).__name__}: {error}") from None


def _hint(key: str, kind: Any) -> str:
    if hint := getattr(kind, "FIELD_HINTS", {}).get(key):
        return f"; {hint}"
    fields = _fields(kind)
    listing = f"; the fields here are {', '.join(fields)}" if fields else "; none is expected here"
    return did_you_mean(key, fields) or listing


def _check_bounds(value: Value, decoded: Any, meta: msgspec.Meta) -> None:
    for name, holds, words in _BOUNDS:
        if (bound := getattr(meta, name)) is not None and not holds(decoded, bound):
            unit = "s" if isinstance(decoded, Duration) else ""
            raise value.error(f"must be {words} {bound}{unit}, got {_describe(value)}")
    if meta.min_length is not None and len(decoded) < meta.min_length:
        needed = f"must have a length of at least {meta.min_length}"
        raise value.error("must not be empty" if meta.min_length == 1 else needed)
    if meta.max_length is not None and len(decoded) > meta.max_length:
        raise value.error(f"must have a length of at most {meta.max_length}")
    if meta.pattern is not None and not re.search(meta.pattern, decoded):
        raise value.error(f"must match {meta.pattern}, got {_describe(value)}")


def _expect(value: Value, kind: type) -> None:
    if value.type is kind:
        return
    message = f"expected {_TYPE_NAMES[kind]}, got {_describe(value)}"
    if kind is str and value.type in (int, float, bool):
        message += "; put it in quotes"
    elif kind is list and value.type is dict:
        message += '; start each item with "- "'
    elif value.type is str and re.fullmatch(r"(?i)true|false|-?[0-9.]+", value.plain()):
        message += "; remove the quotes" if kind in (int, float, bool) else ""
    raise value.error(message)


def _describe(value: Value) -> str:
    if value.type in (dict, list) or value.is_null or is_secret(value.location.path):
        return _TYPE_NAMES[value.type]
    plain = value.plain()
    return quote(redact(plain)) if isinstance(plain, str) else str(plain).lower()
