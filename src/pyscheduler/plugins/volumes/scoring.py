"""Scores nodes by how much of the storage that they reach a pod's unbound claims would use."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pyscheduler.framework import Ints, Mask
from pyscheduler.framework.storage import PersistentVolumeClaim
from pyscheduler.plugins.shape import ShapePoint, tabulate

MOST_FREE_FIRST = (ShapePoint(utilization=0, score=10), ShapePoint(utilization=100, score=0))


class Backing(NamedTuple):
    """Where one claim's bytes would come from, on each node."""

    claim: PersistentVolumeClaim
    has_volume: Mask
    volume_size: Ints
    has_capacity: Mask
    """Whether a CSIStorageCapacity has room to provision it."""
    capacity: Ints


def score(backings: Sequence[Backing], shape: tuple[ShapePoint, ...]) -> Ints:
    """The mean of the classes' scores, with halves rounded up."""
    has_volume: Mask = np.logical_or.reduce([each.has_volume for each in backings])
    total, classes = np.zeros((2, len(has_volume)), np.int64)
    for _, of_class in groupby(sorted(backings, key=_class_name), _class_name):
        # Floats, since the sum of many huge volumes could overflow.
        requested, available = np.zeros((2, len(has_volume)))
        is_used = np.zeros(len(has_volume), bool)
        for each in of_class:
            # On a node with a volume for any claim, the claims to provision do not count.
            is_provisioned = each.has_capacity & ~has_volume
            counts = each.has_volume | is_provisioned
            is_used |= counts
            requested += counts * (each.claim.size or 0)
            # Volumes add up, but the claims of a class are provisioned from the same capacity.
            available += each.has_volume * each.volume_size
            available = np.where(is_provisioned, each.capacity, available)
        utilization = np.where(requested < available, requested * 100 // available.clip(1), 100)
        total += tabulate(shape)[utilization.astype(np.int64)] * is_used
        classes += is_used
    mean: Ints = (2 * total + classes) // (2 * classes).clip(1)
    return mean


def _class_name(backing: Backing) -> str:
    return backing.claim.class_name
