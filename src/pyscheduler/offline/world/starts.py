"""The expected start in a waiting pod's message."""

from datetime import datetime

from pyscheduler.offline.world.kinds import scheduled_condition
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.plugins.fair_share.wording import start_in, start_words


def told_start(pod: Manifest) -> datetime | None:
    if pod["spec"].get("nodeName") or pod["metadata"].get("deletionTimestamp"):
        return None
    return start_in(scheduled_condition(pod).get("message", ""))


def with_start(message: str, start: datetime | None) -> str:
    """In place of the one that it gives, if it gives one."""
    if (given := start_in(message)) is None:
        return message
    words = f" {start_words(start.timestamp())}" if start else ""
    return message.replace(f" {start_words(given.timestamp())}", words)
