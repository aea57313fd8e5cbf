"""PreFilter and Filter: the one implementation that cycles, preemption and what-ifs all use."""

from collections.abc import Iterable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from pyscheduler.engine.profile.hooks import (
    SLOW_HOOK_SECONDS,
    SYNC_FAILURES,
    Hook,
    describe,
    plugin_error,
    status_only,
)
from pyscheduler.engine.profile.profile import Lineup, Profile
from pyscheduler.engine.profile.sampling import Search
from pyscheduler.framework import (
    Code,
    CycleState,
    Ints,
    Mask,
    NodeInfo,
    Nodes,
    Pod,
    PreFilterResult,
    Status,
    Verdicts,
)
from pyscheduler.framework.verdicts import Rejection

_Refusal = tuple[str, Status]
"""A plugin's name and its status."""


async def run_pre_filters(
    profile: Profile,
    state: CycleState,
    pod: Pod,
    within: Nodes | None = None,
    lineup: Lineup | None = None,
) -> Verdicts:
    """Returns verdicts on those nodes or all, with any that PreFilter rules out rejected."""
    verdicts = Verdicts(profile.cache.nodes if within is None else within)
    refusal: _Refusal | None = None
    narrowers: list[str] = []
    names: frozenset[str] = frozenset()
    started = perf_counter()
    for hook in (lineup or profile.lineup).pre_filter:
        entries = len(state)
        result = await hook.run(state, pod) if hook.is_async else hook.call(state, pod)
        if isinstance(result, Status) and result.code is Code.SKIP:
            state.skipped_filters.add(hook.plugin)
            continue
        hook.evaluations.inc()
        if isinstance(result, PreFilterResult):
            names = (
                names.intersection(result.node_names) if narrowers else frozenset(result.node_names)
            )
            narrowers.append(hook.plugin)
            if not names:
                refusal = None
                break
        elif result is not None:
            if result.code not in (Code.UNSCHEDULABLE, Code.UNSCHEDULABLE_AND_UNRESOLVABLE):
                profile.observe("PreFilter", Code.ERROR, started)
                raise plugin_error("PreFilter", hook.plugin, result)
            # After plain Unschedulable the rest still run: preemption needs their state.
            refusal = hook.plugin, result
            if len(state) == entries and hook.plugin not in profile.stateful:
                state.skipped_filters.add(hook.plugin)  # it has left nothing for its filter
            if result.code is Code.UNSCHEDULABLE_AND_UNRESOLVABLE:
                break

    if refusal:
        verdicts.pre_filter_status = refusal[1]
        verdicts.reject([Rejection(refusal[0], verdicts.passed.copy(), refusal[1])])
    elif narrowers:
        _narrow(verdicts, sorted(narrowers), names)
    status = verdicts.pre_filter_status
    profile.observe("PreFilter", status.code if status else Code.SUCCESS, started)
    return verdicts


def _narrow(verdicts: Verdicts, plugins: list[str], names: frozenset[str]) -> None:
    reason = _narrowed_by(plugins)
    if not names:
        verdicts.pre_filter_status = Status.unresolvable(
            f"{reason} simultaneously"
            if len(plugins) > 1
            else f"node(s) didn't satisfy plugin {plugins[0]}"
        )
    excluded = ~verdicts.nodes.named(names)
    # All of them are rejectors, but the reason is counted once.
    verdicts.reject(
        [Rejection(plugins[0], excluded, verdicts.pre_filter_status or Status.unresolvable(reason))]
        + [Rejection(plugin, excluded, Status.unresolvable()) for plugin in plugins[1:]]
    )


def _narrowed_by(plugins: Iterable[str]) -> str:
    return f"node(s) didn't satisfy plugin(s) [{' '.join(sorted(plugins))}]"


