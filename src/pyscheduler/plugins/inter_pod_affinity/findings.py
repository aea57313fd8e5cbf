"""Which pods a node lacks, and which of its neighbours repel the pod."""

from collections.abc import Sequence

from pyscheduler.framework import Finding, NodeInfo, Nodes, Pod, PodSet, Remedy
from pyscheduler.plugins.inter_pod_affinity.terms import Term
from pyscheduler.plugins.wording import node_label, pod_names, removal, selector_text

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def by_domain(key: str, members: PodSet, nodes: Nodes) -> dict[str, list[Pod]]:
    found: dict[str, list[Pod]] = {}
    domains, placed = nodes.label(key), nodes.pods()
    placed = placed.subset(placed.isin(members))
    for other, code in zip(placed, domains.codes[nodes.positions(placed)], strict=True):
        if (domain := domains.values[code]) is not None:
            found.setdefault(domain, []).append(other)
    return found


def no_company(affinity: Sequence[Term], node: NodeInfo) -> Finding:
    wanted = " and ".join(dict.fromkeys(selector_text(term.selector) for term in affinity))
    keys = list(dict.fromkeys(term.topology_key for term in affinity))
    if missing := [key for key in keys if key not in node.labels]:
        lack = f"the node has {node_label(node, missing[0])}"
    elif len(keys) == 1:
        lack = f"there is none in {node_label(node, keys[0])}"
    else:
        lack = f"there is not one in each of {', '.join(node_label(node, key) for key in keys)}"
    patch = {"spec": {"affinity": {"podAffinity": {_REQUIRED: None}}}}
    return Finding(
        f"must be near a pod with {wanted}, and {lack}",
        Remedy("drop the required pod affinity", pod_patch=patch, cost=len(affinity)),
    )


def bad_company(pod: Pod, index: int, term: Term, node: NodeInfo, near: Sequence[Pod]) -> Finding:
    kept = pod.raw["spec"]["affinity"]["podAntiAffinity"][_REQUIRED]
    del kept[index]
    avoided = selector_text(term.selector)
    return Finding(
        f"must avoid pods with {avoided}, "
        f"and {node_label(node, term.topology_key)} has {pod_names(near)}",
        Remedy(
            f"drop the required anti-affinity to {avoided}",
            pod_patch={"spec": {"affinity": {"podAntiAffinity": {_REQUIRED: kept or None}}}},
        ),
    )


def unwelcome(term: Term, node: NodeInfo, owners: Sequence[Pod]) -> Finding:
    return Finding(
        f"the anti-affinity of {pod_names(owners)} keeps pods with "
        f"{selector_text(term.selector)} out of {node_label(node, term.topology_key)}",
        removal(owners),
    )
