"""Why a gang was not placed. The reasons are kept as data, and worded here."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from pyscheduler.engine.plan.plan import Refusal
from pyscheduler.framework import GangOutcome, Pod, Verdicts

_INSUFFICIENT = "Insufficient "


class _Kind(Enum):
    """How it is said of one member, and of several."""

    LACK = "lacks {}", "lack {}"
    NO_NODE = "finds no node ({})", "find no node ({})"
    REFUSED = "is refused ({})", "are refused ({})"


class Obstacle(NamedTuple):
    kind: _Kind
    detail: str

    @classmethod
    def lack_of(cls, resource: str) -> "Obstacle":
        return cls(_Kind.LACK, resource)

    @classmethod
    def of(cls, refusal: Refusal) -> "Obstacle":
        status = refusal.by_reserve[1] if refusal.by_reserve else refusal.verdicts.pre_filter_status
        if status:
            return cls(_Kind.REFUSED, status.message)
        reason = _likeliest_reason(refusal.verdicts)
        if reason.startswith(_INSUFFICIENT):
            return cls.lack_of(reason.removeprefix(_INSUFFICIENT))
        return cls(_Kind.NO_NODE, reason)


@dataclass
class Setback:
    message: str
    rejectors: dict[Pod, frozenset[str]] = field(default_factory=dict)
    """For a member of each kind that was refused, the plugins whose events could help it."""
    condition_reason: str = "Unschedulable"
    is_error: bool = False
    is_transient: bool = False
    """It came from Reserve or Permit, whose refusals may end with no event to say so."""
    is_incomplete: bool = False
    """It has too few members to be tried."""
    placed: int = 0
    fitting: int | None = None
    """If too few found a node: those, and the members that counted already."""
    missing: int = 0
    """If counts rule the gang out, for how many members there can be no room."""
    victims: int = 0
    """How many pods are being evicted for it."""
    obstacles: str = ""
    """What members lack, for a message that has been counting nodes."""
    fitted: Mapping[Pod, int] | None = None
    """If members were tried and other nodes might do better: the rows of those that did fit."""

    @classmethod
    def of_members(
        cls, placed: int, needed: int, obstacles: Mapping[Obstacle, int], present: int
    ) -> "Setback":
        """`present` are the members that counted already."""
        commonest = Counter(obstacles).most_common(3)
        said = [(n, kind.value[n > 1].format(detail)) for (kind, detail), n in commonest]
        reasons = ", ".join(f"{n} {words}" for n, words in said)
        message = f"{present + placed} of {present + needed} fit: {reasons}"
        in_full = ", ".join(f"{n} {'members' if n > 1 else 'member'} {words}" for n, words in said)
        return cls(message, placed=placed, fitting=present + placed, obstacles=in_full)

    @property
    def outcome(self) -> GangOutcome:
        if self.is_error or self.condition_reason == "SchedulerError":
            return GangOutcome("error", self.message)
        if self.is_incomplete:
            return GangOutcome("incomplete", self.message)
        return GangOutcome("unschedulable", self.message, self.fitting, self.victims)

    @property
    def plugins(self) -> frozenset[str]:
        return frozenset[str]().union(*self.rejectors.values())

    def blame(self, pod: Pod, plugins: Iterable[str]) -> None:
        self.rejectors[pod] = self.rejectors.get(pod, frozenset()).union(plugins)

    def also_blame(self, other: "Setback") -> None:
        for pod, plugins in other.rejectors.items():
            self.blame(pod, plugins)


def _likeliest_reason(verdicts: Verdicts) -> str:
    """The commonest among the nodes that came closest. Devices are scarcer than CPU or memory."""
    closest, anywhere = Counter[str](), Counter[str]()
    for _, positions, status in verdicts.blamed:
        count = int(verdicts.resolvable[positions].sum())
        for reason in status.reasons:
            closest[reason] += count
            anywhere[reason] += len(positions)
    return max(anywhere, key=lambda r: (closest[r], anywhere[r], "/" in r), default="none fits")
