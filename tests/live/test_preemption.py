"""Preemption through a real API server, and beside a real kube-scheduler."""

import pytest

from pyscheduler.testing import make_node, make_pod, wait_for
from tests.support.rules import HOST, budget, priority_class, spread

NO_FLUSH = ("--pod-max-in-unschedulable-pods-duration", "1000h")


@pytest.fixture
def client(cluster):
    if not cluster.client.find("PriorityClass", "urgent"):
        cluster.client.create(priority_class("urgent", 1000))
    return cluster.client


def node_of(client, name):
    return client.get("Pod", name)["spec"].get("nodeName")


def message(client, name):
    conditions = client.get("Pod", name)["status"].get("conditions", [])
    return next((c.get("message", "") for c in conditions if c["type"] == "PodScheduled"), "")


def is_terminating(client, name):
    return "deletionTimestamp" in client.get("Pod", name)["metadata"]


@pytest.mark.parametrize("way_out", ["the victim goes", "another node frees up"])
def test_a_slow_eviction_is_not_repeated(client, proxy, run_scheduler, way_out):
    client.create_all([make_node("a"), make_node("b"), make_node("scratch", cpu=0)])
    client.create_all(
        [
            make_pod("victim", node="a", cpu=4),
            make_pod("kept", node="b", cpu=4, priorityClassName="urgent"),
        ]
    )
    slow = proxy.on("DELETE", times=None).hold()
    scheduler = run_scheduler(kubeconfig=proxy.kubeconfig, args=NO_FLUSH)
    client.create(make_pod("p", cpu=4, priorityClassName="urgent"))
    slow.wait()

    def churn(name):
        before = scheduler.metric(
            "scheduler_event_handling_duration_seconds_count", event="AssignedPodDelete"
        )
        client.create(make_pod(name, node="scratch"))
        client.delete("Pod", name)
        wait_for(
            lambda: (
                scheduler.metric(
                    "scheduler_event_handling_duration_seconds_count", event="AssignedPodDelete"
                )
                > before
            )
        )

    for number in range(3):
        churn(f"during-{number}")
    assert scheduler.metric("scheduler_pending_pods", queue="gated") == 1
    slow.release()
    wait_for(lambda: is_terminating(client, "victim"))
    for number in range(3):
        churn(f"after-{number}")
    wait_for(lambda: "a terminating pod on the nominated node" in message(client, "p"))
    assert client.get("Pod", "p")["status"]["nominatedNodeName"] == "a"
    conditions = client.get("Pod", "victim")["status"]["conditions"]
    assert ("DisruptionTarget", "PreemptionByScheduler") in [
        (c["type"], c.get("reason")) for c in conditions
    ]

    client.delete("Pod", "victim" if way_out == "the victim goes" else "kept")
    assert wait_for(lambda: node_of(client, "p")) == ("a" if way_out == "the victim goes" else "b")
    assert len(proxy.seen("DELETE")) == 1
    event = wait_for(
        lambda: next((e for e in client.list("Event") if e["reason"] == "Preempted"), None)
    )
    assert event["related"]["name"] == "p"


def test_it_leaves_room_for_kube_schedulers_preemptor(cluster, client, run_scheduler):
    client.create(make_node("a", pods=1))
    client.create(make_pod("victim", node="a"))
    scheduler = run_scheduler(args=NO_FLUSH)
    kube_scheduler = cluster.start_kube_scheduler()
    client.create(make_pod("p", schedulerName="default-scheduler", priorityClassName="urgent"))
    wait_for(lambda: client.get("Pod", "p")["status"].get("nominatedNodeName"))
    wait_for(lambda: is_terminating(client, "victim"))
    kube_scheduler.stop()  # so that pyscheduler would be sure to win the race for the slot
    client.create(make_pod("replacement"))
    wait_for(lambda: message(client, "replacement"))
    client.delete("Pod", "victim")
    wait_for(lambda: scheduler.metric("scheduler_schedule_attempts_total") >= 2)
    assert node_of(client, "replacement") is None
    cluster.start_kube_scheduler()
    assert wait_for(lambda: node_of(client, "p")) == "a"


def test_it_stops_evicting_when_kube_scheduler_keeps_refilling(
    cluster, client, proxy, run_scheduler
):
    client.create(make_node("a", pods=1))
    client.create(make_pod("low-0", node="a"))
    run_scheduler(kubeconfig=proxy.kubeconfig, args=NO_FLUSH)
    cluster.start_kube_scheduler()
    client.create(make_pod("p", priorityClassName="urgent"))
    for number in range(3):
        victim, replacement = f"low-{number}", f"low-{number + 1}"
        wait_for(lambda name=victim: is_terminating(client, name))
        # What a ReplicaSet does, with pyscheduler made to lose the race each time. It learns of
        # both changes from one list, since a watch could show the deletion before the Binding.
        outage = proxy.cut_watches("/pods$", keep_down=True)
        client.create(make_pod(replacement, schedulerName="default-scheduler"))
        client.delete("Pod", victim)
        wait_for(lambda name=replacement: node_of(client, name))
        proxy.on("GET", "/pods$", watch=True).respond(410)
        outage.remove()
    wait_for(lambda: "preemption: paused for 30s" in message(client, "p"))
    assert not is_terminating(client, "low-3")


def test_a_respected_budget_is_enforced_by_the_api_server(client, proxy, run_scheduler):
    client.create_all([make_node("a"), make_node("b")])
    for name, node in (("x", "a"), ("y", "b")):
        client.create(make_pod(name, node=node, cpu=4, labels={"app": "db"}))
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        client.patch("Pod", name, {"status": ready}, subresource="status")
    client.create(budget("db", 1))
    status = {
        "observedGeneration": 1,
        "disruptionsAllowed": 1,
        "currentHealthy": 2,
        "desiredHealthy": 1,
    }
    client.patch("PodDisruptionBudget", "db", {"status": status}, subresource="status")
    client.create_all([make_pod(name, cpu=4, priorityClassName="urgent") for name in "pq"])
    args = [{"name": "DefaultPreemption", "args": {"respectDisruptionBudgets": True}}]
    run_scheduler(
        {"profiles": [{"pluginConfig": args}]}, kubeconfig=proxy.kubeconfig, args=NO_FLUSH
    )
    wait_for(lambda: "would violate a PodDisruptionBudget" in message(client, "q"))
    wait_for(lambda: is_terminating(client, "x") or is_terminating(client, "y"))
    assert client.get("PodDisruptionBudget", "db")["status"]["disruptionsAllowed"] == 0
    assert len(proxy.seen("POST", "/eviction")) == 1
    assert not proxy.seen("DELETE")


def test_a_tainted_node_is_an_empty_domain_unless_taints_are_honored(client, run_scheduler):
    client.create_all([make_node("a"), make_node("b"), make_node("c", taints=["x:NoSchedule"])])
    for policy in ("Ignore", "Honor"):
        app = policy.lower()
        rule = [spread(app, HOST, nodeTaintsPolicy=policy)]
        for number in range(4):
            client.create(
                make_pod(f"{app}-{number}", labels={"app": app}, topologySpreadConstraints=rule)
            )
    run_scheduler(args=NO_FLUSH)
    wait_for(lambda: all(node_of(client, f"honor-{number}") for number in range(4)))
    assert wait_for(lambda: message(client, "ignore-3")).startswith(
        "0/3 nodes are available: 1 node(s) had untolerated taint(s), "
        "2 node(s) didn't match pod topology spread constraints."
    )
    wait_for(lambda: node_of(client, "ignore-0") and node_of(client, "ignore-1"))
    assert node_of(client, "ignore-2") is None
