"""Counts devices by class, for quotas. A share of a device counts as its fraction."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from pyscheduler.framework import Nodes, Pod, Quantity, nano_units
from pyscheduler.plugins.dynamic_resources.allocator import Allocator
from pyscheduler.plugins.dynamic_resources.claims import Claims, claim_keys
from pyscheduler.plugins.dynamic_resources.devices import Terms
from pyscheduler.plugins.dynamic_resources.extended import ExtendedResources
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import Allocation, ExactRequest, ResourceClaim
from pyscheduler.plugins.dynamic_resources.shares import share_of

# Fractions are whole steps of this, so that adding and subtracting them is exact.
_STEP = 2**-20


class Tally:
    def __init__(
        self,
        claims: Claims,
        inventory: Inventory,
        allocator: Allocator,
        extended: ExtendedResources,
    ) -> None:
        self._claims, self._inventory = claims, inventory
        self._allocator, self._extended = allocator, extended

    @property
    def extended_names(self) -> Mapping[str, str]:
        """By each `extendedResourceName`, the class that serves it."""
        return self._extended.explicit

    def of_claims(self, pod: Pod) -> dict[str, Mapping[str, float]]:
        """By claim and class: what is allocated, or else the least that could be."""
        counts: dict[str, Mapping[str, float]] = {}
        for key in claim_keys(pod):
            claim = self._claims.shown.get(key)
            allocation = self._claims.allocation(claim) if claim else None
            if claim is None:
                counts[key] = {}
            else:
                counts[key] = (
                    self._allocated(claim, allocation) if allocation else self._least(claim)
                )
        return counts

    def free(self, class_name: str, nodes: Nodes) -> float:
        """In reach of any of those nodes."""
        rows, table = self._allocator.free_rows(class_name, nodes), self._inventory.table
        taken = 1 - table.left[rows[table.in_use[rows]]]
        return len(rows) - float(np.floor(taken / _STEP).sum()) * _STEP

    def _allocated(self, claim: ResourceClaim, allocation: Allocation) -> Mapping[str, float]:
        self._inventory.restock()
        requests = {
            n: r for each in claim.spec.devices.requests for n, r in each.alternatives.items()
        }
        counts = defaultdict[str, float](int)
        for result in allocation.taken:
            if request := requests.get(result.request):
                device = self._inventory.devices.get(result.device_id) if result.share_id else None
                part = _part(device.traits.terms, result.consumed_capacity) if device else 1
                counts[request.device_class_name] += part
        return counts

    def _least(self, claim: ResourceClaim) -> Mapping[str, float]:
        counts = defaultdict[str, float](int)
        for request in claim.spec.devices.requests:
            options = [each for each in request.alternatives.values() if not each.admin_access]
            # With a choice of classes, none is sure to be used.
            if len({each.device_class_name for each in options}) == 1:
                counts[options[0].device_class_name] += min(map(self._least_of, options))
        return counts

    def _least_of(self, request: ExactRequest) -> float:
        parts = (
            _part(terms, share)
            for terms in self._allocator.shareable_terms(request.device_class_name)
            if (share := share_of(terms.capacity, request.capacity.requests)) is not None
        )
        return max(request.count, 1) * min(parts, default=1)


def _part(terms: Terms, consumed: Mapping[str, Quantity]) -> float:
    """By the capacity of which most is taken."""
    taken = (nano_units(consumed.get(name, 0)) for name in terms.capacity)
    parts = (amount / whole for amount, whole in zip(taken, terms.whole, strict=True) if whole)
    return math.floor(min(max([0, *parts]), 1) / _STEP) * _STEP
