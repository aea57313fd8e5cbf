"""What a pod's unallocated claims ask for, and the nodes that can supply it.

Counts rule nodes out, and for a single request without constraints they also rule them in. The
nodes that are left are searched, one for each distinct shape.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Ints, Mask, NodeInfo, Nodes
from pyscheduler.plugins.dynamic_resources.devices import Device
from pyscheduler.plugins.dynamic_resources.inventory import Column, Inventory
from pyscheduler.plugins.dynamic_resources.objects import (
    MAX_DEVICES_PER_CLAIM,
    Constraint,
    DeviceSelector,
    Request,
)
from pyscheduler.plugins.dynamic_resources.search import Candidate, Option, Pick, Search, Stuck
from pyscheduler.plugins.dynamic_resources.selection import Selection, Trouble

# filterTimeout is spent in steps, not read off a clock, so that a search ends at the same point
# on every machine and in a simulation.
_STEPS_PER_SECOND = 200_000
_LEAST_STEPS_PER_SHAPE = 500
_SPARE_SHAPES = 4096

NO_FIT = Trouble("cannot allocate all claims", is_error=False)

_Shape = tuple[Candidate, ...]


class Wish(NamedTuple):
    """The part of a claim that decides which devices it gets."""

    requests: tuple[Request, ...]
    constraints: tuple[Constraint, ...]


class Refusal(NamedTuple):
    trouble: Trouble
    claim: int = 0


class Demand:
    """Pods whose claims are alike share one."""

    def __init__(
        self,
        inventory: Inventory,
        wishes: Sequence[Wish],
        select: Callable[[str, tuple[DeviceSelector, ...]], Selection],
        timeout: float,
    ) -> None:
        self.requests: list[list[Option]] = []
        self._inventory = inventory
        self._max_steps = timeout * _STEPS_PER_SECOND or math.inf
        self._options: list[Option] = []
        self._attributes: list[str] = []
        for claim, wish in enumerate(wishes):
            constraints = dict(enumerate(wish.constraints, len(self._attributes)))
            self._attributes += [each.match_attribute for each in wish.constraints]
            for request in wish.requests:
                self.requests.append([])
                for name, exact in request.alternatives.items():
                    option = Option(
                        index=len(self._options),
                        claim=claim,
                        name=name,
                        class_name=exact.device_class_name,
                        selection=select(exact.device_class_name, exact.selectors),
                        count=None if exact.allocation_mode == "All" else exact.count,
                        admin_access=exact.admin_access,
                        constraints=tuple(
                            number
                            for number, each in constraints.items()
                            if not each.requests or {name, request.name} & {*each.requests}
                        ),
                    )
                    self._options.append(option)
                    self.requests[-1].append(option)
        self._counts_suffice = len(self.requests) <= 1 and not self._attributes
        self._forget_shapes()

    def refusals(self, nodes: Nodes) -> Iterator[tuple[Mask, Refusal]]:
        enough, unclear = self._count(nodes)
        yield ~(enough | unclear), Refusal(NO_FIT)
        if not self._counts_suffice:
            unclear |= enough
        if unclear.any():
            yield from self._search_shapes(nodes, np.flatnonzero(unclear))

    def choose(self, node: NodeInfo, cluster: Nodes) -> list[tuple[Option, Device]] | Refusal:
        described = self._describe(self._inventory.devices_at(node, cluster))
        picks = _outcome(Search(self.requests, list(described.values()), self._max_steps))
        if isinstance(picks, Refusal):
            return picks
        devices = list(described)
        return [(option, devices[position]) for option, position in picks]

    def _count(self, nodes: Nodes) -> tuple[Mask, Mask]:
        """Where each request alone could be met, and where counts cannot tell."""
        enough, unclear = np.ones(len(nodes), bool), np.zeros(len(nodes), bool)
        for options in self.requests:
            met = np.zeros(len(nodes), bool)
            for option in options:
                matching, free, troubled = option.selection.counts(nodes)
                usable = matching if option.admin_access else free
                if option.count is None:
                    met |= (usable == matching) & (matching > 0)
                    unclear |= matching > MAX_DEVICES_PER_CLAIM
                else:
                    met |= usable >= option.count
                    unclear |= option.count > MAX_DEVICES_PER_CLAIM
                unclear |= troubled > 0
            enough &= met
        return enough, unclear

    def _search_shapes(self, nodes: Nodes, positions: Ints) -> Iterator[tuple[Mask, Refusal]]:
        if len(self._shapes) + len(self._outcomes) > 2 * len(self._inventory.sites) + _SPARE_SHAPES:
            self._forget_shapes()
        [code_of_slot] = self._shape_codes.read(self._shape_code)
        # A node's shape is that of its own devices, followed by those of the sites that it shares.
        keys: list[tuple[int, ...]] = [()]
        key_of_node = np.zeros(len(positions), np.int64)
        parts = [code_of_slot[self._inventory.slots(nodes)]]
        parts += [code_of_slot[site.slot] * mask for site, mask in self._inventory.shared(nodes)]
        base = len(self._shapes)
        for codes in parts:
            pairs, key_of_node = np.unique(
                key_of_node * base + codes[positions], return_inverse=True
            )
            keys = [(*keys[pair // base], pair % base) for pair in pairs.tolist()]
        self._search([key for key in keys if key not in self._outcomes])
        outcomes = [self._outcomes[key] for key in keys]
        for refusal in dict.fromkeys(filter(None, outcomes)):
            mask = np.zeros(len(nodes), bool)
            mask[positions] = np.array([each == refusal for each in outcomes])[key_of_node]
            yield mask, refusal

    def _search(self, keys: list[tuple[int, ...]]) -> None:
        """The shapes share the time, so that one that is hard cannot use up that of the rest."""
        steps = max(self._max_steps / (len(keys) or 1), _LEAST_STEPS_PER_SHAPE)
        for key in keys:
            devices = [device for code in key for device in self._shapes[code]]
            outcome = _outcome(Search(self.requests, devices, min(steps, self._max_steps)))
            self._outcomes[key] = outcome if isinstance(outcome, Refusal) else None

    def _forget_shapes(self) -> None:
        self._shape_codes = Column(self._inventory, 1)
        self._shapes: list[_Shape] = [()]
        self._code_of_shape: dict[_Shape, int] = {(): 0}
        self._outcomes: dict[tuple[int, ...], Refusal | None] = {}

    def _shape_code(self, devices: list[Device]) -> tuple[int]:
        shape = tuple(self._describe(devices).values())
        code = self._code_of_shape.setdefault(shape, len(self._shapes))
        if code == len(self._shapes):
            self._shapes.append(shape)
        return (code,)

    def _describe(self, devices: list[Device]) -> dict[Device, Candidate]:
        """Leaves out those that no request has a use for."""
        described = {}
        for device in devices:
            verdicts = tuple([_verdict(option, device) for option in self._options])
            if any(verdicts):
                attributes = tuple(map(device.traits.attributes.get, self._attributes))
                is_free = device.id not in self._inventory.taken
                described[device] = Candidate(verdicts, is_free, attributes)
        return described


def _verdict(option: Option, device: Device) -> bool | Trouble:
    if option.count is None and not device.pool_is_complete:
        driver, pool, _ = device.id
        text = f"asks for all devices, but resource pool {driver}/{pool} is currently being updated"
        return Trouble(f", request {option.name}: {text}", names_claim=True)
    return option.selection.accepts(device)


def _outcome(search: Search) -> list[Pick] | Refusal:
    try:
        picks = search.run()
    except Stuck as stuck:
        return Refusal(stuck.trouble, stuck.claim)
    return Refusal(NO_FIT) if picks is None else picks
