"""The active tier as several queues, among which a plugin chooses at each pop.

Freed room must go to the queue whose turn it is, not to the one whose backoff happens to be over.
So entries that may cut their backoff short take part too, until a few of their queue's retries
have failed. That queue then goes behind the others, until room is freed again.

As in `ActivePods`, after a long run of retries that fail, each further one earns the entries that
have never been tried a few turns.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from pyscheduler.framework import Pod, Turns
from pyscheduler.queue.active import PATIENCE, TURNS_PER_FAILURE
from pyscheduler.queue.heap import PodHeap
from pyscheduler.queue.queued_pod import QueuedPod

_NO_QUEUE = ""
_FAILURES_PER_OFFER = 8

_Heaps = dict[str, PodHeap]
"""By the name of a queue. None is empty."""


class TurnPolicy(NamedTuple):
    queue_name_of: Callable[[Pod], str]
    next_turn: Callable[[Turns], str | None]
    order_in_queue: Callable[[Pod], tuple[float, ...]] = lambda _: ()


class _Head(NamedTuple):
    place: tuple[Any, ...]
    """In its queue."""
    queued: QueuedPod

    def usual_place(self) -> tuple[Any, ...]:
        (_, sort_key), sequence = self.place
        return sort_key, sequence


@dataclass(eq=False)
class _Heads(Mapping[str, Pod]):
    """The first entry of each queue, looked up only for the queues that the plugin asks about."""

    tiers: tuple[_Heaps, ...]
    passing_over: Container[str]
    left_out: Set[str] = frozenset()
    _last: tuple[str | None, _Head | None] = (None, None)
    """The queue that the plugin chooses is mostly the last that it has asked about."""

    def of(self, name: str) -> _Head | None:
        if name == self._last[0]:
            return self._last[1]
        best = None
        for heaps in () if name in self.left_out else self.tiers:
            if name in heaps and (queued := heaps[name].peek(self.passing_over)):
                place = heaps[name].place_of(queued)
                if best is None or place < best.place:
                    best = _Head(place, queued)
        self._last = name, best
        return best

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name != _NO_QUEUE and self.of(name) is not None

    def __getitem__(self, name: str) -> Pod:
        if name != _NO_QUEUE and (head := self.of(name)):
            return head.queued.pod
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        seen = set(self.left_out)
        for name in chain(*self.tiers):
            if name not in seen and name in self:
                seen.add(name)
                yield name

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def has_a_queue(self) -> bool:
        """Whether any named queue has an entry."""
        if self.passing_over or self.left_out:
            return next(iter(self), None) is not None
        return any(len(heaps) > (_NO_QUEUE in heaps) for heaps in self.tiers)


class ActiveQueues:
    """It stands in for `ActivePods`."""

    def __init__(self, policy: TurnPolicy) -> None:
        self._policy = policy
        self._put_first: _Heaps = {}
        self._untried: _Heaps = {}
        self._retries: _Heaps = {}
        self._backing_off: _Heaps = {}
        self._active: dict[QueuedPod, tuple[_Heaps, str]] = {}
        self._early: dict[QueuedPod, str] = {}
        self._failures = Counter[str]()
        """By queue, since room was last freed."""
        self._spent: set[str] = set()
        self._run_of_failures = 0
        self._turns_of_untried = 0

    def __len__(self) -> int:
        return len(self._active)

    def __iter__(self) -> Iterator[QueuedPod]:
        return iter(self._active)

    def push(self, queued: QueuedPod, key: tuple[Any, ...]) -> None:
        if queued.goes_first:
            heaps, name = self._put_first, _NO_QUEUE
        else:
            heaps = self._retries if queued.rejections else self._untried
            name = self._policy.queue_name_of(queued.pod)
        self._active[queued] = heaps, name
        self._push(heaps, name, queued, key)

    def discard(self, queued: QueuedPod) -> None:
        _discard(*self._active.pop(queued), queued)

    def offer_early(self, queued: QueuedPod, key: tuple[Any, ...]) -> None:
        """It is in the backoff tier, and may be chosen all the same."""
        if name := self._policy.queue_name_of(queued.pod):
            self._early[queued] = name
            self._push(self._backing_off, name, queued, key)

    def withdraw_early(self, queued: QueuedPod) -> None:
        if name := self._early.pop(queued, None):
            _discard(self._backing_off, name, queued)

    def refile(self) -> None:
        """Pods may have been listed before the objects that say which queue they are in."""
        for queued, (heaps, name) in list(self._active.items()):
            order, key = heaps[name].key_of(queued)
            is_moved = name != self._policy.queue_name_of(queued.pod)
            if is_moved or (name and order != self._policy.order_in_queue(queued.pod)):
                self.discard(queued)
                self.push(queued, key)

    def choose(self, passing_over: Container[str]) -> QueuedPod | None:
        if self._put_first:
            return self._put_first[_NO_QUEUE].peek()
        if self._turns_of_untried and (queued := self._next((self._untried,), passing_over)):
            self._turns_of_untried -= 1
            return queued
        active = self._untried, self._retries
        queued = self._next((*active, self._backing_off), passing_over, self._spent)
        if queued is None and self._spent:
            queued = self._next(active, passing_over)
        if queued is None:
            self._run_of_failures = self._turns_of_untried = 0
        return queued

    def count_failed_retry(self, queued: QueuedPod) -> None:
        name = self._policy.queue_name_of(queued.pod)
        self._failures[name] += 1
        if self._failures[name] >= _FAILURES_PER_OFFER:
            self._spent.add(name)
        self._run_of_failures += 1
        if self._run_of_failures >= PATIENCE:
            self._turns_of_untried = TURNS_PER_FAILURE

    def cancel_turns(self) -> None:
        self._turns_of_untried = 0
        self._failures.clear()
        self._spent.clear()

    def _next(
        self,
        tiers: tuple[_Heaps, ...],
        passing_over: Container[str],
        left_out: Set[str] = frozenset(),
    ) -> QueuedPod | None:
        """The usual order decides between the plugin's choice and the pods with no queue."""
        heads = _Heads(tiers, passing_over, left_out)
        name = self._policy.next_turn(heads) if heads.has_a_queue else None
        chosen, outsider = heads.of(name) if name else None, heads.of(_NO_QUEUE)
        if chosen and not outsider:
            return chosen.queued
        rivals = filter(None, [outsider, *([chosen] if chosen else map(heads.of, heads))])
        best = min(rivals, key=_Head.usual_place, default=None)
        return best.queued if best else None

    def _push(self, heaps: _Heaps, name: str, queued: QueuedPod, key: tuple[Any, ...]) -> None:
        if name not in heaps:
            heaps[name] = PodHeap()
        heaps[name].push(queued, (self._policy.order_in_queue(queued.pod) if name else (), key))


def _discard(heaps: _Heaps, name: str, queued: QueuedPod) -> None:
    heaps[name].discard(queued)
    if not heaps[name]:
        del heaps[name]
