"""Reads YAML and JSON as kubectl does. The scheduler's own configuration has a strict reader.

It is built for large files: values are plain, and a line is worked out only when it is asked for.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import msgspec
import yaml

from pyscheduler.config import syntax
from pyscheduler.config.errors import ConfigError, Location, shorten

_MAX_DEPTH = 200
_TOO_DEEP = f"nested more than {_MAX_DEPTH} levels deep"
# What aliases may add, in bytes of JSON: so much, and so many times the file's own size.
_ALIAS_BYTES, _ALIAS_FACTOR = 16 * 2**20, 16

_NOT_TEXT = {syntax.TAG + name for name in ("int", "float", "bool", "null")}
_SPACE = re.compile(r"\s*")
_JSON_ESCAPES = re.compile(r"(?i)\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<half>ud[89a-f]..))")
# Go's YAML has the escape \' and libyaml lacks it, so a noncharacter stands in for the backslash.
_BACKSLASH = "\ufdd0"
_BEFORE_QUOTE = re.compile(r"(?<!\\)((?:\\\\)*+)\\'")


class Document(NamedTuple):
    value: Any
    """With null fields left out: to Kubernetes they are absent, and charts render many."""
    start: int
    """Where in the text its JSON starts, or the YAML that it is part of."""
    number: int = 0
    """How many documents of that YAML come before it."""
    repeats_kind: bool = False
    """The sign of two objects with no `---` between them, of which the first is lost."""


def decode_text(data: bytes) -> str:
    """Bytes that are not text, as in a dump's logs or an old comment, become U+FFFD."""
    return syntax.with_unix_lines(data.decode(json.detect_encoding(data), "replace"))


def read_documents(text: str, name: str) -> list[Document]:
    """Those that are not empty: JSON for as long as it is JSON, then YAML. Raises `ConfigError`."""
    try:
        documents, end = _read_json(text, name)
        documents += _YamlReader(text, end, name).documents()
        for document in documents:
            _drop_nulls([document.value], _MAX_DEPTH)
    except RecursionError:
        raise ConfigError((Location(name), _TOO_DEEP)) from None
    return [document for document in documents if document.value is not None]


def events_from(text: str) -> Iterator[Any]:
    """The YAML parser's events, for what Go's parser accepts."""
    if "\n---#" in text or text.startswith("---#"):  # as when a chart trims the line break
        text = re.sub(r"(?m)^---#", "--- #", text)
    if "\\'" in text:
        marked = _BEFORE_QUOTE.sub(rf"\1{_BACKSLASH}'", text)
        return map(_unmarked, iter(syntax.LOADER(marked).get_event, None))
    return iter(syntax.LOADER(text).get_event, None)


def _unmarked(event: Any) -> Any:
    if type(event) is yaml.ScalarEvent:
        event.value = event.value.replace(_BACKSLASH, "" if event.style == '"' else "\\")
    return event


@lru_cache(maxsize=65536)
def _plain_scalar(text: str) -> Any:
    """kubectl sends 2.0 and 1e3 as whole numbers."""
    value = syntax.resolve_scalar(text)
    return int(value) if type(value) is float and value.is_integer() and value < 2**63 else value


@lru_cache(maxsize=65536)
def _plain_key(text: str) -> str:
    """kubectl resolves a key as it does a value, so `on` is sent as "true"."""
    value = _plain_scalar(text)
    return text if value is None or type(value) is str else json.dumps(value)


_decode_json: Callable[[str], Any] = msgspec.json.Decoder(float_hook=_plain_scalar).decode


def _read_json(text: str, name: str) -> tuple[list[Document], int]:
    """The values that the text starts with, and where they end."""
    with suppress(msgspec.DecodeError):
        return [Document(_decode_json(text), 0)], len(text)
    documents: list[Document] = []
    end, scanner = 0, json.JSONDecoder(parse_int=str, parse_float=str)
    while (space := _SPACE.match(text, end)) and text.startswith(("{", "[", "null\n"), space.end()):
        start = space.end()
        try:
            _, stop = scanner.raw_decode(text, start)
            value = _decode_json(_JSON_ESCAPES.sub(_whole_character, text[start:stop]))
        except ValueError as error:
            if not documents:
                break  # it may be YAML in flow style
            line = text.count("\n", 0, getattr(error, "pos", start)) + 1
            problem = getattr(error, "msg", str(error))
            raise ConfigError((Location(name, line), f"not valid JSON: {problem}")) from None
        documents.append(Document(value, start))
        end = stop
    return documents, end


