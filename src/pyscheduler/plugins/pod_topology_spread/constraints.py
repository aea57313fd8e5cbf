"""A spread constraint, resolved for one pod."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyscheduler.framework import (
    Mask,
    Node,
    Nodes,
    Pod,
    Selector,
    TopologySpreadConstraint,
    UnsupportedConstraint,
)
from pyscheduler.plugins import node_affinity, taint_toleration

HARD, SOFT = "DoNotSchedule", "ScheduleAnyway"


@dataclass(frozen=True, slots=True)
class Constraint:
    key: str
    max_skew: int
    min_domains: int
    selector: Selector
    """The pods that it is about, in the pod's namespace."""
    counted: Selector
    """Those of them that count: not the terminating ones, and none if the selector is empty."""
    honors_affinity: bool
    honors_taints: bool

    @staticmethod
    def of(spec: TopologySpreadConstraint, pod: Pod, selector: Selector) -> "Constraint":
        if own_values := {
            key: pod.labels[key] for key in spec.match_label_keys if key in pod.labels
        }:
            selector &= Selector.from_labels(own_values)
        scoped = selector.in_namespaces([pod.namespace])
        return Constraint(
            spec.topology_key,
            spec.max_skew,
            spec.min_domains or 1,
            scoped,
            scoped.not_terminating() if selector.requirements else Selector.NOTHING,
            spec.node_affinity_policy == "Honor",
            spec.node_taints_policy == "Honor",
        )

    def included(self, pod: Pod, nodes: Nodes, candidates: Mask) -> Mask:
        """Those of the candidates that the inclusion policies let contribute."""
        if self.honors_affinity and node_affinity.restricts(pod):
            candidates = candidates & node_affinity.matching(pod, nodes)
        if self.honors_taints:
            candidates = candidates & ~taint_toleration.repelling(pod, nodes)
        return candidates

    def includes(self, pod: Pod, node: Node) -> bool:
        return (not self.honors_affinity or node_affinity.matches(pod, node)) and not (
            self.honors_taints and taint_toleration.repels(pod, node)
        )


def own_constraints(pod: Pod, kind: str) -> list[Constraint]:
    specs = pod.spec.topology_spread_constraints
    for spec in specs:
        if problem := unknown_value(spec):
            raise UnsupportedConstraint(f"topologySpreadConstraints: {problem}")
    return [
        Constraint.of(spec, pod, Selector.of(spec.label_selector))
        for spec in specs
        if spec.when_unsatisfiable == kind
    ]


def unknown_value(spec: TopologySpreadConstraint) -> str | None:
    if spec.when_unsatisfiable not in (HARD, SOFT):
        return f'whenUnsatisfiable "{spec.when_unsatisfiable}" is neither {HARD} nor {SOFT}'
    for policy in (spec.node_affinity_policy, spec.node_taints_policy):
        if policy not in ("Honor", "Ignore"):
            return f'the policy "{policy}" is neither Honor nor Ignore'
    return None


def having_all_keys(constraints: Sequence[Constraint], nodes: Nodes) -> Mask:
    mask = nodes.has_label(constraints[0].key)
    for constraint in constraints[1:]:
        mask = mask & nodes.has_label(constraint.key)
    return mask
