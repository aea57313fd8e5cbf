"""Pods whose affinity terms reach into other namespaces."""

from random import Random

from bench.workloads.manifests import HOST, ZONE, ZONES, assorted_nodes, new_pod, scaled, term
from bench.workloads.workload import Workload
from pyscheduler.testing.client import Manifest

TEAMS = 4 * ZONES  # so that every twelfth node is in the same zone
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def namespace_selectors(rng: Random, scale: float) -> Workload:
    """12 teams of 10 namespaces, a database pod on each of 5,000 nodes, and 2,000 pods.

    A team's databases are all in one zone. Each pending pod has terms about its own team's pods,
    and only their namespaces tell those from the other teams'.
    """
    nodes = assorted_nodes(rng, max(TEAMS, scaled(5000, scale)))
    hosts = [node["metadata"]["name"] for node in nodes]
    workload = Workload(nodes, [])
    namespaces = [f"space-{number}" for number in range(TEAMS * max(2, scaled(10, scale)))]
    for number, name in enumerate(namespaces):
        metadata = {"name": name, "labels": {"team": f"team-{number % TEAMS}"}}
        workload.namespaces.append({"kind": "Namespace", "metadata": metadata})
    for index, host in enumerate(hosts):
        pod = new_pod(f"database-{index}", "database", "500m", "1Gi", {"nodeName": host})
        pod["metadata"]["namespace"] = namespaces[index % len(namespaces)]
        workload.placed.append(pod)
    for index in range(scaled(2000, scale)):
        turn, team = divmod(index, TEAMS)
        applications = _applications(f"team-{team}")
        app, affinity = applications[turn % len(applications)]
        pod = new_pod(f"pod-{index}", app, "250m", "512Mi", {"affinity": affinity})
        pod["metadata"]["namespace"] = rng.choice(namespaces[team::TEAMS])
        workload.pending.append(pod)
        # That node is in the team's zone, and its database is another team's.
        workload.planned_nodes[f"pod-{index}"] = hosts[index + ZONES]
    return workload


def _applications(team: str) -> list[tuple[str, Manifest]]:
    def of_team(app: str, topology_key: str) -> Manifest:
        return {**term(app, topology_key), "namespaceSelector": {"matchLabels": {"team": team}}}

    def preferably(wish: Manifest) -> Manifest:
        return {PREFERRED: [{"weight": 50, "podAffinityTerm": wish}]}

    avoided = [of_team("database", HOST), of_team("backup", HOST)]
    return [
        ("backup", {"podAntiAffinity": {REQUIRED: avoided}}),
        ("api", {"podAffinity": {REQUIRED: [of_team("database", ZONE)]}}),
        ("cache", {"podAffinity": preferably(of_team("database", HOST))}),
        ("web", {"podAntiAffinity": preferably(of_team("web", HOST))}),
    ]
