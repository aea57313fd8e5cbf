"""Has a few of a queue's jobs try a reclaim, as shares move and victims come of age."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from pyscheduler.framework import Handle, Holding
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.jobs import Job, Shape
from pyscheduler.plugins.fair_share.reclaim import Reclaim
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue

_LONGEST_PAUSE, _TRIES_WHEN_STILL = 30.0, 8
_JOBS_LOOKED_AT, _SHAPES_LOOKED_AT, _SHAPES_TRIED = 1000, 64, 8
# For each job that got room, this many like it are tried next.
_GROWTH = 8


class Probe:
    """For one queue. It goes on at growing pauses, until the cluster stands still."""

    def __init__(self, handle: Handle, accounts: Accounts, shares: Shares) -> None:
        self.young_until = math.inf
        """When a victim that has been spared is old enough, in seconds since the epoch."""
        self._handle, self._accounts, self._shares = handle, accounts, shares
        self._woken: list[tuple[Shape, Job]] = []
        self._share: object = None
        self._cluster: object = None
        """These two are as they were at the last try."""
        self._changed_at = self._due = 0.0
        self._failures = 0

    def jobs_to_wake(self, queue: Queue) -> list[Job]:
        clock, accounts = self._handle.clock, self._accounts
        served = Counter(shape for shape, job in self._woken if _has_room(job))
        has_come_of_age = clock.now().timestamp() >= self.young_until
        if served or has_come_of_age or self._share != queue.share:
            self._failures, self._due, self._cluster = 0, 0, None
        is_still = self._cluster == (accounts.demand_version, accounts.starts)
        if clock.monotonic() < self._due or (is_still and self._failures >= _TRIES_WHEN_STILL):
            return []
        self._changed_at = self._changed_at if is_still else clock.monotonic()
        self._woken = list(self._to_try(queue, served))
        self._share, self._cluster = queue.share, (accounts.demand_version, accounts.starts)
        self._due = clock.monotonic() + min(2 ** min(self._failures, 8), _LONGEST_PAUSE)
        self._failures += bool(self._woken)
        if has_come_of_age:
            self.young_until = math.inf
        return [job for _, job in self._woken]

    @property
    def next_try(self) -> float:
        """If nothing changes, on the monotonic clock."""
        clock, accounts = self._handle.clock, self._accounts
        is_still = self._cluster == (accounts.demand_version, accounts.starts)
        is_over = is_still and (self._failures >= _TRIES_WHEN_STILL or not self._woken)
        of_age = clock.monotonic() + self.young_until - clock.now().timestamp()
        return min(math.inf if is_over else self._due, of_age)

    def _to_try(self, queue: Queue, served: Counter[Shape]) -> Iterator[tuple[Shape, Job]]:
        """The first job of a few shapes, in turn, and more of a shape for which that has worked."""
        if not (queue.share.beyond(queue.use) or queue.guaranteed.beyond(queue.use)):
            return
        by_shape = queue.line.by_shape
        in_turn = sorted(by_shape, key=lambda s: (by_shape[s][0].probed_at, by_shape[s][0].order))
        in_turn.sort(key=lambda shape: shape not in served)
        left = _SHAPES_TRIED
        for shape in in_turn[:_SHAPES_LOOKED_AT]:
            alike = by_shape[shape]
            is_news = alike[0].probed_at < self._changed_at
            alike[0].probed_at = self._handle.clock.monotonic()
            if not self._may_reclaim(queue, shape):
                continue
            if not (jobs := [job for job in alike[:_JOBS_LOOKED_AT] if not _has_room(job)]):
                continue
            # One that is asleep has failed as any of its shape would, and would do so again.
            at_least = 1 if is_news or not jobs[0].is_asleep else 0
            chosen = jobs[: max(_GROWTH * served[shape], at_least)]
            # Otherwise it may be stuck for a reason of its own, so the others take turns too.
            if not jobs[0].is_asleep or (shape.is_gang and self._failures % len(jobs)):
                chosen.append(jobs[self._failures % len(jobs)])
            yield from ((shape, job) for job in dict.fromkeys(chosen))
            left -= bool(chosen)
            if not left:
                return

    def _may_reclaim(self, queue: Queue, shape: Shape) -> bool:
        members = queue.line.by_shape[shape][0].waiting.values()
        ask = Ask.of(queue, list(islice(members, shape.pods if shape.needs else 1)))
        search = Reclaim(self._handle, self._accounts, self._shares, ask)
        return search.may_reclaim and not search.is_out_of_reach(shape)


def _has_room(job: Job) -> bool:
    return not job.waiting or job.has(Holding.NOMINATED)
