"""The running scheduler follows its configuration file and its plugin folder."""

import json
import signal

import pytest

from pyscheduler.testing import make_node, make_pod, wait_for
from tests.live.kube.support import grant, new_account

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
READS_CONFIG_MAPS = """
from pyscheduler.engine.loop import generations
from pyscheduler.framework import ApiObject, Plugin, Resource

generations._SYNC_TIMEOUT = {patience}

class Only(Plugin):
    def __init__(self):
        self.handle.watch(Resource("v1", "ConfigMap", "configmaps", ApiObject.from_json))

    def filter(self, state, pod, node):
        pass
"""
COULD_NOT_RELOAD = "Could not reload; the last good configuration stays"


READS_ONE_CONFIG_MAP = """
from pyscheduler.framework import ApiObject, Plugin, Resource, Status

class Only(Plugin):
    def __init__(self):
        resource = Resource("v1", "ConfigMap", "configmaps", ApiObject.from_json)
        self.settings = self.handle.watch(resource, namespace="default", name="settings")

    def filter(self, state, pod, node):
        (settings,) = self.settings.values()
        return None if node.name == settings.labels["node"] else Status.unschedulable("no")
"""


class Files:
    def __init__(self, folder):
        self.plugins, self.config = folder / "plugins", folder / "config.yaml"
        self.plugins.mkdir()
        self.write_plugin(ONLY.format(node="nowhere"))
        self.write_config()

    def write_plugin(self, text):
        self._replace(self.plugins / "only.py", text)

    def write_config(self, **fields):
        header = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
        }
        profile = {"plugins": {"multiPoint": {"enabled": [{"name": "Only"}]}}}
        self._replace(self.config, json.dumps({**header, "profiles": [profile], **fields}))

    def _replace(self, path, text):
        """At once, as the kubelet does, so that no half-written file is ever read."""
        partial = self.config.with_name("partial")
        partial.write_text(text)
        partial.replace(path)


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


def account_without_config_maps(cluster):
    token = new_account(cluster, "scheduler")
    groups = [group["name"] for group in cluster.client.request("GET", "/apis").json()["groups"]]
    core = ["pods", "pods/status", "pods/binding", "nodes", "namespaces", "services", "events"]
    core += ["persistentvolumes", "persistentvolumeclaims", "replicationcontrollers"]
    grant(cluster, "scheduler", apiGroups=groups, resources=["*"], verbs=["*"])
    allow(cluster, *core)
    return token


def allow(cluster, *resources):
    rule = {"apiGroups": [""], "resources": resources, "verbs": ["*"]}
    addition = [{"op": "add", "path": "/rules/-", "value": rule}]
    cluster.client.patch("ClusterRole", "scheduler", addition, strategy="json")


def test_a_plugin_reads_one_config_map_with_the_right_to_that_alone(cluster, files, run_scheduler):
    token = account_without_config_maps(cluster)
    role = "--verb=list,watch", "--resource=configmaps", "--resource-name=settings"
    cluster.kubectl("create", "role", "settings", *role)
    binding = "--role=settings", "--serviceaccount=default:scheduler"
    cluster.kubectl("create", "rolebinding", "settings", *binding)
    for name, node in {"settings": "b", "other": "a"}.items():
        metadata = {"name": name, "labels": {"node": node}}
        cluster.client.create({"kind": "ConfigMap", "metadata": metadata})
    cluster.client.create_all([make_node("a"), make_node("b"), make_pod("p")])
    files.write_plugin(READS_ONE_CONFIG_MAP)
    run_scheduler(
        args=["--config", files.config, "--plugin-dir", files.plugins],
        kubeconfig=cluster.write_kubeconfig(token=token),
    )
    assert node_of(cluster, "p") == "b"


def test_a_reload_that_lacked_a_permission_is_retried_once_it_is_granted(
    cluster, files, run_scheduler
):
    token = account_without_config_maps(cluster)
    cluster.client.create_all([make_node("a"), make_pod("p")])
    scheduler = run_scheduler(
        args=["--config", files.config, "--plugin-dir", files.plugins],
        kubeconfig=cluster.write_kubeconfig(token=token),
    )
    files.write_plugin(READS_CONFIG_MAPS.format(patience=0.5))
    (failure, *_) = wait_for(lambda: scheduler.log_entries(COULD_NOT_RELOAD))
    assert "could not list configmaps" in failure["err"]
    allow(cluster, "configmaps")
    assert node_of(cluster, "p") == "a"
    wait_for(lambda: scheduler.metric("scheduler_config_last_reload_successful"))


def test_a_reload_that_lacked_a_file_is_retried_once_it_is_there(cluster, files, scheduler):
    authority = files.config.with_name("ca.crt")
    extender = {"urlPrefix": "https://127.0.0.1:1", "tlsConfig": {"caFile": str(authority)}}
    files.write_config(extenders=[extender])
    wait_for(lambda: reloads(scheduler, "error"))
    authority.symlink_to(cluster.ca_file)
    wait_for(lambda: reloads(scheduler, "success"))


def test_a_reload_that_cannot_list_does_not_hold_up_the_next(cluster, files, proxy, run_scheduler):
    cluster.client.create_all([make_node("a"), make_pod("p")])
    forbidden = proxy.on("GET", "/configmaps$", times=None).respond(403)
    run_scheduler(
        args=["--config", files.config, "--plugin-dir", files.plugins], kubeconfig=proxy.kubeconfig
    )
    files.write_plugin(READS_CONFIG_MAPS.format(patience=600))
    forbidden.wait()
    files.write_plugin(ONLY.format(node="a"))
    assert node_of(cluster, "p") == "a"


def test_a_reload_that_cannot_list_does_not_hold_up_a_takeover(
    cluster, files, proxy, run_scheduler
):
    held = {"holderIdentity": "another", "leaseDurationSeconds": 3600}
    cluster.client.create({"kind": "Lease", "metadata": {"name": "pyscheduler"}, "spec": held})
    cluster.client.create_all([make_node("a"), make_pod("p")])
    files.write_plugin(ONLY.format(node="a"))
    forbidden = proxy.on("GET", "/configmaps$", times=None).respond(403)
    run_scheduler(
        args=["--config", files.config, "--plugin-dir", files.plugins, "--leader-elect=true"],
        kubeconfig=proxy.kubeconfig,
    )
    files.write_plugin(READS_CONFIG_MAPS.format(patience=600))
    forbidden.wait()
    cluster.client.patch("Lease", "pyscheduler", {"spec": {"holderIdentity": ""}})
    assert node_of(cluster, "p") == "a"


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
