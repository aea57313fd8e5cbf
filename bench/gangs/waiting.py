"""Many gangs that wait on a full cluster, with a real scheduler and API server."""

import time
from pathlib import Path
from typing import NamedTuple

from bench import probes
from bench.bulk import create_many
from bench.contenders import pyscheduler
from bench.gangs.objects import gang, gpu_nodes, gpu_pod, running
from bench.measure import wait_for_events, warm_up
from bench.workloads import Workload
from pyscheduler.testing import ControlPlane, make_pod

NODES, GANGS, SIZE = 500, 300, 16
# Long enough for the gangs to count as starving, after which room is held for them.
SECONDS = 100
TIMEOUT = 300


class Result(NamedTuple):
    longest_wait: float
    cores: float


def beside_waiting_gangs(scale: float, seconds: int = SECONDS) -> Result:
    """Each second one running pod is replaced, and one pod that needs no GPU is timed."""
    nodes = max(round(NODES * scale), 1)
    gangs = [gang(f"job-{number}", SIZE) for number in range(max(round(GANGS * scale), 1))]
    groups, members = [each[0] for each in gangs], [pod for each in gangs for pod in each[1:]]
    with ControlPlane(kubelet=False) as cluster:
        client = cluster.client
        cluster.kubectl("apply", "-k", Path(__file__).parents[2] / "deploy" / "batch" / "crds")
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        client.create_all(groups)
        create_many(cluster, "Node", gpu_nodes(nodes))
        create_many(cluster, "Pod", [*running(nodes), *members])
        process = pyscheduler(cluster, Workload([], [], gangs=groups))
        warm_up(cluster, process, TIMEOUT)
        names = [pod["metadata"]["name"] for pod in members]
        wait_for_events(client, names, TIMEOUT, "FailedScheduling")

        waits, began, cpu = [], time.monotonic(), probes.cpu_seconds(process)
        for tick in range(seconds):
            time.sleep(max(began + tick - time.monotonic(), 0))
            client.delete("Pod", f"running-{tick}")
            client.create(gpu_pod(f"replacement-{tick}"))
            created = time.monotonic()
            client.create(make_pod(f"unrelated-{tick}", cpu="10m"))
            cluster.wait_until_bound(f"unrelated-{tick}", timeout=TIMEOUT)
            waits.append(time.monotonic() - created)
        return Result(max(waits), (probes.cpu_seconds(process) - cpu) / (time.monotonic() - began))
