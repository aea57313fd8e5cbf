"""Phrases and remedies that the findings of several plugins share."""

from collections.abc import Sequence

from pyscheduler.framework import NodeInfo, Pod, Remedy, Selector

# Autoscalers add nodes for Unschedulable pods, and no node would help one that is over a quota.
OVER_QUOTA = "QuotaExceeded"
_NAMED_PODS = 3


def pod_names(pods: Sequence[Pod]) -> str:
    names = ", ".join(pod.key for pod in pods[:_NAMED_PODS])
    return names if len(pods) <= _NAMED_PODS else f"{names} and {len(pods) - _NAMED_PODS} more"


def removal(pods: Sequence[Pod]) -> Remedy:
    return Remedy(f"remove {pod_names(pods)}", remove=pods, cost=2 + len(pods))


def node_label(node: NodeInfo, key: str) -> str:
    return f"{key}={node.labels[key]}" if key in node.labels else f"no label {key}"


def condition_text(key: str, operator: str, values: Sequence[str]) -> str:
    if operator == "In" and len(values) == 1:
        return f"{key}={values[0]}"
    return f"{key} {operator} ({', '.join(values)})" if values else f"{key} {operator}"


def selector_text(selector: Selector) -> str:
    if selector == Selector.NOTHING:
        return "no selector"
    conditions = [
        condition_text(r.key, r.operator, sorted(r.values)) for r in selector.requirements
    ]
    return ", ".join(sorted(conditions)) or "any labels"


def is_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def quantity(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and is_bytes(resource):
        for suffix, unit in (("Gi", 2**30), ("G", 10**9), ("Mi", 2**20), ("M", 10**6)):
            if amount % unit == 0:
                return f"{amount // unit}{suffix}"
    return str(amount)
