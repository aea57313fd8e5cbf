"""Garbage collection for a large, long-lived cache that has no reference cycles."""

import asyncio
import ctypes
import gc
from collections.abc import Callable
from time import perf_counter, thread_time

_SHORTEST_INTERVAL = 20.0
_SHARE_OF_TIME = 0.001


class _Pauses:
    started = ended = 0.0
    observe: Callable[[float], None] | None = None

    def __call__(self, phase: str, _details: object) -> None:
        if phase == "start":
            self.started = perf_counter()
        else:
            self.ended = perf_counter()
            if self.observe:
                self.observe(self.ended - self.started)


_pauses = _Pauses()


def collect_rarely() -> None:
    """By default the collector would walk the growing cache over and over, and find nothing."""
    gc.set_threshold(50_000, 20, 50)
    if _pauses not in gc.callbacks:
        gc.callbacks.append(_pauses)


def record_pauses(observe: Callable[[float], None]) -> None:
    _pauses.observe = observe


def pause_since(started: float) -> float:
    """How long the latest collection took, if it began after that reading of `perf_counter`."""
    return _pauses.ended - _pauses.started if _pauses.started >= started else 0.0


async def collect_on_a_timer() -> None:
    """Start it once the cache is full.

    Broken connections do leave cycles. They are too few to reach the thresholds, but each holds
    large buffers.
    """
    gc.freeze()
    # Only glibc has this. Without it, it keeps all freed memory that lies below a block in use.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    wait = 0.0
    while True:
        await asyncio.sleep(_SHORTEST_INTERVAL)
        wait -= _SHORTEST_INTERVAL
        if wait <= 0:
            started = thread_time()  # by the wall clock, a busy machine would put it off for long
            gc.collect()
            wait = (thread_time() - started) / _SHARE_OF_TIME
        if trim:
            trim(ctypes.c_size_t(0))
