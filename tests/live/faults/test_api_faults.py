"""The whole scheduler, while the API server and the way to it misbehave."""

import json

import pytest

from pyscheduler.testing import ControlPlane, make_node, make_pod, wait_for
from tests.live.faults.support import (
    FREQUENT_RENEWALS,
    assert_backlog_fills_every_node_exactly,
    create_backlog,
    kill_apiserver_in_mid_backlog,
    leads,
    relist_large_pods,
    wait_until_bound,
)
from tests.live.kube.support import grant, new_account
from tests.support.batch import BATCH_CONFIG
from tests.support.mounted_credentials import MountedCredentials
from tests.support.scheduler_process import SchedulerProcess


def test_with_default_settings_cut_and_silent_watches_resume_without_a_list(
    client, proxy, start_leader
):
    client.create_all([make_node("a"), make_pod("before")])
    leader = start_leader({})
    wait_until_bound(client, "before")
    proxy.cut_watches("/pods$", mid_line=True)
    client.create(make_pod("after-the-cut"))
    wait_until_bound(client, "after-the-cut")

    proxy.go_silent()
    client.create(make_pod("after-the-silence"))
    wait_until_bound(client, "after-the-silence", timeout=30)
    assert leads(leader)
    lists = [r for r in proxy.seen("GET", "/pods$", watch=False) if r.query["limit"] != "1"]
    assert len(lists) == 2, "one at the start, and one on taking the Lease"


def test_only_the_watches_of_pods_and_nodes_are_short(proxy, run_scheduler):
    run_scheduler(BATCH_CONFIG, kubeconfig=proxy.kubeconfig)

    def timeouts():
        return {
            (each.path, each.query.get("fieldSelector") == "status.phase=Succeeded"): int(
                each.query["timeoutSeconds"]
            )
            for each in proxy.seen(watch=True)
        }

    wait_for(lambda: len(timeouts()) >= 19)
    seconds = timeouts()
    assert seconds.pop(("/api/v1/pods", False)) < 25
    assert seconds.pop(("/api/v1/nodes", False)) < 25
    assert min(seconds.values()) > 120


@pytest.mark.parametrize("kubeconfig", ["kubeconfig", "exec_kubeconfig"])
def test_a_rotated_token_and_certificate_cost_no_leadership(
    cluster, client, proxy, tmp_path, start_leader, kubeconfig
):
    credentials = MountedCredentials(cluster, proxy, tmp_path)
    leader = start_leader(FREQUENT_RENEWALS, kubeconfig=getattr(credentials, kubeconfig))
    credentials.rotate_certificate()
    credentials.rotate_token()
    proxy.cut_watches()
    client.create_all([make_node("a"), make_pod("p")])
    wait_until_bound(client, "p")
    wait_for(lambda: any(r.token == credentials.token for r in proxy.seen("PUT", "/leases/")))
    assert leads(leader)


def test_no_node_is_overfilled_when_the_api_server_is_killed_in_mid_backlog(
    cluster, proxy, run_scheduler
):
    kill_apiserver_in_mid_backlog(cluster, proxy, run_scheduler, nodes=60)


def test_a_backlog_outlasts_throttling_errors_lost_replies_and_a_restart_of_etcd(
    cluster, client, proxy, run_scheduler
):
    def bindings():
        return proxy.on("POST", "/binding$", times=10)

    create_backlog(client, 20)
    bindings().respond(429, headers={"Retry-After": "1"})
    bindings().respond(503)
    bindings().drop_reply()
    held = bindings().hold()
    run_scheduler(kubeconfig=proxy.kubeconfig)
    held.wait(10)
    cluster.etcd.stop(timeout=2)
    held.release()
    cluster.restart_etcd()
    assert_backlog_fills_every_node_exactly(client, 20)


def test_memory_levels_off_and_the_lease_is_kept_over_ten_relists(client, proxy, start_leader):
    relist_large_pods(client, proxy, start_leader, count=600, budget_mib=150)


