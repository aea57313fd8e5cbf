"""Wakes the jobs that wait only for room, one at a time and only if there is some for them.

Otherwise each pod that ends would have a whole backlog tried, and all but one job fail. Jobs of
one shape fare alike, but for their run times, so the work is for each shape and not for each job.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import msgspec

from pyscheduler.framework import Handle, Holding, Ints, Mask, NodeInfo, Nodes, Pod
from pyscheduler.plugins.coscheduling.sizes import copies_that_fit
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.amounts import Amounts
from pyscheduler.plugins.fair_share.asks import Ask
from pyscheduler.plugins.fair_share.held_room import Trespass
from pyscheduler.plugins.fair_share.jobs import Job, Obstacle, Order, Shape
from pyscheduler.plugins.fair_share.limits import excesses
from pyscheduler.plugins.fair_share.promises import Promises
from pyscheduler.plugins.fair_share.tree import Queue
from pyscheduler.plugins.fair_share.turns import TurnOrder

# What these say of a node depends only on a job's queue and shape, or on its gang.
_BY_SHAPE = frozenset(
    [
        *("NodeResourcesFit", "NodeUnschedulable", "NodeName", "NodeAffinity", "TaintToleration"),
        *("Coscheduling", "FairShare"),
    ]
)

_Failures = dict[Hashable, list[tuple[Order, float]]]
"""By shape, or by job for a gang: the places and run times with which it has failed."""


class Sleepers:
    def __init__(
        self, handle: Handle, accounts: Accounts, turns: TurnOrder, promises: Promises
    ) -> None:
        self._handle, self._accounts = handle, accounts
        self._turns, self._promises = turns, promises
        self.freed: set[str] = set()
        """The nodes with room that has yet to be offered to all."""
        self._failures: _Failures = {}
        self._has_missed_nothing = False
        """Whether no room has been freed since the last attempt."""

    def room_freed(self, node_name: str) -> None:
        self.freed.add(node_name)
        self._failures, self._has_missed_nothing = {}, False

    def note_failure(self, queue: Queue, job: Job) -> None:
        """In its cycle. `keeps` follows, perhaps only after some changes."""
        queue.line.reshape(job, None if job.obstacle is Obstacle.ORDER else self._shape_of(job))
        job.is_asleep, self._has_missed_nothing = False, True

    def keeps(self, queue: Queue, job: Job, rejected_by: frozenset[str]) -> bool:
        if job.obstacle is Obstacle.ORDER:  # `Retries` wakes it once its turn has come
            job.is_asleep = True
        elif job.shape and job.shape.needs and rejected_by and rejected_by <= _BY_SHAPE:
            job.is_asleep = not job.has(Holding.NOMINATED)
            if job.is_asleep and self.freed and self._has_missed_nothing:
                failures = self._failures.setdefault(_failure_key(queue, job), [])
                failures.append((job.order, job.runtime))
        return job.is_asleep

    def next_to_wake(self) -> Job | None:
        """In the queue whose turn it is. Ask again once it has been tried."""
        if not self.freed:
            return None
        offer = _Offer(self._handle, self._accounts, self._promises, self.freed, self._failures)
        is_wanted = any(top.waiting for top in self._accounts.tree.tops)
        name = self._turns.next_of(offer) if is_wanted else None
        if taker := offer.taker_in(name) if name else None:
            taker.is_asleep = False
        else:
            self.freed, self._failures = set(), {}
        return taker

    def _shape_of(self, job: Job) -> Shape:
        first, handle = job.first, self._handle
        spec, gang = first.pod.spec, handle.gang_of(first.pod)
        count = gang.min_members - len(handle.placed_members(gang)) if gang else 1
        is_one_entry = not gang or (count > 0 and (gang.min_members > 1 or gang.has_topology))
        needs: dict[str, int] = {}
        if is_one_entry and all(each.size is first.size for each in job.waiting.values()):
            for plugin in handle.plugins_at("filter"):
                needs |= plugin.counted_requests(first.pod) or {}
        supplied = handle.supplied_resources
        return Shape(
            first.size,
            tuple((name, a) for name, a in needs.items() if a > 0 and name not in supplied),
            count,
            gang is not None,
            None if spec.preemption_policy == "Never" else -job.order[0],
            msgspec.json.encode(
                (spec.node_selector, spec.affinity, spec.tolerations, first.is_non_preemptible)
            ),
        )


@dataclass
class _Offer:
    """The freed room as it stands. It contains the names of the queues with a job to take it."""

    handle: Handle
    accounts: Accounts
    promises: Promises
    freed: set[str]
    failures: _Failures
    _takers: dict[str, Job | None] = field(default_factory=dict)
    _copies: dict[Hashable, Ints] = field(default_factory=dict)
    _emptied: dict[int | None, Nodes] = field(default_factory=dict)
    _is_freed: Mask | None = None

    def __contains__(self, name: object) -> bool:
        return self.taker_in(str(name)) is not None

    def taker_in(self, queue_name: str) -> Job | None:
        if queue_name not in self._takers:
            self._takers[queue_name] = self._first_taker(self.accounts.tree.queues[queue_name])
        return self._takers[queue_name]

    def _first_taker(self, queue: Queue) -> Job | None:
        taker: Job | None = None
        for shape, jobs in sorted(queue.line.by_shape.items(), key=lambda each: each[1][0].order):
            if taker and taker.order < jobs[0].order:
                break
            job = self._first_with_room(queue, shape, jobs) if shape.needs else None
            if job and not (taker and taker.order < job.order):
                taker = job
        return taker

    def _first_with_room(self, queue: Queue, shape: Shape, jobs: list[Job]) -> Job | None:
        if (has_room := self._test_for(queue, shape, jobs[0])) is None:
            return None
        too_long = None  # if one has no room, then no later one has that runs for as long
        for job in jobs:
            if not job.is_asleep or (too_long is not None and job.runtime >= too_long):
                continue
            failures = self.failures.get(_failure_key(queue, job), ())
            if any(job.order >= order and job.runtime >= time for order, time in failures):
                too_long = too_long if shape.is_gang else job.runtime
            elif has_room(job):
                return job
            else:
                too_long = job.runtime
        return None

    def _test_for(self, queue: Queue, shape: Shape, sample: Job) -> Callable[[Job], bool] | None:
        """None if no job of that shape has a chance."""
        nodes = self.handle.nodes
        emptied = self._without_victims(shape.priority)
        has_limit = sample.first.is_non_preemptible or any(each.spec.limit for each in queue.path)
        if self._is_freed is None:
            self._is_freed = nodes.named(self.freed)
        # What makes room under a limit may have ended on any node.
        most = self._copies_on(emptied, shape)
        news = most if has_limit else most * self._is_freed
        if not news.any() or most.sum() < shape.pods:
            return None
        if emptied is not nodes:
            return lambda _: True
        asked = shape.size.amounts.scaled(shape.pods)
        if has_limit and any(excesses(self.accounts, queue, [sample.first], asked, Amounts())):
            return None
        copies = most if shape.is_gang else news
        return lambda job: self._has_room_beside_holds(queue, shape, job, copies)

    def _has_room_beside_holds(self, queue: Queue, shape: Shape, job: Job, copies: Ints) -> bool:
        handle, pod, missing = self.handle, job.first.pod, shape.pods
        trespass = None
        for row in copies.nonzero()[0].tolist():
            node, kept = handle.nodes[row], []
            for holder in handle.nominated_pods(node.name):
                if holder.uid in job.waiting:
                    continue
                if trespass is None:
                    ask = Ask.of(queue, [*job.waiting.values()][: shape.pods])
                    trespass = Trespass(handle, self.accounts, self.promises, ask)
                is_nominated = handle.holding(holder.uid) is Holding.NOMINATED
                by_priority = holder.priority >= -job.order[0]
                if trespass.is_kept_from(
                    pod, holder, is_nominated=is_nominated, by_priority=by_priority
                ):
                    kept.append(holder)
            missing -= _copies_beside(node, kept, shape) if kept else int(copies[row])
            if missing <= 0:
                return True
        return False

    def _without_victims(self, priority: int | None) -> Nodes:
        if priority not in self._emptied:
            nodes = self.handle.nodes
            lower = None if priority is None else nodes.pods(below_priority=priority)
            self._emptied[priority] = nodes.without_pods(lower) if lower else nodes
        return self._emptied[priority]

    def _copies_on(self, nodes: Nodes, shape: Shape) -> Ints:
        key = id(nodes), shape.needs
        if key not in self._copies:
            self._copies[key] = copies_that_fit(shape.needs, nodes)
        return self._copies[key]


def _copies_beside(node: NodeInfo, kept: list[Pod], shape: Shape) -> int:
    def free(name: str) -> int:
        taken = len(kept) if name == "pods" else sum(pod.requests.get(name, 0) for pod in kept)
        return node.allocatable(name) - node.requested(name) - taken

    return max(min(free(name) // amount for name, amount in shape.needs), 0)


def _failure_key(queue: Queue, job: Job) -> Hashable:
    """Gangs of one shape may differ in their topology."""
    return job if job.shape is None or job.shape.is_gang else (queue, job.shape)
