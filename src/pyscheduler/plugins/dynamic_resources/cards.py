"""What a score needs to know in order to choose the card for a share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Floats, Ints, NodeInfo, Nodes, Pod, nano_units
from pyscheduler.plugins.dynamic_resources.allocator import Allocator
from pyscheduler.plugins.dynamic_resources.claims import Claims
from pyscheduler.plugins.dynamic_resources.devices import Terms
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import CapacityRequirements, ExactRequest
from pyscheduler.plugins.dynamic_resources.shares import share_of

_ROUNDING = 1e-9


class CardChooser(ABC):
    """A score plugin that is also one of these says which of a node's devices a pod gets."""

    @abstractmethod
    def card_costs(self, pod: Pod, node: NodeInfo) -> Mapping[int, float]:
        """By row. The cheapest are tried first, and those that are left out last."""


class CardsWithRoom(NamedTuple):
    """Cards of one model that a request may share. The arrays have an entry for each."""

    terms: Terms
    share: float
    """The fraction of a card that the request takes."""
    rows: Ints
    left: Floats
    positions: Ints
    """Those of their nodes."""


class SharedCards:
    def __init__(self, claims: Claims, inventory: Inventory, allocator: Allocator) -> None:
        self._claims, self._inventory, self._allocator = claims, inventory, allocator

    def requests(self, pod: Pod, *, allocated_too: bool) -> Iterator[ExactRequest]:
        """The first choice of each request that takes a stated number of devices from others."""
        claims = self._claims.of(pod)
        for claim in () if isinstance(claims, str) else claims:
            if allocated_too or not self._claims.allocation(claim):
                for request in claim.spec.devices.requests:
                    first = next(iter(request.alternatives.values()), None)
                    if first and first.allocation_mode == "ExactCount" and not first.admin_access:
                        yield first

    def least_share(self, request: ExactRequest) -> float:
        """On any card of its class. The request's own selectors are not evaluated."""
        models = self._allocator.shareable_terms(request.device_class_name)
        return min(filter(None, (fraction(each, request.capacity) for each in models)), default=1)

    def with_room(self, request: ExactRequest, nodes: Nodes) -> Iterator[CardsWithRoom]:
        """The nodes' own cards. There are none if the request takes all of any card."""
        inventory, table = self._inventory, self._inventory.table
        models = self._allocator.selection_for(request).shareable_rows()
        shares = [fraction(terms, request.capacity) or 0 for terms, _ in models]
        if min(shares, default=1) == 1:
            return
        position_of_slot = np.full(len(inventory.sites), -1)
        position_of_slot[inventory.slots(nodes)] = np.arange(len(nodes))
        for (terms, rows), share in zip(models, shares, strict=True):
            positions, left = position_of_slot.take(table.slot.take(rows)), table.left.take(rows)
            (kept,) = ((positions >= 0) & (left >= share - _ROUNDING)).nonzero()
            yield CardsWithRoom(terms, share, rows[kept], left[kept], positions[kept])


def fraction(terms: Terms, capacity: CapacityRequirements) -> float | None:
    """Of such a card, by the capacity of which most is taken. None if it could never serve that."""
    share = share_of(terms.capacity, capacity.requests)
    if share is None:
        return None
    pairs = zip(share.values(), terms.whole, strict=True)
    return max((nano_units(amount) / whole for amount, whole in pairs if whole), default=0)
