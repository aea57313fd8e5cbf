"""Which version the commands follow. The proxy has the real server state a newer one."""

import json
import signal

import pytest

from pyscheduler.testing import make_node, make_pod, wait_for
from tests.support import forked

SAYS_ITS_VERSION = """
from pyscheduler.framework import Plugin, Status

class Says(Plugin):
    def pre_filter(self, state, pod):
        return Status.unresolvable(f"it follows {self.handle.kubernetes_version}")
"""
CONFIG = {"profiles": [{"plugins": {"preFilter": {"enabled": [{"name": "Says"}]}}}]}


@pytest.fixture
def states(proxy):
    return lambda **info: proxy.on("GET", "^/version$", times=None).respond(200, info)


def followed(scheduler):
    (entry,) = wait_for(lambda: scheduler.log_entries("Following Kubernetes"))
    return entry["version"], entry["source"]


def warnings(scheduler):
    return [each["msg"] for each in scheduler.log_entries(level="warning")]


def test_a_newer_server_gets_one_warning_and_a_reload_keeps_the_version(
    cluster, client, pods, proxy, states, run_scheduler, tmp_path
):
    (tmp_path / "says.py").write_text(SAYS_ITS_VERSION)
    newer = states(major="1", minor="40+")
    scheduler = run_scheduler(CONFIG, kubeconfig=proxy.kubeconfig, args=["--plugin-dir", tmp_path])
    newer.remove()

    scheduler.send_signal(signal.SIGHUP)
    wait_for(lambda: scheduler.log_entries("Reloaded the configuration and the plugins"))
    client.create_all([make_node("a"), make_pod("p")])

    pods.wait_until_pending("p", "it follows 1.37")
    assert followed(scheduler) == ("1.37", "API server")
    assert ["newer than this release knows" in each for each in warnings(scheduler)] == [True]
    served = scheduler.get("/configz", {"Authorization": f"Bearer {cluster.token}"})
    (profile,) = json.loads(served.data)["componentconfig"]["profiles"]
    assert profile["plugins"]["filter"]["enabled"][0]["name"] == "NodeName"


def test_the_flag_wins_and_waits_for_no_answer(proxy, run_scheduler):
    proxy.on("GET", "^/version$", times=None).respond(503)

    scheduler = run_scheduler(kubeconfig=proxy.kubeconfig, args=["--kubernetes-version=v1.36.2"])

    assert followed(scheduler) == ("1.36", "--kubernetes-version")


def test_while_the_server_is_away_it_is_live_and_obeys_sigterm(proxy, run_scheduler):
    away = proxy.on("GET", "", times=None).disconnect()
    scheduler = run_scheduler(kubeconfig=proxy.kubeconfig, ready=False)
    away.wait(3)

    assert (scheduler.get("/livez").status, scheduler.is_ready()) == (200, False)
    assert scheduler.stop() == 0


def test_a_server_that_refuses_everything_is_asked_again(proxy, run_scheduler):
    starting = proxy.on("GET", "", times=None).respond(403)
    scheduler = run_scheduler(kubeconfig=proxy.kubeconfig, ready=False)
    starting.wait(5)
    starting.remove()

    assert followed(scheduler) == ("1.34", "API server")


def test_a_server_that_only_hides_its_version_is_served(proxy, run_scheduler):
    proxy.on("GET", "^/version$", times=None).respond(403)

    scheduler = run_scheduler(kubeconfig=proxy.kubeconfig)

    assert followed(scheduler) == ("1.34", "default")
    assert any("set --kubernetes-version" in each for each in warnings(scheduler))


def test_the_commands_that_read_a_cluster_follow_its_server(client, proxy, states, tmp_path):
    def pyscheduler(*args, live=("--kubeconfig", proxy.kubeconfig)):
        result = forked.run(*args, *live, "-o", "json")
        assert result.returncode == 0, result.stderr
        return result

    def version(*args, **options):
        return json.loads(pyscheduler(*args, **options).stdout)["kubernetesVersion"]

    node = make_node("a")
    node["status"]["nodeInfo"] = {"kubeletVersion": "v1.35.1-eks-1"}
    client.create_all([node, make_pod("p")])
    states(major="1", minor="37", emulationMajor="1", emulationMinor="36")

    assert version("explain", "p") == version("simulate", "--from-cluster") == "1.36"
    snapshot = pyscheduler("snapshot")
    assert "Kubernetes 1.35; give it --kubernetes-version 1.36" in snapshot.stderr
    (tmp_path / "snapshot.json").write_text(snapshot.stdout)
    assert version("simulate", "-f", tmp_path / "snapshot.json", live=()) == "1.35"
