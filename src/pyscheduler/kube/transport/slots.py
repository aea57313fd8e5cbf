"""Decides how many writes of one kind are in flight, and whose.

Admission webhooks are scoped to namespaces, so one namespace's writes can hang or fail while all
others are answered at once. A namespace is therefore in one of two states:

- *Prompt* namespaces share the window, in turn and in equal parts.
- A namespace is *stalled* once half of its writes in flight are overdue or were just refused. It
  then leaves the window to the others, and shares a fixed allowance with those that are stalled
  too. Timely replies make it prompt again.
"""

import asyncio
import math
import time
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from typing import Self

from pyscheduler.framework.backend import ApiError
from pyscheduler.kube.transport.errors import is_refusal
from pyscheduler.kube.transport.window import Window

OVERDUE_AFTER = 1.0
# A refused write keeps its slot this long, which paces a namespace whose writes all fail at once.
_PAUSE_AFTER_REFUSAL = 0.25


@dataclass(slots=True, eq=False)
class _Lane:
    """One namespace's writes. It exists while there are any."""

    namespace: str
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)
    held: int = 0
    overdue: int = 0

    @property
    def is_mostly_overdue(self) -> bool:
        return self.overdue > 0 and 2 * self.overdue >= self.held


class Slot:
    """Hold it with `async with` for one write, and give it to `Client.request`."""

    __slots__ = ("_slots", "is_overdue", "lane", "namespace", "sent_at")
    lane: _Lane

    def __init__(self, slots: "Slots", namespace: str) -> None:
        self._slots = slots
        self.namespace = namespace
        self.is_overdue = False
        self.sent_at: float | None = None

    async def __aenter__(self) -> Self:
        await self.acquire()
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.release(error)

    async def acquire(self) -> None:
        await self._slots._acquire(self)

    def release(self, error: BaseException | None) -> None:
        self._slots._finish(self, error)

    def sending(self) -> None:
        """The request leaves now. A wait for our own rate limit says nothing of the server."""
        self._slots._start_clock(self)

    def throttled(self) -> None:
        """The server has asked for a pause, which is no fault of this namespace."""
        self._slots._back_off(self)


