"""What the strict and the lenient reader of YAML share: scalars, line ends and syntax errors."""

import math
import re

import yaml

from pyscheduler.config.errors import shorten

Steps = tuple[str | int, ...]
"""The keys and indices that lead to a value."""

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
TAG = "tag:yaml.org,2002:"
KEY_IS_NOT_TEXT = "a key must be text; is this a template yet to be rendered?"

_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_SLIPS = (
    ("\N{NO-BREAK SPACE}", "there is a no-break space on this line or the one before"),
    (r"(?m)^ *```", "remove the Markdown fence"),
    (r"(?m)^[ \t]*/[/*]", 'only comments that start with "#" are allowed'),
    (r"(?m)[ \[,]\* *([,\]}#]|$)", 'write "*" in quotes'),
    (r"(?m)^ *\t", "indent with spaces, not tabs"),
)

# Unquoted scalars mean what they mean to Kubernetes, whose YAML is 1.1 without dates or base 60.
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_LONGEST_NUMBER = 64
_INTEGER = re.compile(r"[+-]?(?:0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+|0|[1-9][0-9]*|(0[0-7]+))")
_FLOAT = re.compile(r"[+-]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][+-]?[0-9]+)?")


def resolve_scalar(text: str) -> str | int | float | bool | None:
    """What an unquoted YAML scalar stands for."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > _LONGEST_NUMBER:
        return text
    digits = text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        return int(digits, 8 if integer[1] else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def with_unix_lines(text: str) -> str:
    """And with no byte order mark, of which files that were concatenated have one each."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")


def path_of(steps: Steps) -> str:
    """As in `spec.containers[0].name`."""
    parts = (f"[{step}]" if isinstance(step, int) else f".{shorten(step)}" for step in steps)
    return "".join(parts).removeprefix(".")


def describe_error(text: str, error: yaml.YAMLError, first_line: int = 1) -> tuple[int, str]:
    """A line and a message. The error's own text would quote the line, which may hold a secret."""
    if not isinstance(error, yaml.MarkedYAMLError):
        found = _UNPRINTABLE.search(text)
        if not found:
            return first_line, "not valid YAML or JSON"
        message = f"the character U+{ord(found[0]):04X} is not allowed in YAML"
        return first_line + text.count("\n", 0, found.start()), message
    lines = text.removesuffix("\n").split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    message = f"not valid YAML or JSON: {error.problem}"
    if error.context_mark and error.context_mark.line != index:
        message += f" ({error.context} from line {first_line + error.context_mark.line})"
    # The parser often stops a line after the slip.
    nearby = "\n".join(lines[max(index - 1, 0) : index + 1])
    message += next((f"; {hint}" for slip, hint in _SLIPS if re.search(slip, nearby)), "")
    return first_line + index, message


def is_too_deep(error: yaml.YAMLError) -> bool:
    """libyaml looks ahead, so it may meet its own limit before a reader meets a lower one."""
    return "nesting depth" in str(getattr(error, "problem", ""))
