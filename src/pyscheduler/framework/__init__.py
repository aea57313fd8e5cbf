"""The public plugin API. `docs/plugins.md` is its reference."""

from pyscheduler.cache.arrays import Floats, Ints, Mask
from pyscheduler.cache.categories import Categories
from pyscheduler.cache.journal import Ledger
from pyscheduler.cache.node_info import NodeInfo
from pyscheduler.cache.pod_sets import PodIndex, PodSet
from pyscheduler.cache.term_index import AffinityTerm, TermIndex
from pyscheduler.cache.view import Nodes, Pods
from pyscheduler.config.args import ArgsError, Duration, PluginArgs
from pyscheduler.framework.backend import Api, ApiError, Clock
from pyscheduler.framework.events import OWN_POD, Action, ClusterEvent, Sieve
from pyscheduler.framework.findings import Finding, Remedy
from pyscheduler.framework.handle import Handle, PreemptionCandidate, WaitingPod, WhatIf
from pyscheduler.framework.plugin import Plugin, QueuedPod
from pyscheduler.framework.policy import (
    MOVED_FROM,
    Disruption,
    EvictionRules,
    Excess,
    Gang,
    GangOutcome,
    GangRoom,
    Guarantees,
    HeldRoom,
    Holding,
    MoveRules,
    Outlook,
    Placement,
    ProfileRules,
    Turns,
    Workload,
)
from pyscheduler.framework.reuse import Reuse
from pyscheduler.framework.scores import MAX_NODE_SCORE, scale_to_max
from pyscheduler.framework.state import BINDING_ANNOTATIONS, NO_PREEMPTION, CycleState
from pyscheduler.framework.status import Code, PostFilterResult, PreFilterResult, Status
from pyscheduler.framework.supply import Supply
from pyscheduler.framework.verdicts import Rejections, Verdicts, no_nodes_message
from pyscheduler.model import NODES, PODS, ApiObject, Fields, Node, Pod, Resource
from pyscheduler.model.caching import brief_cache
from pyscheduler.model.node import HOSTNAME_LABEL, REGION_LABEL, ZONE_LABEL, Taint
from pyscheduler.model.podspec import (
    Affinity,
    NodeAffinityTerms,
    PodAffinityTerm,
    Toleration,
    TopologySpreadConstraint,
    is_tolerated,
)
from pyscheduler.model.quantity import Quantity, amount_of, nano_units, units
from pyscheduler.model.requests import pod_requests
from pyscheduler.model.selector_index import SelectorIndex
from pyscheduler.model.selectors import (
    LabelSelector,
    NodeSelector,
    Selector,
    UnsupportedConstraint,
    is_qualified_name,
)
from pyscheduler.model.succeeded import SUCCEEDED_PODS, SucceededPod
from pyscheduler.model.versions import Behaviour, KubernetesVersion

__all__ = [
    "BINDING_ANNOTATIONS",
    "HOSTNAME_LABEL",
    "MAX_NODE_SCORE",
    "MOVED_FROM",
    "NODES",
    "NO_PREEMPTION",
    "OWN_POD",
    "PODS",
    "REGION_LABEL",
    "SUCCEEDED_PODS",
    "ZONE_LABEL",
    "Action",
    "Affinity",
    "AffinityTerm",
    "Api",
    "ApiError",
    "ApiObject",
    "ArgsError",
    "Behaviour",
    "Categories",
    "Clock",
    "ClusterEvent",
    "Code",
    "CycleState",
    "Disruption",
    "Duration",
    "EvictionRules",
    "Excess",
    "Fields",
    "Finding",
    "Floats",
    "Gang",
    "GangOutcome",
    "GangRoom",
    "Guarantees",
    "Handle",
    "HeldRoom",
    "Holding",
    "Ints",
    "KubernetesVersion",
    "LabelSelector",
    "Ledger",
    "Mask",
    "MoveRules",
    "Node",
    "NodeAffinityTerms",
    "NodeInfo",
    "NodeSelector",
    "Nodes",
    "Outlook",
    "Placement",
    "Plugin",
    "PluginArgs",
    "Pod",
    "PodAffinityTerm",
    "PodIndex",
    "PodSet",
    "Pods",
    "PostFilterResult",
    "PreFilterResult",
    "PreemptionCandidate",
    "ProfileRules",
    "Quantity",
    "QueuedPod",
    "Rejections",
    "Remedy",
    "Resource",
    "Reuse",
    "Selector",
    "SelectorIndex",
    "Sieve",
    "Status",
    "SucceededPod",
    "Supply",
    "Taint",
    "TermIndex",
    "Toleration",
    "TopologySpreadConstraint",
    "Turns",
    "UnsupportedConstraint",
    "Verdicts",
    "WaitingPod",
    "WhatIf",
    "Workload",
    "amount_of",
    "brief_cache",
    "is_qualified_name",
    "is_tolerated",
    "nano_units",
    "no_nodes_message",
    "pod_requests",
    "scale_to_max",
    "units",
]
