"""The configuration's strict reader: YAML or JSON into values that know where they stood."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import yaml

from pyscheduler.config import syntax
from pyscheduler.config.errors import ConfigError, Location, quote, shorten
from pyscheduler.config.syntax import TAG, Steps

_KNOWN_TAGS = {None, "!"} | {
    TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq", "binary")
}
_CHARACTERS_PER_VALUE = 64
_JSON_TOKEN = re.compile(r'"(?:[^"\\]+|\\.)*+"|[{}\[\]\n]|[^\s,:{}\[\]"]+')
_PATH_STEP = re.compile(r"\[([0-9]+)\]|([^.\[\]]+)")


@dataclass(frozen=True)
class Limits:
    size: int = 4 * 2**20
    depth: int = 64
    values: int = 100_000
    """Counted with aliases expanded. A long string counts as several values."""


@dataclass(frozen=True, slots=True)
class _Node:
    content: Any
    """A scalar, a list of nodes, or a dict of nodes. Aliases share it."""
    line: int
    size: int = 1
    height: int = 0
    block_line: int = 0
    """Where a literal block's text starts, since only that keeps its lines as they are."""


@dataclass(frozen=True, slots=True)
class Value:
    """A place in a document. Stepping to an absent field gives null at the nearest line."""

    _node: _Node
    file: str
    _steps: Steps = ()

    @property
    def location(self) -> Location:
        return Location(self.file, self._node.line, syntax.path_of(self._steps))

    @property
    def type(self) -> type:
        """dict, list, str, int, float, bool or NoneType."""
        return type(self._node.content)

    @property
    def is_null(self) -> bool:
        return self._node.content is None

    def __getitem__(self, step: str | int) -> "Value":
        content, child = self._node.content, None
        if isinstance(content, dict):
            child = content.get(step)
        elif isinstance(content, list) and isinstance(step, int) and step < len(content):
            child = content[step]
        return Value(child or _Node(None, self._node.line), self.file, (*self._steps, step))

    def at(self, path: str) -> "Value":
        """The value at a relative path such as `resources[1].weight`."""
        value = self
        for index, key in _PATH_STEP.findall(path):
            value = value[key or int(index)]
        return value

    def fields(self) -> dict[str, "Value"]:
        return {key: self[key] for key in self._node.content} if self.type is dict else {}

    def elements(self) -> list["Value"]:
        return [self[i] for i in range(len(self._node.content))] if self.type is list else []

    def plain(self) -> Any:
        """The value as `json.loads` would give it."""
        return _plain(self._node)

    def without(self, *keys: str) -> "Value":
        if self.type is not dict:
            return self
        return self._holding({k: v for k, v in self._node.content.items() if k not in keys})

    def overridden(self, plain: Any, *keys: str) -> "Value":
        """A copy with `plain` at `keys`. A value on the way that is no mapping is left alone."""
        if not keys:
            return self._holding(_node_of(plain, self._node.line).content)
        if self.type is not dict and not self.is_null:
            return self
        child = self[keys[0]].overridden(plain, *keys[1:])
        return self._holding({**(self._node.content or {}), keys[0]: child._node})

    def embedded_documents(self) -> list["Value"]:
        """Read this string as a file of its own, as in a ConfigMap."""
        if self._node.block_line:
            return read_documents(self._node.content, self.file, first_line=self._node.block_line)
        return read_documents(self._node.content, f"{self.file}[{self.location.path}]")

    def error(self, message: str) -> ConfigError:
        return ConfigError((self.location, message))

    def _holding(self, content: Any) -> "Value":
        return replace(self, _node=_Node(content, self._node.line))


def _plain(node: _Node) -> Any:
    if isinstance(node.content, dict):
        return {key: _plain(child) for key, child in node.content.items()}
    if isinstance(node.content, list):
        return [_plain(child) for child in node.content]
    return node.content


def _node_of(plain: Any, line: int) -> _Node:
    if isinstance(plain, dict):
        return _Node({key: _node_of(item, line) for key, item in plain.items()}, line)
    if isinstance(plain, list):
        return _Node([_node_of(item, line) for item in plain], line)
    return _Node(plain, line)


_DEFAULT_LIMITS = Limits()


def read_file(path: Path, limits: Limits = _DEFAULT_LIMITS) -> bytes:
    """The file's bytes, but no more of them than it takes to see that it is too large."""
    try:
        with path.open("rb") as file:
            return file.read(limits.size + 1)
    except OSError as error:
        raise ConfigError((Location(str(path)), f"cannot read it: {error.strerror}")) from None


def decode_text(data: str | bytes, name: str) -> str:
    """UTF-8, UTF-16 or UTF-32 as text, with no byte order mark and with Unix line ends."""
    if isinstance(data, bytes):
        encoding = json.detect_encoding(data).removesuffix("-sig")
        try:
            data = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
            message = f"this is not {encoding.upper()} text; save the file as UTF-8"
            raise ConfigError((Location(name, line), message)) from None
    return syntax.with_unix_lines(data)


def read_documents(
    data: str | bytes, name: str, limits: Limits = _DEFAULT_LIMITS, first_line: int = 1
) -> list[Value]:
    """The documents that are not empty."""
    if len(data) > limits.size:
        raise ConfigError((Location(name), f"the file is larger than {limits.size / 2**20:g} MiB"))
    text = decode_text(data, name)
    builder = _Builder(text, name, limits, first_line)
    return [Value(node, name) for node in builder.documents() if node.content is not None]


