"""Reads a label selector as kubectl's `-l` spells it."""

import re

from pyscheduler.config.errors import quote
from pyscheduler.framework import Selector
from pyscheduler.model.selectors import Requirement, as_int64, is_qualified_name

_WORD = r"[^\s,=!<>()]"
_REQUIREMENT = re.compile(
    rf"""\s*+(?: !\s*+(?P<absent>{_WORD}++)
            | (?P<key>{_WORD}++) \s*+ (?: (?P<sign>==|!=|[=<>]) \s*+ (?P<value>{_WORD}*+)
                                     | (?P<word>in|notin) \s*+ \((?P<values>[^()]*+)\) )?
        )\s*+(?P<end>,|\Z)""",
    re.VERBOSE,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}
_OPERATORS |= {">": "Gt", "<": "Lt"}
_FORMS = "key=value, key!=value, key in (a,b), key notin (a,b), key or !key"


def parse_selector(text: str) -> Selector:
    """Raises `ValueError`. Unlike kubectl it refuses an empty one, which would select all."""
    requirements, position = [], 0
    while found := _REQUIREMENT.match(text, position):
        requirements.append(_requirement(found))
        if not found["end"]:
            return Selector(frozenset(requirements))
        position = found.end()
    rest = text[position:].strip()
    raise ValueError(f"expected {_FORMS}, got {quote(rest) if rest else 'nothing'}")


def _requirement(found: re.Match[str]) -> Requirement:
    key = found["absent"] or found["key"]
    if not is_qualified_name(key):
        raise ValueError(f"{quote(key)} cannot be the key of a label")
    if not (operator := _OPERATORS.get(found["sign"] or found["word"])):
        return Requirement(key, "DoesNotExist" if found["absent"] else "Exists", frozenset())
    values = [each.strip() for each in (found["value"] or found["values"] or "").split(",")]
    for value in values:
        if value and ("/" in value or not is_qualified_name(value)):
            raise ValueError(f"{quote(value)} cannot be the value of a label")
        if operator in ("Gt", "Lt") and as_int64(value) is None:
            raise ValueError(f"{found['sign']} needs a whole number, got {quote(value)}")
    return Requirement(key, operator, frozenset(values))
