"""What a pod's unallocated claims ask for, and the nodes that can supply it.

Counts rule nodes out, and for a single request without constraints they mostly rule them in too.
The nodes that are left are searched, one for each distinct shape.
"""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Behaviour, Ints, Mask, NodeInfo, Nodes
from pyscheduler.plugins.dynamic_resources.budget import Budget, OutOfTime
from pyscheduler.plugins.dynamic_resources.candidates import describe
from pyscheduler.plugins.dynamic_resources.columns import UNKNOWN, Column
from pyscheduler.plugins.dynamic_resources.devices import Device, Field
from pyscheduler.plugins.dynamic_resources.inventory import Inventory, Site
from pyscheduler.plugins.dynamic_resources.objects import (
    MAX_DEVICES_PER_CLAIM,
    Constraint,
    ExactRequest,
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
from pyscheduler.plugins.dynamic_resources.selection import NO_FIT, Selection, Trouble
from pyscheduler.plugins.dynamic_resources.table import paired

# filterTimeout is spent in steps, not read off a clock, so that a search ends at the same point
# on every machine and in a simulation.
_STEPS_PER_SECOND = 200_000
_LEAST_STEPS_PER_SHAPE = 500
_SPARE_ENTRIES = 8192
_FEW_SITES = 16

UNFINISHED = Trouble("still working out which devices can be allocated", is_error=False)

_Select = Callable[[ExactRequest], Selection]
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


_Outcome = list[Pick] | Refusal


class Demand:
    """Pods whose claims are alike share one."""

    def __init__(
        self,
        inventory: Inventory,
        wishes: Sequence[Wish],
        select: _Select,
        timeout: float,
    ) -> None:
        self.requests: list[list[Option]] = []
        self._inventory = inventory
        self._max_steps = timeout * _STEPS_PER_SECOND or math.inf
        self._options: list[Option] = []
        self._attributes: list[str] = []
        for claim, wish in enumerate(wishes):
            constraints = dict(enumerate(wish.constraints, len(self._attributes)))
            self._attributes += [
                c.match_attribute or c.distinct_attribute for c in wish.constraints
            ]
            for request in wish.requests:
                options = list(_options_of(claim, request, constraints, select, len(self._options)))
                self.requests.append(options)
                self._options += options
        # A score needs to know which subrequests a node meets, and only a search tells.
        self.is_scored = inventory.kubernetes_version.has(
            Behaviour.SCORE_DEVICE_PREFERENCES
        ) and any(option.preference for option in self._options)
        self._is_simple = len(self.requests) <= 1 and not self._attributes and not self.is_scored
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
            if not (self._is_simple and all(map(_counts_decide, self._options))):
                unclear |= enough
            if unclear.any():
                refusals += self._refusals_at(nodes, np.flatnonzero(unclear), budget)
        except OutOfTime:
            return [(np.ones(len(nodes), bool), Refusal(UNFINISHED))]
        return refusals

    def choose(
        self, node: NodeInfo, cluster: Nodes, budget: Budget, costs: Mapping[int, float]
    ) -> list[tuple[Option, Device]] | Refusal:
        """For a node with one site that has not been refused, this repeats no search.

        With `costs`, by row, the cheapest devices are tried first.
        """

        def cheapest_first(devices: Iterable[Device]) -> Iterable[Device]:
            def cost(device: Device) -> tuple[bool, float]:
                return device.pool.has_binding_conditions, costs.get(device.row, math.inf)

            return sorted(devices, key=cost) if costs else devices

        self._update(budget)
        sites = self._inventory.sites_at(node, cluster, self._relevant_slots)
        if len(sites) == 1 and (device := self._first_free(cheapest_first(sites[0].devices))):
            return [(self._options[0], device)]
        described = [self._describe(site) for site in sites]
        described = [each for each in described if each]
        if costs or len(described) > 1:
            in_order = self._in_order(described)
            merged = {device: in_order[device] for device in cheapest_first(in_order)}
            # In this order the search may run out of steps, where the filter's did not.
            if not isinstance(picks := self._choose_among([merged], budget), Refusal):
                return picks
        return self._choose_among(described, budget)

    def preferences(self, nodes: Nodes, budget: Budget) -> Ints:
        """For each node, the sum over the subrequests that it would meet."""
        self._update(budget)
        outcomes, of_node = self._outcomes_at(nodes, np.arange(len(nodes)), budget)
        sums = [
            0
            if isinstance(picks, Refusal)
            else sum(o.preference for o in {p.option for p in picks})
            for picks in outcomes
        ]
        return np.array(sums, np.int64)[of_node]

    def _first_free(self, devices: Iterable[Device]) -> Device | None:
        """Most pods ask for one device, and a search would take this one."""
        if len(self._options) != 1 or self._attributes:
            return None
        (option,) = self._options
        for device in devices if option.count == 1 and not option.admin_access else ():
            if device.is_free and (verdict := option.selection.accepts(device)):
                return device if verdict is True else None
        return None

    def _in_order(self, described: list[dict[Device, Candidate]]) -> dict[Device, Candidate]:
        merged = {device: candidate for each in described for device, candidate in each.items()}
        if self._inventory.kubernetes_version.has(Behaviour.DEVICES_IN_NAME_ORDER):
            order = sorted(merged, key=lambda device: device.rank)
        else:
            order = sorted(merged, key=lambda device: device.pool.has_binding_conditions)
        return {device: merged[device] for device in order}

    def _choose_among(
        self, described: list[dict[Device, Candidate]], budget: Budget
    ) -> list[tuple[Option, Device]] | Refusal:
        key = tuple(self._code(tuple(each.values())) for each in described)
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
                    # Shareable devices that are full are passed over.
                    needed = 1 if option.selection.has_shareable else np.maximum(matching, 1)
                    met |= usable >= needed
                    unclear |= matching > MAX_DEVICES_PER_CLAIM
                else:
                    met |= usable >= option.count
                    unclear |= option.count > MAX_DEVICES_PER_CLAIM
                unclear |= troubled > 0
            enough &= met
        return enough, unclear

    def _refusals_at(
        self, nodes: Nodes, positions: Ints, budget: Budget
    ) -> Iterator[tuple[Mask, Refusal]]:
        outcomes, of_node = self._outcomes_at(nodes, positions, budget)
        for refusal in dict.fromkeys(each for each in outcomes if isinstance(each, Refusal)):
            mask = np.zeros(len(nodes), bool)
            mask[positions] = np.array([each == refusal for each in outcomes])[of_node]
            yield mask, refusal

    def _outcomes_at(
        self, nodes: Nodes, positions: Ints, budget: Budget
    ) -> tuple[list[_Outcome], Ints]:
        """One for each shape, and which of them each of those nodes has."""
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
        return [self._outcomes.get(key, Refusal(UNFINISHED)) for key in keys], key_of_node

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
        is_particular = table.is_in_flux | table.is_shareable | table.is_partition
        looks = np.where(is_particular, 2 + np.arange(len(table.slot)), table.is_free)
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
        self._outcomes: dict[_Key, _Outcome] = {}
        self._searches: dict[_Key, Pausing[list[Pick] | None]] = {}

    def _code(self, shape: _Shape) -> int:
        code = self._code_of_shape.setdefault(shape, len(self._shapes))
        if code == len(self._shapes):
            self._shapes.append(shape)
            self._candidates += len(shape)
        return code

    def _describe(self, site: Site) -> dict[Device, Candidate]:
        return describe(site.devices, self._options, self._attributes)


def _extended(key: _Key, code: int) -> _Key:
    return (*key, code) if code else key


def _options_of(
    claim: int, request: Request, constraints: Mapping[int, Constraint], select: _Select, first: int
) -> Iterator[Option]:
    for index, (name, exact) in enumerate(request.alternatives.items(), first):
        applying = {
            number: each
            for number, each in constraints.items()
            if not each.requests or {name, request.name} & {*each.requests}
        }
        yield Option(
            index=index,
            claim=claim,
            name=name,
            request=exact,
            preference=request.preferences.get(name, 0),
            selection=select(exact),
            count=None if exact.allocation_mode == "All" else exact.count,
            admin_access=exact.admin_access,
            matching=tuple(number for number, each in applying.items() if each.match_attribute),
            distinct=tuple(number for number, each in applying.items() if each.distinct_attribute),
        )


def _counts_decide(option: Option) -> bool:
    """Whether a node that has enough by the counts is sure to meet the option."""
    selection = option.selection
    if option.admin_access:
        return not (selection.has_partitions or selection.has_shareable or selection.has_tainted)
    if option.count is None:
        return not (selection.has_partitions or selection.has_shareable)
    return option.count == 1 or not selection.has_partitions  # two may overlap
