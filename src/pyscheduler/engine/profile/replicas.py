"""Keeps plugins' answers through a run of replicas, who ask one question with one row changed.

Only a plugin that opts in is spared its calls. The cycle is otherwise the same, draws the same
random numbers, and so chooses the same node. A run ends when a pod of another kind is tried, or
when a node or any watched object but a pod changes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from pyscheduler.engine.profile.filtering import rejections_in
from pyscheduler.engine.profile.hooks import SYNC_FAILURES, BadResult, Hook
from pyscheduler.engine.profile.profile import Lineup, Profile, Scorer
from pyscheduler.engine.profile.scoring import in_range
from pyscheduler.framework import (
    MAX_NODE_SCORE,
    CycleState,
    Ints,
    Mask,
    NodeInfo,
    Pod,
    Reuse,
    Status,
    Verdicts,
)

# With more changed nodes than this, it is quicker to ask about all nodes at once.
_FEW_ROWS = 8
_SKIP = Status.skip()


class _KeptFilter(NamedTuple):
    hook: Hook[Any]
    passes: Callable[[NodeInfo], bool]
    passed: Mask


class _KeptScore(NamedTuple):
    scorer: Scorer
    score: Callable[[NodeInfo], float]
    weighted: Ints


class Run:
    """An answer that is out of the ordinary, such as an error, is not kept, so each pod gets it."""

    def __init__(self, profile: Profile, pod: Pod) -> None:
        self.state = CycleState()
        self._lineup = replace(profile.lineup, rejections={}, scores={})
        self._pod = pod
        self._nodes = profile.cache.nodes
        self._table = profile.cache.node_table
        self._filtered_at = self._scored_at = self._table.touches.position
        self._filters: list[_KeptFilter] = []
        self._scores: list[_KeptScore] = []
        for hook in profile.reuse:
            if isinstance(reuse := hook.call(pod), Status):
                hook.log_error(pod, reuse)
            elif reuse is not None and self._keep_pre_filter(hook.plugin):
                self._keep_filter(hook.plugin, reuse)
                self._keep_score(hook.plugin, reuse)

    def for_filtering(self) -> Lineup:
        changed, self._filtered_at = self._changed(self._filtered_at)
        for kept in self._filters.copy():
            try:
                is_current = changed is not None and _all_still_pass(kept, changed)
            except SYNC_FAILURES as error:
                kept.hook.log_error(self._pod, kept.hook.failure(error))
                self._filters.remove(kept)
                del self._lineup.rejections[kept.hook.plugin]
                continue
            if not is_current:
                self._filters.remove(kept)
                self._filter(kept.hook, kept.passes)
        return self._lineup

    def for_scoring(self) -> Lineup:
        changed, self._scored_at = self._changed(self._scored_at)
        for kept in self._scores.copy():
            hook = kept.scorer.score
            try:
                _score_again(kept, changed or ())
            except SYNC_FAILURES as error:
                hook.log_error(self._pod, hook.failure(error))
                self._scores.remove(kept)
                del self._lineup.scores[hook.plugin]
                continue
            if changed is None:
                self._scores.remove(kept)
                self._score(kept.scorer, kept.score)
        return self._lineup

    def _changed(self, since: int) -> tuple[list[NodeInfo] | None, int]:
        """The nodes whose pods have changed, or None if they are many; and the next `since`."""
        touches, infos = self._table.touches, self._table.infos
        rows = touches.since(since)
        are_few = rows is not None and len(rows) <= _FEW_ROWS
        return [infos[row] for row in rows or ()] if are_few else None, touches.position

    def _keep_pre_filter(self, plugin: str) -> bool:
        if hook := _hook_of(plugin, self._lineup.pre_filter):
            result = hook.call(self.state, self._pod)
            if result is _SKIP:
                self.state.skipped_filters.add(plugin)
            elif result is not None:
                return False
            self._lineup.pre_filter = _without(hook, self._lineup.pre_filter)
        return True

    def _keep_filter(self, plugin: str, reuse: Reuse) -> None:
        lineup, skipped = self._lineup, self.state.skipped_filters
        hook = _hook_of(plugin, lineup.filter_nodes)
        if hook and plugin not in skipped:
            self._filter(hook, reuse.passes)
            if lineup.rejections.get(plugin) == [] and not reuse.passes:
                skipped.add(plugin)  # so that a search for victims is spared it too
        if plugin in skipped:
            lineup.filter_nodes = _without(hook, lineup.filter_nodes)

    def _filter(self, hook: Hook[Any], passes: Callable[[NodeInfo], bool] | None) -> None:
        nodes, kept = self._nodes, self._lineup.rejections
        hook.evaluations.inc(len(nodes))
        rejections = rejections_in(hook, hook.call(self.state, self._pod, nodes) or [], len(nodes))
        kept.pop(hook.plugin, None)
        if all(each.status.is_rejection for each in rejections):
            # Copies, since a plugin may use its arrays again.
            kept[hook.plugin] = [each._replace(where=each.where.copy()) for each in rejections]
            if passes:
                verdicts = Verdicts(nodes)
                verdicts.reject(rejections)
                self._filters.append(_KeptFilter(hook, passes, verdicts.passed))

    def _keep_score(self, plugin: str, reuse: Reuse) -> None:
        lineup = self._lineup
        scorer = next((each for each in lineup.scorers if each.score.plugin == plugin), None)
        pre_score = _hook_of(plugin, lineup.pre_score)
        status = pre_score.call(self.state, self._pod, self._nodes) if pre_score else None
        if status is _SKIP:
            lineup.scorers = [each for each in lineup.scorers if each is not scorer]
        elif status is None and scorer:
            self._score(scorer, reuse.score)
        if status is _SKIP or plugin in lineup.scores:
            lineup.pre_score = _without(pre_score, lineup.pre_score)

    def _score(self, scorer: Scorer, score: Callable[[NodeInfo], float] | None) -> None:
        hook, count = scorer.score, len(self._nodes)
        hook.evaluations.inc(count)
        scores: Any = hook.call(self.state, self._pod, self._nodes)
        self._lineup.scores.pop(hook.plugin, None)
        if scorer.normalize and not isinstance(scores, Status):
            raw = np.array(scores) if np.ndim(scores) else np.full(count, float(scores))
            # What normalizing gives depends on which nodes are left, unless all are equal.
            if score or np.count_nonzero(raw != raw[:1]):
                return
            normalized = scorer.normalize.call(self.state, self._pod, raw)
            scores = raw if normalized is None else normalized
        if isinstance(scores, Status) or isinstance(scores := in_range(scores, count), Status):
            return
        weighted = scores * scorer.weight
        if score:
            weighted = weighted + np.zeros(count, np.int64)
            self._scores.append(_KeptScore(scorer, score, weighted))
        self._lineup.scores[hook.plugin] = weighted


@dataclass(slots=True)
class _Latest:
    pod: Pod | None = None
    revision: int = -1
    run: Run | None = None


def join_run(profile: Profile, state: CycleState, pod: Pod) -> Run | None:
    """If the pod is a replica of the last one. `state` then gets what the spared hooks wrote."""
    if not (profile.reuse and profile.cache.node_table.infos):
        return None
    # As a memo, it is dropped when a node changes, and does not keep a huge pod for long.
    latest = profile.cache.node_table.memo(profile, _Latest)
    previous, latest.pod = latest.pod, pod
    revision, latest.revision = latest.revision, profile.watches.revision
    if previous is None or revision != latest.revision or not are_replicas(previous, pod):
        latest.run = None
        return None
    latest.run = run = latest.run or Run(profile, pod)
    state.update(run.state)
    state.skipped_filters |= run.state.skipped_filters
    profile.replica_cycles.inc()
    return run


def are_replicas(one: Pod, other: Pod) -> bool:
    """Whether they differ only in metadata, status, and the names of their volumes and claims."""
    if one.namespace != other.namespace or one.requests != other.requests:
        return False
    return one.spec == other.spec or _nameless(one) == _nameless(other)


def _nameless(pod: Pod) -> object:
    spec = pod.spec
    volumes = [
        (
            structs.replace(volume, name="", persistent_volume_claim=None),
            volume.persistent_volume_claim is None,
        )
        for volume in spec.volumes
    ]
    rest = structs.replace(spec, volumes=(), resource_claims=())
    return rest, volumes, len(spec.resource_claims)


def _all_still_pass(kept: _KeptFilter, nodes: Iterable[NodeInfo]) -> bool:
    return all(kept.passed[node.row] and kept.passes(node) for node in nodes)


def _score_again(kept: _KeptScore, nodes: Iterable[NodeInfo]) -> None:
    for node in nodes:
        if not 0 <= (score := kept.score(node)) <= MAX_NODE_SCORE:
            raise BadResult(f"invalid score {score:g}: it must be from 0 to 100")
        kept.weighted[node.row] = int(score) * kept.scorer.weight


def _hook_of(plugin: str, hooks: list[Hook[Any]]) -> Hook[Any] | None:
    return next((hook for hook in hooks if hook.plugin == plugin), None)


def _without(hook: Hook[Any] | None, hooks: list[Hook[Any]]) -> list[Hook[Any]]:
    return [each for each in hooks if each is not hook]
