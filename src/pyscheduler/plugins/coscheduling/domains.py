"""Offers a gang domains, narrowest and tightest first, going by how many members each has room for.

Counts know only of requests, so they may be too high. Each placement that fails shows how many
members its nodes really take, and the next is chosen with that in mind.
"""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from pyscheduler.framework import GangRoom, Ints, Mask, Placement, Pod
from pyscheduler.plugins.coscheduling.fewest import fewest_domains, totals
from pyscheduler.plugins.coscheduling.record import GangRecord
from pyscheduler.plugins.coscheduling.sizes import (
    Demand,
    by_requests,
    demand_of_later,
    fill_a_node_each,
    large_among,
    repel_each_other,
)
from pyscheduler.plugins.coscheduling.topology import Level, name_of

# After this many placements where only members that may go anywhere failed, no domain will help.
_MAX_BLAMELESS = 3


class DomainSearch:
    def __init__(
        self,
        levels: Sequence[Level],
        record: GangRecord,
        members: Sequence[Pod],
        others: int,
        room: GangRoom,
        used: Mask,
    ) -> None:
        """`members` are to join those on the `used` nodes. `others` are pending, and do not ask."""
        self._levels = levels
        self._room = room
        self._nodes = room.nodes
        self._used = used
        self._is_promised = room.promised
        # Room is measured in the large members. A launcher or a head fits in beside them.
        self._large = large_among(members)
        self._large_copies = copies = room.copies(self._large)
        self._slots = np.minimum(copies, 1) if repel_each_other(self._large) else copies.copy()
        """By node, for how many large members there is room, as far as is known."""
        self._bounds = [(kind, room.copies(kind)) for kind in by_requests(members)]
        if not levels[-1].labels:
            self._bounds = list(filter(self._could_keep_company, self._bounds))
        self._members = frozenset(pod for kind, _ in self._bounds for pod in kind)
        self._small = len(self._members) - len(self._large)
        needed = room.needed - others - len(members) + len(self._members)
        self._needed, self._are_all_spare = max(needed, 1), needed < 1
        self._large_needed = max(needed - self._small, 1)
        to_come = max(record.full_size - others - len(members), 0)
        own = Demand(self._slots, len(self._large) + to_come)
        self._demand = demand_of_later(record.later, members, self._nodes) or own
        self._blameless = 0

    def __iter__(self) -> Iterator[Placement]:
        for where in self._candidates():
            yield Placement(self._nodes.subset(where), self._members)
            self._learn(where)
            if self._blameless == _MAX_BLAMELESS:
                return
        if self._levels[-1].labels and not self._blameless:
            if self._are_all_spare:  # the others need not wait for their domain
                yield Placement(self._nodes.subset(self._nodes.named([])), self._members)
            yield self._nearest_miss(self._levels[-1])

    def _could_keep_company(self, bound: tuple[list[Pod], Ints]) -> bool:
        """A head that must run elsewhere is no reason to give up the workers' preference."""
        (kind, copies), codes = bound, self._levels[0].domains(self._nodes).codes
        has_both = (totals(codes, copies) > 0) & (totals(codes, self._slots) > 0)
        return not self._large.isdisjoint(kind) or bool(has_both.any())

    def _candidates(self) -> Iterator[Mask | Ints]:
        yield from self._whole_domains(self._levels[0])
        for depth in range(1, len(self._levels)):
            yield from self._parts_of_domains(depth)

    def _whole_domains(self, level: Level) -> Iterator[Mask]:
        codes = level.domains(self._nodes).codes
        order = np.lexsort((*self._demand.ranking(codes), totals(codes, self._is_promised) == 0))
        for domain in order[self._may_fit(codes)[order]]:
            yield codes == domain

    def _parts_of_domains(self, depth: int) -> Iterator[Ints]:
        """In one domain of this level, as few of the narrowest as will do. Last come whole ones."""
        codes = self._levels[depth].domains(self._nodes).codes
        narrower = [level.domains(self._nodes).codes for level in self._levels[:depth]]
        rows_of = {d: np.flatnonzero(codes == d) for d in np.flatnonzero(self._may_fit(codes))}
        best: list[tuple[tuple[int, ...], Ints, int]] = []

        def consider(domain: np.intp, at_least: int = 0, step: int = 1) -> None:
            rows = rows_of[domain]
            slots = self._slots[rows] * (narrower[0][rows] > 0)
            room = int(slots.sum())
            wanted = min(len(self._large), room)
            if wanted >= self._large_needed and room >= at_least:
                inside = [each[rows] for each in narrower]
                count, chosen = fewest_domains(
                    max(wanted, at_least), slots, self._used[rows], inside
                )
                heapq.heappush(best, ((-wanted, count, room, int(domain)), rows[chosen], step))

        for domain in rows_of:
            consider(domain)
        while best:
            rank, rows, step = heapq.heappop(best)
            domain, expected = np.intp(rank[-1]), int(self._slots[rows].sum())
            yield rows
            if self._slots[rows].sum() < expected:
                consider(domain)
            elif self._small:  # they need room too
                consider(domain, expected + step, 2 * step)
        if self._levels[depth].labels:
            yield from sorted(rows_of.values(), key=lambda rows: -self._slots[rows].sum())

    def _may_fit(self, codes: Ints) -> Mask:
        """By domain. Once members are placed, only the one that has them all."""
        fits: Mask = self._fitting(codes) >= self._needed
        if self._used.any():
            fits &= totals(codes, self._used) == self._used.sum()
        return fits

    def _fitting(self, codes: Ints) -> Ints:
        """By domain, at most how many of the members it takes."""
        parts = [np.minimum(totals(codes, copies), len(kind)) for kind, copies in self._bounds]
        by_the_large = totals(codes, self._large_copies) + self._small
        fitting: Ints = np.minimum(np.sum(parts, axis=0), by_the_large)
        return fitting

    def _learn(self, where: Mask | Ints) -> None:
        fitted = self._room.fitted
        if fitted is None:
            return
        if self._members.issubset(fitted):
            self._blameless += 1
        elif not self._large.issubset(fitted):
            rows = np.array([fitted[pod] for pod in self._large & fitted.keys()], np.int64)
            self._slots[where] = np.bincount(rows, minlength=len(self._nodes))[where]

    def _nearest_miss(self, level: Level) -> Placement:
        nodes, (codes, paths) = self._nodes, level.domains(self._nodes)
        if not codes.any():
            labels = " and ".join(level.absent_labels(nodes) or level.labels)
            text = f"needs one {level.noun}, but no node has the label {labels}"
            return Placement(nodes.subset(codes > 0), self._members, text)
        fitting = np.minimum(self._fitting(codes), totals(codes, self._slots) + self._small)
        is_started = self._used.any()
        present = np.flatnonzero(totals(codes, self._used if is_started else codes > 0))
        best = present[fitting[present].argmax()]
        there, name = nodes.subset(codes == best), name_of(paths[best])
        if level.noun != "node" and fill_a_node_each(self._large, nodes.subset(codes > 0)):
            needed, found = self._large_needed, int(totals(codes, self._slots)[best])
            need, has = _counted(needed, "node"), f"{found} free"
        else:
            needed, found = self._needed, int(fitting[best])
            need, has = f"room for {_counted(needed, 'member')}", f"room for {found}"
        if found >= needed:  # something other than their number stands in the way
            text = f"does not fit in {level.noun} {name}" + ("" if is_started else " or any other")
        elif is_started:
            text = f"needs {need} beside its other members, but {level.noun} {name} has {has}"
        else:
            text = f"needs {need} in one {level.noun}; the best, {name}, has {has}"
        return Placement(there, self._members, text)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)
