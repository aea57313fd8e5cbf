"""Keeps plugins' answers through a run of replicas, who ask one question with one row changed.

Only a plugin that opts in is spared its calls. The cycle is otherwise the same, draws the same
random numbers, and so chooses the same node. A run ends when a pod of another kind is tried, or
when a node or any watched object but a pod changes.
"""

from collections.abc import Callable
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


def lineup_for(profile: Profile, state: CycleState, pod: Pod) -> Lineup:
    """If the pod goes on with a run, `state` gets what the spared hooks would have put there."""
    if not profile.reuse:
        return profile.lineup
    # As a memo, it is dropped when a node changes, and does not keep a huge pod for long.
    latest = profile.cache.node_table.memo(profile, _Latest)
    previous, latest.pod = latest.pod, pod
    revision, latest.revision = latest.revision, profile.watches.revision
    if previous is None or revision != latest.revision or not are_replicas(previous, pod):
        latest.run = None
        return profile.lineup
    if latest.run is None or not latest.run.catch_up():
        latest.run = _Run(profile, pod)
    state.update(latest.run.state)
    state.skipped_filters |= latest.run.state.skipped_filters
    profile.replica_cycles.inc()
    return latest.run.lineup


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


@dataclass(slots=True)
class _KeptFilter:
    hook: Hook[Any]
    passes: Callable[[NodeInfo], bool]
    passed: Mask


class _KeptScore(NamedTuple):
    scorer: Scorer
    score: Callable[[NodeInfo], float]
    weighted: Ints


class _Run:
    """An answer that is out of the ordinary, such as an error, is never kept."""

    def __init__(self, profile: Profile, pod: Pod) -> None:
        self.state = CycleState()
        self.lineup = replace(profile.lineup, rejections={}, scores={})
        self._pod = pod
        self._nodes = profile.cache.nodes
        self._table = profile.cache.node_table
        self._seen = self._table.touches.position
        self._filters: list[_KeptFilter] = []
        self._scores: list[_KeptScore] = []
        for hook in profile.reuse:
            if isinstance(reuse := hook.call(pod), Status):
                hook.log_error(pod, reuse)
            elif reuse is not None and self._keep_pre_filter(hook.plugin):
                self._keep_filter(hook.plugin, reuse)
                self._keep_score(hook.plugin, reuse)

    def catch_up(self) -> bool:
        """Follow the nodes whose pods have changed. After False the run is of no more use."""
        touches = self._table.touches
        rows, self._seen = touches.since(self._seen), touches.position
        if rows is None or len(rows) > _FEW_ROWS:
            return False
        nodes = [self._table.infos[row] for row in rows]
        try:
            for kept in self._filters:
                hook = kept.hook
                if not all(kept.passed[node.row] and kept.passes(node) for node in nodes):
                    if (passed := self._filter(hook)) is None:
                        return False
                    kept.passed = passed
            for scorer, score_of, weighted in self._scores:
                hook = scorer.score
                for node in nodes:
                    if not 0 <= (score := score_of(node)) <= MAX_NODE_SCORE:
                        raise BadResult(f"invalid score {score:g}: it must be from 0 to 100")
                    weighted[node.row] = int(score) * scorer.weight
        except SYNC_FAILURES as error:
            hook.log_error(self._pod, hook.failure(error))
            return False
        return True

    def _keep_pre_filter(self, plugin: str) -> bool:
        if hook := _hook_of(plugin, self.lineup.pre_filter):
            result = hook.call(self.state, self._pod)
            if result is _SKIP:
                self.state.skipped_filters.add(plugin)
            elif result is not None:
                return False
            self.lineup.pre_filter = _without(hook, self.lineup.pre_filter)
        return True

    def _keep_filter(self, plugin: str, reuse: Reuse) -> None:
        lineup = self.lineup
        if (hook := _hook_of(plugin, lineup.filter_nodes)) is None:
            return
        if plugin not in self.state.skipped_filters:
            if (passed := self._filter(hook)) is None:
                return
            if reuse.passes:
                self._filters.append(_KeptFilter(hook, reuse.passes, passed))
            if reuse.passes or lineup.rejections[plugin]:
                return
        lineup.filter_nodes = _without(hook, lineup.filter_nodes)

    def _filter(self, hook: Hook[Any]) -> Mask | None:
        nodes, verdicts = self._nodes, Verdicts(self._nodes)
        hook.evaluations.inc(len(nodes))
        rejections = rejections_in(hook, hook.call(self.state, self._pod, nodes) or [], len(nodes))
        if not all(each.status.is_rejection for each in rejections):
            return None
        # Copies, since a plugin may use its arrays again.
        self.lineup.rejections[hook.plugin] = [r._replace(where=r.where.copy()) for r in rejections]
        verdicts.reject(rejections)
        return verdicts.passed

    def _keep_score(self, plugin: str, reuse: Reuse) -> None:
        lineup = self.lineup
        scorer = next((each for each in lineup.scorers if each.score.plugin == plugin), None)
        pre_score = _hook_of(plugin, lineup.pre_score)
        status = pre_score.call(self.state, self._pod, self._nodes) if pre_score else None
        if status is _SKIP:
            lineup.scorers = [each for each in lineup.scorers if each is not scorer]
        elif status is not None or (scorer and not self._score(scorer, reuse)):
            return
        lineup.pre_score = _without(pre_score, lineup.pre_score)

    def _score(self, scorer: Scorer, reuse: Reuse) -> bool:
        count = len(self._nodes)
        scorer.score.evaluations.inc(count)
        scores: Any = scorer.score.call(self.state, self._pod, self._nodes)
        if scorer.normalize and not isinstance(scores, Status):
            # What normalizing gives depends on which nodes are left, unless all are equal.
            raw = (
                np.array(scores) if isinstance(scores, np.ndarray) else np.full(count, 1.0 * scores)
            )
            if reuse.score or not _is_even(raw):
                return False
            normalized = scorer.normalize.call(self.state, self._pod, raw)
            scores = raw if normalized is None else normalized
        if isinstance(scores, Status) or isinstance(scores := in_range(scores, count), Status):
            return False
        weighted = scores * scorer.weight
        if reuse.score:
            weighted = weighted + np.zeros(count, np.int64)
            self._scores.append(_KeptScore(scorer, reuse.score, weighted))
        self.lineup.scores[scorer.score.plugin] = weighted
        return True


@dataclass(slots=True)
class _Latest:
    pod: Pod | None = None
    revision: int = -1
    run: _Run | None = None


def _hook_of(plugin: str, hooks: list[Hook[Any]]) -> Hook[Any] | None:
    return next((hook for hook in hooks if hook.plugin == plugin), None)


def _without(hook: Hook[Any] | None, hooks: list[Hook[Any]]) -> list[Hook[Any]]:
    return [each for each in hooks if each is not hook]


def _is_even(scores: Any) -> bool:
    return len(scores) > 0 and not np.count_nonzero(scores != scores[0])
