"""How long a pod says that it will run, and when a running one is therefore expected to end."""

import math
from functools import lru_cache

from pyscheduler.framework import Duration, Pod
from pyscheduler.plugins.fair_share.jobs import Charge

EXPECTED_RUNTIME = "pyscheduler.io/expected-runtime"
_FIRST_EXTENSION = 60.0
_A_DECADE = 3.2e8  # in seconds; anything longer is as good as for ever, and may pass the last date


def runtime_of(pod: Pod) -> float:
    """In seconds. It is infinite if the pod does not say."""
    stated = pod.annotations.get(EXPECTED_RUNTIME)
    seconds = (_seconds(stated) if stated else None) or pod.spec.active_deadline_seconds
    return seconds if seconds and seconds < _A_DECADE else math.inf


def is_misstated(pod: Pod) -> bool:
    return EXPECTED_RUNTIME in pod.annotations and not _seconds(pod.annotations[EXPECTED_RUNTIME])


def stated_end(charge: Charge) -> float:
    """In seconds since the epoch."""
    return math.inf if charge.started is None else charge.started + charge.runtime


def expected_end(pod: Pod, charge: Charge | None, now: float, evicted_after: float | None) -> float:
    """It is always after `now`, since a promise for a time that has passed would only waste room.

    A pod that overruns is given another minute, and then twice as long each time.
    """
    deleted = pod.metadata.deletion_timestamp
    end = deleted.timestamp() if deleted else stated_end(charge) if charge else math.inf
    if end > now:
        return end
    extension = _FIRST_EXTENSION
    while end + extension <= now:
        extension *= 2
    if evicted_after is not None and end + evicted_after > now:
        extension = min(extension, evicted_after)
    return end + extension


@lru_cache(maxsize=1024)
def _seconds(text: str) -> float | None:
    try:
        seconds = Duration.parse(text.strip())
    except ValueError:
        return None
    return seconds if seconds > 0 else None
