"""The devices that a request accepts, and how many each node has."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyscheduler.framework import Ints, Nodes, Quantity, Supply, Taint, nano_units
from pyscheduler.plugins.dynamic_resources.budget import Budget
from pyscheduler.plugins.dynamic_resources.columns import UNKNOWN, Column
from pyscheduler.plugins.dynamic_resources.devices import Device, Terms
from pyscheduler.plugins.dynamic_resources.expressions import (
    BATCH,
    LONG_TEXT,
    Expression,
    compiled,
    load_library,
)
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.objects import ExactRequest
from pyscheduler.plugins.dynamic_resources.shares import Amounts, fits, share_of
from pyscheduler.plugins.dynamic_resources.table import DeviceTable

_NO, _YES, _TAINTED, _TROUBLE = range(4)
_MANY_SHARES = 10_000
"""Stands for any number, where a share takes next to nothing."""
_CODES: dict[bool | str, int] = {False: _NO, True: _YES}


class Trouble(NamedTuple):
    """Why a device is neither a match nor a mismatch."""

    text: str
    names_claim: bool = False
    """Whether the text continues `claim <name>`. Like claims share all that is worked out."""
    is_error: bool = True
    """An error ends the attempt once a search comes to the device. Otherwise it is passed over."""


NO_FIT = Trouble("cannot allocate all claims", is_error=False)
TAINTED = Trouble("the device has a taint that is not tolerated", is_error=False)
"""It still matches, so a request for all devices fails."""
INVALID_POOLS = Trouble("invalid resource pools were encountered", is_error=False)


class Counts(NamedTuple):
    """An entry per node."""

    matching: Ints
    free: Ints
    """Those that the request could have, each by itself."""
    troubled: Ints
    """Devices in trouble or in an incomplete pool, about which counts cannot speak."""


class Answers:
    """What one selector says of each device. It is asked about one of those that look alike."""

    def __init__(self, table: DeviceTable, text: str) -> None:
        load_library()  # which is no pod's fault, and so comes out of no budget
        self.text = text
        self.errors: dict[int, str] = {}
        """By row."""
        self._table = table
        self._codes = Column(table.changes, np.int8)
        self._unfinished: Expression | None = None
        """Kept only while work is put aside, so that going on takes no step."""

    def code(self, device: Device) -> int:
        code: int = self._codes.read().item(device.row)
        return code

    def of(self, rows: Ints, budget: Budget) -> Ints:
        codes = self._codes.read()
        if len(unknown := rows[codes[rows] == UNKNOWN]):
            self._evaluate(unknown, budget)
        known: Ints = codes[rows]
        return known

    def _evaluate(self, rows: Ints, budget: Budget) -> None:
        if self._unfinished is None:
            budget.spend(may_be_slow=len(self.text) > LONG_TEXT)
            self._unfinished = compiled(self.text)
        expression = self._unfinished
        samples, groups = self._table.group(rows, expression.reads, budget)
        traits = [self._table.traits[row] for row in samples.tolist()]
        results: list[bool | str] = []
        size = 1 if expression.may_be_slow else BATCH
        try:
            for start in range(0, len(traits), size):
                budget.spend(may_be_slow=expression.may_be_slow)
                results += expression.matches_each(traits[start : start + size])
        finally:
            codes = np.full(len(traits), UNKNOWN)
            codes[: len(results)] = [_CODES.get(each, _TROUBLE) for each in results]
            self._codes.read()[rows] = codes[groups]
            failed = codes[groups] == _TROUBLE
            for row, group in zip(rows[failed].tolist(), groups[failed].tolist(), strict=True):
                self.errors[row] = str(results[group])
        self._unfinished = None


class Fit(NamedTuple):
    """How a request stands to some terms."""

    code: int
    share: Mapping[str, Quantity] = {}
    """What it would take of a shareable device."""
    amounts: Amounts = ()

    @property
    def is_impossible(self) -> bool:
        return self.code == _NO


class Selection:
    """`update` must have returned since a slice last changed."""

    def __init__(
        self,
        inventory: Inventory,
        request: ExactRequest,
        of_class: Sequence[Answers],
        of_request: Sequence[Answers],
    ) -> None:
        self.has_shareable = self.has_partitions = self.has_tainted = False
        """Among the devices that match."""
        self._inventory = inventory
        self._request = request
        owners = ((f"class {request.device_class_name}", of_class), ("", of_request))
        self._selectors = [
            (answers, f"{owner}: selector #{number}", not owner)
            for owner, selectors in owners
            for number, answers in enumerate(selectors)
        ]
        self._version = -1
        self._free = Column(inventory.site_changes)
        self._free_shares = Column(inventory.site_changes)
        self._fits: dict[Terms, Fit] = {}
        self._shareable_rows: list[tuple[Terms, Ints]] | None = None

    def update(self, budget: Budget) -> None:
        inventory, table = self._inventory, self._inventory.table
        if self._version == inventory.version:
            return
        codes = self._judge(budget)
        usable, tainted = codes == _YES, codes == _TAINTED
        matching = usable | tainted
        self.has_shareable = bool((matching & table.is_shareable).any())
        self.has_partitions = bool((matching & table.is_partition).any())
        self.has_tainted = bool(tainted.any())

        free = self._free.read()
        usable &= table.is_free
        kinds = (matching, usable, (codes == _TROUBLE) | table.is_in_flux)
        self._counts = np.array([np.bincount(table.slot[of], minlength=len(free)) for of in kinds])
        # Whether there is room beside other shares takes a look at the device, which `counts` has.
        has_shares = np.zeros(len(free), bool)
        has_shares[table.slot[usable & table.in_use]] = True
        free[~has_shares] = self._counts[1, ~has_shares]
        self._counts[1] = free
        self._shareable_rows = None
        self._matching, self._codes, self._version = matching, codes.tobytes(), inventory.version

    def _judge(self, budget: Budget) -> NDArray[np.int8]:
        """A code for each row."""
        table = self._inventory.table
        codes = np.where(table.is_invalid, _TROUBLE, _NO).astype(np.int8)
        rows = np.flatnonzero(table.is_offered)
        for answers, _, _ in self._selectors:
            codes[rows] = answers.of(rows, budget)
            rows = rows[codes[rows] == _YES]
        all_terms, positions = table.terms(rows, budget)
        known = self._fits
        self._fits = {terms: known.get(terms) or self._fit(terms) for terms in all_terms}
        codes[rows] = np.array([each.code for each in self._fits.values()], np.int8)[positions]
        return codes

    def _fit(self, terms: Terms) -> Fit:
        share = share_of(terms.capacity, self._request.capacity.requests)
        if share is None:
            return Fit(_NO)
        code = _TROUBLE if terms.unsupported else _TAINTED if self.untolerated(terms) else _YES
        return Fit(code, share, tuple(map(nano_units, share.values())))

    def untolerated(self, terms: Terms) -> Taint | None:
        tolerations = self._request.tolerations
        repelling = (t for t in terms.taints if not any(each.tolerates(t) for each in tolerations))
        return next(repelling, None)

    def accepts(self, device: Device) -> bool | Trouble:
        """A shareable device with too little left does not even match."""
        code = self._codes[device.row]
        if code == _TROUBLE:
            return self._trouble(device)
        if code == _NO or (device.in_use and not self._has_capacity(device)):
            return False
        return TAINTED if code == _TAINTED else True

    def fit(self, device: Device) -> Fit:
        return self._fits.get(device.traits.terms, Fit(_NO))

    def _has_capacity(self, device: Device) -> bool:
        return fits(self._fits[device.traits.terms].amounts, device.left)

    def _trouble(self, device: Device) -> Trouble:
        if device.pool.defect:
            if self._inventory.table.complete_pools_only:
                return INVALID_POOLS
            return Trouble(f"pool {device.id[1]} is invalid: {device.pool.defect}")
        for answers, source, names_claim in self._selectors:
            if answers.code(device) == _TROUBLE:
                error = answers.errors[device.row]
                return Trouble(f"{source}: {error} (in `{answers.text}`)", names_claim)
        text = f"pyscheduler does not support devices with {device.traits.terms.unsupported}"
        return Trouble(text, is_error=False)

    def is_selected(self, device: Device) -> bool:
        """By the selectors alone, in a pool that is fit to allocate from."""
        is_offered = self._inventory.table.is_offered.item(device.row)
        return is_offered and all(each.code(device) == _YES for each, _, _ in self._selectors)

    def rules_out(self, device: Device) -> bool:
        """Going by what is known already, so it needs no `update`."""
        return any(answers.code(device) == _NO for answers, _, _ in self._selectors)

    def verdicts(self) -> Ints:
        """A number for each row. Equal ones mean equal answers from `accepts`, but for shares."""
        codes = np.frombuffer(self._codes, np.int8)
        return np.where(codes == _TROUBLE, _TROUBLE + np.arange(len(codes)), codes)

    def relevant_slots(self) -> Ints:
        """Not zero where a site has a device that matches, or is in trouble."""
        relevant: Ints = self._counts[0] + self._counts[2]
        return relevant

    def counts(self, nodes: Nodes) -> Counts:
        by_slot, free = self._counts, self._free.read()
        for slot in np.flatnonzero(free == UNKNOWN).tolist():
            by_slot[1, slot] = free[slot] = sum(
                self._codes[device.row] == _YES
                and device.is_free
                and (not device.in_use or self._has_capacity(device))
                for device in self._inventory.sites[slot].devices
            )
        return Counts(*self._by_node(by_slot, nodes))

    def supply(self, nodes: Nodes) -> Supply:
        """The devices that match, those of them that are in use, and how many pods may have one."""
        table, matching = self._inventory.table, self._counts[0]
        in_use = np.bincount(table.slot[self._matching & table.in_use], minlength=len(matching))
        free = self._free_shares.read()
        unknown = free == UNKNOWN
        free[unknown] = 0
        for slot in np.flatnonzero(unknown & (matching > 0)).tolist():
            free[slot] = sum(map(self._shares_left, self._inventory.sites[slot].devices))
        return Supply(*self._by_node(np.array([matching, in_use, free]), nodes))

    def free_rows(self, nodes: Nodes) -> Ints:
        """The devices in reach of any of the nodes that can still be had, whole or in part."""
        inventory, table = self._inventory, self._inventory.table
        is_reached = np.zeros(len(inventory.sites), bool)
        is_reached[inventory.slots(nodes)] = True
        for site, reached in inventory.shared(nodes, self.relevant_slots):
            is_reached[site.slot] = reached.any()
        accepted = np.frombuffer(self._codes, np.int8) == _YES
        return np.flatnonzero(accepted & table.is_free & is_reached[table.slot])

    def shareable_terms(self) -> list[Terms]:
        return [terms for terms in self._fits if terms.is_shareable]

    def shareable_rows(self) -> list[tuple[Terms, Ints]]:
        """The shareable devices that it accepts while they have room, by their terms."""
        if self._shareable_rows is None:
            table, by_terms = self._inventory.table, dict[Terms, list[int]]()
            accepted = (np.frombuffer(self._codes, np.int8) == _YES) & table.is_shareable
            for row in np.flatnonzero(accepted).tolist():
                by_terms.setdefault(table.traits[row].terms, []).append(row)
            self._shareable_rows = [(terms, np.array(rows)) for terms, rows in by_terms.items()]
        return self._shareable_rows

    def _shares_left(self, device: Device) -> int:
        if self._codes[device.row] != _YES or not device.is_free:
            return 0
        if not device.traits.terms.is_shareable:
            return 1
        pairs = zip(self.fit(device).amounts, device.left, strict=True)
        return min([_MANY_SHARES, *(max(left, 0) // needed for needed, left in pairs if needed)])

    def _by_node(self, by_slot: Ints, nodes: Nodes) -> Ints:
        counts = by_slot.take(self._inventory.slots(nodes), axis=1)
        for site, reached in self._inventory.shared(nodes, self.relevant_slots):
            counts += by_slot[:, site.slot, None] * reached
        return counts
