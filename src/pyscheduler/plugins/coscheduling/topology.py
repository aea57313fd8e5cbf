"""What a gang asks of the topology, in the words of any API, and the levels which that gives."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import (
    HOSTNAME_LABEL,
    Categories,
    Node,
    Nodes,
    brief_cache,
    is_qualified_name,
)

REQUIRED = "pyscheduler.io/required-topology"
PREFERRED = "pyscheduler.io/preferred-topology"

_KUEUE = "kueue.x-k8s.io/"
_ADMITTED_BY_KUEUE = f"{_KUEUE}workload"
_REQUIRING = (
    REQUIRED,
    f"{_KUEUE}podset-required-topology",
    "kai.scheduler/topology-required-placement",
)
_PREFERRING = (
    PREFERRED,
    f"{_KUEUE}podset-preferred-topology",
    "kai.scheduler/topology-preferred-placement",
)
# These ask for a domain for each part of a gang.
_UNSUPPORTED = (
    f"{_KUEUE}podset-slice-required-topology",
    f"{_KUEUE}podset-slice-required-topology-constraints",
    "kai.scheduler/segment-topology-required-placement",
    "kai.scheduler/segment-topology-preferred-placement",
)
_KEYS = *_UNSUPPORTED, *_REQUIRING, *_PREFERRING
_NOT_KUEUES = tuple(key for key in _KEYS if not key.startswith(_KUEUE))

Path = tuple[str | None, ...]


class Ask(NamedTuple):
    """Node labels, of each of which the members must or should share one domain."""

    required: frozenset[str] = frozenset()
    preferred: frozenset[str] = frozenset()
    problem: str = ""

    def __bool__(self) -> bool:
        return any(self)

    def with_that_of(self, annotations: Mapping[str, str]) -> "Ask":
        other = Ask.of(annotations)
        return Ask.all_of((self, other)) if self and other else other or self

    @classmethod
    def of(cls, annotations: Mapping[str, str]) -> "Ask":
        if not may_ask(annotations):
            return _NOTHING
        # If Kueue has admitted the pod, it has chosen the nodes too, for each pod set apart.
        keys = _NOT_KUEUES if _ADMITTED_BY_KUEUE in annotations else _KEYS
        return _parsed(tuple((key, annotations[key]) for key in keys if key in annotations))

    @classmethod
    def all_of(cls, asks: Iterable["Ask"]) -> "Ask":
        required, preferred, problems = zip(_NOTHING, *set(asks), strict=True)
        return cls(frozenset().union(*required), frozenset().union(*preferred), max(problems))


_NOTHING = Ask()


def may_ask(annotations: Mapping[str, str]) -> bool:
    return bool(annotations) and not annotations.keys().isdisjoint(_KEYS)


def requiring_key(annotations: Mapping[str, str]) -> str:
    return next(key for key in _REQUIRING if key in annotations)


@brief_cache(256)
def _parsed(stated: tuple[tuple[str, str], ...]) -> Ask:
    for key, label in stated:
        if key in _UNSUPPORTED:
            return Ask(problem=f"the annotation {key} is not supported")
        if not is_qualified_name(label):
            return Ask(problem=f"the annotation {key} must name a node label, not {label!r:.80}")
    return Ask(
        frozenset(label for key, label in stated if key in _REQUIRING),
        frozenset(label for key, label in stated if key in _PREFERRING),
    )


class Level(NamedTuple):
    """A way to divide nodes into domains. The one with no labels has the whole cluster as one."""

    labels: tuple[str, ...] = ()
    """A node that lacks one of them is in no domain. The narrowest is last."""
    path: tuple[str, ...] = ()
    """Those and the wider levels' labels, since racks of different blocks may share a name."""

    @property
    def noun(self) -> str:
        label = self.labels[-1] if self.labels else "cluster"
        return "node" if label == HOSTNAME_LABEL else label.rpartition("/")[2]

    def domains(self, nodes: Nodes) -> Categories[Path]:
        if self.absent_labels(nodes):  # pods may name any number of those, so they get no column
            return Categories(np.zeros(len(nodes), np.int64), [None])
        return nodes.categories(("domain", self), self._domain_of)

    def absent_labels(self, nodes: Nodes) -> list[str]:
        return [label for label in self.labels if not nodes.has_label(label).any()]

    def _domain_of(self, node: Node) -> Path | None:
        is_inside = all(label in node.labels for label in self.labels)
        return tuple(map(node.labels.get, self.path)) if is_inside else None


def name_of(domain: Path | None) -> str:
    return "/".join(filter(None, domain or ()))


def levels_for(ask: Ask, hierarchy: Sequence[str]) -> list[Level]:
    """The narrowest first. The gang must stay in one domain of the last."""
    hierarchy = list(dict.fromkeys((*hierarchy, HOSTNAME_LABEL)))

    def depth(label: str) -> tuple[int, str]:
        return hierarchy.index(label) if label in hierarchy else len(hierarchy), label

    def path_to(label: str) -> Sequence[str]:
        return hierarchy[: hierarchy.index(label) + 1] if label in hierarchy else [label]

    def level_of(labels: Iterable[str]) -> Level:
        labels = tuple(sorted(labels, key=depth))
        return Level(labels, tuple(dict.fromkeys(key for it in labels for key in path_to(it))))

    widest = level_of(ask.required)
    wished = path_to(max(ask.preferred, key=depth)) if ask.preferred else ()
    narrower = (label for label in reversed(wished) if label not in widest.path)
    return [*(level_of(ask.required | {label}) for label in narrower), widest]
