"""What users are told about queues."""

import re

from pyscheduler.plugins.wording import is_bytes, quantity

_PLACE = re.compile(r"\b([0-9]{1,9})(?:st|nd|rd|th) in queue ([-a-z0-9.]+), which uses ")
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


def place_in(message: str) -> tuple[int, str] | None:
    """The place and the queue that a pod's message gives."""
    found = _PLACE.findall(message)
    return (int(found[-1][0]), found[-1][1]) if found else None


def place_words(place: int, queue_name: str) -> str:
    """The words from which `place_in` has read these two."""
    return f"{ordinal(place)} in queue {queue_name},"
