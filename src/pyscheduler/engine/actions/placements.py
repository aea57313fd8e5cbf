"""The sets of nodes that plugins offer a gang, drawn one at a time and checked against counts."""

from collections.abc import Collection, Iterator, Mapping

from pyscheduler.engine.actions.counts import Counts
from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.engine.actions.setback import Setback
from pyscheduler.framework import Gang, Ints, Placement, Pod


class Placements:
    """Iterating gives those that counts do not rule out. To plugins, this is the `GangRoom`."""

    def __init__(self, gang: Gang, wanted: PodsToPlace, counts: Counts) -> None:
        self.nodes = wanted.profile.cache.nodes
        self.needed = wanted.quorum.missing
        self.promised = self.nodes.named(wanted.promised.values())
        self.fitted: Mapping[Pod, int] | None = None
        self._gang = gang
        self._wanted = wanted
        self._counts = counts
        self._plugin = ""
        self._closest: Placement | None = None
        self._least_missing = self.needed
        self._nearest_miss: Placement | None = None
        self._failures: list[Setback] = []

    def copies(self, members: Collection[Pod]) -> Ints:
        return self._counts.copies(members)

    def __iter__(self) -> Iterator[Placement]:
        for placement in self._offered():
            self.fitted, missing = None, self._counts.missing(placement)
            if self._closest is None or missing < self._least_missing:
                self._closest, self._least_missing = placement, missing
            if placement.shortfall:
                self._nearest_miss = placement
                return
            if not missing:
                yield placement

    def note_failure(self, setback: Setback) -> None:
        self.fitted = setback.fitted
        self._failures.append(setback)

    @property
    def missing(self) -> int:
        """For how many members there is no room. Only a nearest miss shows that none is closer."""
        return self._least_missing if self._nearest_miss else self._counts.missing()

    def setback(self) -> Setback:
        """That of the placement which came closest, once all have failed."""
        counts, miss, setbacks = self._counts, self._nearest_miss, self._failures.copy()
        if miss and (counts.missing(miss) or not setbacks):
            setbacks.append(counts.setback(miss))
        elif not setbacks and (self._closest or counts.missing()):
            setbacks.append(counts.setback(None if counts.missing() else self._closest))
        elif not setbacks:
            return Setback(f"no plugin offers {self._gang.name} any nodes")
        final = (each for each in self._failures if each.fitted is None)
        best = next(final, max(setbacks, key=lambda each: each.placed))
        for other in setbacks:
            best.also_blame(other)
        if miss:
            lack = f" ({best.obstacles})" if best.obstacles and len(miss.nodes) else ""
            best.message = miss.shortfall + lack
            confined = (pod for pod in self._wanted.pods if not miss.members or pod in miss.members)
            best.blame(next(confined, self._wanted.pods[0]), [self._plugin])
            counts.blame_all_kinds(best)  # another kind may be the one that other domains lack
        best.missing = self.missing
        return best

    def _offered(self) -> Iterator[Placement]:
        """By the first plugin that has an opinion."""
        for hook in self._wanted.profile.gang_placements:
            if (offered := hook.ask(self._gang, self._wanted.pods, self)) is not None:
                self._plugin = hook.plugin
                return hook.draw(offered)
        return iter([Placement(self.nodes)])
