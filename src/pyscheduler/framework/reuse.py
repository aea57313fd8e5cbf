"""How a plugin lets the engine keep its answers from one replica to the next."""

from collections.abc import Callable
from typing import NamedTuple

from pyscheduler.cache.node_info import NodeInfo


class Reuse(NamedTuple):
    """Each function answers for one node whose pods have changed.

    Leave it out if that answer does not depend on the node's pods.
    """

    passes: Callable[[NodeInfo], bool] | None = None
    """Whether `filter_nodes` would pass the node. If not, that is asked again for the reason."""
    score: Callable[[NodeInfo], float] | None = None
    """What `score_nodes` would give the node. Fractions are dropped."""
