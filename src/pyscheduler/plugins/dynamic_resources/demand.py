"""What a pod's unallocated claims ask for, and the nodes that can supply it.

Counts rule nodes out, and for a single request without constraints they also rule them in. The
nodes that are left are searched, one for each distinct shape.
"""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Ints, Mask, NodeInfo, Nodes
from pyscheduler.plugins.dynamic_resources.budget import Budget, OutOfTime
from pyscheduler.plugins.dynamic_resources.columns import UNKNOWN, Column
from pyscheduler.plugins.dynamic_resources.devices import Device, Field
from pyscheduler.plugins.dynamic_resources.inventory import Inventory, Site
from pyscheduler.plugins.dynamic_resources.objects import (
    MAX_DEVICES_PER_CLAIM,
    Constraint,
    DeviceSelector,
    Request,
)
from pyscheduler.plugins.dynamic_resources.search import (
    Candidate,
    Option,
    Pausing,
    Pick,
    Search,
    Stuck,
)
from pyscheduler.plugins.dynamic_resources.selection import Selection, Trouble
from pyscheduler.plugins.dynamic_resources.table import paired

# filterTimeout is spent in steps, not read off a clock, so that a search ends at the same point
# on every machine and in a simulation.
_STEPS_PER_SECOND = 200_000
_LEAST_STEPS_PER_SHAPE = 500
_SPARE_ENTRIES = 8192
_FEW_SITES = 16

NO_FIT = Trouble("cannot allocate all claims", is_error=False)
UNFINISHED = Trouble("still working out which devices can be allocated", is_error=False)

