"""Kubernetes quantities (`500m`, `1.5Gi`, `1e3`) as exact integers."""

import re

from pyscheduler.model.caching import brief_cache

Quantity = str | int | float
"""The API server sends strings; people also write numbers."""

NANO = 10**9
MAX_AMOUNT = 2**55
"""Amounts saturate here (32 PiB), so that a percentage of one still fits in an int64."""

_MULTIPLIERS = {
    **{suffix: 1000**power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"])},
    **{f"{letter}i": NANO * 1024**power for power, letter in enumerate("KMGTPE", start=1)},
}
_QUANTITY = re.compile(r"([+-]?)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d{1,9})|([A-Za-z]{0,2}))", re.ASCII)
# Far beyond any real amount, and small enough that `1e999999999` costs nothing to evaluate.
_MAX_EXPONENT = 60


@brief_cache(maxsize=16384)
def nano_units(quantity: Quantity) -> int:
    """The quantity in billionths, Kubernetes' own precision, so sums of these are exact."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    sign, whole, fraction, exponent, suffix = match.groups("") if match else [""] * 5
    if not (whole or fraction) or suffix not in _MULTIPLIERS:
        raise ValueError(f"{quantity!r} is not a quantity such as 500m, 2 or 1.5Gi")
    shift = max(-_MAX_EXPONENT, min(_MAX_EXPONENT, int(exponent or 0))) - len(fraction)
    scaled: int = int(whole + fraction) * _MULTIPLIERS[suffix] * 10 ** max(shift, 0)
    amount = _divide_up(scaled, 10 ** max(-shift, 0))
    return -amount if sign == "-" else amount


def units(quantity: Quantity) -> int:
    """The quantity in whole units, rounded up."""
    return _divide_up(nano_units(quantity), NANO)


def scheduling_amount(resource: str, nanos: int) -> int:
    """What the scheduler counts in: millicores for CPU, whole units for the rest."""
    return min(_divide_up(nanos, NANO // 1000 if resource == "cpu" else NANO), MAX_AMOUNT)


def amount_of(resource: str, quantity: Quantity) -> int:
    """The quantity as the scheduler counts that resource."""
    return scheduling_amount(resource, nano_units(quantity))


def _divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
