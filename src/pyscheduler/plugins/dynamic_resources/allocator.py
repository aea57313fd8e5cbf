"""From claims to the nodes that can serve them, and to an allocation on one of those."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TypeVar
from weakref import WeakValueDictionary

import numpy as np

from pyscheduler.framework import (
    Behaviour,
    Handle,
    Ints,
    Mask,
    NodeInfo,
    Nodes,
    Pod,
    Rejections,
    Status,
    Supply,
)
from pyscheduler.plugins.dynamic_resources.allocations import allocation_of
from pyscheduler.plugins.dynamic_resources.backlog import Backlog
from pyscheduler.plugins.dynamic_resources.budget import Budget
from pyscheduler.plugins.dynamic_resources.demand import Demand, Refusal, Wish
from pyscheduler.plugins.dynamic_resources.devices import Device, Terms
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import (
    DEVICE_CLASSES,
    MAX_DEVICES_PER_CLAIM,
    Allocation,
    DeviceClass,
    DeviceId,
    ExactRequest,
    ResourceClaim,
)
from pyscheduler.plugins.dynamic_resources.search import TIMED_OUT
from pyscheduler.plugins.dynamic_resources.selection import NO_FIT, Answers, Selection

T = TypeVar("T")

_RECENT = 128
_SHORT_SEARCH = 0.02
# Whatever time it is given, a pod's first attempt and its memory grow with this.
_MAX_REQUESTS_AND_SELECTORS = 512
_OVERSIZED = Status.unresolvable(
    f"extended resources exceed the claim limit of {MAX_DEVICES_PER_CLAIM} devices"
)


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
                if exact.unsupported:
                    subject = f"resource claim {claim.key}, request {name}"
                    return f"{subject}: pyscheduler does not support {exact.unsupported}"
        for constraint in claim.spec.devices.constraints:
            if not (constraint.match_attribute or constraint.distinct_attribute):
                return f"resource claim {claim.key}: pyscheduler does not support this constraint"
        return None

    def demand(self, claims: Sequence[ResourceClaim]) -> Demand:
        """The claims must have no `problem`."""
        specs = (claim.spec.devices for claim in claims)
        return self._demand(tuple(Wish(spec.requests, spec.constraints) for spec in specs))

    def rejections(
        self, pod: Pod, claims: Sequence[ResourceClaim], nodes: Nodes, in_plan: bool
    ) -> Rejections:
        if any(map(_is_oversized, claims)):
            yield np.ones(len(nodes), bool), _OVERSIZED
            return
        refusals = self._backlog.refusals(pod, self.demand(claims), nodes, in_plan)
        for mask, refusal in refusals:
            if refusal.trouble is TIMED_OUT and self._is_error_to_time_out(refusals):
                yield mask, Status.error(f"node {nodes[int(mask.argmax())].name}: {TIMED_OUT.text}")
            else:
                yield mask, _status(refusal, claims)

    def _is_error_to_time_out(self, refusals: list[tuple[Mask, Refusal]]) -> bool:
        """Not while another node will do, since the same search would time out on each retry."""
        return self._handle.kubernetes_version.has(Behaviour.DEVICE_TIMEOUT_IS_ERROR) and bool(
            np.any([mask for mask, _ in refusals], axis=0).all()
        )

    def preferences(self, claims: Sequence[ResourceClaim], nodes: Nodes) -> Ints | int:
        """For nodes that have passed the filter, whose searches are therefore done."""
        demand = self.demand(claims)
        return demand.preferences(nodes, Budget(self._handle.clock)) if demand.is_scored else 0

    def supply(self, class_name: str, nodes: Nodes) -> Supply:
        return self.selection_of(class_name).supply(nodes)

    def free_rows(self, class_name: str, nodes: Nodes) -> Ints:
        if class_name not in self._classes:
            return np.zeros(0, np.int64)
        return self.selection_of(class_name).free_rows(nodes)

    def shareable_terms(self, class_name: str) -> list[Terms]:
        return (
            self.selection_of(class_name).shareable_terms() if class_name in self._classes else []
        )

    def selection_of(self, class_name: str) -> Selection:
        return self.selection_for(ExactRequest(device_class_name=class_name))

    def selection_for(self, request: ExactRequest) -> Selection:
        """It evaluates the request's selectors, however long that takes."""
        self._inventory.restock()
        selection = self._select(request)
        selection.update(Budget(self._handle.clock))
        return selection

    def fit(self, claims: Sequence[ResourceClaim], nodes: Nodes) -> bool:
        """On all of those nodes, however long it takes to tell."""
        refusals = self.demand(claims).refusals(nodes, Budget(self._handle.clock))
        return not any(mask.any() for mask, _ in refusals)

    def devices_at(self, node: NodeInfo) -> list[Device]:
        """All that the node reaches."""
        everywhere = np.ones(len(self._inventory.sites), np.int64)
        sites = self._inventory.sites_at(node, self._handle.nodes, lambda: everywhere)
        return [device for site in sites for device in site.devices]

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
        """Whether any of the devices, or one that overlaps them, can be of that class.

        No selector is evaluated to tell.
        """
        if class_name not in self._classes:
            return False
        self._inventory.restock()
        devices = list(filter(None, map(self._inventory.devices.get, names)))
        overlapping = (
            each for one in devices for shared, _ in one.consumes for each in shared.devices
        )
        return not all(map(self._of_class(class_name).rules_out, (*devices, *overlapping)))

    def allocate(
        self, claims: Sequence[ResourceClaim], node: NodeInfo, costs: Mapping[int, float]
    ) -> list[Allocation] | Status:
        budget = Budget(self._handle.clock)
        picks = self.demand(claims).choose(node, self._handle.nodes, budget, costs)
        if isinstance(picks, Refusal):
            return _status(picks, claims)
        own = ([pick for pick in picks if pick[0].claim == n] for n in range(len(claims)))
        return [
            allocation_of(claim, its_picks, node.name, self._classes, self._handle.random)
            for claim, its_picks in zip(claims, own, strict=True)
        ]

    def _of_class(self, class_name: str) -> Selection:
        return self._select(ExactRequest(device_class_name=class_name))

    def _select(self, request: ExactRequest) -> Selection:
        """Requests that differ only in how many devices they want share one."""
        criteria = ExactRequest(
            device_class_name=request.device_class_name,
            selectors=request.selectors,
            tolerations=request.tolerations,
            capacity=request.capacity,
        )
        return self._selection(criteria)

    def _new_selection(self, request: ExactRequest) -> Selection:
        of_class, of_request = (
            [self._answers(selector.cel.expression) for selector in each]
            for each in (self._classes[request.device_class_name].spec.selectors, request.selectors)
        )
        return Selection(self._inventory, request, of_class, of_request)

    def _new_demand(self, wishes: tuple[Wish, ...]) -> Demand:
        return Demand(self._inventory, wishes, self._select, self._timeout)

    def _class_changed(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        if old and (new is None or old.spec.selectors != new.spec.selectors):
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._selection: Callable[[ExactRequest], Selection] = _shared(self._new_selection)
        self._demand = _shared(self._new_demand)


def _is_oversized(claim: ResourceClaim) -> bool:
    """For extended resources that is no error, since a node with a device plugin needs no claim."""
    counts = (each.exactly.count for each in claim.spec.devices.requests if each.exactly)
    return bool(claim.extended_resources_for) and sum(counts) > MAX_DEVICES_PER_CLAIM


def _shared(make: Callable[..., T]) -> Callable[..., T]:
    """Equal arguments get the same object, for as long as it is recent or still in use."""
    in_use = WeakValueDictionary[Hashable, T]()

    @lru_cache(_RECENT)
    def find(*arguments: Hashable) -> T:
        return in_use.get(arguments) or in_use.setdefault(arguments, make(*arguments))

    return find


def _status(refusal: Refusal, claims: Sequence[ResourceClaim]) -> Status:
    text, names_claim, is_error = refusal.trouble
    text = f"claim {claims[refusal.claim].key}{text}" if names_claim else text
    return Status.error(text) if is_error else Status.unresolvable(text)
