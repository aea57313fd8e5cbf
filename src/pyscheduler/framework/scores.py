"""Help with scores."""

from typing import Any

from pyscheduler.cache.arrays import Floats, Ints

MAX_NODE_SCORE = 100


def scale_to_max(scores: Ints | Floats) -> Ints | Floats | int:
    """Scale scores that are not negative so that the highest is 100. All zeros stay zero."""
    highest: Any = scores.item(scores.argmax())  # twice as fast as max()
    return scores * MAX_NODE_SCORE // highest if highest else 0
