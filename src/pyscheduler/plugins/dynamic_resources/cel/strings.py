"""String functions at whose edges the CEL library and Kubernetes disagree."""

import re

from pyscheduler.plugins.dynamic_resources.cel.syntax import Unsupported

# The texts that both read alike, by the function that reads them.
_AGREED = {
    "double": re.compile(r"[+-]?([0-9]{1,200}\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"),
    "duration": re.compile(r"[+-]?(0|([0-9]{1,6}(\.[0-9]{1,3})?(h|m|s|ms|us|ns)){1,2})"),
    "timestamp": re.compile(
        r"\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)", re.A
    ),
    "format": re.compile(r"([^%]|%[%sdboxX])*"),
}
_INTEGERS = ("int", "uint")
CHECKED = frozenset([*_AGREED, *_INTEGERS])


def checked(function: str, text: str) -> str:
    if function in _INTEGERS:
        if text != text.strip() or (function == "uint" and text.startswith("+")):
            raise ValueError(f"type conversion error from 'string' to '{function}'")
    elif not _AGREED[function].fullmatch(text):
        raise Unsupported(f"{function}({text!r})")
    return text


def index_of(text: str, part: str, start: int = 0) -> int:
    return text.find(part, _position(start)) if part else start


def last_index_of(text: str, part: str, start: int | None = None) -> int:
    if start is None:
        return text.rfind(part)
    if not part:
        return start
    return text.rfind(part, 0, start + len(part)) if _position(start) < len(text) else -1


def substring(text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else end
    if not 0 <= start <= end <= len(text):
        raise ValueError(f"invalid substring range. start: {start}, end: {end}")
    return text[start:end]


def split(text: str, separator: str, most: int = -1) -> list[str]:
    if most == 0:
        return []
    if separator:
        return text.split(separator, max(most - 1, -1))
    return [*text[: most - 1], text[most - 1 :]] if 0 < most < len(text) else list(text)


def _position(index: int) -> int:
    if index < 0:
        raise ValueError(f"index out of range: {index}")
    return index
