"""The search for the smallest change that really lets the pod fit."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyscheduler.engine.profile.algorithm import find_feasible
from pyscheduler.engine.profile.hooks import PluginError
from pyscheduler.framework import CycleState, Remedy
from pyscheduler.offline.explain.report import Change
from pyscheduler.offline.explain.rules import Objection, objections
from pyscheduler.offline.explain.sandbox import Sandbox

_MAX_NODES = 20
_MAX_STEPS = 10
# Above most remedies, but finite, since another finding's remedy may clear this one too.
_COST_WITHOUT_REMEDY = 5.0


def distance(against: Sequence[Objection]) -> float:
    """An estimate of how much must change for the pod to fit a node."""
    remedies = [r for each in against for r in [f.remedy for f in each.findings] or [None]]
    return sum(remedy.cost if remedy else _COST_WITHOUT_REMEDY for remedy in remedies)


def smallest_change(sandbox: Sandbox, nearest: Mapping[str, Sequence[Objection]]) -> Change | None:
    """`nearest` is in order of `distance`."""
    best, lowest = None, math.inf
    hopeful = [name for name, against in nearest.items() if _remedies(against)]
    for name in hopeful[:_MAX_NODES]:
        if distance(nearest[name]) >= lowest:
            break
        with sandbox.trial():
            steps = _steps_to_fit(sandbox, name, nearest[name])
        if steps and (cost := sum(step.cost for step in steps)) < lowest:
            best, lowest = _combined(name, steps), cost
    return best


def _remedies(against: Sequence[Objection]) -> list[Remedy]:
    return [finding.remedy for each in against for finding in each.findings if finding.remedy]


def _steps_to_fit(sandbox: Sandbox, name: str, against: Sequence[Objection]) -> list[Remedy]:
    """One at a time, since each changes what the others must do. Empty if they do not suffice."""
    steps: list[Remedy] = []
    while against and len(steps) < _MAX_STEPS and (remedies := _remedies(against)):
        # The largest first: removing a pod often makes a smaller change needless.
        steps.append(max(remedies, key=lambda remedy: remedy.cost))
        try:
            sandbox.apply(steps[-1], name)
            pod = sandbox.pod
        except (ValueError, TypeError, KeyError):  # the patch left no valid object or pending pod
            return []
        nodes = sandbox.runtime.cache.nodes
        alone = nodes.subset(nodes.named([name]))
        against = sandbox.run(objections(sandbox.profile, pod, alone)).get(name, [])
    return steps if not against and sandbox.run(_fits(sandbox, name)) else []


async def _fits(sandbox: Sandbox, name: str) -> bool:
    try:
        verdicts = await find_feasible(sandbox.profile, CycleState(), sandbox.pod, stop_early=False)
    except PluginError:
        return False
    return bool(np.any(verdicts.passed & verdicts.nodes.named([name])))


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
