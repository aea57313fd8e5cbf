"""The profile that `deploy/gpu` installs, for the commands that need one when none is given."""

import json
from collections.abc import Iterable

from pyscheduler import config
from pyscheduler.loader import Registry
from pyscheduler.offline.world.setup import Setup

SHIPPED_PROFILE = "pyscheduler-gpu"

_PLUGINS = {
    "enabled": [
        {"name": "Coscheduling"},
        {"name": "FairShare", "weight": 10},
        {"name": "LeastFragmentation"},
    ],
    "disabled": [{"name": "PrioritySort"}, {"name": "NodeResourcesBalancedAllocation"}],
}
_PACKING = {
    "type": "MostAllocated",
    "resources": [{"name": "nvidia.com/gpu", "weight": 8}, {"name": "cpu"}, {"name": "memory"}],
}
_ARGS = [
    {"name": "NodeResourcesFit", "args": {"scoringStrategy": _PACKING}},
    {"name": "PodTopologySpread", "args": {"defaultingType": "List"}},
    {"name": "Coscheduling", "args": {"inferGangs": True}},
]


def like_the_shipped_profile(registry: Registry, profiles: Iterable[str], name: str) -> Setup:
    profile = {"plugins": {"multiPoint": _PLUGINS}, "pluginConfig": _ARGS}
    file = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": each, **profile} for each in profiles],
    }
    return Setup(name, config.parse(json.dumps(file), name, registry.catalog), registry.classes)
