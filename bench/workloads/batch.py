"""The plain backlog in gangs, racks and queues, which only pyscheduler heeds."""

import math
from random import Random

from bench.workloads.manifests import scaled
from bench.workloads.placement import plain
from bench.workloads.workload import Workload

BLOCK, RACK = "example.com/block", "example.com/rack"
ONE_DOMAIN = "pyscheduler.io/required-topology"
QUEUE_LABEL = "pyscheduler.io/queue"


def gangs(rng: Random, scale: float) -> Workload:
    """The plain backlog as 100 interleaved gangs of 50."""
    workload = plain(rng, scale)
    count = scaled(100, scale)
    for number in range(count):
        members = workload.pending[number::count]
        for pod in members:
            pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = f"gang-{number}"
        metadata = {"name": f"gang-{number}", "namespace": "default"}
        group = {"kind": "PodGroup", "metadata": metadata, "spec": {"minMember": len(members)}}
        workload.gangs.append({"apiVersion": "scheduling.x-k8s.io/v1alpha1", **group})
    return workload


def racks(rng: Random, scale: float) -> Workload:
    """Those gangs, each bound to one of 80 racks. Eight blocks use the same ten rack names."""
    workload = gangs(rng, scale)
    workload.topology_levels = [BLOCK, RACK]
    for index, node in enumerate(workload.nodes):
        block, rack = divmod(index * scaled(80, scale) // len(workload.nodes), 10)
        node["metadata"]["labels"] |= {BLOCK: f"b{block}", RACK: f"r{rack}"}
    for pod in workload.pending:
        pod["metadata"]["annotations"] = {ONE_DOMAIN: RACK}
    return workload


def queues(rng: Random, scale: float) -> Workload:
    """The plain backlog, interleaved over 500 teams in 50 departments in 5 divisions.

    Each team asks for more than its guarantee and for less than its limit.
    """
    workload = plain(rng, scale)
    teams = scaled(500, scale)
    for index, pod in enumerate(workload.pending):
        pod["metadata"]["labels"][QUEUE_LABEL] = f"team-{index % teams}"
    parent = ""
    for level, size in (("division", 100), ("department", 10), ("team", 1)):
        for number in range(math.ceil(teams / size)):
            spec = {
                "namespaces": ["default"],
                "guaranteed": {"cpu": str(size), "memory": f"{2 * size}Gi"},
                "limit": {"cpu": str(4 * size), "memory": f"{8 * size}Gi"},
                "weight": rng.randint(1, 4),
                **({"parent": f"{parent}-{number // 10}"} if parent else {}),
            }
            queue = {"kind": "Queue", "metadata": {"name": f"{level}-{number}"}, "spec": spec}
            workload.queues.append({"apiVersion": "pyscheduler.io/v1alpha1", **queue})
        parent = level
    return workload
