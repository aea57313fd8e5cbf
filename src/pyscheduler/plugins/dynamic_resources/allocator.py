"""From claims to the nodes that can serve them, and to an allocation on one of those."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TypeVar
from weakref import WeakValueDictionary

import msgspec
import numpy as np

from pyscheduler.framework import (
    Handle,
    Mask,
    NodeInfo,
    Nodes,
    NodeSelector,
    Pod,
    Rejections,
    Status,
)
from pyscheduler.plugins.dynamic_resources.backlog import Backlog
from pyscheduler.plugins.dynamic_resources.budget import Budget
from pyscheduler.plugins.dynamic_resources.demand import NO_FIT, Demand, Refusal, Wish
from pyscheduler.plugins.dynamic_resources.devices import Device
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import (
    DEVICE_CLASSES,
    AllocatedDevices,
    Allocation,
    Config,
    DeviceClass,
    DeviceId,
    DeviceSelector,
    ExactRequest,
    ResourceClaim,
    Result,
)
from pyscheduler.plugins.dynamic_resources.search import Option
from pyscheduler.plugins.dynamic_resources.selection import Answers, Selection

T = TypeVar("T")

_RECENT = 128
_SHORT_SEARCH = 0.02
# Whatever time it is given, a pod's first attempt and its memory grow with this.
_MAX_REQUESTS_AND_SELECTORS = 512


class Allocator:
    def __init__(self, handle: Handle, inventory: Inventory, timeout: float) -> None:
        self._handle = handle
        self._inventory = inventory
        self._timeout = timeout
        self._backlog = Backlog(handle)
        self._answers = _shared(partial(Answers, inventory.table))
        self._start_afresh()
        self._classes = handle.watch(DEVICE_CLASSES, self._class_changed)

    def excess(self, claims: Sequence[ResourceClaim]) -> str | None:
        size = sum(
            1 + len(exact.selectors)
            for claim in claims
            for request in claim.spec.devices.requests
            for exact in request.first_available or filter(None, [request.exactly])
        )
        if size <= _MAX_REQUESTS_AND_SELECTORS:
            return None
        limit = f"{_MAX_REQUESTS_AND_SELECTORS} requests and selectors"
        return f"pyscheduler does not support more than {limit} in a pod's claims"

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

    def rejections(
        self, pod: Pod, claims: Sequence[ResourceClaim], nodes: Nodes, in_plan: bool
    ) -> Rejections:
        for mask, refusal in self._backlog.refusals(pod, self.demand(claims), nodes, in_plan):
            yield mask, _status(refusal, claims)

    def fit(self, claims: Sequence[ResourceClaim], nodes: Nodes) -> bool:
        """On all of those nodes, however long it takes to tell."""
        refusals = self.demand(claims).refusals(nodes, Budget(self._handle.clock))
        return not any(mask.any() for mask, _ in refusals)

    def lacking(self, claims_at: Mapping[int, Sequence[ResourceClaim]], nodes: Nodes) -> Mask:
        """The positions where a short search shows that their claims cannot all be served."""
        lacking, alike = np.zeros(len(nodes), bool), dict[Demand, list[int]]()
        for position, claims in claims_at.items():
            alike.setdefault(self.demand(claims), []).append(position)
        budget = Budget(self._handle.clock, _SHORT_SEARCH, allows_slow_steps=False)
        for demand, positions in alike.items():
            for mask, refusal in demand.refusals(nodes.subset(np.array(positions)), budget):
                lacking[positions] |= mask & (refusal.trouble is NO_FIT)
        return lacking

    def may_offer(self, class_name: str, names: Iterable[DeviceId]) -> bool:
        """Whether any of the devices can be of that class. No selector is evaluated to tell."""
        if class_name not in self._classes:
            return False
        self._inventory.restock()
        selection = self._selection(class_name, ())
        devices = filter(None, map(self._inventory.devices.get, names))
        return not all(map(selection.rules_out, devices))

    def allocate(
        self, claims: Sequence[ResourceClaim], node: NodeInfo
    ) -> list[Allocation] | Status:
        picks = self.demand(claims).choose(node, self._handle.nodes, Budget(self._handle.clock))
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
        of_class, of_request = (
            [self._answers(selector.cel.expression) for selector in each]
            for each in (self._classes[class_name].spec.selectors, selectors)
        )
        return Selection(self._inventory, class_name, of_class, of_request)

    def _new_demand(self, wishes: tuple[Wish, ...]) -> Demand:
        return Demand(self._inventory, wishes, self._selection, self._timeout)

    def _class_changed(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        if old and (new is None or old.spec.selectors != new.spec.selectors):
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._selection = _shared(self._new_selection)
        self._demand = _shared(self._new_demand)


def _shared(make: Callable[..., T]) -> Callable[..., T]:
    """Equal arguments get the same object, for as long as it is recent or still in use."""
    in_use = WeakValueDictionary[Hashable, T]()

    @lru_cache(_RECENT)
    def find(*arguments: Hashable) -> T:
        return in_use.get(arguments) or in_use.setdefault(arguments, make(*arguments))

    return find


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
