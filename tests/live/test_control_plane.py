import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pyscheduler.testing import processes
from pyscheduler.testing.client import ApiError, Client
from pyscheduler.testing.control_plane import ControlPlane
from pyscheduler.testing.kubelet import RUN_SECONDS, TERMINATE_SECONDS
from pyscheduler.testing.processes import StartError
from pyscheduler.testing.waiting import wait_for
from tests.support.crds import crd

NODE = {
    "kind": "Node",
    "metadata": {"name": "node"},
    "status": {"allocatable": {"cpu": "4", "memory": "4Gi", "pods": "10"}},
}


def pod(name, node=None, **metadata):
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "pause"}]}
    return {"kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def phase(cluster, name):
    return cluster.client.get("Pod", name)["status"]["phase"]


def test_client_creates_lists_patches_and_deletes(cluster):
    client = cluster.client
    created = client.create_all(pod(f"p{i}", labels={"odd": str(i % 2)}) for i in range(20))
    assert [p["metadata"]["name"] for p in created] == [f"p{i}" for i in range(20)]
    assert len(client.list("Pod", labels="odd=1")) == 10

    client.post("Pod", "p0", "binding", {"metadata": {"name": "p0"}, "target": {"name": "n"}})
    client.patch("Pod", "p0", {"status": {"phase": "Running"}}, subresource="status")
    [bound] = client.list("Pod", fields="spec.nodeName=n")
    assert bound["status"]["phase"] == "Running"

    client.delete("Pod", "p0")
    assert client.find("Pod", "p0") is None
    with pytest.raises(ApiError, match="already exists") as refusal:
        client.create(pod("p1"))
    assert refusal.value.code == 409


def test_client_finds_a_new_custom_kind(cluster):
    cluster.client.create(crd("example.com/v1", "Goose", "geese", schema={"type": "object"}))
    assert cluster.client.list("Goose") == []


def test_the_shared_cluster_is_emptied_of_objects_and_processes(cluster, baseline):
    client = cluster.client
    client.create({"kind": "Namespace", "metadata": {"name": "team"}})
    client.create_all([NODE, pod("held", "node", namespace="team", finalizers=["a.b/hold"])])
    sleeper = cluster.spawn("sleep", ["sleep", "60"])

    baseline.restore()

    assert client.list("Pod") == client.list("Node") == []
    assert client.find("Namespace", "team") is None
    assert not sleeper.running


def test_kubelet_starts_completes_and_removes_bound_pods(cluster, kubelet):
    client = cluster.client
    job = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "1"}
    client.create(pod("unbound"))
    client.create(pod("slow", "node", annotations={TERMINATE_SECONDS: "600"}))
    client.create(pod("server", "node"))
    client.create(pod("timed", "node", annotations={RUN_SECONDS: "0.1"}))
    client.create(pod("job", "node", ownerReferences=[job]))

    wait_for(lambda: phase(cluster, "timed") == phase(cluster, "job") == "Succeeded")
    assert phase(cluster, "unbound") == "Pending"
    assert client.get("Pod", "server")["status"]["startTime"]
    cluster.kubectl("wait", "--for=condition=Ready", "pod/server", "--timeout=0")

    client.delete("Pod", "slow", grace_seconds=None)
    client.delete("Pod", "server", grace_seconds=None)
    wait_for(lambda: client.find("Pod", "server") is None)
    assert client.find("Pod", "slow")


def test_a_late_kubelet_finds_pods_older_than_the_last_write(cluster):
    cluster.client.create(pod("early", "node"))
    cluster.client.create(NODE)
    cluster.kubelet.start()
    wait_for(lambda: phase(cluster, "early") == "Running")


def test_real_controllers_and_kube_scheduler_run_a_job(cluster, kubelet):
    template = {"spec": {**pod("")["spec"], "restartPolicy": "Never"}}
    job = {"kind": "Job", "metadata": {"name": "job"}, "spec": {"template": template}}
    cluster.client.create_all([NODE, job])
    cluster.start_kube_scheduler()
    cluster.start_controllers(["job"])
    wait_for(lambda: cluster.client.get("Job", "job")["status"].get("succeeded"))


def test_a_service_account_token_has_only_its_own_rights(cluster):
    cluster.client.create({"kind": "ServiceAccount", "metadata": {"name": "nobody"}})
    client = Client(cluster.url, cluster.service_account_token("nobody"), cluster.ca_file)
    with pytest.raises(ApiError, match="serviceaccount:default:nobody") as refusal:
        client.list("Node")
    assert refusal.value.code == 403


def test_it_survives_port_clashes_and_restarts_then_leaves_nothing(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        taken, free_port = squatter.getsockname()[1], processes.free_port
        ports = iter([taken, None, taken])
        monkeypatch.setattr(processes, "free_port", lambda: next(ports, None) or free_port())
        with ControlPlane() as cluster:
            assert [p.name for p in cluster.processes] == ["etcd"] * 2 + ["kube-apiserver"] * 2
            cluster.client.create(NODE)
            cluster.apiserver.kill()
            cluster.restart_etcd()
            cluster.restart_apiserver()
            assert cluster.client.find("Node", "node")
            cluster.client.create(pod("late", "node"))
            wait_for(lambda: phase(cluster, "late") == "Running")
    assert not any(process.running for process in cluster.processes)
    assert not cluster.directory.exists()


def test_a_failed_start_shows_the_log_and_leaves_nothing():
    cluster = ControlPlane(apiserver_args=["--no-such-flag"])
    with pytest.raises(StartError, match=r"(?s)kube-apiserver exited.*unknown flag"), cluster:
        pass
    assert not cluster.etcd.running
    assert not cluster.directory.exists()


OWNER = """
import time
from pyscheduler.testing.processes import ProcessGroup
group = ProcessGroup()
print(group.spawn("sleep", ["sleep", "60"]).pid, group.directory, flush=True)
time.sleep(60)
"""


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_processes_and_files_go_when_their_owner_dies(ending):
    with subprocess.Popen(
        [sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True
    ) as owner:
        pid, directory = owner.stdout.readline().split()
        assert is_alive(pid)
        owner.send_signal(ending)
    wait_for(lambda: not is_alive(pid) and not Path(directory).exists())