_Shape = tuple[Candidate, ...]
_Key = tuple[int, ...]
"""The codes of the shapes that a node reaches, but for the empty one."""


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
        self._most_keys = 0
        self._forget_shapes()

    @property
    def is_searching(self) -> bool:
        return bool(self._searches)

    def refusals(self, nodes: Nodes, budget: Budget) -> list[tuple[Mask, Refusal]]:
        """If the budget runs out, nodes that have no answer yet are refused as `UNFINISHED`."""
        kept = self._candidates + len(self._outcomes) + len(self._searches)
        if kept > 2 * (len(self._inventory.table.traits) + self._most_keys) + _SPARE_ENTRIES:
            self._forget_shapes()
        try:
            self._update(budget)
            enough, unclear = self._count(nodes)
            refusals = [(~(enough | unclear), Refusal(NO_FIT))]
            if not self._counts_suffice:
                unclear |= enough
            if unclear.any():
                refusals += self._search_shapes(nodes, np.flatnonzero(unclear), budget)
        except OutOfTime:
            return [(np.ones(len(nodes), bool), Refusal(UNFINISHED))]
        return refusals

    def choose(
        self, node: NodeInfo, cluster: Nodes, budget: Budget
    ) -> list[tuple[Option, Device]] | Refusal:
        """For a node that has not been refused, this repeats no search."""
        self._update(budget)
        sites = self._inventory.sites_at(node, cluster, self._relevant_slots)
        described = [self._describe(site) for site in sites]
        key = tuple(self._code(tuple(each.values())) for each in described if each)
        if key not in self._outcomes:
            self._search([key], budget)
        picks = self._outcomes[key]
        if isinstance(picks, Refusal):
            return picks
        devices = [device for each in described for device in each]
        return [(option, devices[position]) for option, position in picks]

    def _update(self, budget: Budget) -> None:
        self._inventory.restock()
        for option in self._options:
            option.selection.update(budget)

    def _relevant_slots(self) -> Ints:
        relevant: Ints = np.sum([each.selection.relevant_slots() for each in self._options], axis=0)
        return relevant if self._options else np.zeros(len(self._inventory.sites), np.int64)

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

    def _search_shapes(
        self, nodes: Nodes, positions: Ints, budget: Budget
    ) -> Iterator[tuple[Mask, Refusal]]:
        # A node's shape is that of its own devices, followed by those of the sites that it shares.
        slots = self._inventory.slots(nodes)[positions]
        shared = list(self._inventory.shared(nodes, self._relevant_slots))
        code_of_slot = self._shape_codes.read()
        needed = np.append(slots, [site.slot for site, _ in shared]).astype(np.int64)
        if unknown := set(needed[code_of_slot[needed] == UNKNOWN].tolist()):
            self._find_shapes(sorted(unknown), budget)
        keys: list[_Key] = [()]
        key_of_node, base = np.zeros(len(positions), np.int64), len(self._shapes)
        parts = [code_of_slot[site.slot] * mask[positions] for site, mask in shared]
        for codes in (code_of_slot[slots], *parts):
            pairs, key_of_node = np.unique(key_of_node * base + codes, return_inverse=True)
            keys = [_extended(keys[pair // base], pair % base) for pair in pairs.tolist()]
        self._most_keys = max(self._most_keys, len(keys))
        with suppress(OutOfTime):
            self._search([key for key in dict.fromkeys(keys) if key not in self._outcomes], budget)
        outcomes = [self._outcomes.get(key, Refusal(UNFINISHED)) for key in keys]
        for refusal in dict.fromkeys(each for each in outcomes if isinstance(each, Refusal)):
            mask = np.zeros(len(nodes), bool)
            mask[positions] = np.array([each == refusal for each in outcomes])[key_of_node]
            yield mask, refusal

    def _find_shapes(self, slots: list[int], budget: Budget) -> None:
        """Of many sites, only those that differ in their devices' looks are described."""
        code_of_slot, found = self._shape_codes.read(), dict[Hashable, int]()
        looks = self._looks(budget) if len(slots) > _FEW_SITES else None
        for slot in slots:
            site = self._inventory.sites[slot]
            key = slot if looks is None else looks[site.rows].tobytes()
            if key not in found:
                budget.spend()
                found[key] = self._code(tuple(self._describe(site).values()))
            code_of_slot[slot] = found[key]

    def _looks(self, budget: Budget) -> Ints:
        """A number for each row. Devices with the same one make equal candidates."""
        table = self._inventory.table
        looks = np.where(table.is_in_flux, 2 + np.arange(len(table.slot)), table.is_free)
        if self._attributes and len(rows := np.flatnonzero(table.slot)):
            fields = (Field("attributes", each.partition("/")[2]) for each in self._attributes)
            _, groups = table.group(rows, dict.fromkeys(fields), budget)
            looks[rows] = paired(looks[rows], groups)
        for selection in {option.selection for option in self._options}:
            looks = paired(looks, selection.verdicts())
        return looks

    def _search(self, keys: list[_Key], budget: Budget) -> None:
        """The shapes share the steps and take turns, so a hard one cannot hold up the rest."""
        steps = max(self._max_steps / (len(keys) or 1), _LEAST_STEPS_PER_SHAPE)
        wanted = set(keys)
        turns = deque(key for key in keys if key not in self._searches)
        turns.extend(key for key in self._searches if key in wanted)
        while turns:
            budget.spend()
            key = turns.popleft()
            search = self._searches.pop(key, None)
            if search is None:
                devices = [device for code in key for device in self._shapes[code]]
                search = Search(self.requests, devices, min(steps, self._max_steps)).run()
            try:
                next(search)
            except StopIteration as end:
                self._outcomes[key] = Refusal(NO_FIT) if end.value is None else end.value
            except Stuck as stuck:
                self._outcomes[key] = Refusal(stuck.trouble, stuck.claim)
            else:
                self._searches[key] = search
                turns.append(key)

    def _forget_shapes(self) -> None:
        self._shape_codes = Column(self._inventory.site_changes)
        self._shapes: list[_Shape] = [()]
        self._candidates = 0
        self._code_of_shape: dict[_Shape, int] = {(): 0}
        self._outcomes: dict[_Key, list[Pick] | Refusal] = {}
        self._searches: dict[_Key, Pausing[list[Pick] | None]] = {}

    def _code(self, shape: _Shape) -> int:
        code = self._code_of_shape.setdefault(shape, len(self._shapes))
        if code == len(self._shapes):
            self._shapes.append(shape)
            self._candidates += len(shape)
        return code

    def _describe(self, site: Site) -> dict[Device, Candidate]:
        """Leaves out the devices that no request has a use for."""
        described, taken = {}, self._inventory.taken
        for device in site.devices:
            verdicts = tuple([_verdict(option, device) for option in self._options])
            if any(verdicts):
                attributes = tuple(map(device.traits.attributes.get, self._attributes))
                described[device] = Candidate(verdicts, device.id not in taken, attributes)
        return described


def _extended(key: _Key, code: int) -> _Key:
    return (*key, code) if code else key


def _verdict(option: Option, device: Device) -> bool | Trouble:
    if option.count is None and not device.pool_is_complete:
        driver, pool, _ = device.id
        text = f"asks for all devices, but resource pool {driver}/{pool} is currently being updated"
        return Trouble(f", request {option.name}: {text}", names_claim=True)
    return option.selection.accepts(device)
