"""Chooses a node for a pod, and changes nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

import numpy as np

from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.extenders.nodes import filter_nodes, prioritize
from pyscheduler.engine.profile.filtering import blame_nominated_node, run_filters, run_pre_filters
from pyscheduler.engine.profile.profile import Lineup, Profile
from pyscheduler.engine.profile.replicas import join_run
from pyscheduler.engine.profile.scoring import ScoreTable, run_scorers
from pyscheduler.framework import Code, CycleState, Nodes, Pod, Verdicts


@dataclass(slots=True)
class Choice:
    """Its views are valid only until the cache next changes."""

    verdicts: Verdicts
    node_name: str = ""
    """Empty if no node fits."""
    scores: ScoreTable | None = None
    """None unless there were several nodes to choose from."""
    position: int = 0
    """Where the chosen node is in `scores`."""


class Decision(NamedTuple):
    """What was decided for a pod, before Reserve. Observers must copy what they keep of it."""

    pod: Pod
    profile: str
    choice: Choice | None


Observer = Callable[[Decision], None]


async def choose_node(
    profile: Profile,
    state: CycleState,
    pod: Pod,
    within: Nodes | None = None,
    *,
    is_nested: bool = False,
) -> Choice:
    """Raises `PluginError`. A search that `is_nested` in a hook leaves the kept answers alone."""
    run = None if is_nested else join_run(profile, state, pod)
    lineup = run.for_filtering() if run else None
    verdicts = await find_feasible(
        profile, state, pod, stop_early=within is None, within=within, lineup=lineup
    )
    feasible_count = np.count_nonzero(verdicts.passed)
    if feasible_count == 0:
        return Choice(verdicts)
    nodes = verdicts.nodes
    feasible = nodes if feasible_count == len(nodes) else nodes.subset(verdicts.passed)
    if feasible_count == 1:
        return Choice(verdicts, feasible[0].name)
    scores = await run_scorers(profile, state, pod, feasible, run.for_scoring() if run else None)
    if profile.extenders:
        scores.by_plugin.update(await prioritize(profile.extenders, pod, feasible))
    best = scores.pick_best(profile.random)
    return Choice(verdicts, feasible[best].name, scores, best)


async def find_feasible(
    profile: Profile,
    state: CycleState,
    pod: Pod,
    *,
    stop_early: bool = True,
    within: Nodes | None = None,
    lineup: Lineup | None = None,
) -> Verdicts:
    verdicts = await run_pre_filters(profile, state, pod, within, lineup)
    if verdicts.pre_filter_status is not None or not len(verdicts.nodes):
        return verdicts
    started = perf_counter()
    nominated = await _try_nominated_node(profile, state, pod, verdicts) if stop_early else None
    if nominated:
        verdicts = nominated
    else:
        await run_filters(profile, state, pod, verdicts, stop_early=stop_early, lineup=lineup)
    error = next(verdicts.errors(), None)
    profile.observe("Filter", Code.ERROR if error else Code.SUCCESS, started)
    if error:
        raise PluginError(error.status.message)
    if profile.extenders and verdicts is not nominated:
        return await _ask_extenders(profile, state, pod, verdicts)
    return verdicts


async def _ask_extenders(
    profile: Profile, state: CycleState, pod: Pod, verdicts: Verdicts
) -> Verdicts:
    """If they reject all of a sample, the other nodes get their turn before the pod is parked."""
    if not verdicts.passed.any():
        return verdicts
    await filter_nodes(profile.extenders.for_pod(pod, "filter"), pod, verdicts)
    if verdicts.passed.any():
        return verdicts
    rest = Verdicts(verdicts.nodes)
    for rejections in verdicts.rounds:
        rest.reject(rejections)
    if rest.passed.any():
        await run_filters(profile, state, pod, rest)
        if error := next(rest.errors(), None):
            raise PluginError(error.status.message)
        await filter_nodes(profile.extenders.for_pod(pod, "filter"), pod, rest)
    return rest


async def _try_nominated_node(
    profile: Profile, state: CycleState, pod: Pod, narrowed: Verdicts
) -> Verdicts | None:
    """Pods may have been evicted or moved to make room there, so if that node fits it is taken."""
    node = profile.cache.node_table.get(profile.room.node_kept_for(pod))
    if node is None:
        return None
    verdicts = Verdicts(narrowed.nodes.subset(np.array([node.row])))
    await run_filters(profile, state, pod, verdicts)
    await filter_nodes(profile.extenders.for_pod(pod, "filter"), pod, verdicts)
    if verdicts.passed[0]:
        return verdicts if narrowed.passed[node.row] else None
    blame_nominated_node(narrowed, node.row, verdicts.blamed)
    return None
