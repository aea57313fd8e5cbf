"""The nodes, pods and rules that the workloads are made of."""

from random import Random

from pyscheduler.testing.client import Manifest

SCHEDULER_NAME = "pyscheduler"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
ZONES = 3
POOL = "example.com/pool"
BACKLOG_LABEL = "backlog"
URGENT = {"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000}


def scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def assorted_nodes(rng: Random, count: int) -> list[Manifest]:
    return [new_node(index, cpus=rng.choice((8, 16, 32))) for index in range(count)]


def new_node(index: int, cpus: int) -> Manifest:
    name = f"node-{index}"
    resources = {"cpu": str(cpus), "memory": f"{4 * cpus}Gi", "pods": "110"}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOST: name, ZONE: f"zone-{index % ZONES}"}},
        "status": {"capacity": resources, "allocatable": resources},
    }


def new_pod(name: str, app: str, cpu: str, memory: str, spec: Manifest) -> Manifest:
    labels = {"app": app} if "nodeName" in spec else {"app": app, BACKLOG_LABEL: "true"}
    resources = {"requests": {"cpu": cpu, "memory": memory}}
    container = {"name": "main", "image": "pause:3.10", "resources": resources}
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": labels},
        "spec": {"schedulerName": SCHEDULER_NAME, "containers": [container], **spec},
    }


def term(app: str, topology_key: str) -> Manifest:
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key}


def spread(app: str) -> Manifest:
    constraint = {**term(app, ZONE), "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [constraint]}


def apart(app: str) -> Manifest:
    terms = [term(app, HOST)]
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def near(app: str) -> Manifest:
    terms = [{"weight": 50, "podAffinityTerm": term(app, HOST)}]
    return {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
