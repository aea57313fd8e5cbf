"""The devices that a class and a request's selectors accept, and how many each node has."""

from typing import NamedTuple

from pyscheduler.framework import Ints, Nodes
from pyscheduler.plugins.dynamic_resources.devices import Device
from pyscheduler.plugins.dynamic_resources.expressions import compiled
from pyscheduler.plugins.dynamic_resources.inventory import Column, Inventory
from pyscheduler.plugins.dynamic_resources.objects import DeviceSelector


class Trouble(NamedTuple):
    """Why a device is neither a match nor a mismatch."""

    text: str
    names_claim: bool = False
    """Whether the text continues `claim <name>`. Like claims share all that is worked out."""
    is_error: bool = True
    """An error ends the attempt once a search comes to the device. Otherwise it is passed over."""


class Counts(NamedTuple):
    """An entry per node."""

    matching: Ints
    free: Ints
    troubled: Ints
    """Devices in trouble or in an incomplete pool, about which counts cannot speak."""


class Selection:
    def __init__(
        self,
        inventory: Inventory,
        class_name: str,
        of_class: tuple[DeviceSelector, ...],
        of_request: tuple[DeviceSelector, ...],
    ) -> None:
        self._inventory = inventory
        self._column = Column(inventory, len(Counts._fields))
        self._selectors = [
            (compiled(selector.cel.expression), f"{owner}: selector #{number}", not owner)
            for owner, selectors in ((f"class {class_name}", of_class), ("", of_request))
            for number, selector in enumerate(selectors)
        ]

    def accepts(self, device: Device) -> bool | Trouble:
        if device.pool_defect:
            return Trouble(f"pool {device.id[1]} is invalid: {device.pool_defect}")
        for expression, source, names_claim in self._selectors:
            result = expression.matches(device.traits)
            if result is False:
                return False
            if result is not True:
                return Trouble(f"{source}: {result} (in `{expression.text}`)", names_claim)
        if device.unsupported:
            text = f"pyscheduler does not support devices with {device.unsupported}"
            return Trouble(text, is_error=False)
        return True

    def counts(self, nodes: Nodes) -> Counts:
        by_slot = self._column.read(self._count)
        counts = by_slot.take(self._inventory.slots(nodes), axis=1)
        for site, reached in self._inventory.shared(nodes):
            counts += by_slot[:, site.slot, None] * reached
        return Counts(*counts)

    def _count(self, devices: list[Device]) -> tuple[int, int, int]:
        matching = free = troubled = 0
        for device in devices:
            verdict = self.accepts(device)
            if verdict is True:
                matching += 1
                free += device.id not in self._inventory.taken
            troubled += isinstance(verdict, Trouble) or not device.pool_is_complete
        return matching, free, troubled
