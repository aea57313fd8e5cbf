"""`pyscheduler explain` and the scheduler's record, on a real control plane."""

import json
import os
import subprocess
import sysconfig
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from pyscheduler.cli.explain import explain as command
from pyscheduler.telemetry import logs
from pyscheduler.testing import make_node, make_pod, wait_for
from pyscheduler.testing.client import ApiError
from tests.support.batch import BATCH_CONFIG, GROUP_LABEL, gpu_pod, pod_group, slots
from tests.support.rules import priority_class

GPU = "example.com/gpu"
CRDS = Path(__file__).parents[2] / "deploy" / "batch" / "crds"


@pytest.fixture
def explain(cluster, monkeypatch):
    monkeypatch.setattr(logs, "configure", lambda *_, **__: None)  # it would outlast the test

    def explain(*args, kubeconfig=None, stdin=None):
        args = [*args, "--kubeconfig", str(kubeconfig or cluster.kubeconfig)]
        return CliRunner().invoke(command, args, input=stdin, catch_exceptions=False)

    return explain


def reader_token(cluster, resources):
    cluster.kubectl("create", "serviceaccount", "reader")
    cluster.kubectl("create", "clusterrole", "reader", "--verb=list", f"--resource={resources}")
    subject = "--serviceaccount=default:reader"
    cluster.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=reader", subject)
    return cluster.service_account_token("reader")


def test_it_needs_only_to_list_nodes_and_pods_and_never_writes(cluster, proxy, explain):
    cluster.client.create_all([make_node("n"), priority_class("high", 10)])
    cluster.client.create(make_pod("victim", cpu=4, node="n"))
    pod = make_pod("p", cpu=1, priorityClassName="high", schedulerName="other")

    def is_admitted():
        with suppress(ApiError):
            return cluster.client.create(pod)

    wait_for(is_admitted, what="admission to see the class")
    token = reader_token(cluster, "nodes,pods")
    kubeconfig = cluster.write_kubeconfig(server=proxy.url, token=token)
    wait_for(lambda: explain("p", kubeconfig=kubeconfig).exit_code == 0, what="the role to apply")

    text = explain("pod/p", kubeconfig=kubeconfig).stdout
    assert "default/victim (priority 0) from n" in text
    assert 'names the scheduler "other"' in text
    assert "You may not list poddisruptionbudgets, so preemption may choose other victims." in text
    assert "\x1b" not in text
    assert "you may not list jobs" in explain("job/none", kubeconfig=kubeconfig).stderr
    assert explain("p", kubeconfig=proxy.kubeconfig).exit_code == 0  # with every right
    assert {request.method for request in proxy.seen()} == {"GET"}


def test_the_suggested_change_lets_the_real_scheduler_place_the_pod(
    cluster, explain, run_scheduler
):
    client = cluster.client
    node = make_node("n", resources={GPU: 3}, taints=["team=ml:NoSchedule"], unschedulable=True)
    client.create(node)
    pod = make_pod("p", cpu=5, resources={GPU: 4}, nodeSelector={"disk": "ssd"})
    new = json.loads(explain("-f", "-", "-o", "json", stdin=json.dumps(pod)).stdout)
    stored = client.create(pod)
    scheduler = run_scheduler()

    def get(path, token=cluster.token):
        response = scheduler.get(
            f"/scheduler/v1/{path}", token and {"Authorization": f"Bearer {token}"}
        )
        return response.status, json.loads(response.data)

    (attempt,) = wait_for(lambda: get("pods/default/p")[1].get("attempts"))
    report = json.loads(explain("p", "-o", "json").stdout)
    assert report["message"] == attempt["message"]
    change = report["change"]
    assert len(change["steps"]) == 5
    assert change["steps"] == new["change"]["steps"]
    assert [(each["name"], each["tier"]) for each in get("queue")[1]["pods"]] == [
        ("p", "unschedulable")
    ]
    assert [get(path, None)[0] for path in ("queue", "pods/default/p")] == [403, 403]
    assert [get(path)[0] for path in ("queue?offset=x", "pods/default/none")] == [400, 404]

    client.delete("Pod", "p")
    client.patch("Node", "n", change["nodePatch"])
    patch = (
        "patch",
        "--local",
        "-f-",
        "--type=merge",
        "-ojson",
        "-p",
        json.dumps(change["podPatch"]),
    )
    patched = json.loads(cluster.kubectl(*patch, stdin=json.dumps(stored)))
    # Once this one is bound, the scheduler has seen the node's change.
    client.create(make_pod("probe") | {"spec": patched["spec"]})
    cluster.wait_until_bound("probe")
    client.delete("Pod", "probe")
    client.create(pod | {"spec": patched["spec"]})
    assert cluster.wait_until_bound("p") == "n"
    wait_for(lambda: [a["node"] for a in get("pods/default/p")[1].get("attempts", ())] == ["n"])


