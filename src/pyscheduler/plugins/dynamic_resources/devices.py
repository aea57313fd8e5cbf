"""A device: what selectors see of it, on what terms it is given out, and how much of it is left."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from operator import add, sub
from typing import NamedTuple
from weakref import WeakValueDictionary

from pyscheduler.framework import NodeSelector, Quantity, Taint, nano_units
from pyscheduler.plugins.dynamic_resources.objects import Attribute, Capacity, DeviceId, DeviceSpec
from pyscheduler.plugins.dynamic_resources.shares import Amounts, fits

Reach = str | NodeSelector | None
"""The nodes that can use a device: one by name, those that match, or with None all."""


class Field(NamedTuple):
    """An attribute or a capacity, in whichever domains have one of that name."""

    section: str
    name: str


@dataclass(eq=False)
class Layout:
    """What devices of one driver, with the same names for their values, have in common."""

    domains: list[tuple[str, str]]
    """Each after its section."""
    fields: dict[Field, list[str]]
    """With the domains that have it."""


@dataclass(eq=False)
class Terms:
    """What a request must meet besides its selectors. Like devices share one."""

    taints: tuple[Taint, ...] = ()
    """Those that keep requests off."""
    capacity: dict[str, Capacity] = field(default_factory=dict)
    """By the slice's own spelling of the names, which a request must repeat."""
    is_shareable: bool = False
    unsupported: str = ""

    def __post_init__(self) -> None:
        self.whole: Amounts = tuple(nano_units(each.value) for each in self.capacity.values())


@dataclass(eq=False)
class Traits:
    """All that a request can see of a device, by qualified name. Like devices share one."""

    driver: str
    attributes: dict[str, Attribute]
    capacity: dict[str, Quantity]
    terms: Terms = field(default_factory=Terms)

    def __post_init__(self) -> None:
        kind = self.driver, self.terms.is_shareable
        self.layout = _layout(kind, tuple(self.attributes), tuple(self.capacity))

    def values(self, field: Field) -> tuple[tuple[str, Attribute | Quantity], ...]:
        """Each after its domain."""
        values = self.attributes if field.section == "attributes" else self.capacity
        domains = self.layout.fields.get(field, ())
        return tuple([(domain, values[f"{domain}/{field.name}"]) for domain in domains])


@dataclass(eq=False, slots=True)
class Pool:
    """What holds for all the devices of a pool."""

    is_complete: bool
    defect: str = ""
    """Why it is invalid."""
    has_binding_conditions: bool = False
    is_local: bool = False
    """Whether they all belong to one node."""


@dataclass(eq=False, slots=True)
class CounterSet:
    """A piece of hardware, such as a GPU, that overlapping devices are cut from."""

    name: str
    counters: tuple[str, ...]
    left: Amounts
    devices: list["Device"] = field(default_factory=list)


class Binding(NamedTuple):
    conditions: tuple[str, ...] = ()
    failure_conditions: tuple[str, ...] = ()
    to_node: bool = False


@dataclass(eq=False, slots=True)
class Device:
    id: DeviceId
    traits: Traits
    reach: Reach
    pool: Pool
    position: int
    """In its pool."""
    binding: Binding | None = None
    consumes: tuple[tuple[CounterSet, Amounts], ...] = ()
    row: int = -1
    """In the `DeviceTable`."""

    in_use: bool = False
    is_taken: bool = False
    """Whether it is in use in a way that admits no one else."""
    left: Amounts = ()
    """Of a shareable device's capacity."""
    is_free: bool = True
    """Whether it is not taken, and the counters that it would need are there."""

    @property
    def is_placeholder(self) -> bool:
        """It stands for a slice without devices, so that nodes learn of its pool's trouble."""
        return self.position < 0

    @property
    def rank(self) -> tuple[bool, str, str, int]:
        """The least is given out first. Devices that a pod must wait for come last."""
        return self.pool.has_binding_conditions, self.id[0], self.id[1], self.position

    @property
    def fraction_left(self) -> float:
        """By the capacity of which least is left."""
        if not (self.is_free and self.in_use):
            return float(self.is_free)
        pairs = zip(self.left, self.traits.terms.whole, strict=True)
        return max(min((left / whole for left, whole in pairs if whole), default=1), 0)

    def set_in_use(self, in_use: bool) -> Iterable["Device"]:
        """Charge or refund its counters. Returns the devices whose `is_free` is now up to date."""
        affected = {self: None}
        if in_use != self.in_use:
            self.in_use = in_use
            for counter_set, needed in self.consumes:
                counter_set.left = tuple(map(sub if in_use else add, counter_set.left, needed))
                affected.update(dict.fromkeys(counter_set.devices))
        for each in affected:
            each.is_free = not each.is_taken and (each.in_use or each.has_counters())
        return affected

    def has_counters(self) -> bool:
        return all(fits(needed, counter_set.left) for counter_set, needed in self.consumes)


_TERMS = WeakValueDictionary[Hashable, Terms]()
_TRAITS = WeakValueDictionary[Hashable, Traits]()


def traits_of(
    driver: str, device: DeviceSpec, more_taints: Iterable[Taint] = (), unsupported: str = ""
) -> Traits:
    def qualified(name: str) -> str:
        return name if "/" in name else f"{driver}/{name}"

    terms = _terms(device, (*device.taints, *more_taints), unsupported)
    attributes = {qualified(name): each for name, each in device.attributes.items()}
    capacity = {qualified(name): each.value for name, each in device.capacity.items()}
    key = driver, tuple(attributes.items()), terms
    return _TRAITS.get(key) or _TRAITS.setdefault(key, Traits(driver, attributes, capacity, terms))


def _terms(device: DeviceSpec, taints: Iterable[Taint], unsupported: str) -> Terms:
    repelling = tuple(each for each in taints if each.effect in ("NoSchedule", "NoExecute"))
    is_shareable = device.allow_multiple_allocations
    key = repelling, tuple(device.capacity.items()), is_shareable, unsupported
    return _TERMS.get(key) or _TERMS.setdefault(
        key, Terms(repelling, device.capacity, is_shareable, unsupported)
    )


@lru_cache(maxsize=256)
def _layout(_kind: Hashable, attributes: tuple[str, ...], capacity: tuple[str, ...]) -> Layout:
    layout = Layout([], {})
    for section, names in (("attributes", attributes), ("capacity", capacity)):
        for domain, _, name in (each.partition("/") for each in names):
            if (section, domain) not in layout.domains:
                layout.domains.append((section, domain))
            layout.fields.setdefault(Field(section, name), []).append(domain)
    return layout
