"""What hooks return."""

from collections.abc import Set
from dataclasses import dataclass
from enum import StrEnum
from typing import Self


class Code(StrEnum):
    """The values are the `status` label of metrics."""

    SUCCESS = "Success"
    ERROR = "Error"
    UNSCHEDULABLE = "Unschedulable"
    UNSCHEDULABLE_AND_UNRESOLVABLE = "UnschedulableAndUnresolvable"
    WAIT = "Wait"
    SKIP = "Skip"
    PENDING = "Pending"


_REJECTIONS = (Code.UNSCHEDULABLE, Code.UNSCHEDULABLE_AND_UNRESOLVABLE, Code.PENDING)


@dataclass(frozen=True, slots=True)
class Status:
    """A hook's answer. Returning None is the same as `Status.success()`."""

    code: Code
    reasons: tuple[str, ...] = ()
    timeout: float = 0.0
    condition_reason: str = "Unschedulable"
    """For a rejection by PreFilter. Autoscalers add nodes only for pods with the default."""

    def __post_init__(self) -> None:
        # Raised here, the error is the plugin's. Later it would be the scheduling loop's.
        texts = isinstance(self.reasons, tuple) and all(isinstance(r, str) for r in self.reasons)
        texts &= isinstance(self.condition_reason, str)
        if not (isinstance(self.code, Code) and texts and isinstance(self.timeout, int | float)):
            raise TypeError("Status takes a Code, a tuple of strings and a number of seconds")

    @classmethod
    def success(cls) -> Self:
        return cls(Code.SUCCESS)

    @classmethod
    def unschedulable(cls, *reasons: str) -> Self:
        """The pod does not fit, though evicting other pods might help."""
        return cls(Code.UNSCHEDULABLE, tuple(map(str, reasons)))

    @classmethod
    def unresolvable(cls, *reasons: str) -> Self:
        """The pod does not fit, and evicting other pods would not help."""
        return cls(Code.UNSCHEDULABLE_AND_UNRESOLVABLE, tuple(map(str, reasons)))

    @classmethod
    def pending(cls, *reasons: str) -> Self:
        """The pod waits for something that is under way, and is retried without backoff."""
        return cls(Code.PENDING, tuple(map(str, reasons)))

    @classmethod
    def error(cls, *reasons: str) -> Self:
        """The plugin could not answer. Raising an exception is the same."""
        return cls(Code.ERROR, tuple(map(str, reasons)))

    @classmethod
    def wait(cls, timeout: float) -> Self:
        """From Permit: hold the pod on its node for at most `timeout` seconds."""
        return cls(Code.WAIT, timeout=float(timeout))

    @staticmethod
    def skip() -> "Status":
        """The plugin has nothing to do for this pod."""
        return _SKIP

    @property
    def is_success(self) -> bool:
        return self.code is Code.SUCCESS

    @property
    def is_rejection(self) -> bool:
        return self.code in _REJECTIONS

    @property
    def message(self) -> str:
        return ", ".join(self.reasons)


_SUCCESS = Status(Code.SUCCESS)
_SKIP = Status(Code.SKIP)


@dataclass(frozen=True, slots=True)
class PreFilterResult:
    """From PreFilter: success, and only these nodes are worth considering."""

    node_names: Set[str]


@dataclass(frozen=True, slots=True)
class PostFilterResult:
    """From PostFilter: a status, and the node that the pod is to wait for."""

    nominated_node_name: str | None
    """The empty string clears the nomination, and None leaves it as it is."""
    status: Status = _SUCCESS
    rejectors: frozenset[str] = frozenset()
    """Plugins whose events should wake the pod, besides those that rejected it."""
