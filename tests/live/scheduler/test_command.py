"""The flags of `pyscheduler run`, and what it says when it cannot start."""

import json
import os
import resource
import socket
import subprocess
import sys

import pytest

from pyscheduler.testing import make_node, make_pod, wait_for

RUN = [sys.executable, "-m", "pyscheduler", "run", "--bind-address=127.0.0.1"]
HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def test_it_needs_no_config_and_finds_credentials_as_kubectl_does(cluster, client, pods):
    environment = {"KUBECONFIG": str(cluster.write_kubeconfig(namespace="kube-public"))}
    process = cluster.spawn("pyscheduler", [*RUN, "--secure-port=0", "-v=3"], environment)
    client.create_all([make_node("a"), make_pod("p")])
    assert pods.wait_until_bound("p") == "a"
    assert client.get("Lease", "pyscheduler", "kube-public")["spec"]["holderIdentity"]
    assert process.stop() == 0
    assert '"Attempting to schedule pod" pod="default/p"' in process.log()


def test_it_raises_its_limit_on_open_files(cluster):
    run = [*RUN, "--secure-port=0", f"--kubeconfig={cluster.kubeconfig}"]
    process = cluster.spawn("pyscheduler", ["sh", "-c", 'ulimit -Sn 200 && exec "$@"', "sh", *run])
    process.wait_until(lambda: "Caches are synced" in process.log())
    soft, hard = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    assert soft == hard > 200


def test_flags_win_over_the_file_and_every_profile_is_served(client, pods, start):
    config = {
        "clientConnection": {"kubeconfig": "absent.conf"},
        "leaderElection": {"leaderElect": True},
        "profiles": [{"schedulerName": name} for name in ("one", "two")],
    }
    client.create(make_node("a"))
    client.create_all(make_pod(name, schedulerName=name) for name in ("one", "two", "pyscheduler"))
    scheduler = start(config, verbosity=0)
    assert pods.wait_until_bound("one") == pods.wait_until_bound("two") == "a"
    assert (pods.node_of("pyscheduler"), client.list("Lease", "default")) == (None, [])
    assert not scheduler.log_entries(pod="default/one")


def test_until_its_caches_sync_it_is_live_but_not_ready_and_binds_nothing(
    client, pods, proxy, start
):
    client.create_all([make_node("a"), make_pod("p")])
    nodes = proxy.on("GET", "/nodes$").hold()
    scheduler = start(kubeconfig=proxy.kubeconfig, ready=False)
    nodes.wait()
    wait_for(lambda: scheduler.metric("scheduler_pending_pods", queue="active") == 1)
    assert (scheduler.get("/livez").status, scheduler.is_ready()) == (200, False)
    assert scheduler.metric("scheduler_schedule_attempts_total") == 0
    nodes.release()
    assert pods.wait_until_bound("p") == "a"
    assert scheduler.is_ready()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--config=absent.yaml", "absent.yaml"),
        ("--config=misspelt.json", "profiles"),
        ("--kubeconfig=garbage", "garbage"),
        ("--secure-port={taken}", "{taken}"),
        ("--tls-cert-file=garbage", "go together"),
        ("--secure-port={taken} --tls-cert-file=garbage --tls-private-key-file=garbage", "garbage"),
        ("--pod-max-in-unschedulable-pods-duration=soon", "unschedulable-pods-duration"),
    ],
)
def test_a_start_up_error_names_its_cause(control_plane, tmp_path, flags, words):
    (tmp_path / "garbage").write_text("{ not: [valid")
    (tmp_path / "misspelt.json").write_text(json.dumps(HEADER | {"profils": []}))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        taken = listener.getsockname()[1]
        result = subprocess.run(
            [*RUN, "--secure-port=0", *flags.format(taken=taken).split()],
            cwd=tmp_path,
            env=os.environ | {"KUBECONFIG": str(control_plane.kubeconfig)},
            capture_output=True,
            text=True,
            timeout=30,
        )
    assert result.returncode in (1, 2)
    assert words.format(taken=taken) in result.stderr.partition("Error: ")[2]
    assert "Traceback" not in result.stderr
