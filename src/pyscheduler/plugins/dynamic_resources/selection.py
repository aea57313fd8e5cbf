"""The devices that a class and a request's selectors accept, and how many each node has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Ints, Nodes
from pyscheduler.plugins.dynamic_resources.budget import Budget
from pyscheduler.plugins.dynamic_resources.columns import UNKNOWN, Column
from pyscheduler.plugins.dynamic_resources.devices import Device
from pyscheduler.plugins.dynamic_resources.expressions import (
    BATCH,
    LONG_TEXT,
    Expression,
    compiled,
    load_library,
)
from pyscheduler.plugins.dynamic_resources.inventory import Inventory
from pyscheduler.plugins.dynamic_resources.table import DeviceTable

_NO, _YES, _TROUBLE = range(3)
_CODES: dict[bool | str, int] = {False: _NO, True: _YES}


class Trouble(NamedTuple):
    """Why a device is neither a match nor a mismatch."""

    text: str
    names_claim: bool = False
    """Whether the text continues `claim <name>`. Like claims share all that is worked out."""
    is_error: bool = True
    """An error ends the attempt once a search comes to the device. Otherwise it is passed over."""


class Counts(NamedTuple):
    """An entry per node."""

    matching: Ints
    free: Ints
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


class Selection:
    """`update` must have returned since a slice last changed."""

    def __init__(
        self,
        inventory: Inventory,
        class_name: str,
        of_class: Sequence[Answers],
        of_request: Sequence[Answers],
    ) -> None:
        self._inventory = inventory
        self._selectors = [
            (answers, f"{owner}: selector #{number}", not owner)
            for owner, selectors in ((f"class {class_name}", of_class), ("", of_request))
            for number, answers in enumerate(selectors)
        ]
        self._version = -1
        self._free = Column(inventory.site_changes)

    def update(self, budget: Budget) -> None:
        inventory, table = self._inventory, self._inventory.table
        if self._version == inventory.version:
            return
        codes = np.where(table.is_invalid, _TROUBLE, _NO).astype(np.int8)
        rows = np.flatnonzero((table.slot > 0) & ~table.is_invalid)
        for answers, _, _ in self._selectors:
            codes[rows] = answers.of(rows, budget)
            rows = rows[codes[rows] == _YES]
        codes[rows] = np.where(table.is_unsupported[rows], _TROUBLE, _YES)

        free = self._free.read()
        matching = codes == _YES
        kinds = (matching, matching & table.is_free, (codes == _TROUBLE) | table.is_in_flux)
        self._counts = np.array([np.bincount(table.slot[of], minlength=len(free)) for of in kinds])
        free[:] = self._counts[1]
        self._codes, self._version = codes.tobytes(), inventory.version

    def accepts(self, device: Device) -> bool | Trouble:
        if (code := self._codes[device.row]) != _TROUBLE:
            return code == _YES
        if device.pool_defect:
            return Trouble(f"pool {device.id[1]} is invalid: {device.pool_defect}")
        for answers, source, names_claim in self._selectors:
            if answers.code(device) == _TROUBLE:
                error = answers.errors[device.row]
                return Trouble(f"{source}: {error} (in `{answers.text}`)", names_claim)
        text = f"pyscheduler does not support devices with {device.unsupported}"
        return Trouble(text, is_error=False)

    def rules_out(self, device: Device) -> bool:
        """Going by what is known already, so it needs no `update`."""
        return any(answers.code(device) == _NO for answers, _, _ in self._selectors)

    def verdicts(self) -> Ints:
        """A number for each row. Equal ones mean equal answers from `accepts`."""
        codes = np.frombuffer(self._codes, np.int8)
        return np.where(codes == _TROUBLE, _TROUBLE + np.arange(len(codes)), codes)

    def relevant_slots(self) -> Ints:
        """Not zero where a site has a device that matches, or is in trouble."""
        relevant: Ints = self._counts[0] + self._counts[2]
        return relevant

    def counts(self, nodes: Nodes) -> Counts:
        inventory, by_slot = self._inventory, self._counts
        free = self._free.read()
        for slot in np.flatnonzero(free == UNKNOWN).tolist():
            by_slot[1, slot] = free[slot] = sum(
                self._codes[device.row] == _YES and device.id not in inventory.taken
                for device in inventory.sites[slot].devices
            )
        counts = by_slot.take(inventory.slots(nodes), axis=1)
        for site, reached in inventory.shared(nodes, self.relevant_slots):
            counts += by_slot[:, site.slot, None] * reached
        return Counts(*counts)
