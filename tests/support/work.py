"""Counting work, and making it take virtual time."""

import asyncio
from types import SimpleNamespace

CROWD = 300
"""Enough parked pods for the queue to use sieves."""


def calls(monkeypatch, owner, name):
    """A list that gets the arguments of each call."""
    real, made = getattr(owner, name), []
    monkeypatch.setattr(owner, name, lambda *a, **k: made.append(a) or real(*a, **k))
    return made


def takes(monkeypatch, owner, name, seconds_of):
    """Each call moves the virtual clock. The result's `seconds` is the sum so far."""
    real, spent = getattr(owner, name), SimpleNamespace(seconds=0.0)

    def slowly(*arguments):
        seconds = seconds_of(*arguments)
        spent.seconds += seconds
        asyncio.get_running_loop()._now += seconds
        return real(*arguments)

    monkeypatch.setattr(owner, name, slowly)
    return spent


def hints_asked(scheduler):
    return scheduler.metric("scheduler_queueing_hint_execution_duration_seconds_count")
