"""The order in which pods pack best."""

from collections.abc import Iterable

from pyscheduler.framework import Pod


def size_of(pod: Pod) -> tuple[int, int, int]:
    devices = sum(amount for name, amount in pod.requests.items() if "/" in name)
    return devices, pod.requests.get("cpu", 0), pod.requests.get("memory", 0)


def largest_first(pods: Iterable[Pod]) -> list[Pod]:
    """Equals go by name, so that the order in which they came does not matter."""
    return sorted(sorted(pods, key=lambda pod: pod.key), key=size_of, reverse=True)
