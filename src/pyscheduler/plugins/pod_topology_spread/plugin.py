import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from pyscheduler.framework import (
    HOSTNAME_LABEL,
    MAX_NODE_SCORE,
    NODES,
    OWN_POD,
    PODS,
    ZONE_LABEL,
    Action,
    ArgsError,
    Categories,
    ClusterEvent,
    CycleState,
    Finding,
    Floats,
    Ints,
    Mask,
    Node,
    NodeInfo,
    Nodes,
    Plugin,
    PluginArgs,
    Pod,
    Rejections,
    Selector,
    Sieve,
    Status,
    TopologySpreadConstraint,
    is_qualified_name,
)
from pyscheduler.plugins import node_affinity
from pyscheduler.plugins.pod_topology_spread import defaults, findings
from pyscheduler.plugins.pod_topology_spread.constraints import (
    HARD,
    SOFT,
    Constraint,
    having_labels,
    resolve,
    unknown_value,
)
from pyscheduler.plugins.topology import per_domain_to_nodes

_SYSTEM_DEFAULTS = (
    TopologySpreadConstraint(3, HOSTNAME_LABEL, SOFT),
    TopologySpreadConstraint(5, ZONE_LABEL, SOFT),
)
_SKEWED = Status.unschedulable("node(s) didn't match pod topology spread constraints")
_UNLABELLED = Status.unresolvable(f"{_SKEWED.message} (missing required label)")
_IGNORED = -1


