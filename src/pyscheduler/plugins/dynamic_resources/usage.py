"""What the allocations take of each device, whether or not a slice offers it now."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from pyscheduler.framework import nano_units
from pyscheduler.plugins.dynamic_resources.devices import Device
from pyscheduler.plugins.dynamic_resources.objects import DeviceId, Result


@dataclass(slots=True)
class _Shares:
    count: int = 0
    consumed: Counter[str] = field(default_factory=Counter)


class Usage:
    def __init__(self) -> None:
        self._owners = Counter[DeviceId]()
        self._shares: dict[DeviceId, _Shares] = {}

    def __contains__(self, name: DeviceId) -> bool:
        return name in self._owners or name in self._shares

    def count(self, result: Result, sign: int) -> bool:
        """Whether that may change the device. A hold and its claim both count for a moment."""
        name = result.device_id
        if result.share_id:
            shares = self._shares.setdefault(name, _Shares())
            shares.count += sign
            for capacity, amount in result.consumed_capacity.items():
                # Another scheduler may have granted a negative share, which makes no room.
                shares.consumed[capacity] += sign * max(nano_units(amount), 0)
            if not shares.count:
                del self._shares[name]
            return True
        was_owned = name in self._owners
        self._owners[name] += sign
        if not self._owners[name]:
            del self._owners[name]
        return was_owned != (name in self._owners)

    def apply_to(self, device: Device) -> Iterable[Device]:
        """Returns the devices whose state may have changed: it, and those that overlap it."""
        terms, shares = device.traits.terms, self._shares.get(device.id)
        # A driver may have changed `allowMultipleAllocations` under existing allocations.
        device.is_taken = device.id in self._owners or bool(shares and not terms.is_shareable)
        device.left = terms.whole
        if shares:
            consumed = (shares.consumed[name] for name in terms.capacity)
            device.left = tuple(has - used for has, used in zip(terms.whole, consumed, strict=True))
        return device.set_in_use(device.id in self)