def _is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return False
    return True


def _json_events(text: str) -> Iterator[tuple[yaml.Event, int]]:
    """Valid JSON as a YAML parser's events. YAML 1.1 refuses some tabs, breaks and escapes."""
    line = 0
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token == "{":
            yield yaml.MappingStartEvent(None, None, True), line
        elif token == "[":
            yield yaml.SequenceStartEvent(None, None, True), line
        elif token in ("}", "]"):
            yield yaml.CollectionEndEvent(), line
        elif token.startswith('"'):
            # As in Go, half of a surrogate pair becomes a replacement character.
            string = re.sub("[\ud800-\udfff]", "\ufffd", json.loads(token))
            yield yaml.ScalarEvent(None, None, (False, True), string, style='"'), line
        else:
            yield yaml.ScalarEvent(None, None, (True, False), token), line


class _Builder:
    """Builds nodes from events, so that a limit stops the parser as soon as it is passed."""

    def __init__(self, text: str, name: str, limits: Limits, first_line: int) -> None:
        self._text, self._name, self._limits, self._first_line = text, name, limits, first_line
        self._anchors: dict[str, _Node] = {}
        self._spent = 0
        self._events = (
            (event, first_line + line)
            for event, line in (_json_events(text) if _is_json(text) else self._yaml_events())
        )

    def documents(self) -> Iterator[_Node]:
        for event, line in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors.clear()
                yield self._node(event, line, ())

    def _yaml_events(self) -> Iterator[tuple[yaml.Event, int]]:
        try:
            for event in yaml.parse(self._text, syntax.LOADER):
                yield event, event.start_mark.line if event.start_mark else 0
        except yaml.YAMLError as error:
            line, message = syntax.describe_error(self._text, error, self._first_line)
            if syntax.is_too_deep(error):
                self._spend(0, self._limits.depth + 1, line)
            self._refuse(line, (), message)

    def _node(self, event: yaml.Event, line: int, steps: Steps) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._refuse(
                    line, steps, f"no anchor &{shorten(str(event.anchor))} ends before here"
                )
            node = self._anchors[event.anchor]
            self._spend(node.size, len(steps) + node.height, line)
            return replace(node, line=line)
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.tag not in _KNOWN_TAGS:
            self._refuse(line, steps, f"the tag {quote(str(event.tag))} is not supported")
        spent_before = self._spent
        if isinstance(event, yaml.ScalarEvent):
            self._spend(1 + len(event.value) // _CHARACTERS_PER_VALUE, len(steps), line)
            is_text = event.tag in ("!", f"{TAG}str") if event.tag else bool(event.style)
            scalar = event.value if is_text else syntax.resolve_scalar(event.value)
            block_line = line + 1 if event.style == "|" else 0
            node = _Node(scalar, line, self._spent - spent_before, block_line=block_line)
        else:
            self._spend(1, len(steps), line)
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            content = self._mapping(steps) if is_mapping else self._sequence(steps)
            children = content.values() if isinstance(content, dict) else content
            height = max((child.height + 1 for child in children), default=0)
            node = _Node(content, line, self._spent - spent_before, height)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _members(self) -> Iterator[tuple[yaml.Event, int]]:
        for event, line in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield event, line

    def _sequence(self, steps: Steps) -> list[_Node]:
        return [self._node(*member, (*steps, i)) for i, member in enumerate(self._members())]

    def _mapping(self, steps: Steps) -> dict[str, _Node]:
        own: dict[str, _Node] = {}
        merged: dict[str, _Node] = {}
        for event, line in self._members():
            key = self._key(event, line, steps)
            node = self._node(*next(self._events), (*steps, key))
            if key == "<<" and not getattr(event, "style", None):
                for source in node.content if isinstance(node.content, list) else [node]:
                    if not isinstance(source.content, dict):
                        self._refuse(line, (*steps, key), "only mappings can be merged")
                    for name, child in source.content.items():
                        merged.setdefault(name, child)
            elif key in own:
                self._refuse(line, (*steps, key), f"already set on line {own[key].line}")
            else:
                own[key] = replace(node, line=line)
        return merged | own

    def _key(self, event: yaml.Event, line: int, steps: Steps) -> str:
        if isinstance(event, yaml.CollectionStartEvent):
            self._refuse(line, steps, syntax.KEY_IS_NOT_TEXT)
        content = self._node(event, line, steps).content
        key = event.value if isinstance(event, yaml.ScalarEvent) else content
        if not isinstance(key, str):
            self._refuse(line, steps, "a key must be text")
        return key

    def _spend(self, values: int, depth: int, line: int) -> None:
        self._spent += values
        if self._spent > self._limits.values:
            self._refuse(line, (), f"more than {self._limits.values:,} values, counting aliases")
        if depth > self._limits.depth:
            self._refuse(line, (), f"nested more than {self._limits.depth} levels deep")

    def _refuse(self, line: int, steps: Steps, message: str) -> NoReturn:
        raise Value(_Node(None, line), self._name, steps).error(message) from None
