import operator
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from typing import Annotated

import msgspec
import numpy as np

from pyscheduler.framework import (
    MAX_NODE_SCORE,
    NODES,
    OWN_POD,
    PODS,
    Action,
    ApiObject,
    ClusterEvent,
    CycleState,
    Finding,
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
)
from pyscheduler.plugins.inter_pod_affinity import findings
from pyscheduler.plugins.inter_pod_affinity.terms import (
    NAMESPACES,
    Term,
    Terms,
    existing_terms_of,
    terms_of,
)
from pyscheduler.plugins.topology import count_in_domain, sum_in_domain

_NO_COMPANY = Status.unresolvable("node(s) didn't match pod affinity rules")
_BAD_COMPANY = Status.unschedulable("node(s) didn't match pod anti-affinity rules")
_UNWELCOME = Status.unschedulable("node(s) didn't satisfy existing pods anti-affinity rules")


class InterPodAffinity(Plugin):
    """Draws pods together or keeps them apart, by their own terms and by existing pods' terms."""

    class Args(PluginArgs):
        hard_pod_affinity_weight: Annotated[int, msgspec.Meta(ge=0, le=100)] = 1
        ignore_preferred_terms_of_existing_pods: bool = False

    args: Args

    def __init__(self) -> None:
        self._terms = Terms(self.handle, self.args.hard_pod_affinity_weight)

    # Filter

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        if terms_of(pod).required:
            return None
        # As in kube-scheduler, a nominated pod's terms alone do not bring the filter into play.
        nodes = self.handle.nodes
        for key, owners in self._terms.repelling(pod):
            if np.count_nonzero(nodes.count(owners) * nodes.has_label(key)):
                return None
        return Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        terms = terms_of(pod)
        undecided = np.ones(len(nodes), bool)
        if affinity := terms.affinity:
            undecided = self._has_company(affinity, pod, nodes)
            yield ~undecided, _NO_COMPANY
        avoided = (
            (term.topology_key, self.handle.pods_matching(self._terms.targets(term)))
            for term in terms.anti_affinity
        )
        for groups, status in ((avoided, _BAD_COMPANY), (self._terms.repelling(pod), _UNWELCOME)):
            near = None
            for key, members in groups:
                if members:
                    found = count_in_domain(members, key, nodes) > 0
                    near = found if near is None else near | found
            if near is not None:
                yield undecided & near, status
                undecided = undecided & ~near

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        terms, nodes = terms_of(pod), self.handle.nodes
        affinity = terms.affinity
        if affinity and not self._has_company(affinity, pod, nodes)[node.row]:
            yield findings.no_company(affinity, node)
        if (self, Finding) not in state:  # pods are sorted into domains once for all nodes
            state[self, Finding] = self._avoided_by_domain(pod), self._owners_by_domain(pod)
        avoided, owners = state[self, Finding]
        for index, term in enumerate(terms.anti_affinity):
            if near := avoided[index].get(node.labels.get(term.topology_key)):
                yield findings.bad_company(pod, index, term, node, near)
        for key in node.labels:
            for term, near in owners.get((key, node.labels[key]), {}).items():
                yield findings.unwelcome(term, node, list(near))

    def _avoided_by_domain(self, pod: Pod) -> list[dict[str, list[Pod]]]:
        handle, targets = self.handle, self._terms.targets
        return [
            findings.by_domain(term.topology_key, handle.pods_matching(targets(term)), handle.nodes)
            for term in terms_of(pod).anti_affinity
        ]

    def _owners_by_domain(self, pod: Pod) -> dict[tuple[str, str], dict[Term, dict[Pod, None]]]:
        """By a node's label, the terms that keep the pod out, with the pods that have them."""
        found: dict[tuple[str, str], dict[Term, dict[Pod, None]]] = {}
        for key, members in self._terms.repelling(pod):
            for domain, owners in findings.by_domain(key, members, self.handle.nodes).items():
                by_term = found.setdefault((key, domain), {})
                for owner in owners:
                    for term in existing_terms_of(owner).anti_affinity:
                        if term.topology_key == key and self._terms.selects(term, pod):
                            by_term.setdefault(term, {})[owner] = None
        return found

    def _companions(self, affinity: Sequence[Term]) -> Selector:
        """Only a pod that matches all of the terms counts for any of them."""
        if len(affinity) == 1:
            return self._terms.targets(affinity[0])
        return Selector(frozenset().union(*(self._terms.targets(t).requirements for t in affinity)))

    def _has_company(self, affinity: Sequence[Term], pod: Pod, nodes: Nodes) -> Mask:
        selector = self._companions(affinity)
        members = self.handle.pods_matching(selector)
        keys = {term.topology_key for term in affinity}
        satisfied = reduce(
            operator.and_, (count_in_domain(members, key, nodes) > 0 for key in keys)
        )
        if selector.selects(pod):
            # The first pod of a group that is drawn to itself has no one to join.
            in_any_domain = reduce(operator.or_, map(nodes.all.has_label, keys))
            change = nodes.change_in(members)
            others = nodes.all.count(members)[in_any_domain].sum() + (
                0 if change is None else change
            )
            satisfied |= (others == 0) & reduce(operator.and_, map(nodes.has_label, keys))
        return satisfied

    # Score

    def pre_score(self, state: CycleState, pod: Pod, nodes: Nodes) -> Status | None:
        state[self] = pulls = self._pulls(pod, nodes.all)
        return None if pulls else Status.skip()

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints | int:
        pulls = state.get(self) or self._pulls(pod, nodes.all)
        by_key = [sum_in_domain(per_node, key, nodes) for key, per_node in pulls.items()]
        return reduce(operator.add, by_key) if by_key else 0

    def _pulls(self, pod: Pod, nodes: Nodes) -> dict[str, Ints]:
        """By topology key, the weight that each node's pods add to its domain."""
        preferred = terms_of(pod).preferred
        if self.args.ignore_preferred_terms_of_existing_pods and not preferred:
            return {}
        pulls = self._terms.pulls(pod)
        for term in preferred:
            key = term.topology_key
            if not (term.weight and np.count_nonzero(nodes.has_label(key))):
                continue
            if members := self.handle.pods_matching(self._terms.targets(term)):
                pull = nodes.count(members) * term.weight
                pulls[key] = pull + pulls[key] if key in pulls else pull
        return pulls

    def normalize_score(self, state: CycleState, pod: Pod, scores: Ints) -> Ints | int:
        lowest, highest = scores.item(scores.argmin()), scores.item(scores.argmax())
        if lowest == highest:
            return 0
        fractions = (scores - lowest if lowest else scores) / (highest - lowest)
        fractions *= MAX_NODE_SCORE
        return fractions.astype(np.int64)

    # Hints

    def events(self) -> list[ClusterEvent]:
        by_terms = Sieve(terms_of, self._may_change_company)
        by_namespace = Sieve(lambda pod: pod.namespace, self._repelled_its_namespace)
        return [
            ClusterEvent(PODS, Action.ADD, self._changed_company, self._companions_of, by_terms),
            ClusterEvent(
                PODS,
                Action.DELETE | Action.UPDATE_POD_LABEL,
                self._changed_company,
                self._rivals_and_companions,
                by_terms,
            ),
            ClusterEvent(
                PODS, Action.DELETE, self._was_repelling, sieve=Sieve(_shape, after=by_namespace)
            ),
            ClusterEvent(OWN_POD, Action.UPDATE_POD_LABEL),
            ClusterEvent(
                NODES,
                Action.ADD,
                self._may_have_company,
                sieve=Sieve(_affinity_shape, self._has_company_on, local=True),
            ),
            ClusterEvent(
                NODES, Action.UPDATE_NODE_LABEL, self._changed_domain, sieve=Sieve(_shape)
            ),
            ClusterEvent(
                NODES,
                Action.DELETE,
                self._changed_domain,
                sieve=Sieve(_shape, self._may_lose_a_rival),
            ),
            ClusterEvent(NAMESPACES, Action.ALL, _relabelled, sieve=Sieve(_shape)),
        ]

    def _companions_of(self, pod: Pod) -> list[Selector]:
        affinity = terms_of(pod).affinity
        return [self._companions(affinity)] if affinity else []

    def _rivals_and_companions(self, pod: Pod) -> list[Selector]:
        return [*map(self._terms.targets, terms_of(pod).anti_affinity), *self._companions_of(pod)]

    def _changed_company(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        terms = terms_of(pod)
        if affinity := terms.affinity:
            companions = self._companions(affinity)
            change = _change(companions, old, new)
            # Losing a companion helps a pod that could then be the first of its group.
            if change > 0 or (change < 0 and companions.selects(pod)):
                return True
        return any(_change(self._terms.targets(term), old, new) < 0 for term in terms.anti_affinity)

    def _may_change_company(self, pod: Pod, old: Pod | None, new: Pod | None) -> bool:
        """As `_changed_company`, whatever labels the pod has."""
        return any(_change(each, old, new) for each in self._rivals_and_companions(pod))

    def _was_repelling(self, pod: Pod, deleted: Pod, _new: None) -> bool:
        return self._terms.repels(deleted, pod)

    def _repelled_its_namespace(self, pod: Pod, deleted: Pod, _new: None) -> bool:
        terms = existing_terms_of(deleted).anti_affinity
        return any(self._terms.covers(term, pod.namespace) for term in terms)

    def _may_have_company(self, pod: Pod, _old: None, new: Node) -> bool:
        affinity = terms_of(pod).affinity
        return not affinity or any(term.topology_key in new.labels for term in affinity)

    def _has_company_on(self, pod: Pod, _old: None, new: Node) -> bool:
        affinity, nodes = terms_of(pod).affinity, self.handle.nodes
        node = self.handle.node(new.name)
        if not affinity or node is None or node.pods:  # its own pods may help other nodes
            return True
        companions = self._companions(affinity)
        if not (self.handle.pods_matching(companions) or companions.selects(pod)):
            return False
        return bool(self._has_company(affinity, pod, nodes.subset(np.array([node.row])))[0])

    def _may_lose_a_rival(self, pod: Pod, old: Node, _new: None) -> bool:
        terms = terms_of(pod)
        affinity = terms.affinity
        is_own_kind = bool(affinity) and self._companions(affinity).selects(pod)
        return is_own_kind or bool(terms.anti_affinity or self._terms.repelling(pod, old.labels))

    def _changed_domain(self, pod: Pod, old: Node, new: Node | None) -> bool:
        labels = new.labels if new else {}
        changed = {key for key, _ in old.labels.items() ^ labels.items()}
        return any(term.topology_key in changed for term in terms_of(pod).required) or bool(
            self._terms.repelling(pod, changed)
        )


def _change(selector: Selector, old: Pod | None, new: Pod | None) -> int:
    return bool(new and selector.selects(new)) - bool(old and selector.selects(old))


def _shape(pod: Pod) -> Hashable:
    return pod.namespace, *pod.labels.items(), terms_of(pod)


def _affinity_shape(pod: Pod) -> Hashable:
    """Of the pod's labels, only those that decide whether it may bring its own company."""
    affinity = terms_of(pod).affinity
    is_own_kind = all(term.selector.matches(pod.labels) for term in affinity)
    return pod.namespace, affinity, is_own_kind


def _relabelled(pod: Pod, old: ApiObject | None, new: ApiObject | None) -> bool:
    """A namespace's labels matter to a pod that is in it, or that selects namespaces."""
    if (old and old.labels) == (new and new.labels):
        return False
    return any(each.name == pod.namespace for each in (old, new) if each) or any(
        term.namespace_selector for term in terms_of(pod).all
    )
