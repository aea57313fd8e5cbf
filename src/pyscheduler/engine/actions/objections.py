"""Asks each filter on its own, so that no rejection hides another, and then asks it why."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.extenders.extender import REJECTOR
from pyscheduler.engine.extenders.nodes import filter_nodes
from pyscheduler.engine.profile import results
from pyscheduler.engine.profile.filtering import run_filters
from pyscheduler.engine.profile.hooks import Hook, describe
from pyscheduler.engine.profile.profile import Profile
from pyscheduler.framework import (
    Code,
    CycleState,
    Finding,
    NodeInfo,
    Nodes,
    Pod,
    PreFilterResult,
    Status,
    Verdicts,
)

_NOT_AMONG_THEM = Status.unresolvable("node(s) were not among those that PreFilter allows")


class Objection(NamedTuple):
    """What one plugin has against one node."""

    plugin: str
    reason: str
    findings: list[Finding]


async def objections(profile: Profile, pod: Pod, nodes: Nodes) -> dict[str, list[Objection]]:
    """By node, for those that have any."""
    found: dict[str, list[Objection]] = {}
    state = CycleState()
    by_plugin = await _ask_plugins(profile, state, pod, nodes)
    by_plugin |= await _ask_extenders(profile, pod, nodes)
    nominees = profile.room.kept_from(pod)
    crowded = nodes if nominees is None else nodes.with_pods(nominees)
    for plugin, verdicts in by_plugin.items():
        hook = _explain_hook(profile, plugin)
        for position, reason in _reasons(verdicts):
            node = crowded[position]
            answer = await hook.run(state, pod, node) if hook else []
            if isinstance(answer, Status):
                answer = [Finding(f"{reason} (the explain hook failed: {describe(answer)})")]
            elif not answer and hook:
                answer = list(_blame_nominees(reason, node, nodes[position]))
            found.setdefault(node.name, []).append(Objection(plugin, reason, answer))
    return found


async def _ask_plugins(
    profile: Profile, state: CycleState, pod: Pod, nodes: Nodes
) -> dict[str, Verdicts]:
    early = {hook.plugin: await hook.run(state, pod) for hook in profile.pre_filter}
    skipped = {
        p for p, each in early.items() if isinstance(each, Status) and each.code is Code.SKIP
    }
    plugins = dict.fromkeys([*profile.spec.plugins["filter"], *early])
    by_plugin = {plugin: Verdicts(nodes) for plugin in plugins if plugin not in skipped}
    for plugin, verdicts in by_plugin.items():
        result = early.get(plugin)
        if isinstance(result, Status):
            verdicts.reject_nodes(plugin, np.ones(len(nodes), bool), result)
            continue
        state.skipped_filters = plugins.keys() - {plugin}
        await run_filters(profile, state, pod, verdicts)
        if isinstance(result, PreFilterResult):
            verdicts.reject_nodes(plugin, ~nodes.named(result.node_names), _NOT_AMONG_THEM)
    state.skipped_filters = skipped
    return by_plugin


async def _ask_extenders(profile: Profile, pod: Pod, nodes: Nodes) -> dict[str, Verdicts]:
    by_name: dict[str, Verdicts] = {}
    for extender in profile.extenders.for_pod(pod, "filter"):
        name = f"{REJECTOR} {extender.name}"
        verdicts = by_name.setdefault(name, Verdicts(nodes))
        try:
            await filter_nodes([extender], pod, verdicts)
        except PluginError as error:
            verdicts.reject_nodes(name, np.ones(len(nodes), bool), Status.error(str(error)))
    return by_name


def _reasons(verdicts: Verdicts) -> Iterator[tuple[int, str]]:
    reasons: dict[int, list[str]] = {}
    for rejection in verdicts.blamed:
        for position in rejection.where.tolist():
            reasons.setdefault(position, []).extend(rejection.status.reasons)
    for position, texts in sorted(reasons.items()):
        yield position, ", ".join(texts) or "no reason was given"


def _explain_hook(profile: Profile, name: str) -> Hook[list[Finding]] | None:
    named = [name] if name in profile.plugins else []
    return next(iter(profile.hooks_of(named, "explain", "Explain", results.findings)), None)


def _blame_nominees(reason: str, crowded: NodeInfo, node: NodeInfo) -> Iterator[Finding]:
    """Hooks that read the cluster's counts find nothing when a nominated pod is the cause."""
    placed = {other.uid for other in node.pods} if crowded is not node else None
    if placed is not None:
        names = ", ".join(other.key for other in crowded.pods if other.uid not in placed)
        yield Finding(f"{reason}, counting the pods nominated here: {names}")
