"""Saying what is wrong with a file, and where."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

_QUOTE_LIMIT = 80


@dataclass(frozen=True)
class Location:
    file: str
    line: int = 0
    """From 1, or 0 for the file as a whole."""
    path: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.path}" if self.path else place

    def describe(self, message: str) -> str:
        """`file:line: field.path: message` on one line, with control characters spelt out."""
        text = f"{self}: {message}"
        return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class ConfigError(Exception):
    """A file that cannot be used. Its text has one line per problem, and is safe to print."""

    def __init__(self, *problems: tuple[Location, str]) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(location.describe(message) for location, message in self.problems)


def shorten(text: str) -> str:
    return text if len(text) <= _QUOTE_LIMIT else f"{text[:_QUOTE_LIMIT]}..."


def quote(text: str) -> str:
    return f'"{shorten(text)}"'


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A clause to append to a message, or nothing if no choice is close."""
    by_folded = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(shorten(word).lower(), by_folded, n=1, cutoff=0.7)
    return f"; did you mean {quote(by_folded[close[0]])}?" if close else ""
