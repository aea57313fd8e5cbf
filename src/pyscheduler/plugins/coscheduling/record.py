"""What the plugin knows of a gang, whether a PodGroup or its pods' owner has told it."""

from collections.abc import Mapping
from typing import NamedTuple

from pyscheduler.framework import Gang


class GangRecord(NamedTuple):
    gang: Gang
    created: float
    """In seconds since the epoch. The same for all members, since it sorts the queue."""
    annotations: Mapping[str, str] = {}
    """Of its PodGroup or its owner. They may ask for a topology."""