class PodTopologySpread(Plugin):
    """Keeps matching pods evenly spread over zones, hosts or any other node label."""

    class Args(PluginArgs):
        default_constraints: tuple[TopologySpreadConstraint, ...] = ()
        defaulting_type: Literal["System", "List"] = "System"

        def __post_init__(self) -> None:
            if self.default_constraints and self.defaulting_type != "List":
                raise ArgsError("defaultingType", "must be List if there are defaultConstraints")
            seen = set()
            for index, spec in enumerate(self.default_constraints):
                field = f"defaultConstraints[{index}]"
                if spec.label_selector is not None:
                    raise ArgsError(f"{field}.labelSelector", "is worked out per pod: remove it")
                if spec.max_skew <= 0:
                    raise ArgsError(f"{field}.maxSkew", "must be at least 1")
                if not is_qualified_name(spec.topology_key):
                    raise ArgsError(f"{field}.topologyKey", "must be the key of a label")
                if problem := unknown_value(spec):
                    raise ArgsError(field, problem)
                if (spec.topology_key, spec.when_unsatisfiable) in seen:
                    raise ArgsError(field, "repeats a topologyKey and whenUnsatisfiable")
                seen.add((spec.topology_key, spec.when_unsatisfiable))

    args: Args

    def __init__(self) -> None:
        system = self.args.defaulting_type == "System"
        specs = _SYSTEM_DEFAULTS if system else self.args.default_constraints
        self._defaults = {
            kind: tuple(spec for spec in specs if spec.when_unsatisfiable == kind)
            for kind in (HARD, SOFT)
        }
        # The system defaults must also work in a cluster with no zones.
        self._defaults_are_strict = not system
        self._default_selectors = defaults.DefaultSelectors(self.handle) if specs else None

    def _constraints(self, pod: Pod, kind: str) -> Sequence[Constraint]:
        if own := pod.spec.topology_spread_constraints:
            return resolve(own, kind, pod)
        if not (self._defaults[kind] and self._default_selectors):
            return ()
        selector = self._default_selectors.of(pod)
        if not selector.requirements:
            return ()
        return resolve(self._defaults[kind], kind, pod, selector, strict=self._defaults_are_strict)

    # Filter

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        state[self, HARD] = constraints = self._constraints(pod, HARD)
        return None if constraints else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        undecided = np.ones(len(nodes), bool)
        for constraint in state.get((self, HARD)) or self._constraints(pod, HARD):
            labelled = nodes.has_label(constraint.key)
            if np.count_nonzero(labelled) < len(labelled):
                yield undecided & ~labelled, _UNLABELLED
                undecided &= labelled
            if not np.count_nonzero(undecided):
                return
            skewed = self._skew(constraint, pod, nodes) > constraint.max_skew
            yield undecided & skewed, _SKEWED
            undecided &= ~skewed

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        alone = self.handle.nodes.subset(np.array([node.row]))
        for constraint in self._constraints(pod, HARD):
            if constraint.key not in node.labels:
                yield findings.unlabelled(pod, constraint)
            elif (skew := int(self._skew(constraint, pod, alone)[0])) > constraint.max_skew:
                counting = constraint.counting(pod, alone.all.label(constraint.key), alone)
                count = self._totals(constraint, counting)[alone.label(constraint.key).codes[0]]
                yield findings.skewed(pod, constraint, node, int(count), skew)

    def _skew(self, constraint: Constraint, pod: Pod, nodes: Nodes) -> Ints:
        """For each node, how far the pod would put its domain above the emptiest one."""
        domains = nodes.all.label(constraint.key)
        counting = constraint.counting(pod, domains, nodes)
        totals = self._totals(constraint, counting)
        counted = totals.take(constraint.counted_domains(pod, counting, nodes))
        own = per_domain_to_nodes(totals, nodes.take(domains.codes))
        lowest: Ints | int = counted.item(counted.argmin()) if len(counted) else 0

        # As in kube-scheduler, a what-if counts terminating pods in and out too.
        if nodes.is_changed:
            change = nodes.change_in(self.handle.pods_matching(constraint.selector))
            if change is not None and len(counted):
                change = change * (nodes.take(counting.codes) > 0)
                runner_up = np.partition(counted, 1)[1] if len(counted) > 1 else 2**31
                lowest_of_others = np.where(own == lowest, runner_up, lowest)
                own += change
                lowest = np.where(change != 0, np.minimum(own, lowest_of_others), lowest)
        if len(counted) < constraint.min_domains:
            lowest = 0
        own += constraint.selector.selects(pod) - lowest
        return own

    def _totals(self, constraint: Constraint, counting: Categories[str]) -> Ints:
        return self.handle.pods_matching(constraint.counted).counts_by(counting)

    # Score

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        state[self, SOFT] = constraints = self._constraints(pod, SOFT)
        return None if constraints else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        """Higher where there are more matching pods. Normalizing turns that round."""
        constraints = state.get((self, SOFT)) or self._constraints(pod, SOFT)
        if not constraints:
            return _IGNORED
        scored = having_labels(constraints[0].required_labels, nodes)
        if not (scored_count := int(np.count_nonzero(scored))):
            return _IGNORED
        raw: Floats | None = None
        for constraint in constraints:
            if constraint.key == HOSTNAME_LABEL:
                counts = nodes.count(self.handle.pods_matching(constraint.counted))
                crowding = _crowding(constraint, counts, scored_count)
            else:
                crowding = self._crowding_by_domain(constraint, pod, scored, nodes)
            labelled = nodes.has_label(constraint.key)
            if np.count_nonzero(labelled) < len(labelled):
                crowding *= labelled
            raw = crowding if raw is None else np.add(raw, crowding, out=raw)
        assert raw is not None
        raw += 0.5
        rounded = raw.astype(np.int64)
        return rounded if scored_count == len(scored) else np.where(scored, rounded, _IGNORED)

    def _crowding_by_domain(
        self, constraint: Constraint, pod: Pod, scored: Mask, nodes: Nodes
    ) -> Floats:
        key = constraint.key
        domains = nodes.all.categories(("domain", key), lambda node: node.labels.get(key, ""))
        codes = nodes.take(domains.codes)
        if nodes is nodes.all:
            memo_key = "spread domain sizes", key, constraint.required_labels
            sizes = nodes.memo(memo_key, lambda _: np.bincount(codes[scored]))
        else:
            sizes = np.bincount(codes[scored])
        totals = self._totals(constraint, constraint.counting(pod, domains, nodes))
        return _crowding(constraint, totals, int(np.count_nonzero(sizes))).take(codes)

    def normalize_score(self, state: CycleState, pod: Pod, scores: Ints) -> Ints:
        lowest, highest = scores.item(scores.argmin()), scores.item(scores.argmax())
        if lowest != _IGNORED:
            return _turned_round(scores, lowest, highest)
        scored: Mask = scores != _IGNORED
        return (
            _turned_round(scores, int(scores.min(where=scored, initial=highest)), highest) * scored
        )

    # Hints

    def events(self) -> list[ClusterEvent]:
        node_actions = (
            Action.ADD | Action.DELETE | Action.UPDATE_NODE_LABEL | Action.UPDATE_NODE_TAINT
        )
        events = [
            ClusterEvent(
                PODS, Action.ALL, self._changed_a_count, self._selectors, Sieve(self._hard)
            ),
            ClusterEvent(OWN_POD, Action.UPDATE, self._changed_its_terms),
            ClusterEvent(NODES, node_actions, self._changed_a_domain, sieve=Sieve(self._shape)),
        ]
        if self._defaults[HARD]:
            events += [
                ClusterEvent(each, Action.ALL, _changed_a_default) for each in defaults.SOURCES
            ]
        return events

    def _hard(self, pod: Pod) -> Hashable:
        return tuple(self._constraints(pod, HARD))

    def _shape(self, pod: Pod) -> Hashable:
        return self._hard(pod), pod.spec.tolerations, node_affinity.shape(pod)

    def _selectors(self, pod: Pod) -> list[Selector]:
        return [constraint.selector for constraint in self._constraints(pod, HARD)]

    def _changed_a_count(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        return (
            old is None
            or new is None
            or any(
                constraint.counted.selects(old) != constraint.counted.selects(new)
                for constraint in self._constraints(pod, HARD)
            )
        )

    def _changed_its_terms(self, pod: Pod, old: Pod, new: Pod) -> bool:
        constraints = self._constraints(new, HARD)
        retolerated = old.spec.tolerations != new.spec.tolerations
        return constraints != self._constraints(old, HARD) or any(
            constraint.selector.selects(old) != constraint.selector.selects(new)
            or (retolerated and constraint.honors_taints)
            for constraint in constraints
        )

    def _changed_a_domain(self, pod: Pod, old: Node | None, new: Node | None) -> bool:
        constraints = self._constraints(pod, HARD)

        def contribution(node: Node | None) -> list[tuple[str, bool]] | None:
            if node is None or any(each.key not in node.labels for each in constraints):
                return None
            return [(node.labels[each.key], each.includes(pod, node)) for each in constraints]

        return contribution(old) != contribution(new)


def _crowding(constraint: Constraint, counts: Ints, domain_count: int) -> Floats:
    crowding = counts.astype(np.float64)
    crowding *= math.log(domain_count + 2)
    crowding += constraint.max_skew - 1
    return crowding


def _turned_round(scores: Ints, lowest: int, highest: int) -> Ints:
    if highest <= 0:
        return np.full(len(scores), MAX_NODE_SCORE)
    turned = highest + lowest - scores
    turned *= MAX_NODE_SCORE
    turned //= highest
    return turned


def _changed_a_default(pod: Pod, old: Any, new: Any) -> bool:
    return (
        not pod.spec.topology_spread_constraints
        and (old or new).namespace == pod.namespace
        and (old and old.spec) != (new and new.spec)
    )
