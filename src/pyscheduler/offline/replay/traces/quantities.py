"""Amounts of a resource as people write them, turned into Kubernetes quantities."""

import re
from decimal import Decimal

from pyscheduler.model.quantity import MAX_AMOUNT, NANO, nano_units
from pyscheduler.offline.replay.traces.numbers import NUMBER, plain_number

_AMOUNT = re.compile(rf"\+?({NUMBER})\s*([A-Za-z]*)")
_MAX_CORES = 10**6
_BYTE_SUFFIXES = {
    "b": "",
    **{f"{each.lower()}{tail}": each for each in "kMGTP" for tail in ("", "b")},
    **{f"{each.lower()}{tail}": f"{each}i" for each in "KMGTP" for tail in ("i", "ib")},
}


def is_in_bytes(resource: str) -> bool:
    return resource != "cpu" and "/" not in resource


def parse_quantity(resource: str, text: str, mark: str) -> str:
    """Empty for none of it. `mark` is the decimal mark, if that is known."""
    if text.startswith("-"):
        raise ValueError("must not be negative")
    amount = _AMOUNT.fullmatch(text)
    suffix = _suffix(resource, amount[2]) if amount else None
    if not amount or suffix is None:
        examples = {"cpu": "2, 0.5 or 500m"}.get(resource, "1 or 8")
        examples = "512Mi or 64Gi" if is_in_bytes(resource) else examples
        raise ValueError(f"is not a quantity such as {examples}")
    quantity = f"{Decimal(plain_number(amount[1], mark)).normalize():f}{suffix}"
    nanos = nano_units(quantity)
    if nanos >= (_MAX_CORES if resource == "cpu" else MAX_AMOUNT) * NANO:
        raise ValueError("is more than any node has")
    if "/" in resource and nanos % NANO:
        raise ValueError("is a fraction, but Kubernetes gives out this resource in whole units")
    return quantity if nanos else ""


def _suffix(resource: str, unit: str) -> str | None:
    if not unit or (unit == "m" and not is_in_bytes(resource)):
        return unit
    if unit == "m":
        raise ValueError("is in thousandths of a byte to Kubernetes; write Mi or M")
    return None if resource == "cpu" else _BYTE_SUFFIXES.get(unit.lower())
