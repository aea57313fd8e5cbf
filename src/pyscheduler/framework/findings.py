"""What the `explain` hook returns."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from pyscheduler.model import Pod


@dataclass(frozen=True, slots=True)
class Remedy:
    """A change that would clear a finding. It is tried offline before anyone is shown it."""

    text: str
    """An instruction: `lower the cpu request from 2 to 1500m`."""
    _: KW_ONLY
    pod_patch: Mapping[str, Any] = field(default_factory=dict)
    """A JSON merge patch, so a list is replaced whole and None removes a field."""
    node_patch: Mapping[str, Any] = field(default_factory=dict)
    remove: Sequence[Pod] = ()
    cost: float = 1.0
    """How large a change it is: 1 to relax a rule of the pod, 2 to change a node, 3 to evict."""

    def __post_init__(self) -> None:
        patches = isinstance(self.pod_patch, Mapping) and isinstance(self.node_patch, Mapping)
        pods = isinstance(self.remove, Sequence) and all(isinstance(p, Pod) for p in self.remove)
        if not (isinstance(self.text, str) and patches and pods and self.cost >= 0):
            raise TypeError("Remedy takes a string, dicts, a list of pods and a cost of 0 or more")


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that keeps a pod off a node, with its numbers and names."""

    text: str
    remedy: Remedy | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.text, str) and isinstance(self.remedy, Remedy | None)):
            raise TypeError("Finding takes a string, and perhaps a Remedy")
