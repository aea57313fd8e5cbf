"""How each contender is started. None elects a leader, and none limits its request rate."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bench.workloads import Workload
from bench.workloads.manifests import SCHEDULER_NAME
from pyscheduler.testing.control_plane import ControlPlane
from pyscheduler.testing.processes import Process, free_port

PROFILES = {"profiles": [{"schedulerName": SCHEDULER_NAME}]}

Contender = Callable[[ControlPlane, Workload], Process]


def pyscheduler(cluster: ControlPlane, workload: Workload) -> Process:
    if workload.plugin:
        plugins = {"multiPoint": {"enabled": [{"name": workload.plugin}]}}
        plugin_dir = f"--plugin-dir={Path(__file__).with_name('plugins')}"
        return _start(cluster, {"plugins": plugins}, plugin_dir)
    if workload.queues:
        return _start(cluster, _batch_profile(workload, "FairShare"))
    return _start(cluster, _batch_profile(workload) if workload.gangs else {})


def without_gangs(cluster: ControlPlane, workload: Workload) -> Process:
    """pyscheduler with its default profile, to which the members are ordinary pods."""
    return pyscheduler(cluster, replace(workload, gangs=[]))


def without_queues(cluster: ControlPlane, workload: Workload) -> Process:
    """pyscheduler with the same profile less FairShare, in a cluster with no Queues."""
    cluster.client.request("DELETE", cluster.client.path("Queue", None, None))
    return _start(cluster, _batch_profile(workload))


def _batch_profile(workload: Workload, *more_plugins: str) -> dict:
    enabled = [{"name": name} for name in ("Coscheduling", *more_plugins)]
    lists = {"enabled": enabled, "disabled": [{"name": "PrioritySort"}]}
    args = [{"name": "Coscheduling", "args": {"topologyLevels": workload.topology_levels}}]
    return {"plugins": {"multiPoint": lists}, "pluginConfig": args}


def _start(cluster: ControlPlane, profile: dict, *flags: str) -> Process:
    config = {"profiles": [{"schedulerName": SCHEDULER_NAME, **profile}]}
    command = [
        *(sys.executable, "-m", "pyscheduler", "run"),
        f"--kubeconfig={cluster.kubeconfig}",
        f"--config={cluster.write_scheduler_config(config)}",
        *flags,
        "--leader-elect=false",
        "--bind-address=127.0.0.1",
        f"--secure-port={free_port()}",
    ]
    return cluster.spawn("pyscheduler", command)


def kube_scheduler(cluster: ControlPlane, _workload: Workload) -> Process:
    unlimited = {"clientConnection": {"qps": 1_000_000, "burst": 1_000_000}}
    return cluster.start_kube_scheduler(PROFILES | unlimited)


def floor(cluster: ControlPlane, workload: Workload) -> Process:
    job = {"url": cluster.url, "token": cluster.token, "ca_file": str(cluster.ca_file)}
    job_file = cluster.directory / "floor.json"
    refused = [pod["metadata"]["name"] for pod in workload.unschedulable]
    job_file.write_text(json.dumps({**job, "plan": workload.plan(), "unschedulable": refused}))
    return cluster.spawn("floor", [sys.executable, Path(__file__).with_name("floor.py"), job_file])


CONTENDERS: dict[str, Contender] = {
    "pyscheduler": pyscheduler,
    "without-gangs": without_gangs,
    "without-queues": without_queues,
    "kube-scheduler": kube_scheduler,
    "floor": floor,
}