def blame_nominated_node(verdicts: Verdicts, row: int, rejections: list[Rejection]) -> None:
    """Upstream names the plugin that rejected the nominated node among those that narrowed."""
    if verdicts.rounds:
        narrowing = verdicts.rounds[0]
        reason = _narrowed_by({each.plugin for each in narrowing + rejections})
        narrowing[0] = narrowing[0]._replace(status=Status.unresolvable(reason))
        verdicts.reject([each._replace(where=np.array([row])) for each in rejections])
        verdicts.rounds.reverse()  # that node keeps its own reason


async def run_filters(
    profile: Profile,
    state: CycleState,
    pod: Pod,
    verdicts: Verdicts,
    *,
    stop_early: bool = False,
    lineup: Lineup | None = None,
) -> None:
    """Reject in `verdicts` the nodes that fail. A filter's error is that node's status.

    A node with nominated pods must pass with them and without them, since they may never come.
    """
    run = _FilterRun(profile, state, pod, verdicts)
    search = (
        Search.plan(profile, pod, verdicts, per_node=bool(run.per_node)) if stop_early else None
    )
    passes = [_Pass(verdicts.nodes, None)]
    if (nominees := profile.room.kept_from(pod, state.workload)) is not None:
        crowded = np.zeros(len(verdicts.nodes) + 1, bool)  # the extra entry takes position -1
        crowded[verdicts.nodes.positions(nominees)] = True
        (positions,) = crowded[:-1].nonzero()
        if len(positions):
            passes.insert(0, _Pass(verdicts.nodes.subset(positions).with_pods(nominees), positions))

    for each in passes:
        # Kept answers are about the nodes as they are.
        await run.all_at_once(
            each, profile.lineup if each.nodes.is_changed or not lineup else lineup
        )
    if run.per_node or (run.stateful and passes[0].nodes.is_changed):
        await run.one_by_one(passes, search)
    elif search:
        search.keep_first(verdicts)


@dataclass(slots=True)
class _Pass:
    nodes: Nodes
    positions: Ints | None
    """Where its nodes are in the verdicts, if they are not all of them."""


