"""PreScore, Score and NormalizeScore, and the choice among the best."""

import operator
from dataclasses import dataclass, field
from functools import reduce
from random import Random
from time import perf_counter
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pyscheduler.engine.errors import PluginError
from pyscheduler.engine.profile.hooks import describe, plugin_error
from pyscheduler.engine.profile.profile import Lineup, Profile, Scorer
from pyscheduler.engine.profile.results import Scores
from pyscheduler.framework import MAX_NODE_SCORE, Code, CycleState, Ints, Nodes, Pod, Status


@dataclass(slots=True)
class ScoreTable:
    """Weighted scores. One that is the same on all nodes is kept as a single number."""

    nodes: Nodes
    by_plugin: dict[str, Ints | int] = field(default_factory=dict)

    def totals(self) -> Ints:
        totals = np.zeros(len(self.nodes), np.int64)
        for scores in self.by_plugin.values():
            totals += scores
        return totals

    def at(self, position: int) -> dict[str, int]:
        return {
            plugin: scores if isinstance(scores, int) else scores.item(position)
            for plugin, scores in self.by_plugin.items()
        }

    def pick_best(self, random: Random) -> int:
        varying = [scores for scores in self.by_plugin.values() if not isinstance(scores, int)]
        if not varying:
            return random.randrange(len(self.nodes))
        totals = reduce(operator.add, varying)
        (best,) = (totals == _largest(totals)).nonzero()
        return int(best[random.randrange(len(best))])


async def run_scorers(
    profile: Profile, state: CycleState, pod: Pod, nodes: Nodes, lineup: Lineup | None = None
) -> ScoreTable:
    lineup, skipped = lineup or profile.lineup, set()
    started = perf_counter()
    for hook in lineup.pre_score:
        status = (
            await hook.run(state, pod, nodes) if hook.is_async else hook.call(state, pod, nodes)
        )
        if status is None:
            hook.evaluations.inc()
        elif status.code is Code.SKIP:
            skipped.add(hook.plugin)
        else:
            profile.observe("PreScore", Code.ERROR, started)
            raise plugin_error("PreScore", hook.plugin, status)
    profile.observe("PreScore", Code.SUCCESS, started)

    table, count = ScoreTable(nodes), len(nodes)
    started = perf_counter()
    for scorer in lineup.scorers:
        plugin = scorer.score.plugin
        if plugin in skipped:
            continue
        if (kept := lineup.scores.get(plugin)) is not None:
            table.by_plugin[plugin] = kept if isinstance(kept, int) else nodes.take(kept)
            continue
        scorer.score.evaluations.inc(count)
        scores = await _score(scorer, state, pod, nodes, count)
        if isinstance(scores, Status):
            profile.observe("Score", Code.ERROR, started)
            raise PluginError(
                f'running Score plugins: plugin "{plugin}" failed with: {describe(scores)}'
            )
        table.by_plugin[plugin] = scores if scorer.weight == 1 else scores * scorer.weight
    profile.observe("Score", Code.SUCCESS, started)
    return table


async def _score(
    scorer: Scorer, state: CycleState, pod: Pod, nodes: Nodes, count: int
) -> Ints | int | Status:
    hook = scorer.score
    scores = await hook.run(state, pod, nodes) if hook.is_async else hook.call(state, pod, nodes)
    if scorer.normalize is not None and not isinstance(scores, Status):
        raw = scores if isinstance(scores, np.ndarray) else np.full(count, float(scores))
        normalized = await scorer.normalize.run(state, pod, raw)
        scores = raw if normalized is None else normalized
    return scores if isinstance(scores, Status) else in_range(scores, count)


def in_range(scores: Scores, node_count: int) -> Ints | int | Status:
    if not isinstance(scores, np.ndarray):
        return int(scores) if 0 <= scores <= MAX_NODE_SCORE else _out_of_range(scores)
    if len(scores) != node_count:
        return Status.error(f"returned {len(scores)} scores for {node_count} nodes")
    # Read as unsigned, a negative integer is huge, so one pass checks both ends.
    if scores.dtype.kind == "i" and _largest(scores.view(np.uint64)) <= MAX_NODE_SCORE:
        return cast(Ints, scores)
    invalid = scores[~((scores >= 0) & (scores <= MAX_NODE_SCORE))]
    return _out_of_range(invalid[0]) if len(invalid) else scores.astype(np.int64)


def _largest(values: NDArray[Any]) -> Any:
    return values.item(values.argmax())  # twice as fast as max()


def _out_of_range(score: float) -> Status:
    return Status.error(f"invalid score {score:g}: after normalizing it must be from 0 to 100")
