"""A score as a function of utilization, which a configuration draws with a few points."""

from functools import cache
from itertools import pairwise

import numpy as np

from pyscheduler.framework import ArgsError, Ints, PluginArgs


class ShapePoint(PluginArgs):
    utilization: int = 0
    score: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.utilization <= 100:
            raise ArgsError("utilization", "must be from 0 to 100")
        if not 0 <= self.score <= 10:
            raise ArgsError("score", "must be from 0 to 10")


@cache
def tabulate(shape: tuple[ShapePoint, ...]) -> Ints:
    """The score for each utilization from 0 to 100: straight between points, flat outside."""
    table = np.full(101, shape[-1].score * 10, np.int64)
    table[: shape[0].utilization] = shape[0].score * 10
    for left, right in pairwise(shape):
        run, rise = right.utilization - left.utilization, (right.score - left.score) * 10
        for step in range(run):
            table[left.utilization + step] = left.score * 10 + int(rise * step / run)
    return table
