"""Moves, with the real ReplicaSet and Job controllers and the shipped rights."""

import signal

import pytest

from pyscheduler.testing import wait_for
from pyscheduler.testing.kubelet import RUN_SECONDS
from tests.support.batch import gpu_pod
from tests.support.jobs import SIZE
from tests.support.moves import MOVED_FROM, MOVES, destination_in, moving_config
from tests.support.queues import gpu_nodes


class Workloads:
    def __init__(self, client):
        self._client = client

    def create(self, kind, name, pods, gpus, annotations=None, **fields):
        labels, is_job = {"app": name}, kind == "Job"
        metadata = {"labels": labels, "annotations": {RUN_SECONDS: "3600", **(annotations or {})}}
        policy = "Never" if is_job else "Always"
        pod = gpu_pod(name, gpus, cpu=8, restartPolicy=policy, **fields)
        spec = {"parallelism": pods} if is_job else {"replicas": pods}
        spec |= {} if is_job else {"selector": {"matchLabels": labels}}
        template = {"metadata": metadata, "spec": pod["spec"]}
        self._client.create(
            {"kind": kind, "metadata": {"name": name}, "spec": spec | {"template": template}}
        )

    def pods(self, *apps):
        return [
            pod
            for pod in self._client.list("Pod")
            if pod["metadata"].get("labels", {}).get("app") in apps
            and "deletionTimestamp" not in pod["metadata"]
        ]

    def running(self, count, *apps):
        def found():
            pods = [pod for pod in self.pods(*apps) if "nodeName" in pod["spec"]]
            return len(pods) == count and pods

        return wait_for(found, 60, f"{count} pods of {apps} to be bound")

    def plan(self, count):
        """From the events: by the node that each pod leaves, the node that it is to go to."""

        def found():
            notes = [e["message"] for e in self._client.list("Event") if e["reason"] == "Moved"]
            return len(notes) == count and {note.split()[2]: destination_in(note) for note in notes}

        return wait_for(found, 30, f"{count} moves")


@pytest.fixture
def workloads(client):
    return Workloads(client)


@pytest.fixture
def controllers(cluster):
    process = cluster.start_controllers(["job", "replicaset"])
    yield process
    process.send_signal(signal.SIGCONT)


def nodes_of(pods):
    return {pod["spec"]["nodeName"] for pod in pods}


def test_scattered_pods_are_moved_as_planned_and_the_gang_starts(
    client, kubelet, controllers, start, batch_rights, workloads
):
    client.create_all(gpu_nodes(4))
    client.create(gpu_pod("bare", cpu=8, node="node-3"))
    scheduler = start(moving_config("FairShare"), kubeconfig=batch_rights)
    workloads.create("ReplicaSet", "web", 2, gpus=1)
    workloads.running(2, "web")
    workloads.create("Job", "report", 1, gpus=2)
    assert nodes_of(workloads.running(3, "web", "report")) == {"node-0", "node-1", "node-2"}

    workloads.create("Job", "train", 3, gpus=8, annotations={SIZE: "3"})
    plan = workloads.plan(3)
    assert nodes_of(workloads.running(3, "train")) == plan.keys()

    # The Job controller takes ten seconds to replace its pod, and the room is held meanwhile.
    client.create(gpu_pod("latecomer", 4))
    replacements = workloads.running(3, "web", "report")
    landed = {p["metadata"]["annotations"][MOVED_FROM]: p["spec"]["nodeName"] for p in replacements}
    assert landed == plan
    assert "nodeName" not in client.get("Pod", "latecomer")["spec"]
    wait_for(lambda: scheduler.metric(MOVES, result="landed") == 3)


@pytest.fixture
def half_way(client, controllers, start, batch_rights, workloads):
    """Two pods have been evicted for a gang. They have not gone, nor been replaced."""
    client.create_all(gpu_nodes(4))
    client.create_all([gpu_pod(f"bare-{n}", 2 * n, cpu=8, node=f"node-{n}") for n in (2, 3)])
    scheduler = start(moving_config(), kubeconfig=batch_rights)
    workloads.create("ReplicaSet", "web", 2, gpus=1)
    evicted = workloads.running(2, "web")
    assert nodes_of(evicted) == {"node-0", "node-1"}
    gate = [{"name": "example.com/wait"}]
    workloads.create("Job", "train", 2, gpus=8, annotations={SIZE: "2"}, schedulingGates=gate)
    members = wait_for(lambda: len(found := workloads.pods("train")) == 2 and found)
    controllers.send_signal(signal.SIGSTOP)
    for each in members:
        client.patch("Pod", each["metadata"]["name"], {"spec": {"schedulingGates": None}})
    assert workloads.plan(2) == {"node-0": "node-3", "node-1": "node-3"}
    wait_for(lambda: all("nominatedNodeName" in pod["status"] for pod in workloads.pods("train")))
    return scheduler


def test_when_the_leader_dies_half_way_everyone_runs_and_nothing_stays_held(
    cluster, client, pods, controllers, start, batch_rights, workloads, half_way
):
    half_way.kill()
    start(moving_config(), kubeconfig=batch_rights)
    for member in workloads.pods("train"):
        pods.wait_until_pending(member["metadata"]["name"], "pods are leaving the room")
    controllers.send_signal(signal.SIGCONT)
    assert nodes_of(workloads.running(2, "web")) <= {"node-2", "node-3"}
    cluster.kubelet.start()
    assert nodes_of(workloads.running(2, "train")) == {"node-0", "node-1"}

    client.create_all([gpu_pod(f"last-{n}") for n in range(4)])
    for n in range(4):
        pods.wait_until_bound(f"last-{n}")
    workloads.plan(2)


def test_when_the_plan_goes_stale_pods_only_wait_and_nothing_stays_held(
    cluster, client, pods, controllers, workloads, half_way
):
    for node in "node-2", "node-3":
        client.patch("Node", node, {"spec": {"unschedulable": True}})
    client.create(gpu_pod("probe", nodeSelector={"kubernetes.io/hostname": "node-3"}))
    pods.wait_until_pending("probe", "2 node(s) were unschedulable")
    client.delete("Pod", "probe")
    controllers.send_signal(signal.SIGCONT)
    for each in wait_for(lambda: len(found := workloads.pods("web")) == 2 and found):
        pods.wait_until_pending(each["metadata"]["name"], "2 node(s) were unschedulable")
    cluster.kubelet.start()
    assert nodes_of(workloads.running(2, "train")) == {"node-0", "node-1"}

    client.patch("Node", "node-2", {"spec": {"unschedulable": False}})
    assert nodes_of(workloads.running(2, "web")) == {"node-2"}
    client.patch("Node", "node-3", {"spec": {"unschedulable": False}})
    client.create(gpu_pod("last", 2, nodeSelector={"kubernetes.io/hostname": "node-3"}))
    assert pods.wait_until_bound("last") == "node-3"
    wait_for(lambda: half_way.metric(MOVES, result="landed_elsewhere") == 2)
