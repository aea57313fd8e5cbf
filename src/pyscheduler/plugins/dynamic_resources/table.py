"""The cluster's devices with a row each, and which of them look alike to a selector."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from pyscheduler.framework import Floats, Ints, Mask
from pyscheduler.plugins.dynamic_resources.budget import Budget
from pyscheduler.plugins.dynamic_resources.cel.rewrite import Reads
from pyscheduler.plugins.dynamic_resources.columns import UNKNOWN, Changes, Column, with_room
from pyscheduler.plugins.dynamic_resources.devices import Device, Field, Terms, Traits
from pyscheduler.plugins.dynamic_resources.objects import Attribute

_MAX_PROPERTIES = 64
_MAX_FIELDS_PER_SELECTOR = 16
_ROWS_PER_STEP = 512
_LITERAL_TYPES: dict[type, int] = {str: 2**31 - 1, int: 2**31 - 2}
"""With a code that no single value has."""


class DeviceTable:
    """A device keeps its row for as long as its traits stay the same."""

    def __init__(self, complete_pools_only: bool) -> None:
        self.complete_pools_only = complete_pools_only
        self.changes = Changes()
        self.traits: dict[int, Traits] = {}
        self.slot: Ints = np.zeros(0, np.int64)
        """That of the device's site, and 0 in a vacant row."""
        self.is_invalid: Mask = np.zeros(0, bool)
        self.is_in_flux: Mask = np.zeros(0, bool)
        """Whether its pool lacks slices."""
        self.is_offered: Mask = np.zeros(0, bool)
        """Whether its pool is fit to allocate from."""
        self.is_shareable: Mask = np.zeros(0, bool)
        self.is_partition: Mask = np.zeros(0, bool)
        self.is_free: Mask = np.zeros(0, bool)
        self.in_use: Mask = np.zeros(0, bool)
        self.left: Floats = np.zeros(0)
        """The fraction of a shareable device that can still be had, by its scarcest capacity."""
        self._vacant: list[int] = []
        self._properties: dict[Hashable, _Property] = {}

    def add(self, device: Device, slot: int, earlier: Device | None) -> None:
        """`earlier` is the device of that name that it replaces."""
        row = earlier.row if earlier else self._new_row()
        if self.traits.get(row) is not device.traits:
            self.traits[row] = device.traits
            self.changes.touch(row)
        if row >= len(self.slot):
            self.slot = with_room(self.slot, row)
            self.is_invalid = with_room(self.is_invalid, row)
            self.is_in_flux = with_room(self.is_in_flux, row)
            self.is_offered = with_room(self.is_offered, row)
            self.is_shareable = with_room(self.is_shareable, row)
            self.is_partition = with_room(self.is_partition, row)
            self.is_free = with_room(self.is_free, row)
            self.in_use = with_room(self.in_use, row)
            self.left = with_room(self.left, row)
        device.row, self.slot[row], pool = row, slot, device.pool
        is_withheld = self.complete_pools_only and not pool.is_complete
        self.is_invalid[row] = bool(pool.defect) and not is_withheld
        self.is_in_flux[row] = not pool.is_complete
        self.is_offered[row] = not (is_withheld or pool.defect or device.is_placeholder)
        self.is_shareable[row] = device.traits.terms.is_shareable
        self.is_partition[row] = bool(device.consumes)
        self.update(device)

    def update(self, device: Device) -> None:
        self.is_free[device.row], self.in_use[device.row] = device.is_free, device.in_use
        if device.traits.terms.is_shareable:
            self.left[device.row] = device.fraction_left

    def remove(self, device: Device) -> None:
        row = device.row
        del self.traits[row]
        self._vacant.append(row)
        self.slot[row] = self.is_invalid[row] = self.is_in_flux[row] = self.is_offered[row] = 0

    def group(self, rows: Ints, reads: Reads | None, budget: Budget) -> tuple[Ints, Ints]:
        """One row of each group of those that agree in what is read, and each row's group."""
        layouts = self._property("layout", lambda traits: traits.layout)
        keys = layouts.codes(rows, budget)
        present = {field for layout in layouts.code_of for field in layout.fields}
        if reads is None or len(present & reads.keys()) > _MAX_FIELDS_PER_SELECTOR:
            keys = self._property("traits", lambda traits: traits).codes(rows, budget)
        else:
            for field in sorted(present & reads.keys()):
                values, literals = self._property(field, partial(_value, field)), reads[field]
                codes = values.codes(rows, budget)
                codes = codes if literals is None else values.blurred(literals)[codes]
                keys = paired(keys, codes)
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        return rows[first], groups

    def terms(self, rows: Ints, budget: Budget) -> tuple[list[Terms], Ints]:
        """A list that has the terms of each row, and where in it those are."""
        terms = self._property("terms", lambda traits: traits.terms)
        codes = terms.codes(rows, budget)
        return list(terms.code_of), codes

    def _new_row(self) -> int:
        return self._vacant.pop() if self._vacant else len(self.traits)

    def _property(self, key: Hashable, value_of: Callable[[Traits], Hashable]) -> "_Property":
        known = self._properties.pop(key, None)
        if known is None or len(known.code_of) > 2 * len(self.slot):  # mostly of devices long gone
            known = _Property(self, value_of)
        if len(self._properties) >= _MAX_PROPERTIES:
            del self._properties[next(iter(self._properties))]
        self._properties[key] = known
        return known


class _Property:
    """Something of each device's traits, interned."""

    def __init__(self, table: DeviceTable, value_of: Callable[[Traits], Hashable]) -> None:
        self.code_of: dict[Any, int] = {}
        self._traits = table.traits
        self._value_of = value_of
        self._codes = Column(table.changes)
        self._by_type: Ints = np.zeros(0, np.int64)

    def codes(self, rows: Ints, budget: Budget) -> Ints:
        codes, code_of = self._codes.read(), self.code_of
        unknown = rows[codes[rows] == UNKNOWN]
        for start in range(0, len(unknown), _ROWS_PER_STEP):
            budget.spend()
            some = unknown[start : start + _ROWS_PER_STEP]
            values = (self._value_of(self._traits[row]) for row in some.tolist())
            codes[some] = [code_of.setdefault(value, len(code_of)) for value in values]
        return codes[rows].astype(np.int64)

    def blurred(self, literals: frozenset[str | int]) -> Ints:
        """New codes by old, in which all strings but the literals are one, and so are all ints."""
        if len(self._by_type) != len(self.code_of):
            by_type = [_LITERAL_TYPES.get(type(each), code) for each, code in self.code_of.items()]
            self._by_type = np.array(by_type, np.int64)
        named = [self.code_of[each] for each in literals if each in self.code_of]
        codes = self._by_type.copy()
        codes[named] = named
        return codes


def paired(keys: Ints, codes: Ints) -> Ints:
    """Keys that are equal only where both are. The codes must fit an int32."""
    if keys.max() >= 2**31:
        keys = np.unique(keys, return_inverse=True)[1]
    return keys * 2**31 + codes


def _value(field: Field, traits: Traits) -> Hashable:
    """A lone string or int stands for itself, as a literal in a selector does."""
    match values := traits.values(field):
        case [(_, Attribute(value=value))] if type(value) in _LITERAL_TYPES:
            return value
    return values
