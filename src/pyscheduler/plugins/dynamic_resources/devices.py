"""The devices that a pool's slices offer."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from pyscheduler.framework import NodeSelector, Quantity
from pyscheduler.plugins.dynamic_resources.objects import (
    Attribute,
    DeviceId,
    DeviceSpec,
    ResourceSlice,
    ResourceSliceSpec,
)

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
class Traits:
    """All that a selector can see of a device, by qualified name. Like devices share one."""

    driver: str
    attributes: dict[str, Attribute]
    capacity: dict[str, Quantity]

    def __post_init__(self) -> None:
        self.layout = _layout(self.driver, tuple(self.attributes), tuple(self.capacity))

    def values(self, field: Field) -> tuple[tuple[str, Attribute | Quantity], ...]:
        """Each after its domain."""
        values = self.attributes if field.section == "attributes" else self.capacity
        domains = self.layout.fields.get(field, ())
        return tuple([(domain, values[f"{domain}/{field.name}"]) for domain in domains])


@dataclass(eq=False, slots=True)
class Device:
    id: DeviceId
    traits: Traits
    reach: Reach
    unsupported: str
    """A field of it that we cannot honour, so that it must not be given out."""
    pool_is_complete: bool
    pool_defect: str
    row: int = -1
    """In the `DeviceTable`."""


_TRAITS = WeakValueDictionary[Hashable, Traits]()


def devices_of(pool: Collection[ResourceSlice]) -> Iterator[Device]:
    """Those of its newest generation."""
    newest = max((each.spec.pool.generation for each in pool), default=0)
    by_name = sorted(pool, key=lambda each: each.name)
    slices = [each.spec for each in by_name if each.spec.pool.generation == newest]
    names = Counter(device.name for spec in slices for device in spec.devices)
    defect = next((f"duplicate device name {name}" for name, n in names.items() if n > 1), "")
    for spec in slices:
        if spec.node_name or spec.node_selector or spec.all_nodes or spec.per_device_node_selection:
            for device in spec.devices:
                place = device if spec.per_device_node_selection else spec
                yield Device(
                    (spec.driver, spec.pool.name, device.name),
                    _traits(spec.driver, device),
                    place.node_name or place.node_selector,
                    _unsupported(spec, device),
                    len(slices) == spec.pool.resource_slice_count,
                    defect,
                )


def _traits(driver: str, device: DeviceSpec) -> Traits:
    def qualified(name: str) -> str:
        return name if "/" in name else f"{driver}/{name}"

    attributes = {qualified(name): each for name, each in device.attributes.items()}
    capacity = {qualified(name): each.value for name, each in device.capacity.items()}
    key = driver, tuple(attributes.items()), tuple(capacity.items())
    return _TRAITS.setdefault(key, Traits(driver, attributes, capacity))


@lru_cache(maxsize=256)
def _layout(_driver: str, attributes: tuple[str, ...], capacity: tuple[str, ...]) -> Layout:
    layout = Layout([], {})
    for section, names in (("attributes", attributes), ("capacity", capacity)):
        for domain, _, name in (each.partition("/") for each in names):
            if (section, domain) not in layout.domains:
                layout.domains.append((section, domain))
            layout.fields.setdefault(Field(section, name), []).append(domain)
    return layout


def _unsupported(spec: ResourceSliceSpec, device: DeviceSpec) -> str:
    fields = {
        "perDeviceNodeSelection": spec.per_device_node_selection,
        "taints": any(taint.effect in ("NoSchedule", "NoExecute") for taint in device.taints),
        "consumesCounters": device.consumes_counters,
        "bindingConditions": device.binding_conditions,
        "bindsToNode": device.binds_to_node,
        "allowMultipleAllocations": device.allow_multiple_allocations,
    }
    return next((name for name, is_set in fields.items() if is_set), "")
