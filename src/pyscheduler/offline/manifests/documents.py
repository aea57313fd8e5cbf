"""A file of manifests, and the line of any field in it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import yaml

from pyscheduler.config import lenient
from pyscheduler.config.errors import ConfigError, Location
from pyscheduler.config.lenient import Document
from pyscheduler.config.syntax import Steps, path_of

MAX_SIZE = 4 * 2**30
_LOG_START = re.compile(r"\n==== START( logs for container \S+ of pod \S+ ====)")


class File:
    """Raises `ConfigError`."""

    def __init__(self, data: bytes, name: str) -> None:
        if len(data) > MAX_SIZE:
            raise ConfigError((Location(name), f"the file is larger than {MAX_SIZE >> 30} GiB"))
        self.name = name
        self._text = _without_logs(lenient.decode_text(data), name)
        self.documents = lenient.read_documents(self._text, name)

    def locate(self, document: Document, steps: Steps) -> Location:
        text, line = self._text[document.start :], 0
        if text.lstrip().startswith(("{", "[")):  # YAML refuses tabs and some of JSON's escapes
            text = text.replace("\t", " ").replace("\\u", "uu")
        with suppress(yaml.YAMLError):
            events = lenient.events_from(text)
            starts = (each for each in events if isinstance(each, yaml.DocumentStartEvent))
            next(islice(starts, document.number, None))
            root = next(events)
            line = _line_in(root, events, steps) or root.start_mark.line + 1
            line += self._text.count("\n", 0, document.start)
        return Location(self.name, line, path_of(steps))


def _line_in(event: Any, events: Iterator[Any], steps: Steps) -> int:
    """The line of the deepest of these steps that a node has, or 0. It uses up the node."""
    if not isinstance(event, yaml.CollectionStartEvent):
        return 0
    line, is_mapping = 0, isinstance(event, yaml.MappingStartEvent)
    for index, member in enumerate(events):
        if isinstance(member, yaml.CollectionEndEvent):
            break
        value = next(events) if is_mapping else member
        if steps and steps[0] == (getattr(member, "value", None) if is_mapping else index):
            line = _line_in(value, events, steps[1:]) or member.start_mark.line + 1
        else:
            _line_in(value, events, ())
    return line


def _without_logs(text: str, name: str) -> str:
    """`kubectl cluster-info dump` prints containers' logs between its lists. Their lines stay."""
    parts: list[str] = []
    position = 0
    while start := _LOG_START.search(text, position):
        marker = f"==== END{start[1]}"  # which follows the log's last line, finished or not
        end = text.find(marker, start.end())
        if end < 0:
            line = text.count("\n", 0, start.end()) + 1
            raise ConfigError((Location(name, line), "this log never ends; is the dump cut short?"))
        parts += text[position : start.start()], "\n" * text.count("\n", start.start(), end)
        position = end + len(marker)
    return "".join([*parts, text[position:]])
