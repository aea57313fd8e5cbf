"""What slices offer and what claims hold, read from manifests with none of the scheduler's code."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache

from kubernetes.utils import parse_quantity

amount = cache(parse_quantity)


@dataclass(frozen=True, eq=False)
class Device:
    id: tuple[str, str, str]
    spec: dict
    slice: dict
    """Its slice's spec."""

    def __str__(self):
        return "/".join(self.id)

    @property
    def shared(self):
        return bool(self.spec.get("allowMultipleAllocations"))

    @property
    def capacities(self):
        return self.spec.get("capacity", {})

    @property
    def counters(self):
        """What it consumes, by driver, pool, counter set and counter."""
        return {
            (*self.id[:2], each["counterSet"], name): amount(counter["value"])
            for each in self.spec.get("consumesCounters", ())
            for name, counter in each["counters"].items()
        }

    @property
    def reach(self):
        """Whichever of the device and its slice says which nodes can use it."""
        return self.spec if self.slice.get("perDeviceNodeSelection") else self.slice


class Inventory:
    def __init__(self, slices, claims):
        self.devices, self.counter_limits = {}, {}
        for spec in _newest([each["spec"] for each in slices]):
            pool = _pool(spec)
            for device in spec.get("devices", ()):
                key = (*pool, device["name"])
                self.devices[key] = Device(key, device, spec)
            for each in spec.get("sharedCounters", ()):
                for name, counter in each["counters"].items():
                    self.counter_limits[*pool, each["name"], name] = amount(counter["value"])

        self.holders, self.consumed, self.counters = Counter(), defaultdict(Counter), Counter()
        for result in (each for claim in claims for each in results_of(claim)):
            if not result.get("adminAccess"):
                self.holders[device_id(result)] += 1
                self.consumed[device_id(result)].update(amounts(result.get("consumedCapacity", {})))
        for key in self.holders.keys() & self.devices.keys():
            self.counters.update(self.devices[key].counters)

    def overcommitted(self):
        """One line for each device, capacity or counter of which claims hold more than there is."""
        found = [
            f"{used} of counter {'/'.join(key)} is in use"
            for key, used in self.counters.items()
            if used > self.counter_limits[key]
        ]
        for device in (self.devices[key] for key in self.holders.keys() & self.devices.keys()):
            if not device.shared and self.holders[device.id] > 1:
                found.append(f"{device} is given {self.holders[device.id]} times")
            found += [
                f"{used} of the {name} of {device} is in use"
                for name, used in self.consumed[device.id].items()
                if used > amount(device.capacities[name]["value"])
            ]
        return sorted(found)


def allocation_of(claim):
    return claim.get("status", {}).get("allocation")


def results_of(claim):
    return (allocation_of(claim) or {}).get("devices", {}).get("results", [])


def device_id(result):
    return result["driver"], result["pool"], result["device"]


def amounts(quantities):
    return {name: amount(quantity) for name, quantity in quantities.items()}


def _pool(spec):
    return spec["driver"], spec["pool"]["name"]


def _newest(specs):
    generations = Counter()
    for spec in specs:
        generations[_pool(spec)] = max(generations[_pool(spec)], spec["pool"]["generation"])
    return [spec for spec in specs if spec["pool"]["generation"] == generations[_pool(spec)]]
