"""Whether a workload's queue lets it start now, and on which nodes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import (
    MAX_NODE_SCORE,
    Excess,
    Finding,
    Ints,
    NodeInfo,
    Nodes,
    Pod,
    Rejections,
    Selector,
    Status,
    Workload,
)
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts
from pyscheduler.plugins.fair_share.dequeue import Overtaking
from pyscheduler.plugins.fair_share.jobs import Charge, Obstacle
from pyscheduler.plugins.fair_share.limits import excesses
from pyscheduler.plugins.fair_share.promises import Promises
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue
from pyscheduler.plugins.wording import OVER_QUOTA, selector_text

# No new node would help such a pod, so autoscalers must not take it for Unschedulable.
REFUSED = "QueueRefused"
_NOTHING = Amounts()
_OUTSIDE = Status.unresolvable("node(s) were outside the queue's pool")
_CLOSED = Status.unresolvable("node(s) were in a pool that its own queues need")


class Fences(NamedTuple):
    top: Queue
    closed: list[tuple[Queue, Selector]]
    """The smaller pools that have nothing to lend it, each with one of its trees."""
    lent: list[Selector]
    """The other smaller pools."""

    def rejections(self, nodes: Nodes) -> Rejections:
        is_open = nodes.matching(self.top.selector or Selector.EVERYTHING)
        yield ~is_open, _OUTSIDE
        for _, selector in self.closed:
            yield is_open & nodes.matching(selector), _CLOSED
            is_open = is_open & ~nodes.matching(selector)

    def scores(self, nodes: Nodes) -> Ints:
        """A guest goes to another pool last, since it may be in the way there."""
        is_lent = np.any([nodes.matching(each) for each in self.lent], axis=0)
        return np.where(is_lent, 0, MAX_NODE_SCORE)

    def findings(self, node: NodeInfo) -> Iterator[Finding]:
        own = self.top.selector
        if own and not own.matches(node.labels):
            yield Finding(f'queue "{self.top.name}" has only the nodes with {selector_text(own)}')
        for owner, selector in self.closed:
            if selector.matches(node.labels):
                yield Finding(f'the pool of queue "{owner.name}" is short of what the pod asks for')


class Admission:
    def __init__(
        self, accounts: Accounts, shares: Shares, overtaking: Overtaking, promises: Promises
    ) -> None:
        self._accounts, self._shares = accounts, shares
        self._overtaking, self._promises = overtaking, promises

    def objections_to_pod(self, pod: Pod) -> Iterator[Excess]:
        charge = self._accounts.charge_of(pod)
        return self._objections([charge], charge.size.amounts, _NOTHING) if charge else iter(())

    def objections_to_plan(self, workload: Workload) -> Iterator[Excess]:
        members = self._accounts.charges_of(workload.members or [workload.pod])
        refusal = next((each.refusal for each in members if each.refusal), "")
        if len({(each.queue_name, each.is_non_preemptible) for each in members}) > 1:
            refusal = refusal or "its members differ in their queue, or in being preemptible"
        if refusal:
            yield _refusal(refusal, REFUSED)
        elif members:
            yield from self._objections(members, *_amounts(workload, members))

    def once_allocated(self, charge: Charge) -> Iterator[Excess]:
        """For a lone pod that has just got its devices, which may be more than was foreseen."""
        return self._objections([charge], charge.size.amounts, charge.size.amounts)

    def _objections(
        self, members: list[Charge], asked: Amounts, placed: Amounts
    ) -> Iterator[Excess]:
        job, queue = members[0].job, self._accounts.queue_of(members[0])
        if queue is None:
            yield _refusal(members[0].refusal, REFUSED)
            return
        if job and job.waiting and not placed:
            job.obstacle = None
            if self._overtaking.blocker(queue, job):
                job.obstacle = Obstacle.ORDER
                yield _refusal(f'queue "{queue.name}" is Strict, and an earlier job waits')
                return
        for excess in excesses(self._accounts, queue, members, asked, placed):
            if job:
                job.obstacle = Obstacle.LIMIT
            yield excess
        if placed or not (self._accounts.timed and job and job.waiting) or job.obstacle:
            return
        if self._overtaking.has_had_its_turn(job):
            return
        if level := self._promises.limit_needed_by_earlier_job(queue, job, asked):
            job.obstacle = Obstacle.LIMIT
            promised = f'the rest of the limit of queue "{level.name}" is promised'
            yield _refusal(f"{promised} to an earlier job", OVER_QUOTA)

    def fences(self, pod: Pod) -> Fences | None:
        charge = self._accounts.charge_of(pod) if self._accounts.membership.tree.has_pools else None
        if charge is None or (queue := self._accounts.queue_of(charge)) is None:
            return None
        self._shares.refresh()
        fences = Fences(queue.top, [], [])
        for pool in self._shares.pools[: self._shares.pool_of(queue).rank]:
            owner = pool.tops[0]
            if owner.selector and pool.bottlenecks & charge.size.names:
                fences.closed.append((owner, owner.selector))
            elif owner.selector:
                fences.lent.append(owner.selector)
        if fences.closed and charge.job:
            charge.job.obstacle = charge.job.obstacle or Obstacle.CLOSED_POOL
        return fences


def _amounts(workload: Workload, members: list[Charge]) -> tuple[Amounts, Amounts]:
    """What it asks for in all, and how much of that its plan has placed."""
    asked = Amounts.sum_of(each.size.amounts for each in members)
    if workload.gang:  # which may have `minResources`, or have placed larger members
        asked.add(Amounts(workload.requests).beyond(asked))
    if not workload.placed_count:
        return asked, _NOTHING
    unplaced = Amounts(workload.requests).beyond(Amounts(workload.placed))
    return asked, asked.beyond(unplaced)


def _refusal(message: str, reason: str = "Unschedulable") -> Excess:
    """As an excess that no eviction makes up for."""
    return Excess(message, "pods", 1, (), reason)
