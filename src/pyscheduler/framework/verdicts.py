"""The filters' answers for a list of nodes. Only the mask is built before someone asks why."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pyscheduler.cache.arrays import Ints, Mask
from pyscheduler.cache.view import Nodes
from pyscheduler.framework.status import Code, Status

Rejections = Iterable[tuple[Mask, Status]]
"""What `filter_nodes` returns or yields: masks of the nodes to reject, each with the reason."""


class Rejection(NamedTuple):
    plugin: str
    where: Mask | Ints
    """A mask over the nodes, or their positions."""
    status: Status


class Verdicts:
    """Which nodes passed. A rejected node is blamed on the first plugin that rejected it."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.passed: Mask = np.empty(len(nodes), bool)
        self.passed.fill(True)  # quicker than np.ones
        self.pre_filter_status: Status | None = None
        """Set if a PreFilter rejected the pod for all nodes."""
        self.rounds: list[list[Rejection]] = []
        """All rejections as they were made, a list per plugin and pass. They may overlap."""

    def reject(self, rejections: list[Rejection]) -> None:
        """Record one plugin's rejections. A node that is in several gets all their reasons."""
        self.rounds.append(rejections)
        for rejection in rejections:
            if rejection.where.dtype == bool:
                self.passed &= np.logical_not(rejection.where)  # much faster than indexing
            else:
                self.passed[rejection.where] = False

    def reject_nodes(self, plugin: str, mask: Mask, status: Status) -> None:
        self.reject([Rejection(plugin, mask, status)])

    @cached_property
    def blamed(self) -> list[Rejection]:
        """The rejections that came first for their nodes, with positions for `where`."""
        blamed = []
        unexplained = np.ones(len(self.nodes), bool)
        for rejections in self.rounds:
            first = [_among(each.where, unexplained) for each in rejections]
            for rejection, where in zip(rejections, first, strict=True):
                if len(where):
                    unexplained[where] = False
                    blamed.append(Rejection(rejection.plugin, where, rejection.status))
        return blamed

    @cached_property
    def resolvable(self) -> Mask:
        """The nodes whose status is plain Unschedulable, where evicting pods might help."""
        mask = np.zeros(len(self.nodes), bool)
        for rejection in sorted(self.blamed, key=lambda r: r.status.code is not Code.UNSCHEDULABLE):
            mask[rejection.where] = rejection.status.code is Code.UNSCHEDULABLE
        return mask

    def status_at(self, position: int) -> Status:
        statuses = [each.status for each in self.blamed if position in each.where]
        if not statuses:
            return Status.success()
        worst = max(statuses, key=lambda status: status.code is not Code.UNSCHEDULABLE)
        return Status(worst.code, tuple(reason for each in statuses for reason in each.reasons))

    def errors(self) -> Iterator[Rejection]:
        """Where a filter failed rather than rejected."""
        if any(each.status.code is Code.ERROR for round_ in self.rounds for each in round_):
            yield from (each for each in self.blamed if each.status.code is Code.ERROR)

    def reasons(self) -> Counter[str]:
        """How many nodes were rejected for each reason."""
        counts = Counter[str]()
        for rejection in self.blamed:
            for reason in rejection.status.reasons:
                counts[reason] += len(rejection.where)
        return counts

    def message(self) -> str:
        """In kube-scheduler's words: `0/3 nodes are available: 3 Insufficient cpu.`"""
        if self.pre_filter_status is not None and self.pre_filter_status.reasons:
            return f"0/{len(self.nodes)} nodes are available: {self.pre_filter_status.message}."
        return no_nodes_message(len(self.nodes), self.reasons())


def no_nodes_message(node_count: int, reasons: Mapping[str, int]) -> str:
    items = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items() if count))
    return f"0/{node_count} nodes are available:" + (f" {items}." if items else "")


def _among(where: Mask | Ints, wanted: Mask) -> Ints:
    if where.dtype == bool:
        return (where & wanted).nonzero()[0]
    return where[wanted[where]].astype(np.int64)
