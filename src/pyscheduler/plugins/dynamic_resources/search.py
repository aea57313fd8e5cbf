"""Finds devices on one node for all of a pod's requests: the first fit, with backtracking."""

from collections import Counter
from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass
from operator import sub
from typing import NamedTuple, TypeVar

from pyscheduler.plugins.dynamic_resources.objects import (
    MAX_DEVICES_PER_CLAIM,
    Attribute,
    ExactRequest,
)
from pyscheduler.plugins.dynamic_resources.selection import TAINTED, Selection, Trouble
from pyscheduler.plugins.dynamic_resources.shares import Amounts, fits

T = TypeVar("T")
Pausing = Generator[None, None, T]
"""Work that yields now and then, so that it can be put aside, and in the end returns a result."""

_STEPS_PER_PAUSE = 256

TIMED_OUT = Trouble("timed out trying to allocate devices", is_error=False)


@dataclass(eq=False)
class Option:
    """One way to meet a request: its `exactly`, or an entry of its `firstAvailable`."""

    index: int
    claim: int
    name: str
    request: ExactRequest
    preference: int
    """What it adds to a node's score."""
    selection: Selection
    count: int | None
    """None asks for all matching devices."""
    admin_access: bool
    matching: tuple[int, ...]
    """The numbers of its `matchAttribute` constraints."""
    distinct: tuple[int, ...]


class Charge(NamedTuple):
    """What picking a device takes of a counter set."""

    account: Hashable
    needed: Amounts
    left: Amounts


class Shareable(NamedTuple):
    left: Amounts
    shares: tuple[Amounts, ...]
    """For each option."""


class Candidate(NamedTuple):
    """All that a search needs to know of a device. Equal ones are interchangeable."""

    verdicts: tuple[bool | Trouble, ...]
    """For each option."""
    is_free: bool
    attributes: tuple[Attribute | None, ...]
    """For each constraint."""
    shareable: Shareable | None = None
    charges: tuple[Charge, ...] = ()


class Pick(NamedTuple):
    option: Option
    position: int


class Stuck(Exception):
    def __init__(self, trouble: Trouble, claim: int = 0) -> None:
        self.trouble = trouble
        self.claim = claim


