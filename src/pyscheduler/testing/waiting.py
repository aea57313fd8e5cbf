"""Waiting on a condition instead of sleeping."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], timeout: float = 30, what: str = "") -> T:
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what or 'a condition'}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result
