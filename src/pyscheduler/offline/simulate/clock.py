"""The time at which a simulation with FairShare starts, since its answers depend on that."""

from collections.abc import Iterable
from datetime import datetime, timedelta

import msgspec

from pyscheduler.offline.tables.times import timestamp
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.queues import ORDERED_BY_AGE

_A_CENTURY = 3e9  # seconds; it keeps the clock far from the last date that there is


def clock_note(now: datetime) -> str:
    return f"Expected starts take the time to be {timestamp(now)}, going by the input."


def just_after(manifests: Iterable[Manifest], earliest: datetime) -> datetime:
    """When a snapshot was made, as far as it tells. The real time would make runs differ."""
    dated = [each for each in manifests if each["kind"] in ORDERED_BY_AGE]
    stated = {each["metadata"].get("creationTimestamp") for each in dated}
    stated |= {each.get("status", {}).get("startTime") for each in dated if each["kind"] == "Pod"}
    times = (msgspec.convert(each, datetime).timestamp() for each in stated if each)
    ahead = max(times, default=0) - earliest.timestamp()
    return earliest + timedelta(seconds=min(max(ahead + 1, 0), _A_CENTURY))
