from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from pyscheduler.framework import (
    MAX_NODE_SCORE,
    NODES,
    OWN_POD,
    Action,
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
    Pod,
    Rejections,
    Remedy,
    Reuse,
    Sieve,
    Status,
    Taint,
    Toleration,
    is_tolerated,
    scale_to_max,
)

_HARD = ("NoSchedule", "NoExecute")
_SOFT = ("PreferNoSchedule",)
_COMPARISONS = {"Gt": "above", "Lt": "below"}
_UNTOLERATED = Status.unresolvable("node(s) had untolerated taint(s)")


class TaintToleration(Plugin):
    """Filters on hard taints, and prefers nodes with fewer untolerated PreferNoSchedule ones."""

    idle_points = ("preFilter", "preScore")

    def events(self) -> list[ClusterEvent]:
        return [
            ClusterEvent(
                NODES,
                Action.ADD | Action.UPDATE_NODE_TAINT,
                _became_tolerable,
                sieve=Sieve(lambda pod: pod.spec.tolerations, local=True),
            ),
            ClusterEvent(OWN_POD, Action.UPDATE_POD_TOLERATION),
        ]

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Rejections:
        yield repelling(pod, nodes), _UNTOLERATED

    def reuse_for_replicas(self, pod: Pod) -> Reuse:
        return Reuse()

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        for taint in node.spec.taints:
            if _repels(pod, taint):
                text = f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"
                finding = f"has the taint {text}{_bounds(pod, taint)}"
                yield Finding(finding, _tolerating(pod, taint, text))

    def score_nodes(self, state: CycleState, pod: Pod, nodes: Nodes) -> Ints:
        return nodes.memo(("soft taints", pod.spec.tolerations), partial(_counts, pod, _SOFT))

    def normalize_score(self, state: CycleState, pod: Pod, scores: Ints) -> Ints | Floats | int:
        return MAX_NODE_SCORE - scale_to_max(scores)


def repelling(pod: Pod, nodes: Nodes) -> Mask:
    """The nodes with a hard taint that the pod does not tolerate."""
    return nodes.memo(
        ("hard taints", pod.spec.tolerations), lambda every: _counts(pod, _HARD, every) > 0
    )


def repels(pod: Pod, node: Node) -> bool:
    return any(_repels(pod, taint) for taint in node.spec.taints)


def _counts(pod: Pod, effects: tuple[str, ...], nodes: Nodes) -> Ints:
    taint_sets = nodes.categories("taints", lambda node: node.spec.taints)
    by_key: dict[str, list[Toleration]] = {}  # so that a taint is not tried against thousands
    for toleration in set(pod.spec.tolerations):
        by_key.setdefault(toleration.key, []).append(toleration)

    def count(taints: Iterable[Taint] | None) -> int:
        return sum(
            not is_tolerated(taint, chain(by_key.get(taint.key, ()), by_key.get("", ())))
            for taint in taints or ()
            if taint.effect in effects
        )

    return taint_sets.map(count, np.int64)


def _repels(pod: Pod, taint: Taint) -> bool:
    return taint.effect in _HARD and not is_tolerated(taint, pod.spec.tolerations)


def _bounds(pod: Pod, taint: Taint) -> str:
    """What the pod's Gt and Lt tolerations would accept for this taint, if it has any."""
    bounds = " or ".join(
        f"{_COMPARISONS[each.operator]} {each.value}"
        for each in pod.spec.tolerations
        if each.operator in _COMPARISONS
        and each.key in ("", taint.key)
        and each.effect in ("", taint.effect)
    )
    return bounds and f", and the pod tolerates only whole numbers {bounds}"


def _tolerating(pod: Pod, taint: Taint, text: str) -> Remedy | None:
    if taint.key.startswith("node.kubernetes.io/"):
        return None  # it says that the node is unwell, and a toleration would only hide that
    toleration = {"key": taint.key, "value": taint.value, "effect": taint.effect}
    tolerations = [*(pod.raw["spec"].get("tolerations") or ()), toleration]
    cost = 4 if taint.key == "node-role.kubernetes.io/control-plane" else 1
    return Remedy(f"tolerate {text}", pod_patch={"spec": {"tolerations": tolerations}}, cost=cost)


def _became_tolerable(pod: Pod, old: Node | None, new: Node) -> bool:
    return (old is None or repels(pod, old)) and not repels(pod, new)
