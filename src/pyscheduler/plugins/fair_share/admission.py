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
from pyscheduler.plugins.fair_share.shares import Shares
from pyscheduler.plugins.fair_share.tree import Queue
from pyscheduler.plugins.wording import selector_text

# No new node would help such a pod, so autoscalers must not take it for Unschedulable.
REFUSED = "QueueRefused"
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
    def __init__(self, accounts: Accounts, shares: Shares, overtaking: Overtaking) -> None:
        self._accounts, self._shares, self._overtaking = accounts, shares, overtaking

    def objections(self, workload: Workload) -> Iterator[Excess]:
        accounts = self._accounts
        members = accounts.charges_of(workload.members or [workload.pod])
        if not members:
            return
        first, job, queue = members[0], members[0].job, accounts.queue_of(members[0])
        if queue is None or any(each.refusal for each in members):
            yield _refusal(next(each.refusal for each in members if each.refusal), REFUSED)
            return
        if len({(each.queue_name, each.is_non_preemptible) for each in members}) > 1:
            yield _refusal("its members differ in their queue, or in being preemptible", REFUSED)
            return
        if job and job.waiting and not workload.placed_count:
            job.obstacle = None
            if self._overtaking.blocker(queue, job):
                job.obstacle = Obstacle.ORDER
                yield _refusal(f'queue "{queue.name}" is Strict, and an earlier job waits')
                return
        if first.is_non_preemptible or queue.is_limited:
            for excess in excesses(accounts, queue, members, *self._amounts(workload, members)):
                if job:
                    job.obstacle = Obstacle.LIMIT
                yield excess

    def once_allocated(self, charge: Charge) -> Iterator[Excess]:
        """For a lone pod that has just got its devices, which may be more than was foreseen."""
        queue, amounts = self._accounts.queue_of(charge), charge.size.amounts
        for excess in excesses(self._accounts, queue, [charge], amounts, amounts) if queue else ():
            if charge.job:
                charge.job.obstacle = Obstacle.LIMIT
            yield excess

    def fences(self, pod: Pod) -> Fences | None:
        charge = self._accounts.charge_of(pod)
        queue = self._accounts.queue_of(charge)
        if not (charge and queue and self._accounts.tree.has_pools):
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

    def _amounts(self, workload: Workload, members: list[Charge]) -> tuple[Amounts, Amounts]:
        """What it asks for in all, and how much of that its plan has placed."""
        asked = Amounts.sum_of(each.size.amounts for each in members)
        if workload.gang:  # which may have `minResources`, or have placed larger members
            asked.add(Amounts(workload.requests).beyond(asked))
        if not workload.placed_count:
            return asked, Amounts()
        unplaced = Amounts(workload.requests).beyond(Amounts(workload.placed))
        return asked, asked.beyond(unplaced)


def _refusal(message: str, reason: str = "Unschedulable") -> Excess:
    """As an excess that no eviction makes up for."""
    return Excess(message, "pods", 1, (), reason)
