"""The devices that a pool's slices offer, and whether those slices make sense together."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache

from pyscheduler.framework import Taint, nano_units
from pyscheduler.plugins.dynamic_resources.devices import (
    Binding,
    CounterSet,
    Device,
    Pool,
    traits_of,
)
from pyscheduler.plugins.dynamic_resources.objects import (
    DeviceSpec,
    Reachable,
    ResourceSlice,
    ResourceSliceSpec,
)
from pyscheduler.plugins.dynamic_resources.shares import Amounts

MoreTaints = Callable[[ResourceSliceSpec, DeviceSpec], Iterable[Taint]]


def devices_of(
    slices: Collection[ResourceSlice], more_taints: MoreTaints = lambda _slice, _device: ()
) -> list[Device]:
    """Those of the pool's newest generation, in order, and all of them unused."""
    newest = max((each.spec.pool.generation for each in slices), default=0)
    by_name = sorted(slices, key=lambda each: each.name)
    specs = [each.spec for each in by_name if each.spec.pool.generation == newest]
    offered = [
        (spec, device)
        for spec in specs
        if spec.node_name or spec.node_selector or spec.all_nodes or spec.per_device_node_selection
        for device in spec.devices
    ]
    pool = Pool(
        is_complete=all(len(specs) == spec.pool.resource_slice_count for spec in specs),
        defect=next(_defects(specs), ""),
        has_binding_conditions=any(device.binding_conditions for _, device in offered),
    )
    counter_sets = {} if pool.defect else _counter_sets(specs)
    devices = []
    for position, (spec, offer) in enumerate(offered):
        place: Reachable = offer if spec.per_device_node_selection else spec
        device = Device(
            (spec.driver, spec.pool.name, offer.name),
            traits_of(spec.driver, offer, more_taints(spec, offer), spec.unsupported(offer)),
            place.node_name or place.node_selector,
            pool,
            position,
            _binding(offer),
        )
        if offer.consumes_counters and counter_sets:
            _connect(device, offer, counter_sets)
        device.left = device.traits.terms.whole
        devices.append(device)
    reaches = {device.reach for device in devices}
    pool.is_local = len(reaches) == 1 and isinstance(reaches.pop(), str)
    if pool.defect or not pool.is_complete:
        devices += _placeholders(specs, pool)
    return devices


def _defects(specs: list[ResourceSliceSpec]) -> Iterator[str]:
    devices = [device for spec in specs for device in spec.devices]
    sets = [each for spec in specs for each in spec.shared_counters]
    for kind, named in (("device", devices), ("counter set", sets)):
        names = Counter(each.name for each in named)
        yield from (f"duplicate {kind} name {name}" for name, count in names.items() if count > 1)
    counters = {each.name: each.counters for each in sets}
    for use in (each for device in devices for each in device.consumes_counters):
        if use.counter_set not in counters:
            yield f"counter set {use.counter_set} not found"
        elif unknown := use.counters.keys() - counters[use.counter_set].keys():
            yield f"counter {min(unknown)} not found in counter set {use.counter_set}"


def _counter_sets(specs: list[ResourceSliceSpec]) -> dict[str, CounterSet]:
    return {
        each.name: CounterSet(
            each.name,
            tuple(each.counters),
            tuple(nano_units(counter.value) for counter in each.counters.values()),
        )
        for spec in specs
        for each in spec.shared_counters
    }


def _connect(device: Device, offer: DeviceSpec, counter_sets: Mapping[str, CounterSet]) -> None:
    needs: dict[CounterSet, Counter[str]] = {}
    for use in offer.consumes_counters:
        amounts = {name: nano_units(each.value) for name, each in use.counters.items()}
        needs.setdefault(counter_sets[use.counter_set], Counter()).update(amounts)
    for counter_set, needed in needs.items():
        counter_set.devices.append(device)
        amounts_in_order = _shared(tuple(needed[name] for name in counter_set.counters))
        device.consumes += ((counter_set, amounts_in_order),)
    device.is_free = device.has_counters()


@lru_cache(maxsize=1024)
def _shared(amounts: Amounts) -> Amounts:
    """All the cards of a model are cut in the same few ways."""
    return amounts


def _binding(offer: DeviceSpec) -> Binding | None:
    if not (offer.binding_conditions or offer.binds_to_node):
        return None
    return Binding(offer.binding_conditions, offer.binding_failure_conditions, offer.binds_to_node)


def _placeholders(specs: list[ResourceSliceSpec], pool: Pool) -> Iterator[Device]:
    for number, spec in enumerate(specs):
        if not spec.devices and (spec.node_name or spec.node_selector or spec.all_nodes):
            name = spec.driver, spec.pool.name, f"<slice {number}>"
            traits = traits_of(spec.driver, DeviceSpec())
            yield Device(name, traits, spec.node_name or spec.node_selector, pool, position=-1)
