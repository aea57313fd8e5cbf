"""Reads large YAML and JSON quickly, and works out a line number only when one is asked for.

Whatever is unusual or wrong goes to the configuration's reader, which is thorough but slow.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import yaml

from pyscheduler.config.document import Limits, decode_text, read_documents, resolve_scalar
from pyscheduler.config.errors import ConfigError, Location, shorten

Steps = tuple[str | int, ...]

MAX_SIZE = 4 * 2**30
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STARTS_AS_JSON = re.compile(r"\s*[{\[]")
_SPACE = re.compile(r"\s*")
_resolve = lru_cache(maxsize=65536)(resolve_scalar)


class _Unusual(Exception):
    pass


class File:
    """`documents` are those that are not empty, with null fields left out. Raises `ConfigError`."""

    def __init__(self, data: bytes, name: str) -> None:
        if len(data) > MAX_SIZE:
            raise ConfigError((Location(name), f"the file is larger than {MAX_SIZE >> 30} GiB"))
        self.name = name
        self._text = decode_text(data, name)
        self.documents = [_without_nulls(each) for each in self._parse() if each is not None]

    def _parse(self) -> list[Any]:
        text = self._text
        readers = (_one_json, _several_json) if _STARTS_AS_JSON.match(text) else ()
        for read in (*readers, _plain_yaml):
            try:
                documents = read(text)
                _check_depth(documents, Limits.depth + 1)
            except (ValueError, RecursionError, yaml.YAMLError, _Unusual):
                continue
            return documents
        limits = Limits(size=MAX_SIZE, values=10 * Limits.values + len(text))
        return [value.plain() for value in read_documents(text, self.name, limits)]

    def locate(self, document: int, steps: Steps) -> Location:
        path = "".join(f"[{s}]" if isinstance(s, int) else f".{shorten(s)}" for s in steps)
        return Location(self.name, self._line(document, steps), path.removeprefix("."))

    def _line(self, document: int, steps: Steps) -> int:
        text = self._text
        if _STARTS_AS_JSON.match(text):  # YAML refuses tabs and some of JSON's escapes
            text = text.replace("\t", " ").replace("\\u", "uu")
        events = yaml.parse(text, _LOADER)
        try:
            for event in events:
                if isinstance(event, yaml.CollectionStartEvent | yaml.ScalarEvent):
                    if getattr(event, "style", None) or _resolve(getattr(event, "value", "x")):
                        document -= 1
                    if document < 0:
                        return _descend(event, events, steps)
                    _skip(event, events)
        except yaml.YAMLError:
            pass
        return 0


def _descend(event: Any, events: Iterator[Any], steps: Sequence[str | int]) -> int:
    """The line of the deepest of these steps that the text has."""
    line: int = event.start_mark.line + 1
    for step in steps:
        if not isinstance(event, yaml.CollectionStartEvent):
            break
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        for index, member in enumerate(events):
            if isinstance(member, yaml.CollectionEndEvent):
                return line
            event = next(events) if is_mapping else member
            if step == (getattr(member, "value", None) if is_mapping else index):
                line = member.start_mark.line + 1
                break
            _skip(event, events)
    return line


def _skip(event: Any, events: Iterator[Any]) -> None:
    depth = int(isinstance(event, yaml.CollectionStartEvent))
    while depth:
        event = next(events)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)


def _one_json(text: str) -> list[Any]:
    return [msgspec.json.decode(text)]


def _several_json(text: str) -> list[Any]:
    """As from several runs of kubectl, or from `jq -c`."""
    documents, position, decoder = [], 0, json.JSONDecoder()
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        _, position = decoder.raw_decode(text, space.end())
        documents.append(msgspec.json.decode(text[space.end() : position]))
    return documents


def _plain_yaml(text: str) -> list[Any]:
    """YAML with no alias, tag or repeated key, which is what programs write."""
    next_event: Callable[[], Any] = _LOADER(text).get_event
    keys: dict[str, str] = {}

    def build(event: Any) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent or event.tag:
            raise _Unusual
        if kind is yaml.ScalarEvent:
            return event.value if event.style else _resolve(event.value)
        if kind is yaml.SequenceStartEvent:
            items = []
            while type(event := next_event()) is not yaml.SequenceEndEvent:
                items.append(build(event))
            return items
        fields: dict[str, Any] = {}
        while type(event := next_event()) is yaml.ScalarEvent:
            key = keys.setdefault(event.value, event.value)
            if key in fields or key == "<<":
                raise _Unusual
            fields[key] = build(next_event())
        if type(event) is not yaml.MappingEndEvent:
            raise _Unusual
        return fields

    documents = []
    while (event := next_event()) is not None:
        if isinstance(event, yaml.NodeEvent):
            documents.append(build(event))
    return documents


def _check_depth(value: Any, room: int) -> None:
    if not room:
        raise _Unusual
    for child in value.values() if type(value) is dict else value:
        if type(child) is dict or type(child) is list:
            _check_depth(child, room - 1)


def _without_nulls(value: Any) -> Any:
    """To the API server a null field is an absent one, and charts render many."""
    if type(value) is dict:
        if None in value.values():
            for key in [key for key, child in value.items() if child is None]:
                del value[key]
        children: Iterable[Any] = value.values()
    else:
        children = value if type(value) is list else ()
    for child in children:
        if type(child) is dict or type(child) is list:
            _without_nulls(child)
    return value
