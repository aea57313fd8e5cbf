"""The Kubernetes version that is followed, and the one table of all that depends on it.

A field that is present is honoured on any version, since an API server drops the fields of a
feature that is off. So only behaviour that no field asks for is listed here.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self


class Behaviour(Enum):
    """Something that kube-scheduler does by default from some release on."""

    __hash__ = object.__hash__  # Enum's own is written in Python, and this is asked for each pod

    NOMINATE_WHILE_BINDING = auto()
    SCORE_DEVICE_PREFERENCES = auto()
    SCORE_SUPPLIED_RESOURCES = auto()
    COMPLETE_POOLS_ONLY = auto()
    BALANCE_BY_IMPROVEMENT = auto()
    IMAGE_VOLUME_SIZES = auto()
    DECLARED_FEATURES = auto()
    IMPLICIT_EXTENDED_RESOURCES = auto()
    DEVICE_TIMEOUT_IS_ERROR = auto()
    DEVICES_IN_NAME_ORDER = auto()
    REQUEUE_PRE_BIND_VICTIMS = auto()
    SCORE_STORAGE_CAPACITY = auto()
    IMAGE_VOLUME_COUNT = auto()
    RESIZE_BY_POD_TOTALS = auto()
    REPORT_PREEMPTION = auto()
    NODE_NAME_FIRST = auto()
    UNSCHEDULED_POD_EVENTS = auto()
    MEMBERS_MATCH_THEIR_GROUP = auto()


_NEW_IN: dict[int, tuple[Behaviour, ...]] = {
    34: (),
    35: (
        Behaviour.NOMINATE_WHILE_BINDING,
        Behaviour.SCORE_DEVICE_PREFERENCES,
        Behaviour.SCORE_SUPPLIED_RESOURCES,
        Behaviour.COMPLETE_POOLS_ONLY,
    ),
    36: (
        Behaviour.BALANCE_BY_IMPROVEMENT,
        Behaviour.IMAGE_VOLUME_SIZES,
        Behaviour.DECLARED_FEATURES,
        Behaviour.IMPLICIT_EXTENDED_RESOURCES,
        Behaviour.DEVICE_TIMEOUT_IS_ERROR,
        Behaviour.DEVICES_IN_NAME_ORDER,
        Behaviour.REQUEUE_PRE_BIND_VICTIMS,
    ),
    37: (
        Behaviour.SCORE_STORAGE_CAPACITY,
        Behaviour.IMAGE_VOLUME_COUNT,
        Behaviour.RESIZE_BY_POD_TOTALS,
        Behaviour.REPORT_PREEMPTION,
        Behaviour.NODE_NAME_FIRST,
        Behaviour.UNSCHEDULED_POD_EVENTS,
        Behaviour.MEMBERS_MATCH_THEIR_GROUP,
    ),
}

# Managed control planes add suffixes: "v1.36.2-gke.1200", "1.36+".
_SPELLING = re.compile(r"v?(\d{1,4})\.(\d{1,4})(?:[-+.].*)?", re.ASCII)


@dataclass(frozen=True)
class KubernetesVersion:
    """One of the releases that we know. Ask it what it `has`, and never for its number."""

    minor: int
    behaviours: frozenset[Behaviour]

    @classmethod
    def nearest(cls, text: str) -> Self:
        """Raises `ValueError` unless the text is like `1.36` or `v1.36.2`."""
        _, minor = min(max(release_of(text), (1, min(_NEW_IN))), (1, max(_NEW_IN)))
        behaviours = (each for since, new in _NEW_IN.items() if since <= minor for each in new)
        return cls(minor, frozenset(behaviours))

    def has(self, behaviour: Behaviour) -> bool:
        return behaviour in self.behaviours

    def __str__(self) -> str:
        return f"1.{self.minor}"


def release_of(text: str) -> tuple[int, int]:
    """The major and the minor number. Raises `ValueError`."""
    if not (match := _SPELLING.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a Kubernetes version, such as 1.36")
    return int(match[1]), int(match[2])


def is_version(text: str) -> bool:
    return bool(_SPELLING.fullmatch(text.strip()))


def is_newer_than_known(text: str) -> bool:
    return release_of(text) > (1, max(_NEW_IN))


OLDEST = KubernetesVersion.nearest(f"1.{min(_NEW_IN)}")
NEWEST = KubernetesVersion.nearest(f"1.{max(_NEW_IN)}")
