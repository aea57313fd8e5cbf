"""Garbage collection for a large, long-lived cache that has no reference cycles."""

import asyncio
import gc
import time

from pyscheduler.telemetry.series import Distribution

_SHORTEST_INTERVAL = 20.0
_SHARE_OF_TIME = 0.001


def collect_rarely() -> None:
    """By default the collector would walk the growing cache over and over, and find nothing."""
    gc.set_threshold(50_000, 20, 50)


def time_pauses(pauses: Distribution) -> None:
    started = 0.0

    def on_collection(phase: str, _details: object) -> None:
        nonlocal started
        if phase == "start":
            started = time.perf_counter()
        else:
            pauses.observe(time.perf_counter() - started)

    gc.callbacks.append(on_collection)


async def collect_on_a_timer() -> None:
    """Start it once the cache is full.

    Broken connections do leave cycles. They are too few to reach the thresholds, but each holds
    large buffers.
    """
    gc.freeze()
    pause = 0.0
    while True:
        await asyncio.sleep(max(_SHORTEST_INTERVAL, pause / _SHARE_OF_TIME))
        started = time.monotonic()
        gc.collect()
        pause = time.monotonic() - started
