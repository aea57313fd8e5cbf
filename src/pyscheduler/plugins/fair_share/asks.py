"""A workload as its queue sees it: what it asks for, and what that would do to its standing."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from pyscheduler.framework import Holding
from pyscheduler.plugins.fair_share.amounts import Amounts, covered, devices_or_all, is_device
from pyscheduler.plugins.fair_share.jobs import Charge, Job
from pyscheduler.plugins.fair_share.tree import Queue


class Standing(IntEnum):
    AT_OR_ABOVE_SHARE = 0
    WOULD_PASS_SHARE = 1
    WITHIN_SHARE = 2
    WITHIN_GUARANTEE = 3


@dataclass(eq=False)
class Ask:
    queue: Queue
    job: Job | None
    amounts: Amounts
    use: dict[Queue, Amounts]
    """Along its path, without the workload itself."""
    runtime: float
    """The longest of its members'."""

    @classmethod
    def of(cls, queue: Queue, members: Sequence[Charge]) -> "Ask":
        counted = (Holding.PLACED, Holding.NOMINATED)
        own = Amounts.sum_of(each.size.amounts for each in members if each.holding in counted)
        use = {each: each.use.beyond(own) for each in queue.path}
        amounts = Amounts.sum_of(each.size.amounts for each in members)
        return cls(queue, members[0].job, amounts, use, max(each.runtime for each in members))

    @property
    def plain_names(self) -> list[str]:
        return [name for name in self.amounts if not is_device(name)]

    def contested(self, level: Queue, among: Collection[str] | None = None) -> list[str]:
        """By which it is compared with that queue's siblings, or with a pod that has `among`."""
        asked = level.bottlenecks.intersection(self.amounts) or self.amounts.keys() - {"pods"}
        return devices_or_all([name for name in asked if among is None or name in among])

    def standing(self, queue: Queue, names: Iterable[str]) -> Standing:
        use, asked, guaranteed = self.use[queue], self.amounts, queue.guaranteed
        named = covered(guaranteed, asked)
        if named and all(use[name] + asked[name] <= guaranteed[name] for name in named):
            return Standing.WITHIN_GUARANTEE
        standing = Standing.WITHIN_SHARE
        for name in names:
            if use[name] >= queue.share[name]:
                return Standing.AT_OR_ABOVE_SHARE
            if use[name] + asked[name] > queue.share[name]:
                standing = Standing.WOULD_PASS_SHARE
        return standing

    def standing_among(self, level: Queue, names: Sequence[str]) -> Standing:
        """That of its branch, unless a queue on the way there has its share already."""
        path = self.queue.path
        standings = [self.standing(each, names) for each in path[: path.index(level) + 1]]
        return standings[-1] if all(standings) else Standing.AT_OR_ABOVE_SHARE

    def is_guaranteed_below(self, level: Queue) -> bool:
        """A team's guarantee is part of its department's, whatever its siblings have borrowed."""
        path = self.queue.path
        return any(
            self.standing_among(each, self.contested(each)) is Standing.WITHIN_GUARANTEE
            for each in path[: path.index(level) + 1]
        )

    def if_its_queue_used(self, at_most: Amounts) -> "Ask":
        less = self.use[self.queue].beyond(at_most)
        return replace(self, use={queue: use.beyond(less) for queue, use in self.use.items()})

    def standing_against(self, other: Queue) -> Standing:
        level = (branch(self.queue, other) or [self.queue])[-1]
        return self.standing_among(level, self.contested(level))


def branch(queue: Queue, other: Queue | None) -> list[Queue]:
    """The part of its path that is below their common ancestor."""
    return [each for each in queue.path if other is None or each not in other.path]
