"""The backlogs. To add one, write a function of (rng, scale) and list it in WORKLOADS."""

from collections.abc import Callable
from random import Random

from bench.workloads import batch, devices, distractions, namespaces, placement, volumes
from bench.workloads.workload import Workload

WORKLOADS: dict[str, Callable[[Random, float], Workload]] = {
    "plain": placement.plain,
    "python-filter": placement.python_filter,
    "gangs": batch.gangs,
    "racks": batch.racks,
    "queues": batch.queues,
    "zone-spread": placement.zone_spread,
    "anti-affinity": placement.anti_affinity,
    "preferred-affinity": placement.preferred_affinity,
    "mixed": placement.mixed,
    "preemption": placement.preemption,
    "devices": devices.devices,
    "shares": devices.shares,
    "volumes": volumes.volumes,
    "unschedulable": distractions.unschedulable,
    "churn": distractions.churn,
    "namespace-selectors": namespaces.namespace_selectors,
    "gated": distractions.gated,
    "crowded": placement.crowded,
}