def test_objects_from_a_later_kubernetes_stop_nothing(client, proxy, run_scheduler):
    client.create(make_node("a"))
    pods = {
        name: client.create(make_pod(name)) for name in ("new-type", "new-operator", "new-field")
    }
    version = max((pod["metadata"]["resourceVersion"] for pod in pods.values()), key=int)
    proxy.on("GET", "/pods$", watch=False).respond(200, {"metadata": {"resourceVersion": version}})
    scheduler = run_scheduler(kubeconfig=proxy.kubeconfig)

    def from_the_future(name, **spec):
        """The pod is real, but the scheduler hears only of a copy with these fields."""
        pod = pods[name]
        pod["spec"] |= spec
        pod["status"] |= {"mood": {"hopeful": True}, "qosClass": "Platinum"}
        proxy.inject("/pods$", {"type": "ADDED", "object": pod})

    def attempts(name):
        return scheduler.log_entries("Attempting to schedule pod", pod=f"default/{name}")

    term = {"matchExpressions": [{"key": "k", "operator": "Resembles", "values": ["v"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    proxy.inject("/pods$", {"type": "RUMOURED", "object": {"metadata": {"name": "p"}}})
    from_the_future("new-type", priority="highest")
    from_the_future("new-operator", affinity={"nodeAffinity": required})
    from_the_future("new-field", teleport={"to": ["mars"]}, restartPolicy="Sometimes")

    assert wait_until_bound(client, "new-field") == "a"
    assert attempts("new-operator")
    assert [p["metadata"]["name"] for p in client.list("Pod", fields="spec.nodeName=a")] == [
        "new-field"
    ]
    assert scheduler.log_entries("Skipping an object that cannot be decoded", name="new-type")
    assert "Traceback" not in scheduler.log()


def test_a_missing_permission_is_named_and_granting_it_needs_no_restart(
    cluster, client, run_scheduler
):
    kubeconfig = cluster.write_kubeconfig(token=new_account(cluster, "scheduler"))
    client.create_all([make_node("a"), make_pod("p")])
    scheduler = run_scheduler(kubeconfig=kubeconfig, ready=False)

    def wait_until_named(**permission):
        wait_for(lambda: scheduler.log_entries("Forbidden: a permission is missing", **permission))

    wait_until_named(verb="list", resource="poddisruptionbudgets", apiGroup="policy")
    assert not scheduler.is_ready()
    assert b"poddisruptionbudgets" in scheduler.get("/readyz").data
    grant(cluster, "scheduler", apiGroups=["*"], resources=["*"], verbs=["get", "list", "watch"])
    wait_until_named(verb="create", resource="pods/binding")
    rule = {"apiGroups": [""], "resources": ["pods/binding"], "verbs": ["create"]}
    addition = [{"op": "add", "path": "/rules/-", "value": rule}]
    client.patch("ClusterRole", "scheduler", addition, strategy="json")
    assert wait_until_bound(client, "p") == "a"


def test_api_groups_that_the_server_lacks_switch_off_only_what_needs_them():
    absent = ("policy/v1", "apps/v1", "events.k8s.io/v1", "resource.k8s.io/v1")
    flag = "--runtime-config=" + ",".join(f"{group}=false" for group in absent)
    with ControlPlane(apiserver_args=[flag]) as cluster:
        client = cluster.client
        client.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1})
        client.create_all([make_node("a"), make_pod("victim", cpu=3, node="a")])
        scheduler = SchedulerProcess(cluster, leader_elect=True, fork=True)
        client.create(make_pod("preemptor", cpu=3, priorityClassName="high"))
        assert wait_until_bound(client, "preemptor") == "a"
        assert scheduler.log_entries("The API server does not serve this resource")
        assert not scheduler.log_entries(level="error")


def test_metrics_and_configz_need_a_token_that_may_read_them(cluster, run_scheduler):
    scheduler = run_scheduler(args=["--authorization-always-allow-paths=/healthz,/livez,/readyz"])
    scraper = new_account(cluster, "scraper")
    grant(cluster, "scraper", nonResourceURLs=["/metrics"], verbs=["get"])
    stranger = new_account(cluster, "stranger")

    def get(path, token):
        return scheduler.get(path, token and {"Authorization": f"Bearer {token}"})

    tokens = (None, "made-up", stranger, scraper, cluster.token)
    assert [get("/metrics", token).status for token in tokens] == [403, 401, 403, 200, 200]
    assert [get("/configz", token).status for token in tokens] == [403, 401, 403, 403, 200]
    metrics = get("/metrics", scraper).data.decode()
    for name in ("process_cpu_seconds_total", "rest_client_request_duration_seconds_bucket"):
        assert name in metrics
    configuration = json.loads(get("/configz", cluster.token).data)["componentconfig"]
    assert configuration["profiles"][0]["schedulerName"] == "pyscheduler"
    assert scraper not in scheduler.log()
