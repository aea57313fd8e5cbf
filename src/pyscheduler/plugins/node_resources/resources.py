"""Which resources a score looks at."""

from collections.abc import Iterable, Mapping

from pyscheduler.framework import ArgsError, PluginArgs


class ResourceSpec(PluginArgs):
    name: str
    weight: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.weight <= 100:
            raise ArgsError("weight", "must be from 1 to 100")


CPU_AND_MEMORY = (ResourceSpec(name="cpu"), ResourceSpec(name="memory"))


def scored(resources: Iterable[ResourceSpec], requests: Mapping[str, int]) -> list[tuple[str, int]]:
    """Names and weights. A special resource counts only for the pods that ask for it."""
    return [
        (resource.name, resource.weight or 1)
        for resource in resources or CPU_AND_MEMORY
        if resource.name in ("cpu", "memory", "ephemeral-storage") or requests.get(resource.name)
    ]


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource
