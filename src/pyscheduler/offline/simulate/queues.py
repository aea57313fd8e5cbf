"""What differs in a simulation that has FairShare, whose answers depend on the time of day."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

import msgspec

from pyscheduler.config import Configuration
from pyscheduler.framework import Duration
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.offline.world.queues import ORDERED_BY_AGE
from pyscheduler.plugins.fair_share import FairShare
from pyscheduler.plugins.fair_share.wording import ordinal, place_in

_FOR_EVER = Duration(1e30)
_A_CENTURY = 3e9  # seconds; it keeps the clock far from the last date that there is


def just_after(manifests: Iterable[Manifest], earliest: datetime) -> datetime:
    """When a snapshot was made, as far as it tells. The real time would make runs differ."""
    dated = [each for each in manifests if each["kind"] in ORDERED_BY_AGE]
    stated = {each["metadata"].get("creationTimestamp") for each in dated}
    stated |= {each.get("status", {}).get("startTime") for each in dated if each["kind"] == "Pod"}
    times = (msgspec.convert(each, datetime).timestamp() for each in stated if each)
    ahead = max(times, default=0) - earliest.timestamp()
    return earliest + timedelta(seconds=min(max(ahead + 1, 0), _A_CENTURY))


def with_past_use_fixed(configuration: Configuration) -> Configuration:
    """Past use stays as the Queues' status has it, or teams would take turns for ever."""
    profiles = []
    for profile in configuration.profiles:
        args = dict(profile.args)
        if (own := args.get(FairShare.name)) and own.usage_half_life:
            args[FairShare.name] = msgspec.structs.replace(own, usage_half_life=_FOR_EVER)
        profiles.append(replace(profile, args=args))
    return replace(configuration, profiles=tuple(profiles))


def without_later_places(pending: dict[str, int]) -> dict[str, int]:
    """Pods whose messages differ only in their place are counted under that of the first."""
    alike: dict[str, list[tuple[int, str]]] = {}
    for message in pending:
        place, queue = place_in(message) or (0, "")
        rest = message.replace(f"{ordinal(place)} in queue {queue},", queue)
        alike.setdefault(rest, []).append((place, message))
    return {min(each)[1]: sum(pending[message] for _, message in each) for each in alike.values()}