class Slots:
    """`usual` is how many writes are in flight to a server that is near."""

    def __init__(self, usual: int) -> None:
        self.window = Window(usual)
        self.stalled: set[str] = set()
        self.held = 0
        """By prompt namespaces."""
        self._lanes: dict[str, _Lane] = {}
        self._turns: OrderedDict[_Lane, None] = OrderedDict()
        """The prompt lanes in which a write waits."""
        self._due_at: OrderedDict[Slot, float] = OrderedDict()
        """The requests that are on their way and not yet overdue, oldest first."""
        self._timer: asyncio.TimerHandle | None = None

    def take(self, namespace: str) -> Slot:
        return Slot(self, namespace)

    async def _acquire(self, slot: Slot) -> None:
        lane = self._lanes.get(slot.namespace)
        if lane is None:
            lane = self._lanes[slot.namespace] = _Lane(slot.namespace)
        slot.lane = lane
        if self.held < self.window.size and not self._turns and lane.namespace not in self.stalled:
            lane.held += 1  # there is room, and no one is ahead
            self.held += 1
            return
        granted = asyncio.get_running_loop().create_future()
        lane.waiting.append(granted)
        self._serve(lane)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():  # it had just been given the slot
                self._release(slot)
            raise

    def _finish(self, slot: Slot, error: BaseException | None) -> None:
        if error is None and slot.sent_at is not None:
            self.window.answered(slot.sent_at)
        if self._due_at.pop(slot, None) is None:
            self._release(slot)
        elif isinstance(error, ApiError) and is_refusal(error):
            self._mark_overdue(slot)
            asyncio.get_running_loop().call_later(_PAUSE_AFTER_REFUSAL, self._release, slot)
        else:
            self._release(slot, was_timely=True)

    def _release(self, slot: Slot, *, was_timely: bool = False) -> None:
        lane = slot.lane
        lane.held -= 1
        lane.overdue -= slot.is_overdue
        self.held -= lane.namespace not in self.stalled
        if was_timely:
            self._set_stalled(lane, lane.is_mostly_overdue)
        self._serve(lane)

    # Whose turn it is.

    def _serve(self, changed: _Lane) -> None:
        if changed.namespace in self.stalled:
            allowance = max(min(self.window.size, self.window.usual) // len(self.stalled), 1)
            while changed.waiting and changed.held < allowance:
                self._grant(changed)
        elif changed.waiting:
            self._turns[changed] = None
        self._drop_if_idle(changed)
        while self._turns and self.held < self.window.size:
            share = math.ceil(self.window.size / len(self._turns))
            lane, _ = self._turns.popitem(last=False)
            if lane.held < share:  # or slow replies would win it ever more of the window
                self._grant(lane)
            if lane.waiting:
                self._turns[lane] = None
            self._drop_if_idle(lane)

    def _grant(self, lane: _Lane) -> None:
        granted = lane.waiting.popleft()
        if not granted.cancelled():
            granted.set_result(None)
            lane.held += 1
            self.held += lane.namespace not in self.stalled

    def _drop_if_idle(self, lane: _Lane) -> None:
        if not (lane.held or lane.waiting):
            del self._lanes[lane.namespace]
            self.stalled.discard(lane.namespace)

    # Who is stalled.

    def _start_clock(self, slot: Slot) -> None:
        slot.sent_at = time.monotonic()
        if not slot.is_overdue:
            self._due_at[slot] = slot.sent_at + OVERDUE_AFTER
            self._due_at.move_to_end(slot)
            if self._timer is None:
                self._timer = asyncio.get_running_loop().call_later(OVERDUE_AFTER, self._on_timer)

    def _back_off(self, slot: Slot) -> None:
        assert slot.sent_at is not None
        self._due_at.pop(slot, None)
        self.window.throttled(slot.sent_at)

    def _on_timer(self) -> None:
        self._timer = None
        while self._due_at and self._timer is None:
            slot, due_at = next(iter(self._due_at.items()))
            if (left := due_at - time.monotonic()) > 0:
                self._timer = asyncio.get_running_loop().call_later(left, self._on_timer)
            else:
                del self._due_at[slot]
                self._mark_overdue(slot)

    def _mark_overdue(self, slot: Slot) -> None:
        slot.is_overdue = True
        slot.lane.overdue += 1
        if slot.lane.is_mostly_overdue:
            self._set_stalled(slot.lane, True)
            self._serve(slot.lane)

    def _set_stalled(self, lane: _Lane, is_stalled: bool) -> None:
        if is_stalled and lane.namespace not in self.stalled:
            self.stalled.add(lane.namespace)
            self._turns.pop(lane, None)
            self.held -= lane.held
        elif not is_stalled and lane.namespace in self.stalled:
            self.stalled.remove(lane.namespace)
            self.held += lane.held


class Backlog:
    """Counts unfinished writes by namespace, so that a stalled one's need hold no one else up."""

    def __init__(self, slots: Slots) -> None:
        self.stalled = slots.stalled
        self._counts = Counter[str]()
        self._total = 0

    def __len__(self) -> int:
        return self._total

    def __getitem__(self, namespace: str) -> int:
        return self._counts[namespace]

    @property
    def of_prompt_namespaces(self) -> int:
        return self._total - sum(self._counts[namespace] for namespace in self.stalled)

    def add(self, namespace: str) -> None:
        self._counts[namespace] += 1
        self._total += 1

    def remove(self, namespace: str, count: int = 1) -> None:
        self._counts[namespace] -= count
        self._total -= count
        if not self._counts[namespace]:
            del self._counts[namespace]
