"""How each contender is started. None elects a leader, and none limits its request rate."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bench.workloads import SCHEDULER_NAME, Workload
from pyscheduler.testing.control_plane import ControlPlane
from pyscheduler.testing.processes import Process, free_port

PROFILES = {"profiles": [{"schedulerName": SCHEDULER_NAME}]}

Contender = Callable[[ControlPlane, Workload], Process]


def pyscheduler(cluster: ControlPlane, workload: Workload) -> Process:
    config, plugin_dir = PROFILES, []
    if workload.plugin:
        plugins = {"multiPoint": {"enabled": [{"name": workload.plugin}]}}
        config = {"profiles": [{"schedulerName": SCHEDULER_NAME, "plugins": plugins}]}
        plugin_dir = [f"--plugin-dir={Path(__file__).with_name('plugins')}"]
    if workload.gangs:
        lists = {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "PrioritySort"}]}
        args = [{"name": "Coscheduling", "args": {"topologyLevels": workload.topology_levels}}]
        profile = {"plugins": {"multiPoint": lists}, "pluginConfig": args}
        config = {"profiles": [{"schedulerName": SCHEDULER_NAME, **profile}]}
    command = [
        *(sys.executable, "-m", "pyscheduler", "run"),
        f"--kubeconfig={cluster.kubeconfig}",
        f"--config={cluster.write_scheduler_config(config)}",
        *plugin_dir,
        "--leader-elect=false",
        "--bind-address=127.0.0.1",
        f"--secure-port={free_port()}",
    ]
    return cluster.spawn("pyscheduler", command)


def without_gangs(cluster: ControlPlane, workload: Workload) -> Process:
    """pyscheduler with its default profile, to which the members are ordinary pods."""
    return pyscheduler(cluster, replace(workload, gangs=[]))


def kube_scheduler(cluster: ControlPlane, _workload: Workload) -> Process:
    unlimited = {"clientConnection": {"qps": 1_000_000, "burst": 1_000_000}}
    return cluster.start_kube_scheduler(PROFILES | unlimited)


def floor(cluster: ControlPlane, workload: Workload) -> Process:
    job = {"url": cluster.url, "token": cluster.token, "ca_file": str(cluster.ca_file)}
    job_file = cluster.directory / "floor.json"
    job_file.write_text(json.dumps({**job, "plan": workload.plan()}))
    return cluster.spawn("floor", [sys.executable, Path(__file__).with_name("floor.py"), job_file])


CONTENDERS: dict[str, Contender] = {
    "pyscheduler": pyscheduler,
    "without-gangs": without_gangs,
    "kube-scheduler": kube_scheduler,
    "floor": floor,
}
