"""How far a node is from meeting a spread constraint."""

from typing import Any

from pyscheduler.framework import Finding, NodeInfo, Pod, Remedy
from pyscheduler.plugins.pod_topology_spread.constraints import HARD, SOFT, Constraint
from pyscheduler.plugins.wording import node_label


def unlabelled(pod: Pod, constraint: Constraint) -> Finding:
    key = constraint.key
    soft = {"whenUnsatisfiable": SOFT, "minDomains": None}
    return Finding(
        f"spreads over {key}, and the node has no such label",
        _editing(pod, key, f"make the spread over {key} {SOFT}", soft),
    )


def skewed(pod: Pod, constraint: Constraint, node: NodeInfo, count: int, skew: int) -> Finding:
    key = constraint.key
    domains = f" with minDomains {constraint.min_domains}" if constraint.min_domains > 1 else ""
    return Finding(
        f"{node_label(node, key)} has {count} matching pod{'s' * (count != 1)}, "
        f"so the skew would be {skew}{domains}, and maxSkew is {constraint.max_skew}",
        _editing(
            pod,
            key,
            f"raise maxSkew over {key} from {constraint.max_skew} to {skew}",
            {"maxSkew": skew},
            cost=1 - constraint.max_skew / skew,
        ),
    )


def _editing(
    pod: Pod, key: str, text: str, fields: dict[str, Any], cost: float = 1
) -> Remedy | None:
    """None for a default constraint, which is the profile's to change."""
    if not pod.spec.topology_spread_constraints:
        return None
    # The API server allows one constraint for each key and kind.
    edited: dict[tuple[str, str], dict[str, Any]] = {}
    for spec in pod.raw["spec"]["topologySpreadConstraints"]:
        if (spec["topologyKey"], spec["whenUnsatisfiable"]) == (key, HARD):
            spec = {name: value for name, value in (spec | fields).items() if value is not None}
        edited.setdefault((spec["topologyKey"], spec["whenUnsatisfiable"]), spec)
    patch = {"spec": {"topologySpreadConstraints": list(edited.values())}}
    return Remedy(text, pod_patch=patch, cost=cost)
