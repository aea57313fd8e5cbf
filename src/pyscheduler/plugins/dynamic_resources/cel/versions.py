"""Semantic versions."""

import re
from functools import lru_cache
from typing import Any

_NUMBER = r"0|[1-9][0-9]*"
_IDENTIFIER = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_IDENTIFIER}(?:\.{_IDENTIFIER})*))?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_SHORT = re.compile(r"[0-9]+(\.[0-9]+)?")
_LEADING_ZEROS = re.compile(r"^0+(?=[0-9])|^(?=[^0-9].)")


def canonical(text: str, normalize: bool = False) -> str:
    """Without the build, which no comparison heeds."""
    version = _normalized(text) if normalize else text
    if match := _SEMVER.fullmatch(version):
        parts = [*match.groups()[:3], *(match[4] or "").split(".")]
        if all(len(part) <= 20 and int(part) < 2**64 for part in parts if part.isdigit()):
            return version.partition("+")[0]
    raise ValueError(f"{text!r} is not a semantic version such as 1.2.3")


@lru_cache(maxsize=256)
def precedence(version: str) -> tuple[Any, ...]:
    """Of a canonical version. It begins with the major, minor and patch numbers."""
    release, _, pre_release = version.partition("-")
    parts = [(0, int(part)) if part.isdigit() else (1, part) for part in pre_release.split(".")]
    return *map(int, release.split(".")), not pre_release, parts


def _normalized(text: str) -> str:
    text = text.removeprefix("v")
    if _SHORT.fullmatch(text):
        text += ".0" * (2 - text.count("."))
    parts = text.split(".", 2)
    return ".".join(_LEADING_ZEROS.sub(lambda m: "" if m[0] else "0", part) for part in parts)
