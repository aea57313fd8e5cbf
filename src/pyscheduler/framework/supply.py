"""Resources that a plugin serves on the nodes that have none of their own."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pyscheduler.cache.arrays import Ints
from pyscheduler.cache.view import Nodes


class Supply(NamedTuple):
    """With an entry per node."""

    allocatable: Ints
    requested: Ints
    free: Ints
    """What pods could still get. Some may be out of service, and some may serve several."""


Supplies = Mapping[str, Callable[[Nodes], Supply]]
"""By the resource's name."""
