"""The search for the smallest change that really lets the pod fit."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pyscheduler.engine import Diagnosis, Objection
from pyscheduler.framework import Node, Pod, Remedy
from pyscheduler.offline.explain.report import Change
from pyscheduler.offline.world.memory_cluster import MemoryCluster, merged

_MAX_NODES = 20
_MAX_STEPS = 10
# Above most remedies, but finite, since another finding's remedy may clear this one too.
_COST_WITHOUT_REMEDY = 5.0


def distance(against: Sequence[Objection]) -> float:
    """An estimate of how much must change for the pod to fit a node."""
    remedies = [r for each in against for r in [f.remedy for f in each.findings] or [None]]
    return sum(remedy.cost if remedy else _COST_WITHOUT_REMEDY for remedy in remedies)


async def smallest_change(
    cluster: MemoryCluster, diagnosis: Diagnosis, nearest: Mapping[str, Sequence[Objection]]
) -> Change | None:
    """`nearest` is in order of `distance`."""
    best, lowest = None, math.inf
    hopeful = [name for name, against in nearest.items() if _remedies(against)]
    for name in hopeful[:_MAX_NODES]:
        if distance(nearest[name]) >= lowest:
            break
        steps = await _steps_to_fit(cluster, diagnosis, name, nearest[name])
        if steps and (cost := sum(step.cost for step in steps)) < lowest:
            best, lowest = _combined(name, steps), cost
    return best


def _remedies(against: Sequence[Objection]) -> list[Remedy]:
    return [finding.remedy for each in against for finding in each.findings if finding.remedy]


async def _steps_to_fit(
    cluster: MemoryCluster, diagnosis: Diagnosis, name: str, against: Sequence[Objection]
) -> list[Remedy]:
    """One at a time, since each changes what the others must do. Empty if they do not suffice."""
    steps: list[Remedy] = []
    pod, node = diagnosis.pod.raw, cluster.find("Node", "", name)
    with diagnosis.supposing() as suppose:
        while against and len(steps) < _MAX_STEPS and (remedies := _remedies(against)):
            # The largest first: removing a pod often makes a smaller change needless.
            steps.append(step := max(remedies, key=lambda remedy: remedy.cost))
            try:
                pod, node = merged(pod, step.pod_patch), merged(node, step.node_patch)
                suppose.change_pod(Pod.from_dict(pod))
                if step.node_patch:
                    suppose.change_node(Node.from_dict(node))
            except (ValueError, TypeError, KeyError):  # the patch left no valid object
                return []
            for other in step.remove:
                suppose.remove(other)
            against = (await diagnosis.objections(name)).get(name, [])
        is_pending = not diagnosis.pod.spec.node_name
        return steps if is_pending and not against and await diagnosis.fits(name) else []


def _combined(node: str, steps: list[Remedy]) -> Change:
    change = Change(node, [step.text for step in steps], {}, {}, [])
    for step in steps:
        change.pod_patch = _followed_by(change.pod_patch, step.pod_patch)
        change.node_patch = _followed_by(change.node_patch, step.node_patch)
        change.remove += [pod.key for pod in step.remove]
    return change


def _followed_by(first: Any, second: Any) -> Any:
    """Two merge patches as one. Unlike applying a patch, it keeps the Nones."""
    if not (isinstance(first, Mapping) and isinstance(second, Mapping)):
        return second
    return {**first, **{key: _followed_by(first.get(key), each) for key, each in second.items()}}
