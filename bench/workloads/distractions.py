"""Plain pods, beside other things that take up a scheduler's time."""

from random import Random

from bench.workloads.manifests import BACKLOG_LABEL, URGENT, new_pod, scaled
from bench.workloads.placement import plain
from bench.workloads.workload import Workload
from pyscheduler.testing.client import Manifest


def unschedulable(rng: Random, scale: float) -> Workload:
    """The plain backlog behind 500 pods of a higher priority that fit nowhere.

    Half are larger than any node. The rest need the whole of a large one, where preemption finds
    a pod that it may evict and an agent that it may not.
    """
    workload = plain(rng, scale)
    workload.priority_classes = [URGENT]
    urgent = {"priorityClassName": "urgent"}
    workload.placed = _on_each_node(workload, "agent", urgent) + _on_each_node(workload, "job", {})
    for index in range(max(2, scaled(500, scale))):
        number = index % 50
        cpu, memory = "64" if number % 2 else "32", f"{1 + number}Gi"
        pod = _outside_backlog(f"large-{index}", f"large-{number}", cpu, memory, urgent)
        workload.unschedulable.append(pod)
    return workload


def gated(rng: Random, scale: float) -> Workload:
    """The plain backlog beside 10,000 gated pods, while 5,000 running ones are being deleted."""
    workload = plain(rng, scale)
    workload.placed = _on_each_node(workload, "job", {})
    workload.departing = [pod["metadata"]["name"] for pod in workload.placed]
    gates = {"schedulingGates": [{"name": "example.com/admission"}]}
    for index in range(scaled(10_000, scale)):
        pod = _outside_backlog(f"gated-{index}", f"gated-{index % 100}", "250m", "512Mi", gates)
        workload.gated.append(pod)
    return workload


def churn(rng: Random, scale: float) -> Workload:
    """The plain backlog, while nodes, pods and Services come and go."""
    workload = plain(rng, scale)
    workload.churn = True
    return workload


def _on_each_node(workload: Workload, app: str, spec: Manifest) -> list[Manifest]:
    return [
        new_pod(
            f"{app}-{index}", app, "100m", "128Mi", {**spec, "nodeName": node["metadata"]["name"]}
        )
        for index, node in enumerate(workload.nodes)
    ]


def _outside_backlog(name: str, app: str, cpu: str, memory: str, spec: Manifest) -> Manifest:
    pod = new_pod(name, app, cpu, memory, spec)
    del pod["metadata"]["labels"][BACKLOG_LABEL]
    return pod
