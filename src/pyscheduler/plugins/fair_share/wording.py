"""What users are told about queues."""

import math
import re
from datetime import UTC, datetime

from pyscheduler.plugins.wording import is_bytes, quantity

_PLACE = re.compile(r"\b([0-9]{1,9})(?:st|nd|rd|th) in queue ([-a-z0-9.]+), which uses ")
_START = re.compile(r"\bExpected to start at ([0-9]{4}-[-0-9]{5}T[:0-9]{8}Z)\.")
_MEBIBYTE = 2**20


def figure(resource: str, amount: float) -> str:
    """As a quantity. A share that is no round number is rounded."""
    if is_bytes(resource):
        is_round = amount % 10**6 == 0 or amount < _MEBIBYTE
        return quantity(
            resource, round(amount) if is_round else round(amount / _MEBIBYTE) * _MEBIBYTE
        )
    if resource == "cpu":
        return quantity(resource, round(amount))
    return f"{amount:.2f}".rstrip("0").rstrip(".")


def standing(queue_name: str, resource: str, used: float, share: float) -> str:
    used_text, share_text = figure(resource, used), figure(resource, share)
    return f"queue {queue_name}, which uses {used_text} of its share of {share_text} {resource}"


def ordinal(number: int) -> str:
    is_teen = 10 <= number % 100 <= 20
    return f"{number}{'th' if is_teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def start_words(time: float) -> str:
    return (
        f"Expected to start at {datetime.fromtimestamp(math.ceil(time), UTC):%Y-%m-%dT%H:%M:%SZ}."
    )


def start_in(message: str) -> datetime | None:
    """The expected start that a pod's message gives."""
    found = _START.findall(message)
    try:
        return datetime.fromisoformat(found[-1]) if found else None
    except ValueError:
        return None


def place_in(message: str) -> tuple[int, str] | None:
    """The place and the queue that a pod's message gives."""
    found = _PLACE.findall(message)
    return (int(found[-1][0]), found[-1][1]) if found else None


def without_place(message: str) -> str:
    found = list(_PLACE.finditer(message))
    return message[: found[-1].start()].rstrip() if found else message


def place_words(place: int, queue_name: str) -> str:
    """The words from which `place_in` has read these two."""
    return f"{ordinal(place)} in queue {queue_name},"
