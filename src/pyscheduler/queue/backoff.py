"""How long an entry waits after a failed attempt. A backoff ends on a whole second."""

import math
from dataclasses import dataclass

from pyscheduler.framework import Clock
from pyscheduler.queue.queued_pod import QueuedPod

# A cycle's cost follows the pod's size, and any pod that comes meanwhile has to wait for it.
_HUGE_POD_BYTES = 64 * 1024


@dataclass(frozen=True)
class Timing:
    initial_backoff: float = 1.0
    max_backoff: float = 10.0
    max_parked: float = 300.0


def start(queued: QueuedPod, timing: Timing) -> None:
    """From its `timestamp`. Errors in a row, or else rejections, each double the wait."""
    if queued.rejectors:
        queued.consecutive_errors = 0
        queued.rejections += 1
    else:
        queued.consecutive_errors += 1
    doublings = min((queued.consecutive_errors or queued.rejections) - 1, 62)
    duration = min(timing.initial_backoff * 2**doublings, timing.max_backoff)
    queued.backoff_expiry = math.floor(queued.timestamp + duration)


def lasts(queued: QueuedPod, clock: Clock) -> bool:
    expiry = queued.backoff_expiry
    return expiry is not None and expiry >= math.floor(clock.monotonic())


def must_rest(queued: QueuedPod, clock: Clock) -> bool:
    return queued.not_before > -math.inf and queued.not_before > clock.monotonic()


def may_end_early(queued: QueuedPod, clock: Clock) -> bool:
    """Whether it may be tried as soon as no other pod is waiting."""
    is_cheap = bool(queued.rejectors) and len(queued.pod.json) <= _HUGE_POD_BYTES
    return is_cheap and not must_rest(queued, clock)