class Search:
    def __init__(
        self, requests: Sequence[Sequence[Option]], devices: Sequence[Candidate], max_steps: float
    ) -> None:
        self._steps, self._max_steps = 0, max_steps
        self._requests = requests
        self._devices = devices
        self._picks: list[Pick] = []
        self._users: list[tuple[Option, ...]] = [()] * len(devices)
        """For each device, the options for which it has been picked."""
        self._agreed: dict[int, Attribute | None] = {}
        self._seen: frozenset[tuple[int, Attribute | None]] = frozenset()
        """The values that are used up, each after its `distinctAttribute` constraint."""
        self._left: dict[Hashable, Amounts] = {}
        """Of the counter sets and the shareable devices that the picks draw on."""
        self._positions = {
            option: [
                position
                for position, device in enumerate(devices)
                if device.verdicts[option.index]
                and (device.is_free or option.admin_access or option.count is None)
            ]
            for options in requests
            for option in options
        }

    def run(self) -> Pausing[list[Pick] | None]:
        """Raises `Stuck` if it runs out of steps, or if trouble is what stands in the way."""
        self._check_sizes()
        for option in self._positions:
            if option.count is None:
                self._raise_trouble(option, errors_only=True)
        if self._has_enough() and (yield from self._meet(0)):
            return self._picks
        for option in self._positions:
            self._raise_trouble(option, errors_only=False)
        return None

    def _size(self, option: Option) -> int:
        return len(self._positions[option]) if option.count is None else option.count

    def _check_sizes(self) -> None:
        least = Counter[int]()
        for options in self._requests:
            least[options[0].claim] += min(map(self._size, options))
        for claim, size in least.items():
            if size > MAX_DEVICES_PER_CLAIM:
                limit = f"exceeds the claim limit of {MAX_DEVICES_PER_CLAIM}"
                raise Stuck(Trouble(f": number of requested devices {size} {limit}", True), claim)

    def _has_enough(self) -> bool:
        """Spares the longest of searches: that for more devices than there are."""
        exclusive = [options for options in self._requests if not options[0].admin_access]
        usable = {p for options in exclusive for each in options for p in self._positions[each]}
        uses = sum(len(exclusive) if self._devices[each].shareable else 1 for each in usable)
        return sum(min(map(self._size, options)) for options in exclusive) <= uses

    def _raise_trouble(self, option: Option, *, errors_only: bool) -> None:
        for position in self._positions[option]:
            verdict = self._devices[position].verdicts[option.index]
            if verdict is TAINTED or not isinstance(verdict, Trouble):
                continue
            if verdict.is_error or not errors_only:
                raise Stuck(verdict, option.claim)

    def _meet(self, request: int) -> Pausing[bool]:
        """Whether this request and all later ones can be met. If so, their picks stay."""
        if request == len(self._requests):
            return True
        claim = self._requests[request][0].claim
        room = MAX_DEVICES_PER_CLAIM - sum(pick.option.claim == claim for pick in self._picks)
        for option in self._requests[request]:
            size = self._size(option)
            if 0 < size <= room and (yield from self._pick(request, option, 0, size)):
                return True
        return False

    def _pick(self, request: int, option: Option, start: int, wanted: int) -> Pausing[bool]:
        if not wanted:
            return (yield from self._meet(request + 1))
        positions, tried = self._positions[option], set()
        for offset in range(start, len(positions) - wanted + 1):
            self._steps += 1
            if not self._steps % _STEPS_PER_PAUSE:
                yield
            if self._steps > self._max_steps:
                raise Stuck(TIMED_OUT)
            position = positions[offset]
            device, users = self._devices[position], self._users[position]
            if (device, users) in tried or not self._may_take(option, device, users):
                continue
            charges = self._charges(option, position)
            if not (
                all(fits(each.needed, each.left) for each in charges)
                and self._suits(option, device)
            ):
                continue
            tried.add((device, users))
            agreed, seen, left = self._agreed, self._seen, self._left
            self._agreed = agreed | {each: device.attributes[each] for each in option.matching}
            self._seen = seen.union((each, device.attributes[each]) for each in option.distinct)
            self._left = left | {c.account: tuple(map(sub, c.left, c.needed)) for c in charges}
            self._users[position] = (*users, option)
            self._picks.append(Pick(option, position))
            if (yield from self._pick(request, option, offset + 1, wanted - 1)):
                return True
            self._picks.pop()
            self._agreed, self._seen, self._left, self._users[position] = agreed, seen, left, users
        return False

    def _may_take(self, option: Option, device: Candidate, users: tuple[Option, ...]) -> bool:
        if not (device.is_free or option.admin_access):
            return False
        # Admin access may have a device that another of the pod's claims has.
        rivals = [each for each in users if each.claim == option.claim or not option.admin_access]
        if rivals and not device.shareable:
            return False
        verdict = device.verdicts[option.index]
        if isinstance(verdict, Trouble) and verdict.is_error:
            raise Stuck(verdict, option.claim)
        return verdict is True

    def _charges(self, option: Option, position: int) -> list[Charge]:
        """With what the earlier picks have left."""
        device = self._devices[position]
        charges = device.charges
        if device.shareable:
            share = Charge(position, device.shareable.shares[option.index], device.shareable.left)
            # Its counters are charged once, however many shares it has.
            charges = (share,) if self._users[position] else (share, *charges)
        return [each._replace(left=self._left.get(each.account, each.left)) for each in charges]

    def _suits(self, option: Option, device: Candidate) -> bool:
        """Whether the claim's constraints allow it."""
        values = device.attributes
        suits = all(
            values[each] is not None and self._agreed.get(each, values[each]) == values[each]
            for each in option.matching
        ) and all(
            values[each] is not None and (each, values[each]) not in self._seen
            for each in option.distinct
        )
        if not suits and option.count is None:
            text = "cannot add all devices, as a claim constraint would not be satisfied"
            raise Stuck(Trouble(f", request {option.name}: {text}", True), option.claim)
        return suits
