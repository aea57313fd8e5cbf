"""Plugin names that are not in the catalog, and what their writers meant."""

from dataclasses import replace

from pyscheduler.config.catalog import Catalog, PluginSpec
from pyscheduler.config.errors import did_you_mean, quote

FIT = "NodeResourcesFit"
COSCHEDULING = "Coscheduling"
GANG_SCHEDULING = "GangScheduling"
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
NOT_IMPLEMENTED = ("DeferredPodScheduling", "PodGroupPodsCount", "TopologyPlacementGenerator")
"""kube-scheduler has these behind feature gates that are off by default."""


def with_gang_alias(catalog: Catalog) -> Catalog:
    """Makes GangScheduling known: Coscheduling's gangs, without its queue order or its args."""
    ours = catalog.plugins.get(COSCHEDULING)
    if ours is None or GANG_SCHEDULING in catalog.plugins:
        return catalog
    # Like upstream's, it has no preFilter, so that disabling it at permit turns it off.
    alias = PluginSpec(
        ours.points - {"queueSort", "preFilter"}, None, frozenset(["preEnqueue"]), COSCHEDULING
    )
    return replace(catalog, plugins={**catalog.plugins, GANG_SCHEDULING: alias})


def describe_unknown(name: str, catalog: Catalog) -> str:
    if name in NOT_IMPLEMENTED:
        return f"kube-scheduler has the plugin {quote(name)}, but pyscheduler does not implement it"
    if name in _SUCCESSORS:
        hint = f"; Kubernetes removed it: use {_SUCCESSORS[name]}"
    elif name in SCORE_ALIASES and SCORE_ALIASES[name] in catalog.plugins:
        hint = f'; that name works only under "score": use {SCORE_ALIASES[name]}'
    elif name == "*":
        hint = '; "*" works only under "disabled"'
    else:
        hint = did_you_mean(name, catalog.plugins) or "; if it is your own, add --plugin-dir"
    return f"unknown plugin {quote(name)}{hint}"