def _whole_character(escape: re.Match[str]) -> str:
    """As in Go, half of a surrogate pair becomes a replacement character."""
    return "\ufffd" if escape["half"] else escape[0]


class _YamlReader:
    def __init__(self, text: str, start: int, name: str) -> None:
        self._text, self._start, self._name = text[start:], start, name
        self._first_line = text.count("\n", 0, start) + 1 if self._text else 0
        self._anchors: dict[str, bytes] = {}
        """As JSON, so that each alias gets a copy of its own, whose size is known."""
        self._alias_room = _ALIAS_BYTES + _ALIAS_FACTOR * len(text)
        self._repeats_kind = False

    def documents(self) -> list[Document]:
        found: list[Document] = []
        try:
            self._events = events_from(self._text if self._text.strip() else "")
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    self._anchors.clear()
                    self._repeats_kind = False
                    value = self._value(event, 0)
                    found.append(Document(value, self._start, len(found), self._repeats_kind))
        except yaml.YAMLError as error:
            line, message = syntax.describe_error(self._text, error, self._first_line)
            message = _TOO_DEEP if syntax.is_too_deep(error) else message
            raise ConfigError((Location(self._name, line), message)) from None
        return found

    def _value(self, event: Any, depth: int) -> Any:
        kind, value = type(event), None
        if kind is yaml.ScalarEvent:
            is_text = event.tag not in _NOT_TEXT if event.tag else event.style
            value = event.value if is_text else _plain_scalar(event.value)
        elif kind is yaml.AliasEvent:
            return self._copy(event)
        elif depth >= _MAX_DEPTH:
            self._refuse(event, _TOO_DEEP)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := next(self._events)) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = msgspec.json.encode(value)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        """What is set last wins, whether by a repeated key or by a merge."""
        fields: dict[str, Any] = {}
        events = self._events
        while type(event := next(events)) is not yaml.MappingEndEvent:
            if type(event) is yaml.ScalarEvent and not (event.style or event.tag or event.anchor):
                key = _plain_key(event.value)
            else:
                key = self._unusual_key(event, depth)
            value = self._value(next(events), depth)
            if key == "<<" and not getattr(event, "style", None):
                for source in reversed(value) if type(value) is list else [value]:
                    if type(source) is not dict:
                        self._refuse(event, "only mappings can be merged")
                    fields.update(source)
                continue
            if depth == 1 and key == "kind" and key in fields:
                self._repeats_kind = True
            fields[key] = value
        return fields

    def _unusual_key(self, event: Any, depth: int) -> str:
        key = self._value(event, depth)
        if type(key) in (dict, list):
            self._refuse(event, syntax.KEY_IS_NOT_TEXT)
        return key if type(key) is str else json.dumps(key)

    def _copy(self, alias: Any) -> Any:
        encoded = self._anchors.get(alias.anchor)
        if encoded is None:
            self._refuse(alias, f"no anchor &{shorten(alias.anchor)} ends before here")
        self._alias_room -= len(encoded)
        if self._alias_room < 0:
            limit = f"{_ALIAS_BYTES >> 20} MiB and {_ALIAS_FACTOR} times the file's size"
            self._refuse(alias, f"aliases add more than {limit}")
        return msgspec.json.decode(encoded)

    def _refuse(self, event: Any, message: str) -> NoReturn:
        line = self._first_line + event.start_mark.line
        raise ConfigError((Location(self._name, line), message))


def _drop_nulls(value: Any, room: int) -> None:
    if room < 0:
        raise RecursionError
    children = value
    if type(value) is dict:
        children = value.values()
        if None in children:
            for key in [key for key, child in value.items() if child is None]:
                del value[key]
    for child in children:
        if type(child) is dict or type(child) is list:
            _drop_nulls(child, room - 1)
