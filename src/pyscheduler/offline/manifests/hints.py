"""Points to `--config` when the input holds objects that count only with one."""

from collections.abc import Iterable
from typing import Any

from pyscheduler.framework import Resource
from pyscheduler.offline.world import kinds
from pyscheduler.offline.world.memory_cluster import Manifest
from pyscheduler.plugins.capacity_scheduling.quotas import ELASTIC_QUOTAS
from pyscheduler.plugins.coscheduling.groups import POD_GROUPS
from pyscheduler.plugins.fair_share.objects import QUEUE_RESOURCES
from pyscheduler.plugins.load_aware.providers import NODE_METRICS
from pyscheduler.plugins.numa.topology import TOPOLOGIES

_CONFIGURATION = "KubeSchedulerConfiguration"
_READ_BY: dict[str, Iterable[Resource[Any]]] = {
    "Coscheduling": POD_GROUPS,
    "CapacityScheduling": ELASTIC_QUOTAS,
    "FairShare": QUEUE_RESOURCES,
    "NodeResourceTopologyMatch": [TOPOLOGIES],
    "TargetLoadPacking or LoadVariationRiskBalancing on the metrics API": [NODE_METRICS],
}
_READER = {key: plugin for plugin, read in _READ_BY.items() for key in kinds.by_type(read)}


def config_hints(
    manifests: Iterable[Manifest], resources: Iterable[Resource[Any]], *, has_config: bool
) -> list[str]:
    """`resources` are the kinds that are read as things stand."""
    read, hints = kinds.by_type(resources), set()
    for manifest in manifests:
        key = kinds.type_of(manifest)
        if key in _READER and key not in read:
            hints.add(f"To have {key[1]} read, pass a --config that enables {_READER[key]}.")
        elif not has_config and _is_configuration(manifest):
            hints.add(f"A {_CONFIGURATION} takes effect only with --config FILE, not with -f.")
    return sorted(hints)


def _is_configuration(manifest: Manifest) -> bool:
    if manifest["kind"] == "ConfigMap":
        return f"kind: {_CONFIGURATION}" in str(manifest.get("data"))
    return bool(manifest["kind"] == _CONFIGURATION)
