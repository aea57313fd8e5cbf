"""The running scheduler follows its configuration file and its plugin folder."""

import json
import signal

import pytest

from pyscheduler.testing import make_node, make_pod, wait_for

ONLY = """
from pyscheduler.framework import Plugin, Status

class Only(Plugin):
    def filter(self, state, pod, node):
        if node.name != {node!r}:
            return Status.unschedulable("node(s) were not {node}")
"""
OFFICIAL = """
import asyncio
from kubernetes.client import CoreV1Api
from pyscheduler.framework import Plugin

class Only(Plugin):
    async def pre_bind(self, state, pod, node_name):
        patch = CoreV1Api(self.handle.api_client()).patch_namespaced_pod
        body = {"metadata": {"labels": {"seen": node_name}}}
        await asyncio.to_thread(patch, pod.name, pod.namespace, body)
"""


class Files:
    def __init__(self, folder):
        self.plugins, self.config = folder / "plugins", folder / "config.yaml"
        self.plugins.mkdir()
        self.write_plugin(ONLY.format(node="nowhere"))
        self.write_config()

    def write_plugin(self, text):
        (self.plugins / "only.py").write_text(text)

    def write_config(self, **fields):
        header = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
        }
        profile = {"plugins": {"multiPoint": {"enabled": [{"name": "Only"}]}}}
        self.config.write_text(json.dumps({**header, "profiles": [profile], **fields}))


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture
def scheduler(cluster, files, run_scheduler):
    cluster.client.create_all([make_node("a", pods=500), make_node("b")])
    return run_scheduler(
        args=["--config", files.config, "--plugin-dir", files.plugins], verbosity=0
    )


def reloads(scheduler, result):
    return scheduler.metric("scheduler_config_reloads_total", result=result)


def node_of(cluster, name):
    return wait_for(lambda: cluster.client.get("Pod", name)["spec"].get("nodeName"))


def test_good_changes_apply_and_bad_ones_do_not(cluster, files, scheduler):
    cluster.client.create(make_pod("parked"))
    wait_for(lambda: scheduler.metric("scheduler_pending_pods", queue="unschedulable"))
    files.write_plugin(ONLY.format(node="b"))
    assert node_of(cluster, "parked") == "b"

    files.write_plugin("def broken(:\n")
    wait_for(lambda: reloads(scheduler, "error") == 1)
    assert scheduler.metric("scheduler_config_last_reload_successful") == 0
    assert "only.py:1" in scheduler.log_entries(level="error")[-1]["err"]
    cluster.client.create(make_pod("meanwhile"))
    assert node_of(cluster, "meanwhile") == "b"

    files.write_config(clientConnection={"qps": 5})
    files.write_plugin(OFFICIAL)
    wait_for(lambda: scheduler.metric("scheduler_config_last_reload_successful"))
    assert scheduler.log_entries(
        "This setting takes effect only after a restart", setting="clientConnection"
    )
    cluster.client.create(make_pod("labelled"))
    assert (
        node_of(cluster, "labelled")
        == cluster.client.get("Pod", "labelled")["metadata"]["labels"]["seen"]
    )


def test_twenty_reloads_during_a_backlog(cluster, files, scheduler):
    files.write_plugin(ONLY.format(node="a"))
    wait_for(lambda: reloads(scheduler, "success") == 1)
    for done in range(2, 22):
        cluster.client.create_all([make_pod(f"p{done}-{number}") for number in range(20)])
        scheduler.send_signal(signal.SIGHUP)
        wait_for(lambda done=done: reloads(scheduler, "success") == done)
    wait_for(lambda: scheduler.metric("scheduler_cache_size", type="pods") == 400)
    wait_for(lambda: scheduler.metric("scheduler_cache_size", type="assumed_pods") == 0)
    assert {pod["spec"].get("nodeName") for pod in cluster.client.list("Pod")} == {"a"}
    assert scheduler.metric("scheduler_schedule_attempts_total") == 400
