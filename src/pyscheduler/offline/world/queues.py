"""What an offline run needs for FairShare, and how it reads the queues back."""

import math
from collections.abc import Iterable

import msgspec

from pyscheduler.config import Configuration
from pyscheduler.engine import Scheduler
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.plugins.fair_share import FairShare
from pyscheduler.plugins.fair_share.objects import QUEUE_RESOURCES, AnyQueue
from pyscheduler.plugins.fair_share.wording import place_in

ORDERED_BY_AGE = frozenset(["Pod", "PodGroup", "Queue"])
"""A new one needs its creationTimestamp, or it would go ahead of those from a cluster."""

_QUEUE_TYPES = kinds.by_type(QUEUE_RESOURCES)


def is_queue(manifest: Manifest) -> bool:
    return kinds.type_of(manifest) in _QUEUE_TYPES


def sharing_profiles(configuration: Configuration) -> list[str]:
    """The names of those that enable FairShare, and not a user's plugin of that name."""
    return [
        each.scheduler_name
        for each in configuration.profiles
        if isinstance(each.args.get(FairShare.name), FairShare.Args)
    ]


def fair_share_of(scheduler: Scheduler) -> FairShare | None:
    """Any profile's will do, since each counts the pods of all."""
    plugins = (each.plugins.get(FairShare.name) for each in scheduler.profiles.values())
    return next((each for each in plugins if isinstance(each, FairShare)), None)


def told_place(manifest: Manifest) -> float:
    """To sort by. Creation times are whole seconds, and the scheduler saw which came first."""
    if manifest["kind"] != "Pod":
        return 0
    told = place_in(kinds.scheduled_condition(manifest).get("message", ""))
    return told[0] if told else math.inf


def decoded_queues(objects: Iterable[Manifest]) -> list[AnyQueue]:
    """In the order of their kinds, since of two with one name the first counts."""
    queues = list(filter(is_queue, objects))
    return [
        readers[0].decode(msgspec.json.encode(each))
        for its_type, readers in _QUEUE_TYPES.items()
        for each in queues
        if kinds.type_of(each) == its_type
    ]


def longest_min_runtime(objects: Iterable[Manifest]) -> float:
    return max((each.read().min_runtime or 0 for each in decoded_queues(objects)), default=0)
