"""A spread constraint, resolved for one pod."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from pyscheduler.framework import (
    Categories,
    Ints,
    Mask,
    Node,
    Nodes,
    Pod,
    Selector,
    TopologySpreadConstraint,
    UnsupportedConstraint,
    brief_cache,
)
from pyscheduler.plugins import node_affinity, taint_toleration

HARD, SOFT = "DoNotSchedule", "ScheduleAnyway"

Specs = tuple[TopologySpreadConstraint, ...]


@dataclass(frozen=True, slots=True)
class Constraint:
    kind: str
    key: str
    max_skew: int
    min_domains: int
    selector: Selector
    """The pods that it is about, in the pod's namespace."""
    counted: Selector
    """Those of them that count: not the terminating ones, and none if the selector is empty."""
    honors_affinity: bool
    honors_taints: bool
    required_labels: frozenset[str]
    """A node that lacks one takes no part in any of the pod's constraints of this kind."""

    def counting(self, pod: Pod, domains: Categories[str], nodes: Nodes) -> Categories[str]:
        """The cluster's `domains`, less the nodes that the inclusion policies leave out."""

        def codes(every: Nodes) -> Ints:
            included = having_labels(self.required_labels, every)
            if self.honors_affinity and node_affinity.restricts(pod):
                included = included & node_affinity.matching(pod, every)
            if self.honors_taints:
                included = included & ~taint_toleration.repelling(pod, every)
            return domains.codes * included

        return Categories(
            nodes.all.memo(self._memo_key("spread codes", pod), codes), domains.values
        )

    def counted_domains(self, pod: Pod, counting: Categories[str], nodes: Nodes) -> Ints:
        """The codes of those that have such a node."""
        key = self._memo_key("spread domains", pod)
        return nodes.all.memo(key, lambda _: np.bincount(counting.codes)[1:].nonzero()[0] + 1)

    def includes(self, pod: Pod, node: Node) -> bool:
        return (not self.honors_affinity or node_affinity.matches(pod, node)) and not (
            self.honors_taints and taint_toleration.repels(pod, node)
        )

    def _memo_key(self, what: str, pod: Pod) -> Hashable:
        is_restricted = self.honors_affinity and node_affinity.restricts(pod)
        affinity = node_affinity.shape(pod) if is_restricted else None
        tolerations = pod.spec.tolerations if self.honors_taints else None
        # The filter and the score put a node with no label into different domains.
        return what, self.kind, self.key, self.required_labels, affinity, tolerations


def resolve(
    specs: Specs, kind: str, pod: Pod, default: Selector | None = None, *, strict: bool = True
) -> tuple[Constraint, ...]:
    """Those of that kind. `default` is the selector for specs that have none of their own."""
    own = [(k, pod.labels[k]) for spec in specs for k in spec.match_label_keys if k in pod.labels]
    return _resolve(specs, kind, pod.namespace, tuple(own), default, strict)


@brief_cache(maxsize=4096)
def _resolve(
    specs: Specs,
    kind: str,
    namespace: str,
    own_labels: tuple[tuple[str, str], ...],
    default: Selector | None,
    strict: bool,
) -> tuple[Constraint, ...]:
    if problem := next(filter(None, map(unknown_value, specs)), None):
        raise UnsupportedConstraint(f"topologySpreadConstraints: {problem}")
    specs = tuple(spec for spec in specs if spec.when_unsatisfiable == kind)
    required_labels = frozenset(spec.topology_key for spec in specs if strict)
    labels, constraints = dict(own_labels), []
    for spec in specs:
        selector = default or Selector.of(spec.label_selector)
        selector &= Selector.from_labels(
            {k: labels[k] for k in spec.match_label_keys if k in labels}
        )
        scoped = selector.in_namespaces([namespace])
        constraints.append(
            Constraint(
                kind,
                spec.topology_key,
                spec.max_skew,
                spec.min_domains or 1,
                scoped,
                scoped.not_terminating() if selector.requirements else Selector.NOTHING,
                spec.node_affinity_policy == "Honor",
                spec.node_taints_policy == "Honor",
                required_labels,
            )
        )
    return tuple(constraints)


def unknown_value(spec: TopologySpreadConstraint) -> str | None:
    if spec.when_unsatisfiable not in (HARD, SOFT):
        return f'whenUnsatisfiable "{spec.when_unsatisfiable}" is neither {HARD} nor {SOFT}'
    for policy in (spec.node_affinity_policy, spec.node_taints_policy):
        if policy not in ("Honor", "Ignore"):
            return f'the policy "{policy}" is neither Honor nor Ignore'
    return None


def having_labels(keys: frozenset[str], nodes: Nodes) -> Mask:
    def compute(every: Nodes) -> Mask:
        mask = np.ones(len(every), bool)
        for key in keys:
            mask &= every.has_label(key)
        return mask

    return nodes.memo((having_labels, keys), compute)
