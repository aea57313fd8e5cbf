"""Finds devices on one node for all of a pod's requests: the first fit, with backtracking."""

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from pyscheduler.plugins.dynamic_resources.objects import MAX_DEVICES_PER_CLAIM, Attribute
from pyscheduler.plugins.dynamic_resources.selection import Selection, Trouble

T = TypeVar("T")
Pausing = Generator[None, None, T]
"""Work that yields now and then, so that it can be put aside, and in the end returns a result."""

_STEPS_PER_PAUSE = 256


@dataclass(eq=False)
class Option:
    """One way to meet a request: its `exactly`, or an entry of its `firstAvailable`."""

    index: int
    claim: int
    name: str
    class_name: str
    selection: Selection
    count: int | None
    """None asks for all matching devices."""
    admin_access: bool
    constraints: tuple[int, ...]


class Candidate(NamedTuple):
    """All that a search needs to know of a device. Equal ones are interchangeable."""

    verdicts: tuple[bool | Trouble, ...]
    """For each option."""
    is_free: bool
    attributes: tuple[Attribute | None, ...]
    """For each constraint."""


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
        self._users: list[tuple[int, ...]] = [()] * len(devices)
        """For each device, the claims for which it has been picked."""
        self._agreed: dict[int, Attribute | None] = {}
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
        return sum(min(map(self._size, options)) for options in exclusive) <= len(usable)

    def _raise_trouble(self, option: Option, *, errors_only: bool) -> None:
        for position in self._positions[option]:
            verdict = self._devices[position].verdicts[option.index]
            if isinstance(verdict, Trouble) and (verdict.is_error or not errors_only):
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
                raise Stuck(Trouble("timed out trying to allocate devices", is_error=False))
            position = positions[offset]
            device, users = self._devices[position], self._users[position]
            if (device, users) in tried or not self._may_take(option, device, users):
                continue
            tried.add((device, users))
            agreed = self._agreed
            self._agreed = agreed | {each: device.attributes[each] for each in option.constraints}
            self._users[position] = (*users, option.claim)
            self._picks.append(Pick(option, position))
            if (yield from self._pick(request, option, offset + 1, wanted - 1)):
                return True
            self._picks.pop()
            self._agreed, self._users[position] = agreed, users
        return False

    def _may_take(self, option: Option, device: Candidate, users: tuple[int, ...]) -> bool:
        if option.claim in users if option.admin_access else users or not device.is_free:
            return False
        verdict = device.verdicts[option.index]
        if isinstance(verdict, Trouble):
            if verdict.is_error:
                raise Stuck(verdict, option.claim)
            return False
        for constraint in option.constraints:
            value = device.attributes[constraint]
            if value is None or self._agreed.get(constraint, value) != value:
                if option.count is None:
                    text = "cannot add all devices, as a claim constraint would not be satisfied"
                    raise Stuck(Trouble(f", request {option.name}: {text}", True), option.claim)
                return False
        return True
