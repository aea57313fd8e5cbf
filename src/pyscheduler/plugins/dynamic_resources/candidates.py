"""Describes devices for a search, in such a way that like nodes get equal descriptions."""

from collections.abc import Hashable, Iterable, Sequence

from pyscheduler.plugins.dynamic_resources.devices import CounterSet, Device
from pyscheduler.plugins.dynamic_resources.objects import Attribute
from pyscheduler.plugins.dynamic_resources.search import Candidate, Charge, Option, Shareable
from pyscheduler.plugins.dynamic_resources.selection import Trouble

_UNREADABLE = Attribute()


def describe(
    devices: Iterable[Device], options: Sequence[Option], attributes: Sequence[str]
) -> dict[Device, Candidate]:
    """For the devices of one site. Those that no option has a use for are left out."""
    described = {}
    local_sets: dict[CounterSet, int] = {}
    for device in devices:
        verdicts = tuple([_verdict(option, device) for option in options])
        if any(verdicts):
            described[device] = Candidate(
                verdicts,
                not device.is_taken or bool(device.pool.defect),  # so that the defect is reported
                tuple([_comparable(device, name) for name in attributes]),
                _shareable(device, options) if device.traits.terms.is_shareable else None,
                _charges(device, local_sets) if device.consumes else (),
            )
    return described


def _verdict(option: Option, device: Device) -> bool | Trouble:
    pool = device.pool
    if option.count is None and (pool.defect or not pool.is_complete):
        driver, name, _ = device.id
        state = "invalid" if pool.is_complete else "being updated"
        text = f"asks for all devices, but resource pool {driver}/{name} is currently {state}"
        return Trouble(f", request {option.name}: {text}", names_claim=True)
    return option.selection.accepts(device)


def _comparable(device: Device, name: str) -> Attribute | None:
    """An attribute that is a list decodes as an empty one, and all of those would be equal."""
    attribute = device.traits.attributes.get(name)
    return None if attribute == _UNREADABLE else attribute


def _shareable(device: Device, options: Sequence[Option]) -> Shareable:
    return Shareable(device.left, tuple([each.selection.fit(device).amounts for each in options]))


def _charges(device: Device, local_sets: dict[CounterSet, int]) -> tuple[Charge, ...]:
    if device.in_use and device.traits.terms.is_shareable:
        return ()  # its first share has paid

    def account(counter_set: CounterSet) -> Hashable:
        """Only a set that other sites may draw on too needs its own name."""
        if device.pool.is_local:
            return "local", local_sets.setdefault(counter_set, len(local_sets))
        return *device.id[:2], counter_set.name

    return tuple([Charge(account(each), needed, each.left) for each, needed in device.consumes])
