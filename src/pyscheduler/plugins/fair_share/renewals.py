"""When a promise must be made again.

The engine finds the time and holds the room at each of the job's attempts, so to move a promise is
to wake its job. That is done once its time has passed, once its room is no longer sure to be free
then, and after a pod has ended early.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from pyscheduler.framework import NODES, PODS, Handle, Holding, Node, Pod
from pyscheduler.plugins.fair_share.accounts import Accounts
from pyscheduler.plugins.fair_share.dequeue import Overtaking
from pyscheduler.plugins.fair_share.jobs import Job
from pyscheduler.plugins.fair_share.promises import ROUNDING, Promises
from pyscheduler.plugins.fair_share.run_times import stated_end
from pyscheduler.plugins.fair_share.tree import Queue

_ON_TIME = 1.0
# An early end in another queue, on a node that is not held, seldom helps. It is looked into after
# this long, or after this part of the wait.
_LEAST_PAUSE, _PART_OF_THE_WAIT = 60.0, 0.1
# Early ends are not looked into for this many times as long as the last promises took to make.
_REST_FACTOR = 10


@dataclass
class _Try:
    """A job's last try for a promise. Times are in seconds since the epoch."""

    at: float
    start: float | None = None
    nodes: frozenset[str] = frozenset()
    due: float = math.inf
    """When to make the next."""
    is_under_way: bool = False


class Renewals:
    def __init__(
        self, handle: Handle, accounts: Accounts, overtaking: Overtaking, promises: Promises
    ) -> None:
        self._handle, self._accounts = handle, accounts
        self._overtaking, self._promises = overtaking, promises
        self._tries = WeakKeyDictionary[Queue, dict[Job, _Try]]()
        self._in_doubt: set[str] = set()
        """The nodes on which room has been taken or promised since the last review."""
        self.has_news = False
        """Whether a pod has ended early since `stale` was last asked."""
        self._began = self._rests_until = 0.0
        handle.watch(NODES, self._node_changed)
        handle.watch(PODS, self._pod_changed)

    def note_planning(self) -> None:
        """A promise is being made, until the next `note_failure`."""
        self._began = self._now()

    def note_failure(self, queue: Queue, job: Job) -> None:
        start, now = self._promises.start_of(job), self._now()
        if self._began:
            self._rests_until = max(self._rests_until, now) + _REST_FACTOR * (now - self._began)
            self._began = 0
        if start is not None:
            nodes = frozenset(each.node_name for each in job.held())
            tries = self._tries.setdefault(queue, {})
            if job in tries:
                self._note_overruns(job, tries[job])
            self._in_doubt |= nodes - tries[job].nodes if job in tries else nodes
            tries[job] = _Try(now, start, nodes, start + _ON_TIME)
            job.use_ahead = self._promises.use_at(queue, start)
        elif self._accounts.timed and job in self._overtaking.first_in_need(queue):
            self._tries.setdefault(queue, {})[job] = _Try(now)
        elif queue in self._tries:
            self._tries[queue].pop(job, None)

    def _note_overruns(self, job: Job, last: _Try) -> None:
        """Jobs that each overrun a little would otherwise let each other in without end."""
        now = self._now()
        if last.start and last.start < now:
            job.first_missed = min(job.first_missed, last.start)
            nodes = filter(None, map(self._handle.node, last.nodes))
            charges = (self._accounts.timed.get(pod.uid) for node in nodes for pod in node.pods)
            late = (each for each in charges if each and stated_end(each) < now)
            job.is_let_down |= any((each.started or 0) > job.first_missed for each in late)

    def to_try(self, queue: Queue) -> Iterator[Job]:
        """After a change in its line: who must give up a promise, and who has yet to ask."""
        if not (self._accounts.timed or queue in self._tries):
            return
        tries, first = self._tries.pop(queue, {}), list(self._overtaking.first_in_need(queue))
        for former in [each for each in tries if each not in first]:
            if tries.pop(former).start is not None and former.has(Holding.HELD):
                yield former
        job = next((each for each in first if each not in tries or tries[each].is_under_way), None)
        if job and job.has_failed and job not in tries and self._accounts.timed:
            tries[job] = _Try(self._now(), is_under_way=True)
            yield job
        if tries:
            self._tries[queue] = tries

    def stale(self) -> Iterator[Job]:
        now, in_doubt, self._in_doubt = self._now(), self._in_doubt, set()
        self.has_news = False
        for job, last in self._all_tries():
            if last.due <= now or any(self._is_short(each, last) for each in last.nodes & in_doubt):
                last.due, last.is_under_way = math.inf, True
                yield job

    @property
    def seconds_until_stale(self) -> float:
        return min((last.due for _, last in self._all_tries()), default=math.inf) - self._now()

    def room_freed(self, pod: Pod) -> None:
        """Or it has begun to terminate."""
        if not self._tries:
            return
        charge = self._accounts.charges.get(pod.uid)
        left = stated_end(charge) - self._now() if charge and charge.is_on_a_node else math.inf
        if -ROUNDING <= left <= _ON_TIME:  # as every promise has assumed
            return
        self.has_news, its_queue = True, self._accounts.queue_of(charge)
        for queue, tries in self._tries.items():
            for last in tries.values():
                wait = (last.start or last.at) - last.at
                is_near = pod.spec.node_name in last.nodes or (queue is its_queue and wait)
                pause = 0 if is_near else max(_LEAST_PAUSE, _PART_OF_THE_WAIT * wait)
                last.due = min(last.due, max(last.at + pause, self._rests_until))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not (new and new.spec.node_name and self._tries):
            return
        if not (old and old.spec.node_name):
            self._in_doubt.add(new.spec.node_name)
        elif new.terminating and not old.terminating:
            self.room_freed(new)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and self._tries and not (new and _terms(old) == _terms(new)):
            for _, last in self._all_tries():
                if old.name in last.nodes:
                    last.due = 0

    def _is_short(self, node_name: str, last: _Try) -> bool:
        node = self._handle.node(node_name)
        if node is None or last.start is None:
            return True
        spare = self._promises.spare_on(node, last.start)
        return any(spare[name] < 0 for name in node.node.allocatable)

    def _all_tries(self) -> list[tuple[Job, _Try]]:
        return [each for tries in self._tries.values() for each in tries.items()]

    def _now(self) -> float:
        return self._handle.clock.now().timestamp()


def _terms(node: Node) -> object:
    """On which it takes pods."""
    return node.allocatable, node.labels, node.spec.taints, node.spec.unschedulable
