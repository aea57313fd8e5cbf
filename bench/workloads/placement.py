"""Pods with requests, spread constraints, affinity and priorities."""

from itertools import cycle
from random import Random

from bench.workloads.manifests import (
    POOL,
    URGENT,
    ZONES,
    apart,
    assorted_nodes,
    near,
    new_node,
    new_pod,
    scaled,
    spread,
)
from bench.workloads.workload import Workload
from pyscheduler.testing.client import Manifest


def plain(rng: Random, scale: float) -> Workload:
    """Pods with requests and nothing else."""
    return _one_application(rng, scale, {})


def python_filter(rng: Random, scale: float) -> Workload:
    """The plain backlog, with a per-node Python filter that refuses one node in ten."""
    workload = plain(rng, scale)
    workload.plugin = "RequirePool"
    for pod in workload.pending:
        pod["metadata"]["annotations"] = {POOL: "general"}
    for index, node in enumerate(workload.nodes, 1):
        node["metadata"]["labels"][POOL] = "general" if index % 10 else "spare"
        if not index % 10:
            workload.refused_by_plugin.add(node["metadata"]["name"])
    return workload


def zone_spread(rng: Random, scale: float) -> Workload:
    """One application, held within one pod of even across the zones."""
    return _one_application(rng, scale, spread("web"))


def anti_affinity(rng: Random, scale: float) -> Workload:
    """One application, at most one pod to a host."""
    return _one_application(rng, scale, {"affinity": apart("web")})


def preferred_affinity(rng: Random, scale: float) -> Workload:
    """One application whose pods prefer to share hosts."""
    return _one_application(rng, scale, {"affinity": near("web")})


def mixed(rng: Random, scale: float) -> Workload:
    """500 interleaved applications that use all of the above. No two requests are alike."""
    pods = _mixed_pods(rng, scaled(5000, scale), scaled(500, scale))
    return Workload(assorted_nodes(rng, len(pods)), pods)


def crowded(rng: Random, scale: float) -> Workload:
    """1,000 mixed pods onto 5,000 nodes that hold 150,000, in applications of 30.

    Of every ten resident applications two spread over zones, one keeps to a pod a host, one
    does both, and one prefers the hosts of one of the pending applications.
    """
    nodes, arriving = assorted_nodes(rng, scaled(5000, scale)), scaled(100, scale)
    workload = Workload(nodes, _mixed_pods(rng, scaled(1000, scale), arriving))
    # Taking each zone's nodes in turn keeps every application even, and on different hosts.
    zones = [cycle(nodes[zone::ZONES]) for zone in range(min(ZONES, len(nodes)))]
    replicas = min(30, len(nodes))
    for number in range(30 * len(nodes) // replicas):
        app = f"resident-{number}"
        rules = [
            *[{}] * 5,
            *[spread(app)] * 2,
            {"affinity": apart(app)},
            {**spread(app), "affinity": apart(app)},
            {"affinity": near(f"app-{rng.randrange(arriving)}")},
        ][number % 10]
        cpu, memory = f"{rng.randrange(20, 200)}m", f"{rng.randrange(64, 768)}Mi"
        labels = {
            "team": f"team-{number % 50}",
            "tier": rng.choice(("frontend", "backend", "cache", "batch")),
            "pod-template-hash": f"{rng.getrandbits(40):010x}",
        }
        for replica in range(replicas):
            host = next(zones[replica % len(zones)])["metadata"]["name"]
            pod = new_pod(f"{app}-{replica}", app, cpu, memory, {**rules, "nodeName": host})
            pod["metadata"]["labels"] |= labels
            workload.placed.append(pod)
    return workload


def preemption(_rng: Random, scale: float) -> Workload:
    """1,000 full nodes, and 1,000 pods that each need three of a node's four pods gone."""
    count = scaled(1000, scale)
    workload = Workload([new_node(i, cpus=4) for i in range(count)], [], priority_classes=[URGENT])
    for index, node in enumerate(workload.nodes):
        host = node["metadata"]["name"]
        # With no grace period an evicted pod is gone at once, with no kubelet.
        spec = {"nodeName": host, "terminationGracePeriodSeconds": 0}
        names = [f"filler-{index}-{slot}" for slot in range(4)]
        workload.placed += [new_pod(name, "filler", "1", "1Gi", spec) for name in names]
        workload.victims[host] = names[:3]
        workload.pending.append(
            new_pod(f"pod-{index}", "urgent", "3", "1Gi", {"priorityClassName": "urgent"})
        )
    return workload


def _one_application(rng: Random, scale: float, rules: Manifest) -> Workload:
    count = scaled(5000, scale)
    pods = [new_pod(f"pod-{index}", "web", "250m", "512Mi", rules) for index in range(count)]
    return Workload(assorted_nodes(rng, count), pods)


def _mixed_pods(rng: Random, count: int, applications: int) -> list[Manifest]:
    pods = []
    for index, memory in enumerate(rng.sample(range(64 << 10, 2 << 20), count)):
        number = index % applications
        app, peer = f"app-{number}", f"app-{(number + 1) % applications}"
        rules = [
            {},
            spread(app),
            {"affinity": apart(app)},
            {"affinity": near(app)},
            {**spread(app), "affinity": apart(app) | near(peer)},
        ]
        cpu = f"{rng.randrange(50, 1000)}m"
        pods.append(new_pod(f"pod-{index}", app, cpu, f"{memory}Ki", rules[number % len(rules)]))
    return pods
