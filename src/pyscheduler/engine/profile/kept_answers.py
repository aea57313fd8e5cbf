"""One plugin's filter or score for all nodes, kept current as the nodes' pods change.

An answer that is out of the ordinary, such as an error, is not kept. The plugin is then asked about
each pod, which gets that answer for itself.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyscheduler.engine.profile.filtering import rejections_in
from pyscheduler.engine.profile.hooks import SYNC_FAILURES, BadResult, Hook
from pyscheduler.engine.profile.profile import Scorer
from pyscheduler.engine.profile.scoring import in_range
from pyscheduler.framework import (
    MAX_NODE_SCORE,
    CycleState,
    Ints,
    NodeInfo,
    Nodes,
    Pod,
    Status,
    Verdicts,
)
from pyscheduler.framework.verdicts import Rejection

Changed = Sequence[NodeInfo] | None
"""The nodes whose pods have changed, or None if they are too many to go through."""


class Question(NamedTuple):
    state: CycleState
    pod: Pod
    nodes: Nodes


class KeptFilter:
    def __init__(
        self, question: Question, hook: Hook[Any], passes: Callable[[NodeInfo], bool] | None
    ) -> None:
        self._question = question
        self._hook = hook
        self._passes = passes
        self.rejections: list[Rejection] | None = self._ask()

    def follow(self, changed: Changed) -> None:
        if self.rejections is None or self._passes is None:
            return
        try:
            if changed is None or not all(self._passed[n.row] and self._passes(n) for n in changed):
                self.rejections = self._ask()
        except SYNC_FAILURES as error:
            self._hook.log_error(self._question.pod, self._hook.failure(error))
            self.rejections = None

    def _ask(self) -> list[Rejection] | None:
        hook, verdicts = self._hook, Verdicts(self._question.nodes)
        hook.evaluations.inc(count := len(verdicts.nodes))
        rejections = rejections_in(hook, hook.call(*self._question) or [], count)
        verdicts.reject(rejections)
        self._passed = verdicts.passed
        if not all(each.status.is_rejection for each in rejections):
            return None
        # Copies, since a plugin may use its arrays again.
        return [each._replace(where=each.where.copy()) for each in rejections]


class KeptScore:
    def __init__(
        self, question: Question, scorer: Scorer, score: Callable[[NodeInfo], float] | None
    ) -> None:
        self._question = question
        self._scorer = scorer
        self._score = score
        self.weighted: Ints | int | None = self._ask()

    def follow(self, changed: Changed) -> None:
        if self._score is None or not isinstance(self.weighted, np.ndarray):
            return
        if changed is None:
            self.weighted = self._ask()
            return
        try:
            for node in changed:
                if not 0 <= (score := self._score(node)) <= MAX_NODE_SCORE:
                    raise BadResult(f"invalid score {score:g}: it must be from 0 to 100")
                self.weighted[node.row] = int(score) * self._scorer.weight
        except SYNC_FAILURES as error:
            hook = self._scorer.score
            hook.log_error(self._question.pod, hook.failure(error))
            self.weighted = None

    def _ask(self) -> Ints | int | None:
        scorer, (state, pod, nodes) = self._scorer, self._question
        scorer.score.evaluations.inc(len(nodes))
        scores: Any = scorer.score.call(state, pod, nodes)
        if scorer.normalize and not isinstance(scores, Status):
            raw = np.array(scores) if np.ndim(scores) else np.full(len(nodes), float(scores))
            # What normalizing gives depends on which nodes are left, unless all are equal.
            if self._score or np.count_nonzero(raw != raw[:1]):
                return None
            normalized = scorer.normalize.call(state, pod, raw)
            scores = raw if normalized is None else normalized
        if isinstance(scores, Status) or isinstance(valid := in_range(scores, len(nodes)), Status):
            return None
        if self._score and isinstance(valid, int):  # equal now, but they will come to differ
            valid = np.full(len(nodes), valid)
        return valid * scorer.weight