def test_a_job_gets_one_answer_in_the_real_schedulers_words(cluster, proxy, explain, run_scheduler):
    client = cluster.client
    cluster.kubectl("apply", "-k", CRDS)
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    template = {
        "metadata": {"labels": {GROUP_LABEL: "train"}},
        "spec": gpu_pod("")["spec"] | {"restartPolicy": "Never"},
    }
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}}
    job |= {"spec": {"parallelism": 3, "template": template}}
    client.create_all([*slots("a", "b"), pod_group("train", 3)])
    config = "--config", str(cluster.write_scheduler_config(BATCH_CONFIG))

    def ask(*args, stdin=None):
        return explain(*args, kubeconfig=proxy.kubeconfig, stdin=stdin).output

    def messages():
        statuses = (pod["status"] for pod in client.list("Pod", "default"))
        return [each.get("message") for status in statuses for each in status.get("conditions", ())]

    new = json.loads(ask("-f", "-", *config, "-o", "json", stdin=json.dumps(job)))
    client.create(job)
    assert "Job default/train has no pods" in ask("job/train")
    cluster.start_controllers(["job"])
    run_scheduler(BATCH_CONFIG)
    wait_for(lambda: sum(new["message"] in each for each in messages()) == 3)

    assert new["message"] == f'gang "train" waits: 2 of 3 fit: 1 lacks {GPU}'
    assert ask("job/train", *config).splitlines()[:2] == [
        "Job default/train cannot start: 3 members, 3 needed, 0 placed.",
        new["message"],
    ]
    assert "does not enable Coscheduling" in ask("pg/train")
    assert 'did you mean "job/train"?' in ask("job/trian")

    client.create_all(slots("c"))
    wait_for(lambda: all("nodeName" in pod["spec"] for pod in client.list("Pod", "default")))
    assert "Placed on a, b, c" in ask("jobs.batch/train", *config)
    assert {request.method for request in proxy.seen()} == {"GET"}


def test_kubectl_finds_it_as_a_plugin(cluster, monkeypatch):
    cluster.client.create_all([make_node("n"), make_pod("p", node="n")])
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    # kubectl takes no option before a plugin's name.
    command = [cluster.binaries.path("kubectl"), "pyscheduler", "explain", "p"]
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    assert subprocess.check_output(command, text=True, timeout=60).startswith("default/p is on n")


def test_a_pod_may_be_named_as_the_report_or_kubectl_names_it(cluster, explain):
    pods = [make_pod("p"), make_pod("p", namespace="kube-public")]
    cluster.client.create_all(pods)
    for args, meant in [
        (["default/p"], "default/p"),
        (["kube-public/p"], "kube-public/p"),
        (["kube-public/p", "-n", "kube-public"], "kube-public/p"),
        (["pod/p", "-n", "kube-public"], "kube-public/p"),
        (["kube-public/p", "-f", "-"], "kube-public/p"),
    ]:
        assert explain(*args, stdin=json.dumps(pods)).stdout.startswith(f"{meant} fits"), args
    for args, message in [
        (["default/p", "-n", "other"], "in the namespace 'default', but -n says 'other'"),
        *(([each], "write POD as") for each in ("a/b/c", "/p", "default/", "pod/")),
    ]:
        result = explain(*args)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def test_a_pod_that_fits_but_was_turned_down_gets_its_schedulers_words(cluster, explain):
    cluster.client.create_all([make_node("n"), make_pod("p")])
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    patch = {"status": {"conditions": [condition | {"message": "its gang waits"}]}}
    cluster.kubectl("patch", "pod", "p", "--subresource=status", "-p", json.dumps(patch))

    bare = explain("p").stdout
    configured = explain("p", "--config", str(cluster.write_scheduler_config({}))).stdout

    for text in (bare, configured):
        assert text.startswith("default/p fits 1 of 1 node")
        assert 'says Unschedulable: "its gang waits"' in text
        assert "may have changed since" in text
    assert ("--config and --plugin-dir" in bare, "--config" in configured) == (True, False)


def test_a_file_s_kind_that_needs_a_plugin_is_not_dropped_in_silence(explain):
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    text = explain("-f", "-", stdin=json.dumps([make_pod("p"), group])).stdout
    assert "To have PodGroup read, pass a --config that enables Coscheduling." in text


def test_a_cron_job_is_explained_and_an_unknown_version_is_named(cluster, explain):
    cluster.client.create(make_node("n"))
    template = {"template": {"spec": make_pod("p", cpu=500)["spec"]}}
    header = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}}
    objects = [
        header | {"spec": {"jobTemplate": {"spec": template}}},
        {"apiVersion": "resource.k8s.io/v2", "kind": "ResourceClaim"},
    ]
    text = explain("-f", "-", stdin=json.dumps(objects)).stdout
    assert text.startswith("default/nightly fits none")
    assert "ResourceClaim of resource.k8s.io/v2 (1)" in text


def test_mistakes_get_a_message(cluster, proxy, explain):
    cluster.client.create(make_pod("web-1"))
    refused = json.dumps(make_pod("p", priorityClassName="none"))
    proxy.on("GET", times=None).disconnect()
    for result, message in [
        (
            explain("web-2"),
            'no pod "web-2" in namespace "default", or it has finished; did you mean',
        ),
        (explain("web-1", "-n", "other"), "did you mean -n default?"),
        (explain("other/web-1"), 'did you mean "default/web-1"?'),
        (explain("default/web-2"), 'did you mean "default/web-1"?'),
        (
            explain("-f", "-", stdin=refused),
            "the API server would refuse the pod: there is no Prio",
        ),
        (explain("web-1", "--context", "none"), "none"),
        (explain("web-1", kubeconfig=proxy.kubeconfig), "cannot read the cluster"),
    ]:
        assert (result.exit_code, message in result.stderr) == (1, True), result.stderr
