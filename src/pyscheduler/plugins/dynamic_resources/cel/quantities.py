"""Quantities as Kubernetes holds them, since `isInteger` and others give the form away.

`1000m` is no integer there, and nor is `1.5Gi`.
"""

import re
from functools import lru_cache
from typing import NamedTuple, Self

from pyscheduler.framework import Quantity
from pyscheduler.plugins.dynamic_resources.cel.syntax import Unsupported

_NANO = 10**9
_MAX_INT64 = 2**63 - 1
_MAX_EXPONENT = 100
_DECIMAL = {suffix: 3 * power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_BINARY = {f"{letter}i": power for power, letter in enumerate("KMGTPE", 1)}
_QUANTITY = re.compile(r"([+-]?)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d+)|([KMGTPE]i|[numkMGTPE])?)", re.A)


class Amount(NamedTuple):
    nanos: int
    exponent: int = 0
    """It is held as a whole number times ten to this power."""
    is_long: bool = False
    """Whether that number is held with arbitrary precision, and not as an int64."""

    @property
    def mantissa(self) -> int:
        mantissa: int = self.nanos // 10 ** (self.exponent + 9)
        return mantissa

    def as_integer(self) -> int | None:
        whole = self.nanos // _NANO
        return None if self.is_long or self.exponent < 0 or not _fits(whole) else whole

    def as_float(self) -> float:
        return self.mantissa * float(f"1e{self.exponent}")

    def plus(self, other: Self) -> "Amount":
        is_long = self.is_long or other.is_long
        if not (is_long or (self.nanos and other.nanos)):
            return other if other.nanos else self
        total = Amount(self.nanos + other.nanos, min(self.exponent, other.exponent))
        terms = (each._replace(exponent=total.exponent) for each in (self, other, total))
        return total._replace(is_long=is_long or not all(_fits(each.mantissa) for each in terms))

    def minus(self, other: Self) -> "Amount":
        return self.plus(other._replace(nanos=-other.nanos))


def of_integer(number: int) -> Amount:
    return Amount(number * _NANO)


@lru_cache(maxsize=1024)
def of_capacity(quantity: Quantity) -> Amount:
    """The API server would have stored `1.5Gi` as `1536Mi`, so a file's is read that way too."""
    amount = parse(str(quantity))
    is_respelt = "." in str(quantity) or not (amount.is_long or amount.exponent >= 0)
    return Amount(amount.nanos) if is_respelt and not amount.nanos % _NANO else amount


def parse(text: str) -> Amount:
    match = _QUANTITY.fullmatch(text) if text else None
    if match is None:
        raise ValueError(f"{text!r} is not a quantity such as 500m, 2 or 1.5Gi")
    sign, whole, fraction, power, suffix = match.groups("")
    if len(text) > _MAX_EXPONENT or abs(int(power or 0)) > _MAX_EXPONENT:
        raise Unsupported(f"quantities of over {_MAX_EXPONENT} digits")
    digits = (whole.lstrip("0") or "0") + fraction
    exponent = int(power or _DECIMAL.get(suffix, 0)) - len(fraction)
    binary = _BINARY.get(suffix, 0)
    scaled = int(digits) * 1024**binary * 10 ** max(exponent + 9, 0)
    nanos = -(-scaled // 10 ** max(-exponent - 9, 0))  # rounded up
    if binary:
        nanos = min(nanos, _MAX_INT64 * _NANO)
        is_long = bool(fraction) or len(digits) + 3 * binary > 14
    else:
        is_long = len(digits) > 18 or exponent < -9
    if is_long and not (whole or fraction):
        raise ValueError(f"{text!r} has no digits")
    return Amount(-nanos if sign == "-" else nanos, -9 if is_long else exponent, is_long)


def _fits(number: int) -> bool:
    return -_MAX_INT64 - 1 <= number <= _MAX_INT64
