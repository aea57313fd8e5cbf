"""Affinity terms in both directions: those of the incoming pod, and those of existing pods."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from pyscheduler.framework import (
    ApiObject,
    Handle,
    Pod,
    PodAffinityTerm,
    PodSet,
    Resource,
    Selector,
    UnsupportedConstraint,
)

NAMESPACES = Resource("v1", "Namespace", "namespaces", ApiObject.from_json, namespaced=False)


class Kind(Enum):
    AFFINITY = auto()
    ANTI_AFFINITY = auto()
    PREFERRED = auto()


class Term(NamedTuple):
    """Hashable, so that the pods which have the same term are counted together."""

    kind: Kind
    topology_key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None
    weight: int
    """Of a preferred term, and negative for anti-affinity."""
    ordinal: int
    """Keeps a term that one pod lists twice from counting once."""


@lru_cache(maxsize=8)  # one cycle asks several times
def terms_of(pod: Pod) -> list[Term]:
    return [_compile(pod, *each, ordinal) for ordinal, each in enumerate(_specs(pod))]


def _specs(pod: Pod) -> list[tuple[Kind, PodAffinityTerm, int]]:
    affinity, anti = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    if not (affinity.required or anti.required or affinity.preferred or anti.preferred):
        return []
    return [
        *((Kind.AFFINITY, spec, 0) for spec in affinity.required),
        *((Kind.ANTI_AFFINITY, spec, 0) for spec in anti.required),
        *((Kind.PREFERRED, each.pod_affinity_term, each.weight) for each in affinity.preferred),
        *((Kind.PREFERRED, each.pod_affinity_term, -each.weight) for each in anti.preferred),
    ]


def _compile(pod: Pod, kind: Kind, spec: PodAffinityTerm, weight: int, ordinal: int) -> Term:
    by_labels = spec.namespace_selector is not None
    return Term(
        kind,
        spec.topology_key,
        Selector.of(spec.label_selector),
        frozenset(spec.namespaces or (() if by_labels else [pod.namespace])),
        Selector.of(spec.namespace_selector) if by_labels else None,
        weight,
        ordinal,
    )


def existing_terms_of(pod: Pod) -> list[Term]:
    """A rule that cannot be read is not ignored: it is taken to repel every pod."""
    terms = []
    for ordinal, (kind, spec, weight) in enumerate(_specs(pod)):
        try:
            terms.append(_compile(pod, kind, spec, weight, ordinal))
        except UnsupportedConstraint:
            if kind is Kind.ANTI_AFFINITY:
                anything = Selector.EVERYTHING
                terms.append(Term(kind, spec.topology_key, anything, frozenset(), anything, 0, 0))
    return terms


class Terms:
    """Answers which pods a term is about, and which terms are about a pod."""

    def __init__(self, handle: Handle) -> None:
        self._selected_namespaces: dict[Selector, list[str]] = {}
        self._namespaces = handle.watch(NAMESPACES, lambda *_: self._selected_namespaces.clear())
        self._owners = handle.index_pods(existing_terms_of, _widest_selector)

    def targets(self, term: Term) -> Selector:
        """The pods that a term of the incoming pod selects."""
        selector = term.namespace_selector
        if selector is None:
            return term.selector.in_namespaces(term.namespaces)
        if selector.matches({}):  # kube-scheduler tries it on no labels, whatever the namespace
            return term.selector
        if selector not in self._selected_namespaces:
            self._selected_namespaces[selector] = [
                name for name, each in self._namespaces.items() if selector.matches(each.labels)
            ]
        return term.selector.in_namespaces([*term.namespaces, *self._selected_namespaces[selector]])

    def about(self, pod: Pod) -> Iterator[tuple[Term, PodSet]]:
        """Existing pods' terms that select `pod`, each with the pods that have it."""
        for term in self._owners.selecting(pod):
            if self._covers(term, pod.namespace):
                yield term, self._owners[term]

    def selects(self, term: Term, pod: Pod) -> bool:
        """For a term of an existing pod."""
        return term.selector.matches(pod.labels) and self._covers(term, pod.namespace)

    def _covers(self, term: Term, name: str) -> bool:
        if name in term.namespaces or term.namespace_selector is None:
            return name in term.namespaces
        namespace = self._namespaces.get(name)
        return term.namespace_selector.matches(namespace.labels if namespace else {})


def _widest_selector(term: Term) -> Selector:
    if term.namespace_selector is None:
        return term.selector.in_namespaces(term.namespaces)
    return term.selector
