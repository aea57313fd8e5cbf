"""Affinity terms in both directions: those of the incoming pod, and those of existing pods."""

from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from pyscheduler.framework import (
    Affinity,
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


class Kind(IntEnum):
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
    reach: Selector
    """The pods that it may select, whatever labels the namespaces have."""
    weight: int
    """Of a preferred term, and negative for anti-affinity."""
    ordinal: int
    """Keeps a term that one pod lists twice from counting once."""


class PodTerms(NamedTuple):
    affinity: tuple[Term, ...] = ()
    anti_affinity: tuple[Term, ...] = ()
    preferred: tuple[Term, ...] = ()
    problem: str = ""
    """Why a term could not be read, if one could not."""

    @property
    def required(self) -> tuple[Term, ...]:
        return self.affinity + self.anti_affinity

    @property
    def all(self) -> tuple[Term, ...]:
        return self.affinity + self.anti_affinity + self.preferred


def terms_of(pod: Pod) -> PodTerms:
    """Of the incoming pod. Raises `UnsupportedConstraint`."""
    terms = existing_terms_of(pod)
    if terms.problem:
        raise UnsupportedConstraint(terms.problem)
    return terms


def existing_terms_of(pod: Pod) -> PodTerms:
    """A rule that cannot be read is not ignored: it is taken to repel every pod."""
    return _compile_all(pod.namespace, pod.spec.affinity)


@lru_cache(maxsize=4096)
def _compile_all(namespace: str, rules: Affinity) -> PodTerms:
    towards, away = rules.pod_affinity, rules.pod_anti_affinity
    specs = [
        *((Kind.AFFINITY, spec, 0) for spec in towards.required),
        *((Kind.ANTI_AFFINITY, spec, 0) for spec in away.required),
        *((Kind.PREFERRED, each.pod_affinity_term, each.weight) for each in towards.preferred),
        *((Kind.PREFERRED, each.pod_affinity_term, -each.weight) for each in away.preferred),
    ]
    terms, problem = [], ""
    for ordinal, (kind, spec, weight) in enumerate(specs):
        try:
            terms.append(_compile(namespace, kind, spec, weight, ordinal))
        except UnsupportedConstraint as error:
            problem = problem or str(error)
            if kind is Kind.ANTI_AFFINITY:
                any_pod = Selector.EVERYTHING
                terms.append(
                    Term(kind, spec.topology_key, any_pod, frozenset(), any_pod, any_pod, 0, 0)
                )
    affinity, anti_affinity, preferred = (
        tuple(term for term in terms if term.kind is kind) for kind in Kind
    )
    return PodTerms(affinity, anti_affinity, preferred, problem)


def _compile(namespace: str, kind: Kind, spec: PodAffinityTerm, weight: int, ordinal: int) -> Term:
    selector = Selector.of(spec.label_selector)
    if spec.namespace_selector is None:
        namespaces, by_labels = frozenset(spec.namespaces or [namespace]), None
        reach = selector.in_namespaces(namespaces)
    else:
        namespaces, by_labels = frozenset(spec.namespaces), Selector.of(spec.namespace_selector)
        reach = selector
    return Term(kind, spec.topology_key, selector, namespaces, by_labels, reach, weight, ordinal)


class Terms:
    """Answers which pods a term is about, and which terms are about a pod."""

    def __init__(self, handle: Handle) -> None:
        self._selected_namespaces: dict[Selector, list[str]] = {}
        self._namespaces = handle.watch(NAMESPACES, lambda *_: self._selected_namespaces.clear())
        self._owners = handle.index_pods(
            lambda pod: existing_terms_of(pod).all, lambda term: term.reach
        )

    def targets(self, term: Term) -> Selector:
        """The pods that a term of the incoming pod selects."""
        selector = term.namespace_selector
        # kube-scheduler tries a selector of namespaces on no labels, whatever the namespace.
        if selector is None or selector.matches({}):
            return term.reach
        if selector not in self._selected_namespaces:
            self._selected_namespaces[selector] = [
                name for name, each in self._namespaces.items() if selector.matches(each.labels)
            ]
        return term.selector.in_namespaces([*term.namespaces, *self._selected_namespaces[selector]])

    def about(self, pod: Pod) -> list[tuple[Term, PodSet]]:
        """Existing pods' terms that select `pod`, each with the pods that have it."""
        return [
            (term, self._owners[term])
            for term in self._owners.selecting(pod)
            if term.namespace_selector is None or self._covers(term, pod.namespace)
        ]

    def selects(self, term: Term, pod: Pod) -> bool:
        """For a term of an existing pod."""
        return term.selector.matches(pod.labels) and self._covers(term, pod.namespace)

    def _covers(self, term: Term, name: str) -> bool:
        if name in term.namespaces or term.namespace_selector is None:
            return name in term.namespaces
        namespace = self._namespaces.get(name)
        return term.namespace_selector.matches(namespace.labels if namespace else {})
