"""Plugin names that are not in the catalog, and what their writers meant."""

from pyscheduler.config.catalog import Catalog
from pyscheduler.config.errors import did_you_mean, quote

FIT = "NodeResourcesFit"
STRATEGIES = ("LeastAllocated", "MostAllocated")
SCORE_ALIASES = dict.fromkeys(STRATEGIES, FIT) | {"TopologySpreadConstraint": "PodTopologySpread"}
"""Names that tutorials give to score plugins, and the plugins that they stand for."""

_SUCCESSORS = {
    "NodeResourcesLeastAllocated": f"{FIT} with scoringStrategy.type LeastAllocated",
    "NodeResourcesMostAllocated": f"{FIT} with scoringStrategy.type MostAllocated",
    "RequestedToCapacityRatio": f"{FIT} with scoringStrategy.type RequestedToCapacityRatio",
    "SelectorSpread": "PodTopologySpread",
    "DefaultPodTopologySpread": "PodTopologySpread",
    "ServiceAffinity": "InterPodAffinity",
    "NodeLabel": "NodeAffinity with addedAffinity",
    "NodePreferAvoidPods": "TaintToleration, and taint the nodes",
    **dict.fromkeys(
        ("AzureDiskLimits", "CinderLimits", "EBSLimits", "GCEPDLimits"), "NodeVolumeLimits"
    ),
}
# Such a name is no misspelling, however close it is to one in the catalog.
_UPSTREAM_PLUGINS = (
    "DefaultPreemption",
    "InterPodAffinity",
    "NodeVolumeLimits",
    "PodTopologySpread",
    "VolumeBinding",
    "VolumeRestrictions",
    "VolumeZone",
)


def describe_unknown(name: str, catalog: Catalog) -> str:
    if name in _SUCCESSORS:
        hint = f"; Kubernetes removed it: use {_SUCCESSORS[name]}"
    elif name in SCORE_ALIASES and SCORE_ALIASES[name] in catalog.plugins:
        hint = f'; that name works only under "score": use {SCORE_ALIASES[name]}'
    elif name in _UPSTREAM_PLUGINS:
        hint = "; kube-scheduler has it, but this version of pyscheduler does not"
    elif name == "*":
        hint = '; "*" works only under "disabled"'
    else:
        hint = did_you_mean(name, catalog.plugins) or "; if it is your own, add --plugin-dir"
    return f"unknown plugin {quote(name)}{hint}"
