"""Offers a gang domains, narrowest and tightest first, going by how many members each has room for.

Counts know only of requests, so they may be too high. Each placement that fails shows how many
members its nodes really take, and the next is chosen with that in mind.
"""

import heapq
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from pyscheduler.framework import GangRoom, Ints, Mask, Nodes, Placement, Pod
from pyscheduler.plugins.coscheduling.fewest import fewest_domains, totals
from pyscheduler.plugins.coscheduling.topology import Level, name_of

# After this many placements where only members that may go anywhere failed, no domain will help.
_MAX_BLAMELESS = 3


class DomainSearch:
    def __init__(
        self,
        levels: Sequence[Level],
        members: Sequence[Pod],
        needed: int,
        to_come: int,
        room: GangRoom,
        used: Mask,
    ) -> None:
        """At least `needed` of `members` are to join those on the `used` nodes.

        `to_come` more do not exist yet, and will have to follow them.
        """
        self._levels = levels
        self._members = frozenset(members)
        self._needed = needed
        self._room = room
        self._nodes = room.nodes
        self._used = used
        self._is_promised = room.promised
        # Room is measured in the large members. A launcher or a head fits in beside them.
        self._large = _large_among(members)
        self._large_needed = max(needed - len(members) + len(self._large), 1)
        self._wanted: float = len(self._large) + to_come
        if to_come and not any(map(_has_devices, members)):
            self._wanted = math.inf  # room for a small leader says nothing of room for its workers
        parts = filter(None, (self._large, self._members - self._large))
        self._bounds = [(len(part), room.copies(part)) for part in parts]
        self._slots = self._bounds[0][1].copy()
        """By node, for how many large members there is room, as far as is known."""
        self._blameless = 0

    def __iter__(self) -> Iterator[Placement]:
        for where in self._candidates():
            yield Placement(self._nodes.subset(where), self._members)
            self._learn(where)
            if self._blameless == _MAX_BLAMELESS:
                return
        if self._levels[-1].labels and not self._blameless:
            yield self._nearest_miss(self._levels[-1])

    def _candidates(self) -> Iterator[Mask | Ints]:
        yield from self._whole_domains(self._levels[0])
        for depth in range(1, len(self._levels)):
            yield from self._parts_of_domains(depth)

    def _whole_domains(self, level: Level) -> Iterator[Mask]:
        """The tightest that has room for spare and later members too, or else the roomiest."""
        codes = level.domains(self._nodes).codes
        slots = totals(codes, self._slots)
        useful = np.minimum(slots, self._wanted)
        order = np.lexsort((slots, -useful, totals(codes, self._is_promised) == 0))
        for domain in order[self._may_fit(codes)[order]]:
            yield codes == domain

    def _parts_of_domains(self, depth: int) -> Iterator[Ints]:
        """In one domain of this level, as few of the narrowest as will do. Last come whole ones."""
        codes = self._levels[depth].domains(self._nodes).codes
        narrower = [level.domains(self._nodes).codes for level in self._levels[:depth]]
        rows_of = {d: np.flatnonzero(codes == d) for d in np.flatnonzero(self._may_fit(codes))}
        best: list[tuple[tuple[int, ...], Ints]] = []

        def consider(domain: np.intp) -> None:
            rows = rows_of[domain]
            slots = self._slots[rows] * (narrower[0][rows] > 0)
            wanted = min(len(self._large), int(slots.sum()))
            if wanted >= self._large_needed:
                inside = [each[rows] for each in narrower]
                count, chosen = fewest_domains(wanted, slots, self._used[rows], inside)
                rank = -wanted, count, int(slots.sum()), int(domain)
                heapq.heappush(best, (rank, rows[chosen]))

        for domain in rows_of:
            consider(domain)
        while best:
            rank, rows = heapq.heappop(best)
            expected = self._slots[rows].sum()
            yield rows
            if self._slots[rows].sum() < expected:
                consider(np.intp(rank[-1]))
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
        parts = [np.minimum(totals(codes, copies), size) for size, copies in self._bounds]
        fitting: Ints = np.sum(parts, axis=0)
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
        small = len(self._members) - len(self._large)
        fitting = np.minimum(self._fitting(codes), totals(codes, self._slots) + small)
        is_started = self._used.any()
        present = np.flatnonzero(totals(codes, self._used if is_started else codes > 0))
        best = present[fitting[present].argmax()]
        there, name = nodes.subset(codes == best), name_of(paths[best])
        if _fill_a_node_each(self._large, nodes.subset(codes > 0)):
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


def _large_among(members: Sequence[Pod]) -> frozenset[Pod]:
    """Those with devices if any has, and otherwise those with half the largest's CPU."""
    with_devices = list(filter(_has_devices, members))
    most = max(pod.requests.get("cpu", 0) for pod in members)
    return frozenset(with_devices or (p for p in members if 2 * p.requests.get("cpu", 0) >= most))


def _has_devices(pod: Pod) -> bool:
    return bool(pod.spec.resource_claims) or any("/" in name for name in pod.requests)


def _fill_a_node_each(members: Collection[Pod], nodes: Nodes) -> bool:
    """Whether no node could take two of them, even if it were empty."""
    takes_two = np.ones(len(nodes), bool)
    for name in next(iter(members)).requests:
        takes_two &= nodes.allocatable(name) // 2 >= min(p.requests.get(name, 0) for p in members)
    return not takes_two.any()


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)
