"""Finds the pods that a selector selects."""

from collections.abc import Collection, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from pyscheduler.cache.arrays import Ints, Mask
from pyscheduler.cache.categories import accepted_codes
from pyscheduler.cache.pod_table import PodTable
from pyscheduler.model.selectors import NAMESPACE_KEY, Requirement, Selector

# Trying this many pods one by one is as quick as asking about all of them at once.
_FEW_PODS = 64
_MAX_COLUMNS = 32


class _Column(NamedTuple):
    """One label of all pods, by slot. Code 0 is its absence."""

    codes: Ints
    code_of: dict[str | None, int]


class LabelIndex:
    def __init__(self, pods: PodTable) -> None:
        self._pods = pods
        self.slots: dict[str, dict[str, set[int]]] = {}
        """By key and value."""
        self.columns: dict[str, _Column] = {}
        """For the keys of recent selectors that had many pods to try."""

    def update(self, labels: Mapping[str, str], slot: int, change: int) -> None:
        for key, value in labels.items():
            by_value = self.slots.get(key)
            if by_value is None:
                self.slots[key] = {value: {slot}}
            elif (slots := by_value.get(value)) is None:
                by_value[value] = {slot}
            elif change > 0:
                slots.add(slot)
            elif len(slots) > 1:
                slots.remove(slot)
            elif len(by_value) > 1:
                del by_value[value]
            else:
                del self.slots[key]
        if self.columns:
            self._update_columns(labels, slot, change)

    def find(self, selector: Selector) -> Ints:
        pods = self._pods.pods
        choices: list[list[Collection[int]]] = [[pods]]
        for anchor in selector.anchors:
            by_value = self.slots.get(anchor.key, {})
            if min(len(anchor.values), len(by_value)) <= _FEW_PODS:
                choices.append(list(filter(None, map(by_value.get, anchor.values))))
        rarest = min(choices, key=lambda sets: sum(map(len, sets)))
        if sum(map(len, rarest)) <= _FEW_PODS:
            found = [slot for slot in chain(*rarest) if selector.selects(pods[slot])]
            return np.array(found, np.int64)
        mask = self._meeting(Requirement(NAMESPACE_KEY, "Exists", frozenset()))  # not free slots
        for requirement in selector.requirements:
            if requirement.key in self.slots:
                mask &= self._meeting(requirement)
            elif not requirement.accepts(None):
                mask.fill(False)
        return mask.nonzero()[0]

    def _update_columns(self, labels: Mapping[str, str], slot: int, change: int) -> None:
        for key in self.columns.keys() & labels.keys():
            codes, code_of = self.columns[key]
            if slot < len(codes):
                codes[slot] = code_of.setdefault(labels[key], len(code_of)) if change > 0 else 0

    def _meeting(self, requirement: Requirement) -> Mask:
        key = requirement.key
        column = self.columns.get(key)
        if column is None or len(column.codes) != len(self._pods.row):  # the table has grown
            column = self._column(self.slots[key])
            if key in self.columns or len(self.columns) < _MAX_COLUMNS:
                self.columns[key] = column
        return accepted_codes(requirement, column.code_of).take(column.codes)

    def _column(self, by_value: dict[str, set[int]]) -> _Column:
        codes = np.zeros(len(self._pods.row), np.int64)
        slots = np.fromiter(chain.from_iterable(by_value.values()), np.int64)
        codes[slots] = np.repeat(np.arange(len(by_value)) + 1, [*map(len, by_value.values())])
        return _Column(codes, {value: code for code, value in enumerate([None, *by_value])})
