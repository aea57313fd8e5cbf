"""Which of a pod's conditions a node's labels miss."""

from collections.abc import Iterator

from pyscheduler.framework import Finding, NodeInfo, NodeSelector, Pod, Remedy
from pyscheduler.plugins.wording import condition_text, node_label

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_Miss = tuple[str, int, str, str]
"""A term's field, the index in it, what that wants, and what the node has."""


def mismatches(pod: Pod, node: NodeInfo, added: NodeSelector | None) -> Iterator[Finding]:
    if added and not added.matches(node.node):
        yield Finding(f"the profile's addedAffinity {_text(_nearest_term(added, node)[1])}")
    for key, value in pod.spec.node_selector.items():
        if node.labels.get(key) != value:
            patch = {"spec": {"nodeSelector": {key: None}}}
            yield Finding(
                f"nodeSelector wants {key}={value}, and the node has {node_label(node, key)}",
                Remedy(f"drop {key}={value} from nodeSelector", pod_patch=patch),
            )
    required = pod.spec.affinity.node_affinity.required
    if required and not required.matches(node.node):
        index, misses = _nearest_term(required, node)
        yield Finding(f"node affinity {_text(misses)}", _dropping(pod, index, misses))


def _nearest_term(selector: NodeSelector, node: NodeInfo) -> tuple[int, list[_Miss]]:
    by_term: dict[int, list[_Miss]] = {}
    for index, term in enumerate(selector.node_selector_terms):
        for field, conditions in (
            ("matchExpressions", term.match_expressions),
            ("matchFields", term.match_fields),
        ):
            on_name = field == "matchFields"
            for at, each in enumerate(conditions):
                alone = type(term)(match_fields=(each,)) if on_name else type(term)((each,))
                if not alone.matches(node.node):
                    wants = condition_text(each.key, each.operator, each.values)
                    has = "another name" if on_name else node_label(node, each.key)
                    by_term.setdefault(index, []).append((field, at, wants, has))
    return min(by_term.items(), key=lambda item: len(item[1]), default=(0, []))


def _text(misses: list[_Miss]) -> str:
    texts = [f"wants {wants}, and the node has {has}" for _, _, wants, has in misses]
    return "; ".join(texts) or "has only empty terms, which match no node"


def _dropping(pod: Pod, index: int, misses: list[_Miss]) -> Remedy:
    terms = pod.raw["spec"]["affinity"]["nodeAffinity"][_REQUIRED].get("nodeSelectorTerms")
    for field, at, _, _ in reversed(misses):
        del terms[index][field][at]
    # An empty term would match no node, where none at all matches every node.
    required = {"nodeSelectorTerms": terms} if misses and any(terms[index].values()) else None
    dropped = " and ".join(wants for _, _, wants, _ in misses) or "the empty terms"
    return Remedy(
        f"drop {dropped} from the required node affinity",
        pod_patch={"spec": {"affinity": {"nodeAffinity": {_REQUIRED: required}}}},
        cost=max(len(misses), 1),
    )
