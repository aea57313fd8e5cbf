from collections.abc import Iterable, Iterator
from functools import partial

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
    Sieve,
    Status,
    Taint,
    is_tolerated,
    scale_to_max,
)

_HARD = ("NoSchedule", "NoExecute")
_SOFT = ("PreferNoSchedule",)
_UNTOLERATED = Status.unresolvable("node(s) had untolerated taint(s)")


class TaintToleration(Plugin):
    """Filters on hard taints, and prefers nodes with fewer untolerated PreferNoSchedule ones."""

    idle_points = ("preScore",)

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

    def explain(self, state: CycleState, pod: Pod, node: NodeInfo) -> Iterator[Finding]:
        for taint in node.spec.taints:
            if _untolerated(pod, _HARD, [taint]):
                text = f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"
                yield Finding(f"has the taint {text}", _tolerating(pod, taint, text))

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
    return _untolerated(pod, _HARD, node.spec.taints) > 0


def _counts(pod: Pod, effects: tuple[str, ...], nodes: Nodes) -> Ints:
    taint_sets = nodes.categories("taints", lambda node: node.spec.taints)
    return taint_sets.map(lambda taints: _untolerated(pod, effects, taints or ()), np.int64)


def _untolerated(pod: Pod, effects: tuple[str, ...], taints: Iterable[Taint]) -> int:
    return sum(
        taint.effect in effects and not is_tolerated(taint, pod.spec.tolerations)
        for taint in taints
    )


def _tolerating(pod: Pod, taint: Taint, text: str) -> Remedy | None:
    if taint.key.startswith("node.kubernetes.io/"):
        return None  # it says that the node is unwell, and a toleration would only hide that
    toleration = {"key": taint.key, "value": taint.value, "effect": taint.effect}
    tolerations = [*(pod.raw["spec"].get("tolerations") or ()), toleration]
    cost = 4 if taint.key == "node-role.kubernetes.io/control-plane" else 1
    return Remedy(f"tolerate {text}", pod_patch={"spec": {"tolerations": tolerations}}, cost=cost)


def _became_tolerable(pod: Pod, old: Node | None, new: Node) -> bool:
    return (old is None or repels(pod, old)) and not repels(pod, new)
