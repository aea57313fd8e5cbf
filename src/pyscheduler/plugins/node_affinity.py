from collections.abc import Hashable, Iterator

import numpy as np

from pyscheduler.framework import (
    NODES,
    Action,
    ArgsError,
    ClusterEvent,
    CycleState,
    Finding,
    Floats,
    Ints,
    Mask,
    Node,
    NodeAffinityTerms,
    NodeInfo,
    Nodes,
    NodeSelector,
    Plugin,
    PluginArgs,
    Pod,
    PreFilterResult,
    Rejections,
    Reuse,
    Selector,
    Sieve,
    Status,
    scale_to_max,
)
from pyscheduler.plugins.node_affinity_findings import mismatches

_OWN_MISMATCH = Status.unresolvable("node(s) didn't match Pod's node affinity/selector")
_ADDED_MISMATCH = Status.unresolvable("node(s) didn't match scheduler-enforced node affinity")


class NodeAffinity(Plugin):
    """`nodeSelector` and node affinity, the pod's own and the profile's `addedAffinity`."""

    class Args(PluginArgs):
        added_affinity: NodeAffinityTerms = NodeAffinityTerms()

        def __post_init__(self) -> None:
            required, preferred = self.added_affinity.required, self.added_affinity.preferred
            terms = [*(required.node_selector_terms if required else ())]
            for term in terms + [each.preference for each in preferred]:
                if problem := term.problem():
                    raise ArgsError("addedAffinity", problem)

    args: Args

    def events(self) -> list[ClusterEvent]:
        sieve = Sieve(shape, local=True)
        return [
            ClusterEvent(
                NODES, Action.ADD | Action.UPDATE_NODE_LABEL, self._began_to_match, sieve=sieve
            )
        ]

    def pre_filter(self, state: CycleState, pod: Pod) -> PreFilterResult | Status | None:
        required = pod.spec.affinity.node_affinity.required
        if required is None:
            return (
                None
                if pod.spec.node_selector or self.args.added_affinity.required
                else Status.skip()
            )
        names = _named_nodes(required)
        if names is None:
            return None
        return (
            PreFilterResult(names) if names else Status.unresolvable("pod affinity terms conflict")
        )

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        mismatch = ~matching(pod, nodes)
        if added := self.args.added_affinity.required:
            allowed = nodes.matching(added)
            mismatch &= allowed
            yield ~allowed, _ADDED_MISMATCH
        yield mismatch, _OWN_MISMATCH

    def reuse_for_replicas(self, pod: Pod) -> Reuse:
        return Reuse()

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        return mismatches(pod, node, self.args.added_affinity.required)

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        if pod.spec.affinity.node_affinity.preferred or self.args.added_affinity.preferred:
            return None
        return Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints:
        scores = np.zeros(len(nodes), np.int64)
        for term in self.args.added_affinity.preferred + pod.spec.affinity.node_affinity.preferred:
            scores += nodes.matching(term.preference) * term.weight
        return scores

    def normalize_score(self, state: CycleState, pod: Pod, scores: Ints) -> Ints | Floats | int:
        return scale_to_max(scores)

    def _began_to_match(self, pod: Pod, old: Node | None, new: Node) -> bool:
        added = self.args.added_affinity.required

        def fits(node: Node) -> bool:
            return matches(pod, node) and (added is None or added.matches(node))

        return fits(new) and not (old and fits(old))


def shape(pod: Pod) -> Hashable:
    """All that `matches` reads of a pod."""
    return pod.spec.affinity.node_affinity, *pod.spec.node_selector.items()


def restricts(pod: Pod) -> bool:
    return bool(pod.spec.node_selector or pod.spec.affinity.node_affinity.required)


def matches(pod: Pod, node: Node) -> bool:
    """What `matching` says of all nodes, for a version of one node that a hint is shown."""
    required = pod.spec.affinity.node_affinity.required
    return pod.spec.node_selector.items() <= node.labels.items() and (
        required is None or required.matches(node)
    )


def matching(pod: Pod, nodes: Nodes) -> Mask:
    """The nodes that meet the pod's `nodeSelector` and its required node affinity."""
    mask = nodes.matching(Selector.from_labels(pod.spec.node_selector))
    required = pod.spec.affinity.node_affinity.required
    return mask if required is None else mask & nodes.matching(required)


def _named_nodes(selector: NodeSelector) -> set[str] | None:
    """The only nodes that can match, if every term names its nodes, as a DaemonSet's does."""
    names: set[str] = set()
    for term in selector.node_selector_terms:
        lists = [
            set(field.values)
            for field in term.match_fields
            if field.key == "metadata.name" and field.operator == "In"
        ]
        if not lists:
            return None
        names |= set.intersection(*lists)
    return names if selector.node_selector_terms else None
