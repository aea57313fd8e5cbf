"""How much of a device's capacity a request takes."""

from collections.abc import Mapping
from operator import le

from pyscheduler.framework import Quantity, nano_units
from pyscheduler.plugins.dynamic_resources.objects import Capacity, ValidRange

Amounts = tuple[int, ...]
"""In billionths, with an entry for each of a device's capacities or of a set's counters."""

_UNIT = nano_units(1)


def share_of(
    capacities: Mapping[str, Capacity], requested: Mapping[str, Quantity]
) -> dict[str, Quantity] | None:
    """Something of every capacity, or None if the device could never serve the request."""
    if not requested.keys() <= capacities.keys():
        return None
    share = {}
    for name, capacity in capacities.items():
        amount = _granted(capacity, requested.get(name))
        if amount is None or not 0 <= nano_units(amount) <= nano_units(capacity.value):
            return None
        share[name] = amount
    return share


def fits(needed: Amounts, left: Amounts) -> bool:
    return all(map(le, needed, left))


def spell(nanos: int) -> str:
    """As a quantity, with a binary suffix where that is exact."""
    if nanos % _UNIT:
        return f"{nanos}n" if nanos % 10**6 else f"{nanos // 10**6}m"
    amount, suffix = nanos // _UNIT, ""
    for larger in ("Ki", "Mi", "Gi", "Ti", "Pi"):
        if not amount or amount % 1024:
            break
        amount, suffix = amount // 1024, larger
    return f"{amount}{suffix}"


def _granted(capacity: Capacity, requested: Quantity | None) -> Quantity | None:
    policy = capacity.request_policy
    if requested is None:
        return capacity.value if policy.default is None else policy.default
    if policy.valid_range:
        return _within(policy.valid_range, requested)
    if policy.valid_values:
        enough = (each for each in policy.valid_values if nano_units(each) >= nano_units(requested))
        return min(enough, key=nano_units, default=None)
    return requested


def _within(valid: ValidRange, requested: Quantity) -> Quantity | None:
    least, step = nano_units(valid.min), nano_units(valid.step)
    amount = max(nano_units(requested), least)
    if step:
        amount += (least - amount) % step
    if valid.max is not None and amount > nano_units(valid.max):
        return None
    return requested if amount == nano_units(requested) else spell(amount)