class _FilterRun:
    def __init__(self, profile: Profile, state: CycleState, pod: Pod, verdicts: Verdicts) -> None:
        self._profile = profile
        self._state = state
        self._pod = pod
        self._verdicts = verdicts
        self.per_node = profile.filter and self._not_skipped(profile.filter)
        self.stateful = profile.stateful - state.skipped_filters

    def _not_skipped(self, hooks: list[Hook[Any]]) -> list[Hook[Any]]:
        return [hook for hook in hooks if hook.plugin not in self._state.skipped_filters]

    async def all_at_once(self, this: _Pass, lineup: Lineup) -> None:
        state, pod, verdicts, nodes = self._state, self._pod, self._verdicts, this.nodes
        # In a what-if, a stateful plugin needs a state of its own for each node.
        left_out = (
            state.skipped_filters | self.stateful if nodes.is_changed else state.skipped_filters
        )
        count = len(nodes)
        for hook in lineup.filter_nodes:
            if hook.plugin in left_out:
                continue
            if (rejections := lineup.rejections.get(hook.plugin)) is None:
                args = state, pod, nodes
                result = await hook.run(*args) if hook.is_async else hook.call(*args)
                hook.evaluations.inc(count)
                rejections = rejections_in(hook, result, count, this.positions) if result else None
            elif rejections and nodes is not nodes.all:
                rejections = [each._replace(where=nodes.take(each.where)) for each in rejections]
            if rejections:
                verdicts.reject(rejections)
                if not np.count_nonzero(verdicts.passed):
                    return

    async def one_by_one(self, passes: list[_Pass], search: Search | None) -> None:
        verdicts = self._verdicts
        candidates = search.order_of(verdicts) if search else np.flatnonzero(verdicts.passed)
        wanted = search.wanted if search else len(candidates)
        refused: dict[_Refusal, list[int]] = {}
        if passes[0].nodes.is_changed or any(hook.is_async for hook in self.per_node):
            found = await self._each_with_its_changes(passes, candidates, wanted, refused)
        else:
            found = self._each_as_it_is(candidates, wanted, refused)
        visited = found + sum(map(len, refused.values()))
        for hook in self.per_node:
            hook.evaluations.inc(visited)
        verdicts.reject(
            [Rejection(plugin, np.array(at), status) for (plugin, status), at in refused.items()]
        )
        if search:
            search.stop_after(verdicts, candidates, visited)

    def _each_as_it_is(
        self, candidates: Ints, wanted: int, refused: dict[_Refusal, list[int]]
    ) -> int:
        """The usual case, and the hottest loop there is, so it calls the plugins directly."""
        state, pod, nodes = self._state, self._pod, self._verdicts.nodes.subset(candidates)
        survivors: Iterable[tuple[int, NodeInfo]] = zip(candidates.tolist(), nodes, strict=True)
        filters = [(hook, hook.function) for hook in self.per_node]
        found, started = 0, perf_counter()
        for position, node in survivors:
            for hook, function in filters:
                try:
                    status = function(state, pod, node)
                    if status is None or (status := status_only(status)) is None:
                        continue
                except SYNC_FAILURES as error:
                    status = hook.failure(error)
                status = _filter_status(hook, status)
                refused.setdefault((hook.plugin, status), []).append(position)
                if status.code is Code.ERROR:
                    return found
                break
            else:
                found += 1
                if found >= wanted:
                    break
        if (elapsed := perf_counter() - started) > SLOW_HOOK_SECONDS:
            for hook in self.per_node:
                hook.report_slow(started, elapsed)
        return found

    async def _each_with_its_changes(
        self, passes: list[_Pass], candidates: Ints, wanted: int, refused: dict[_Refusal, list[int]]
    ) -> int:
        found = 0
        for position in candidates.tolist():
            for each in passes:
                here = (
                    [position]
                    if each.positions is None
                    else np.flatnonzero(each.positions == position)
                )
                if len(here) and (refusal := await self._one(each.nodes, int(here[0]))):
                    refused.setdefault(refusal, []).append(position)
                    if refusal[1].code is Code.ERROR and not self._verdicts.nodes.is_changed:
                        return found
                    break
            else:
                found += 1
                if found >= wanted:
                    break
        return found

    async def _one(self, nodes: Nodes, position: int) -> _Refusal | None:
        state, node = self._state, nodes[position]
        if nodes.is_changed and self.stateful:
            state = state.clone()
            for other, sign in nodes.changes_at(position):
                hooks = self._profile.add_pod if sign > 0 else self._profile.remove_pod
                for hook in self._not_skipped(hooks):
                    if status := hook.call(state, self._pod, other, node):
                        point = "AddPod" if sign > 0 else "RemovePod"
                        text = f'running {point} on PreFilter plugin "{hook.plugin}"'
                        return hook.plugin, Status.error(f"{text}: {describe(status)}")
            alone = nodes.subset(np.array([position]))
            for hook in self._profile.filter_nodes:
                if hook.plugin in self.stateful:
                    hook.evaluations.inc()
                    if result := await hook.run(state, self._pod, alone):
                        return hook.plugin, rejections_in(hook, result, 1)[0].status
        for hook in self.per_node:
            if status := await hook.run(state, self._pod, node):
                return hook.plugin, _filter_status(hook, status)
        return None


def rejections_in(
    hook: Hook[Any],
    result: list[tuple[Mask, Status]] | Status,
    count: int,
    positions: Ints | None = None,
) -> list[Rejection]:
    """What `filter_nodes` answered for `count` nodes, which are at `positions` in the verdicts."""
    if isinstance(result, list) and any(mask.shape != (count,) for mask, _ in result):
        result = Status.error(f"a mask must have one entry for each of the {count} nodes")
    pairs = [(np.ones(count, bool), result)] if isinstance(result, Status) else result
    return [
        Rejection(
            hook.plugin,
            mask if positions is None else positions[mask],
            _filter_status(hook, status),
        )
        for mask, status in pairs
    ]


def _filter_status(hook: Hook[Any], status: Status) -> Status:
    if status.is_rejection:
        return status
    return Status.error(f'running "{hook.plugin}" filter plugin: {describe(status)}')
