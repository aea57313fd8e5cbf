"""The annotations that keep the descheduler, cluster-autoscaler or Karpenter off a pod."""

import math
from collections.abc import Mapping

from pyscheduler.framework import Duration

_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
_ON_PODS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-evict": "true",
}
_ON_NODES = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
    "karpenter.sh/do-not-consolidate": "true",
    _DO_NOT_DISRUPT: "true",
}


def mark_on_pod(annotations: Mapping[str, str], age: float) -> str | None:
    """The key of one that holds. Karpenter's may give a time from the pod's start."""
    if _PREFER_NO_EVICTION in annotations:
        return _PREFER_NO_EVICTION
    stated = annotations.get(_DO_NOT_DISRUPT, "false")
    if stated.lower() != "false" and age < _seconds(stated):
        return _DO_NOT_DISRUPT
    return _first(_ON_PODS, annotations)


def mark_on_node(annotations: Mapping[str, str]) -> str | None:
    return _first(_ON_NODES, annotations)


def _seconds(text: str) -> float:
    try:
        return Duration.parse(text)
    except ValueError:  # as for "true"
        return math.inf


def _first(marks: Mapping[str, str], annotations: Mapping[str, str]) -> str | None:
    return next((k for k, value in marks.items() if annotations.get(k, "").lower() == value), None)
