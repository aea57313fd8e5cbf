"""Affinity terms in both directions: those of the incoming pod, and those of existing pods."""

from collections.abc import Iterable, Mapping
from enum import IntEnum, auto
from typing import NamedTuple

from pyscheduler.framework import (
    Affinity,
    ApiObject,
    Handle,
    Ints,
    Pod,
    PodAffinityTerm,
    PodSet,
    Resource,
    Selector,
    SelectorIndex,
    UnsupportedConstraint,
    brief_cache,
)

NAMESPACES = Resource("v1", "Namespace", "namespaces", ApiObject.from_json, namespaced=False)


class Kind(IntEnum):
    AFFINITY = auto()
    ANTI_AFFINITY = auto()
    PREFERRED = auto()


class Term(NamedTuple):
    """Hashable, so that the pods which have the same terms are counted together."""

    kind: Kind
    topology_key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None
    reach: Selector
    """The pods that it may select, whatever labels the namespaces have."""
    weight: int
    """Negative for preferred anti-affinity, and 1 for a required term."""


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


_NO_RULES, _NO_TERMS = Affinity(), PodTerms()


def terms_of(pod: Pod) -> PodTerms:
    """Of the incoming pod. Raises `UnsupportedConstraint`."""
    terms = existing_terms_of(pod)
    if terms.problem:
        raise UnsupportedConstraint(terms.problem)
    return terms


def existing_terms_of(pod: Pod) -> PodTerms:
    """A rule that cannot be read is not ignored: it is taken to repel every pod."""
    rules = pod.spec.affinity
    return _NO_TERMS if rules == _NO_RULES else _compile_all(pod.namespace, rules)


@brief_cache(maxsize=4096)
def _compile_all(namespace: str, rules: Affinity) -> PodTerms:
    towards, away = rules.pod_affinity, rules.pod_anti_affinity
    specs = [
        *((Kind.AFFINITY, spec, 1) for spec in towards.required),
        *((Kind.ANTI_AFFINITY, spec, 1) for spec in away.required),
        *((Kind.PREFERRED, each.pod_affinity_term, each.weight) for each in towards.preferred),
        *((Kind.PREFERRED, each.pod_affinity_term, -each.weight) for each in away.preferred),
    ]
    terms, problem = [], ""
    for kind, spec, weight in specs:
        try:
            terms.append(_compile(namespace, kind, spec, weight))
        except UnsupportedConstraint as error:
            problem = problem or str(error)
            if kind is Kind.ANTI_AFFINITY:
                any_pod = Selector.EVERYTHING
                terms.append(
                    Term(kind, spec.topology_key, any_pod, frozenset(), any_pod, any_pod, 1)
                )
    affinity, anti_affinity, preferred = (
        tuple(term for term in terms if term.kind is kind) for kind in Kind
    )
    return PodTerms(affinity, anti_affinity, preferred, problem)


def _compile(namespace: str, kind: Kind, spec: PodAffinityTerm, weight: int) -> Term:
    selector = Selector.of(spec.label_selector)
    if spec.namespace_selector is None:
        namespaces, by_labels = frozenset(spec.namespaces or [namespace]), None
        reach = selector.in_namespaces(namespaces)
    else:
        namespaces, by_labels = frozenset(spec.namespaces), Selector.of(spec.namespace_selector)
        reach = selector
    return Term(kind, spec.topology_key, selector, namespaces, by_labels, reach, weight)


class Terms:
    """Answers which pods a term is about, and which terms are about a pod."""

    def __init__(self, handle: Handle, required_affinity_weight: int) -> None:
        self._required_weight = required_affinity_weight
        self._namespace_version = 0
        self._namespaces = handle.watch(NAMESPACES, self._namespace_changed)
        self._targets = brief_cache(4096)(self._find_targets)
        self._repelling = handle.index_terms(lambda pod: existing_terms_of(pod).anti_affinity)
        self._pulling = handle.index_terms(self._scored_terms)

    def targets(self, term: Term) -> Selector:
        """The pods that a term of the incoming pod selects."""
        selector = term.namespace_selector
        # kube-scheduler tries a selector of namespaces on no labels, whatever the namespace.
        if selector is None or selector.matches({}):
            return term.reach
        return self._targets(term, selector, self._namespace_version)

    def repelling(self, pod: Pod, keys: Iterable[str] | None = None) -> list[tuple[str, PodSet]]:
        """Topology keys, each with existing pods whose anti-affinity on it selects `pod`."""
        return self._repelling.holders(pod, self._labels_of(pod.namespace), keys)

    def pulls(self, pod: Pod) -> dict[str, Ints]:
        """By topology key, the weight that the terms of each node's pods give `pod`."""
        return self._pulling.weights(pod, self._labels_of(pod.namespace))

    def repels(self, existing: Pod, pod: Pod) -> bool:
        return any(self.selects(term, pod) for term in _anti_affinity_of(existing).selecting(pod))

    def selects(self, term: Term, pod: Pod) -> bool:
        """For a term of an existing pod."""
        return term.selector.matches(pod.labels) and self.covers(term, pod.namespace)

    def covers(self, term: Term, namespace: str) -> bool:
        if namespace in term.namespaces or term.namespace_selector is None:
            return namespace in term.namespaces
        return term.namespace_selector.matches(self._labels_of(namespace))

    def _scored_terms(self, pod: Pod) -> tuple[Term, ...]:
        terms = existing_terms_of(pod)
        if not (terms.affinity and self._required_weight):
            return terms.preferred
        required = (term._replace(weight=self._required_weight) for term in terms.affinity)
        return *required, *terms.preferred

    def _labels_of(self, name: str) -> Mapping[str, str]:
        namespace = self._namespaces.get(name)
        return namespace.labels if namespace else {}

    def _find_targets(self, term: Term, selector: Selector, _version: int) -> Selector:
        selected = [
            name for name, each in self._namespaces.items() if selector.matches(each.labels)
        ]
        return term.selector.in_namespaces([*term.namespaces, *selected])

    def _namespace_changed(self, old: ApiObject | None, new: ApiObject | None) -> None:
        self._namespace_version += (old and old.labels) != (new and new.labels)


@brief_cache(maxsize=1)
def _anti_affinity_of(existing: Pod) -> SelectorIndex[Term]:
    """When a pod is deleted, every parked pod asks about it in turn."""
    index = SelectorIndex[Term]()
    for term in set(existing_terms_of(existing).anti_affinity):
        index.add(term, term.reach)
    return index
