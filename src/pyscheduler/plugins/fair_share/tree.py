"""The tree of queues. A queue that is set up wrongly says so, and troubles no other."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pyscheduler.framework import Selector
from pyscheduler.plugins.fair_share.amounts import Amounts, Size
from pyscheduler.plugins.fair_share.jobs import Charge, Line
from pyscheduler.plugins.fair_share.objects import (
    ALL_NAMESPACES,
    DEFAULT_QUEUE,
    AnyQueue,
    Dequeue,
    KaiQueue,
    Spec,
    VolcanoQueue,
)
from pyscheduler.plugins.fair_share.wording import figure

_KAI_DEFAULT_QUEUE = "default-queue"
_MAX_DEPTH = 32


@dataclass(eq=False)
class Queue:
    name: str
    spec: Spec
    source: AnyQueue | None = None
    parent: "Queue | None" = None
    children: list["Queue"] = field(default_factory=list)
    guaranteed: Amounts = field(default_factory=Amounts)
    """What is in force, which may be more or less than its spec says."""
    defect: str = ""
    """Why it takes no new pods."""
    warning: str = ""

    # `Accounts` keeps these. The sums include the queues below.
    use: Amounts = field(default_factory=Amounts)
    """Of the pods that are placed and staying, or nominated."""
    nominated: Amounts = field(default_factory=Amounts)
    leaving: Amounts = field(default_factory=Amounts)
    waiting: Amounts = field(default_factory=Amounts)
    non_preemptible: Amounts = field(default_factory=Amounts)
    """The part of its own pods' `use` that is not preemptible."""
    demand: Counter[Size] = field(default_factory=Counter)
    """Its own pods that run or wait."""
    running: dict[str, Charge] = field(default_factory=dict)
    line: Line = field(default_factory=Line)

    # `Shares` keeps these.
    share: Amounts = field(default_factory=Amounts)
    known_demand: Amounts = field(default_factory=Amounts)
    """What its own pods asked for when the share was worked out."""
    bottlenecks: frozenset[str] = frozenset()
    """The resources of which it and its siblings want more than there is."""

    rank: float = math.inf
    """`TurnOrder` keeps this. The least goes first, and it is negative below the guarantee."""

    @cached_property
    def path(self) -> tuple["Queue", ...]:
        """From itself to the top."""
        return self, *(self.parent.path if self.parent else ())

    @property
    def top(self) -> "Queue":
        return self.path[-1]

    @cached_property
    def selector(self) -> Selector | None:
        labels = self.top.spec.node_selector
        return Selector.from_labels(labels) if labels else None

    @cached_property
    def min_runtime(self) -> float:
        stated = (each.spec.min_runtime for each in self.path)
        return next((seconds for seconds in stated if seconds is not None), 0)

    def staying(self, name: str) -> float:
        return self.use[name] - self.nominated[name]

    def held(self) -> Amounts:
        """What its pods take on nodes."""
        held = Amounts.sum_of((self.use, self.leaving))
        held.add(self.nominated, -1)
        return held

    def lists(self, namespace: str) -> bool:
        return namespace in self.spec.namespaces or ALL_NAMESPACES in self.spec.namespaces

    def subtree(self) -> Iterator["Queue"]:
        yield self
        for child in self.children:
            yield from child.subtree()


class Tree:
    def __init__(self, objects: Iterable[AnyQueue]) -> None:
        self.queues: dict[str, Queue] = {}
        for each in objects:
            is_root = isinstance(each, VolcanoQueue) and each.is_root
            if not is_root and each.name not in self.queues:
                self.queues[each.name] = Queue(each.name, each.read(), each)
        self.default = self._find_default()
        self.tops: list[Queue] = []
        for queue in sorted(self.queues.values(), key=_age):
            self._attach(queue)
        for top in self.tops:
            _sum_guarantees(top)
            _cut_guarantees(top)
        self.has_pools = any(top.selector for top in self.tops)
        self.has_strict = any(each.spec.dequeue is Dequeue.STRICT for each in self)

    def __iter__(self) -> Iterator[Queue]:
        """Parents come before their children."""
        return (queue for top in self.tops for queue in top.subtree())

    def refusal(self, name: str, namespace: str) -> str:
        """Why a new pod may not use that queue."""
        queue = self.queues.get(name)
        if queue is None:
            return f'queue "{name}" does not exist'
        if queue.defect:
            return f'queue "{name}" takes no pods, since {queue.defect}'
        if queue.children:
            return f'queue "{name}" takes no pods, since it has queues under it: name one of those'
        if not queue.lists(namespace):
            return f'queue "{name}" does not list the namespace "{namespace}"'
        return ""

    def _find_default(self) -> Queue:
        of_kai = self.queues.get(_KAI_DEFAULT_QUEUE)
        if DEFAULT_QUEUE not in self.queues and of_kai and isinstance(of_kai.source, KaiQueue):
            return of_kai
        return self.queues.setdefault(DEFAULT_QUEUE, Queue(DEFAULT_QUEUE, Spec()))

    def _attach(self, queue: Queue) -> None:
        """One with no way to the top stands alone, so that its running pods still count."""
        line = [queue]
        while (name := line[-1].spec.parent) and not queue.defect:
            parent = self.queues.get(name)
            if parent is None or parent.source is None:
                whose = "its parent" if len(line) == 1 else "its ancestor"
                queue.defect = f'{whose} "{name}" does not exist'
            elif parent in line:
                names = " > ".join(each.name for each in (*line, parent))
                queue.defect = f"its parents form a loop: {names}"
            elif len(line) == _MAX_DEPTH:
                queue.defect = f"it is more than {_MAX_DEPTH} levels deep"
            else:
                line.append(parent)
        if queue.defect:
            self.tops.append(queue)
            return
        queue.guaranteed = Amounts(queue.spec.guaranteed)
        queue.parent = line[1] if len(line) > 1 else None
        (queue.parent.children if queue.parent else self.tops).append(queue)
        if bad := next((each for each in line if each.spec.defect), None):
            above = "" if bad is queue else f'"{bad.name}" is above it, and '
            queue.defect = above + bad.spec.defect


def _age(queue: Queue) -> tuple[float, str]:
    created = queue.source.metadata.creation_timestamp if queue.source else None
    return created.timestamp() if created else 0, queue.name


def _sum_guarantees(queue: Queue) -> None:
    """Where a parent names no guarantee, it has its children's."""
    for child in queue.children:
        _sum_guarantees(child)
    below = Amounts.sum_of(child.guaranteed for child in queue.children)
    for name, amount in (below | queue.guaranteed).items():
        queue.guaranteed[name] = min(amount, queue.spec.limit.get(name, amount))


def _cut_guarantees(queue: Queue) -> None:
    """If the children's come to more than the parent's, the oldest keep theirs."""
    left = Amounts(queue.guaranteed)
    queue.guaranteed = Amounts.sum_of([queue.guaranteed])
    for child in queue.children:
        for name in child.guaranteed.beyond(left):
            child.guaranteed[name] = left[name]
            promised = f"{figure(name, queue.guaranteed[name])} {name}"
            child.warning = (
                f'its guarantee is cut to {figure(name, left[name])} {name}, since those under "'
                f'{queue.name}" come to more than the {promised} that their parent is guaranteed'
            )
            queue.warning = (
                queue.warning or f"the guarantees under it come to more than its own {promised}"
            )
        left.add(child.guaranteed, -1)
        _cut_guarantees(child)
