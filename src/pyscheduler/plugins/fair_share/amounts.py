"""Amounts of resources: millicores for `cpu`, and units for the rest. A device has fractions."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from pyscheduler.framework import Quantity, amount_of, nano_units


class Amounts(dict[str, float]):
    """A resource that it lacks reads as 0."""

    __slots__ = ()

    def __missing__(self, _name: str) -> float:
        return 0

    @classmethod
    def parse(cls, quantities: Mapping[str, Quantity] | None) -> "Amounts":
        """Raises `ValueError`."""
        amounts = cls()
        for name, quantity in (quantities or {}).items():
            if (nanos := nano_units(quantity)) < 0:
                raise ValueError(f"{name} is negative")
            is_fraction = is_device(name) and nanos % 10**9
            amounts[name] = nanos / 10**9 if is_fraction else amount_of(name, quantity)
        return amounts

    @classmethod
    def sum_of(cls, parts: Iterable[Mapping[str, float]]) -> "Amounts":
        total = cls()
        for part in parts:
            total.add(part)
        return total

    def add(self, other: Mapping[str, float], times: float = 1) -> None:
        for name, amount in other.items():
            if total := self.get(name, 0) + amount * times:
                self[name] = total
            else:
                self.pop(name, None)

    def scaled(self, factor: float) -> "Amounts":
        return Amounts({name: amount * factor for name, amount in self.items() if factor})

    def beyond(self, other: "Amounts") -> "Amounts":
        return Amounts({n: amount - other[n] for n, amount in self.items() if amount > other[n]})


@dataclass(frozen=True, eq=False)
class Size:
    """What one pod counts for. Like pods share one, so it is quick to hash."""

    amounts: Amounts
    names: frozenset[str]


@lru_cache(maxsize=4096)
def size_of(items: tuple[tuple[str, float], ...]) -> Size:
    amounts = Amounts({name: amount for name, amount in items if amount > 0})
    amounts.setdefault("pods", 1)
    return Size(amounts, frozenset(amounts))


def is_device(name: str) -> bool:
    return "/" in name


def devices_or_all(names: Collection[str]) -> list[str]:
    """The devices among them, or else all. A GPU pod is judged by its GPUs, and not by its CPU."""
    return sorted([name for name in names if is_device(name)] or names)


def covered(guaranteed: Mapping[str, float], names: Collection[str]) -> list[str]:
    """Those by which a guarantee holds for a pod. One of CPU gives no right to a device."""
    named = [name for name in names if name in guaranteed]
    lacks_a_device = named and any(map(is_device, names)) and not any(map(is_device, named))
    return [] if lacks_a_device else named


def dominant(amounts: Amounts, whole: Amounts) -> float:
    """The largest part that it takes of any resource."""
    return max([0, *[amount / whole[name] for name, amount in amounts.items() if whole.get(name)]])
