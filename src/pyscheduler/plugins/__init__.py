"""The built-in plugins. They are written on `pyscheduler.framework` alone, as yours can be."""

from pyscheduler.framework import Behaviour, KubernetesVersion, Plugin
from pyscheduler.plugins.capacity_scheduling import CapacityScheduling
from pyscheduler.plugins.coscheduling import Coscheduling
from pyscheduler.plugins.default_binder import DefaultBinder
from pyscheduler.plugins.default_preemption import DefaultPreemption
from pyscheduler.plugins.defragmentation import Defragmentation
from pyscheduler.plugins.dynamic_resources import DynamicResources
from pyscheduler.plugins.fair_share import FairShare
from pyscheduler.plugins.fragmentation import LeastFragmentation
from pyscheduler.plugins.image_locality import ImageLocality
from pyscheduler.plugins.inter_pod_affinity import InterPodAffinity
from pyscheduler.plugins.load_aware import LoadVariationRiskBalancing, TargetLoadPacking
from pyscheduler.plugins.node_affinity import NodeAffinity
from pyscheduler.plugins.node_declared_features import NodeDeclaredFeatures
from pyscheduler.plugins.node_name import NodeName
from pyscheduler.plugins.node_ports import NodePorts
from pyscheduler.plugins.node_resources import NodeResourcesBalancedAllocation, NodeResourcesFit
from pyscheduler.plugins.node_unschedulable import NodeUnschedulable
from pyscheduler.plugins.numa import NodeResourceTopologyMatch
from pyscheduler.plugins.pod_topology_spread import PodTopologySpread
from pyscheduler.plugins.priority_sort import PrioritySort
from pyscheduler.plugins.scheduling_gates import SchedulingGates
from pyscheduler.plugins.taint_toleration import TaintToleration
from pyscheduler.plugins.volumes import (
    NodeVolumeLimits,
    VolumeBinding,
    VolumeRestrictions,
    VolumeZone,
)

# In kube-scheduler 1.34's order, with the weights of those that score.
_DEFAULT_PROFILE: list[tuple[type[Plugin], int]] = [
    (SchedulingGates, 0),
    (PrioritySort, 0),
    (NodeUnschedulable, 0),
    (NodeName, 0),
    (TaintToleration, 3),
    (NodeAffinity, 2),
    (NodePorts, 0),
    (NodeResourcesFit, 1),
    (VolumeRestrictions, 0),
    (NodeVolumeLimits, 0),
    (VolumeBinding, 1),
    (VolumeZone, 0),
    (PodTopologySpread, 2),
    (InterPodAffinity, 2),
    (DynamicResources, 0),
    (DefaultPreemption, 0),
    (NodeResourcesBalancedAllocation, 1),
    (ImageLocality, 1),
    (DefaultBinder, 0),
]

_OPT_IN: list[type[Plugin]] = [
    Coscheduling,
    CapacityScheduling,
    FairShare,
    LeastFragmentation,
    Defragmentation,
    TargetLoadPacking,
    LoadVariationRiskBalancing,
    NodeResourceTopologyMatch,
]

BUILT_IN: tuple[type[Plugin], ...] = (
    *(plugin for plugin, _ in _DEFAULT_PROFILE),
    NodeDeclaredFeatures,
    *_OPT_IN,
)


def default_plugins(version: KubernetesVersion) -> list[tuple[str, int]]:
    weights = dict(_DEFAULT_PROFILE)
    if version.has(Behaviour.SCORE_DEVICE_PREFERENCES):
        weights[DynamicResources] = 2
    if version.has(Behaviour.DECLARED_FEATURES):
        weights[NodeDeclaredFeatures] = 0
    order = list(weights)
    if version.has(Behaviour.NODE_NAME_FIRST):
        order.remove(NodeName)
        order.insert(order.index(NodeUnschedulable), NodeName)
    return [(plugin.name, weights[plugin]) for plugin in order]


__all__ = [
    "CapacityScheduling",
    "Coscheduling",
    "DefaultBinder",
    "DefaultPreemption",
    "Defragmentation",
    "DynamicResources",
    "FairShare",
    "ImageLocality",
    "InterPodAffinity",
    "LeastFragmentation",
    "LoadVariationRiskBalancing",
    "NodeAffinity",
    "NodeDeclaredFeatures",
    "NodeName",
    "NodePorts",
    "NodeResourceTopologyMatch",
    "NodeResourcesBalancedAllocation",
    "NodeResourcesFit",
    "NodeUnschedulable",
    "NodeVolumeLimits",
    "PodTopologySpread",
    "PrioritySort",
    "SchedulingGates",
    "TaintToleration",
    "TargetLoadPacking",
    "VolumeBinding",
    "VolumeRestrictions",
    "VolumeZone",
]
