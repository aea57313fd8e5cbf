"""What a plugin needs to declare its arguments."""

import re
from decimal import Decimal
from typing import ClassVar, Self, dataclass_transform

import msgspec

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_TERM.pattern})+)")


# The decorator tells type checkers what msgspec does anyway: subclasses are frozen too.
@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class PluginArgs(msgspec.Struct, rename="camel", frozen=True, kw_only=True):
    """A plugin's `pluginConfig[].args`. Fields are snake_case here and camelCase in the file.

    Types, `msgspec.Meta` bounds and unknown fields are checked for you. Check anything else in
    `__post_init__`, and raise `ArgsError`.
    """

    _per_profile: ClassVar[tuple[str, ...]] = ()
    """The fields that may differ between profiles even though the plugin sorts their queue."""


class ArgsError(ValueError):
    """A bad value. `field` is its path from the struct that raises, as the file spells it."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(field, message)
        self.field = field
        self.message = message

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class Duration(float):
    """A number of seconds, written in the file as Go writes it: `500ms`, `10s`, `1h30m`."""

    __slots__ = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        if not _DURATION.fullmatch(text):
            raise ValueError("expected a duration with a unit, such as 500ms, 10s or 1h30m")
        total = sum(Decimal(amount) * _NANOSECONDS[unit] for amount, unit in _TERM.findall(text))
        if total >= 2**63:
            raise ValueError("the duration is too long")
        return cls(int(-total if text.startswith("-") else total) / 10**9)

    def go_syntax(self) -> str:
        return f"{self:.9f}".rstrip("0").rstrip(".") + "s"
