"""From claims to the nodes that can serve them, and to an allocation on one of those."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import msgspec

from pyscheduler.framework import Handle, NodeInfo, Nodes, NodeSelector, Rejections, Status
from pyscheduler.plugins.dynamic_resources.demand import Demand, Refusal, Wish
from pyscheduler.plugins.dynamic_resources.devices import Device
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import (
    DEVICE_CLASSES,
    AllocatedDevices,
    Allocation,
    Config,
    DeviceClass,
    DeviceSelector,
    ExactRequest,
    ResourceClaim,
    Result,
)
from pyscheduler.plugins.dynamic_resources.search import Option
from pyscheduler.plugins.dynamic_resources.selection import Selection

# Each that is kept costs a little whenever a device is taken or freed.
_KEPT = 128


class Allocator:
    def __init__(self, handle: Handle, inventory: Inventory, timeout: float) -> None:
        self._handle = handle
        self._inventory = inventory
        self._timeout = timeout
        self._selection = lru_cache(_KEPT)(self._new_selection)
        self._demand = lru_cache(_KEPT)(self._new_demand)
        self._classes = handle.watch(DEVICE_CLASSES, self._class_changed)

    def problem(self, claim: ResourceClaim) -> str | None:
        """Why no node can serve the claim, whatever devices it has."""
        for request in claim.spec.devices.requests:
            if not request.alternatives:
                return f"resource claim {claim.key}, request {request.name}: unknown request type"
            for name, exact in request.alternatives.items():
                if exact.device_class_name not in self._classes:
                    return f"request {name}: device class {exact.device_class_name} does not exist"
                if feature := _unsupported(exact):
                    subject = f"resource claim {claim.key}, request {name}"
                    return f"{subject}: pyscheduler does not support {feature}"
        for constraint in claim.spec.devices.constraints:
            if not constraint.match_attribute:
                kind = "distinctAttribute" if constraint.distinct_attribute else "this constraint"
                return f"resource claim {claim.key}: pyscheduler does not support {kind}"
        return None

    def demand(self, claims: Sequence[ResourceClaim]) -> Demand:
        """The claims must have no `problem`."""
        specs = (claim.spec.devices for claim in claims)
        return self._demand(tuple(Wish(spec.requests, spec.constraints) for spec in specs))

    def rejections(self, claims: Sequence[ResourceClaim], nodes: Nodes) -> Rejections:
        for mask, refusal in self.demand(claims).refusals(nodes):
            yield mask, _status(refusal, claims)

    def allocate(
        self, claims: Sequence[ResourceClaim], node: NodeInfo
    ) -> list[Allocation] | Status:
        picks = self.demand(claims).choose(node, self._handle.nodes)
        if isinstance(picks, Refusal):
            return _status(picks, claims)
        return [
            self._allocation(claim, [pick for pick in picks if pick[0].claim == number])
            for number, claim in enumerate(claims)
        ]

    def _allocation(self, claim: ResourceClaim, picks: list[tuple[Option, Device]]) -> Allocation:
        results = tuple(
            Result(option.name, *device.id, admin_access=option.admin_access)
            for option, device in picks
        )
        chosen = dict.fromkeys(option for option, _ in picks)
        config = [
            Config(source="FromClass", requests=(option.name,), opaque=each.opaque)
            for option in chosen
            for each in self._classes[option.class_name].spec.config
        ]
        names = {name for option in chosen for name in (option.name, option.name.partition("/")[0])}
        config += [
            Config(source="FromClaim", requests=each.requests, opaque=each.opaque)
            for each in claim.spec.devices.config
            if not each.requests or not names.isdisjoint(each.requests)
        ]
        return Allocation(
            devices=AllocatedDevices(results=results, config=tuple(config)),
            node_selector=_common_reach(device for _, device in picks),
        )

    def _new_selection(self, class_name: str, selectors: tuple[DeviceSelector, ...]) -> Selection:
        of_class = self._classes[class_name].spec.selectors
        return Selection(self._inventory, class_name, of_class, selectors)

    def _new_demand(self, wishes: tuple[Wish, ...]) -> Demand:
        return Demand(self._inventory, wishes, self._selection, self._timeout)

    def _class_changed(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        if old and (new is None or old.spec.selectors != new.spec.selectors):
            self._selection.cache_clear()
            self._demand.cache_clear()


def _unsupported(request: ExactRequest) -> str | None:
    if request.allocation_mode not in ("ExactCount", "All"):
        return f"allocationMode {request.allocation_mode}"
    if request.tolerations:
        return "tolerations"
    return "capacity" if request.capacity is not None else None


def _status(refusal: Refusal, claims: Sequence[ResourceClaim]) -> Status:
    text, names_claim, is_error = refusal.trouble
    text = f"claim {claims[refusal.claim].key}{text}" if names_claim else text
    return Status.error(text) if is_error else Status.unresolvable(text)


def _common_reach(devices: Iterable[Device]) -> NodeSelector | None:
    reaches = dict.fromkeys(device.reach for device in devices)
    for reach in reaches:
        if isinstance(reach, str):
            is_named = {"key": "metadata.name", "operator": "In", "values": [reach]}
            return _selector({"matchFields": [is_named]})
    # The API allows a slice only one term, so all of them must hold.
    selectors = [reach for reach in reaches if isinstance(reach, NodeSelector)]
    terms = [term for selector in selectors for term in selector.node_selector_terms]
    if not terms:
        return None
    expressions = dict.fromkeys(each for term in terms for each in term.match_expressions)
    fields = dict.fromkeys(each for term in terms for each in term.match_fields)
    return _selector({"matchExpressions": list(expressions), "matchFields": list(fields)})


def _selector(term: object) -> NodeSelector:
    return msgspec.convert({"nodeSelectorTerms": [term]}, NodeSelector)
