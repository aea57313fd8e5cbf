"""Keeps plugins' answers through a run of replicas, who ask one question with one row changed.

Only a plugin that consents is spared its calls. The cycle is otherwise the same, draws the same
random numbers, and so chooses the same node. A run ends when a pod of another kind is tried, or
when a node or any watched object but a pod changes.
"""

from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from pyscheduler.cache.node_table import NodeTable
from pyscheduler.engine.profile.hooks import Hook
from pyscheduler.engine.profile.kept_answers import Changed, KeptFilter, KeptScore, Question
from pyscheduler.engine.profile.profile import Lineup, Profile
from pyscheduler.framework import CycleState, Pod, Reuse, Status

# With more changed nodes than this, it is quicker to ask about all nodes at once.
_FEW_ROWS = 8
_SKIP = Status.skip()


class _ChangedNodes:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._position = table.touches.position

    def take(self) -> Changed:
        """Those whose pods have changed since the last call."""
        touches = self._table.touches
        rows, self._position = touches.since(self._position), touches.position
        if rows is None or len(rows) > _FEW_ROWS:
            return None
        return [self._table.infos[row] for row in rows]


class Run:
    def __init__(self, profile: Profile, pod: Pod) -> None:
        self.state = CycleState()
        self._question = Question(self.state, pod, profile.cache.nodes)
        self._lineup = replace(profile.lineup, rejections={}, scores={})
        # Each has its own, since a pod that fits one node or none is not scored.
        self._unfiltered = _ChangedNodes(profile.cache.node_table)
        self._unscored = _ChangedNodes(profile.cache.node_table)
        self._filters: dict[str, KeptFilter] = {}
        self._scores: dict[str, KeptScore] = {}
        """Of both, only those that depend on the nodes' pods."""
        self._to_ask_again: list[Hook[Reuse | None]] = []
        for hook in profile.reuse:
            if (reuse := _consent(hook, pod)) and self._keep_pre_filter(hook.plugin):
                self._keep_filter(hook.plugin, reuse)
                self._keep_score(hook.plugin, reuse)
                if not profile.is_built_in(hook.plugin):  # those go by nothing that may differ
                    self._to_ask_again.append(hook)

    def admits(self, replica: Pod) -> bool:
        """A plugin may withhold its consent for one of them, as for an annotation."""
        return not self._to_ask_again or all(_consent(each, replica) for each in self._to_ask_again)

    def for_filtering(self) -> Lineup:
        changed = self._unfiltered.take()
        for plugin, kept in self._filters.items():
            kept.follow(changed)
            self._lineup.rejections[plugin] = kept.rejections
        return self._lineup

    def for_scoring(self) -> Lineup:
        changed = self._unscored.take()
        for plugin, kept in self._scores.items():
            kept.follow(changed)
            self._lineup.scores[plugin] = kept.weighted
        return self._lineup

    def _keep_pre_filter(self, plugin: str) -> bool:
        """False if it refuses the pod or narrows its nodes."""
        if hook := _hook_of(plugin, self._lineup.pre_filter):
            result = hook.call(written := CycleState(), self._question.pod)
            if result is _SKIP:
                self.state.skipped_filters.add(plugin)
            elif result is not None:
                return False
            self.state.update(written)
            self._lineup.pre_filter = _without(hook, self._lineup.pre_filter)
        return True

    def _keep_filter(self, plugin: str, reuse: Reuse) -> None:
        lineup, skipped = self._lineup, self.state.skipped_filters
        hook = _hook_of(plugin, lineup.filter_nodes)
        if hook and plugin not in skipped:
            kept = KeptFilter(self._question, hook, reuse.passes)
            lineup.rejections[plugin] = kept.rejections
            if reuse.passes:
                self._filters[plugin] = kept
            elif kept.rejections == []:
                skipped.add(plugin)  # so that a search for victims is spared it too
        if plugin in skipped:
            lineup.filter_nodes = _without(hook, lineup.filter_nodes)

    def _keep_score(self, plugin: str, reuse: Reuse) -> None:
        lineup = self._lineup
        scorer = next((each for each in lineup.scorers if each.score.plugin == plugin), None)
        pre_score = _hook_of(plugin, lineup.pre_score)
        status = pre_score.call(*self._question) if pre_score else None
        if status is _SKIP:
            lineup.scorers = [each for each in lineup.scorers if each is not scorer]
        elif status is None and scorer:
            kept = KeptScore(self._question, scorer, reuse.score)
            lineup.scores[plugin] = kept.weighted
            if reuse.score:
                self._scores[plugin] = kept
        if status is _SKIP or lineup.scores.get(plugin) is not None:
            lineup.pre_score = _without(pre_score, lineup.pre_score)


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
    if latest.run is None:
        latest.run = Run(profile, pod)
    elif not latest.run.admits(pod):
        return None
    state.update(latest.run.state)
    state.skipped_filters |= latest.run.state.skipped_filters
    profile.replica_cycles.inc()
    return latest.run


def are_replicas(one: Pod, other: Pod) -> bool:
    """Whether the decoded fields of their specs differ only in names of volumes and claims."""
    return (
        one.namespace == other.namespace
        and one.requests == other.requests
        and not one.status.extended_resource_claim_status  # a claim that is in no spec
        and not other.status.extended_resource_claim_status
        and (one.spec == other.spec or _nameless(one) == _nameless(other))
    )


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


def _consent(hook: Hook[Reuse | None], pod: Pod) -> Reuse | None:
    if isinstance(answer := hook.call(pod), Status):
        hook.log_error(pod, answer)
        return None
    return answer


def _hook_of(plugin: str, hooks: list[Hook[Any]]) -> Hook[Any] | None:
    return next((hook for hook in hooks if hook.plugin == plugin), None)


def _without(hook: Hook[Any] | None, hooks: list[Hook[Any]]) -> list[Hook[Any]]:
    return [each for each in hooks if each is not hook]
