"""Real pods on a real API server: what binds, what waits, and what wakes it."""

from pyscheduler.testing import make_node, make_pod, wait_for
from tests.support.engine import container

INCOMING = "scheduler_queue_incoming_pods_total"
DECLINED = "scheduler_queue_declined_pods_total"
ATTEMPTS = "scheduler_schedule_attempts_total"
ANY = {"operator": "Exists"}


def test_only_the_event_that_helps_causes_an_attempt(client, pods, start):
    client.create_all([make_node("a"), make_pod("occupant", cpu=4, node="a"), make_pod("p", cpu=1)])
    scheduler = start()
    pods.wait_until_pending("p", "Insufficient cpu")

    for number in range(10):
        client.patch("Node", "a", {"metadata": {"labels": {"number": str(number)}}})
    wait_for(lambda: scheduler.metric(DECLINED, event="NodeUpdateNodeLabel") == 10)
    assert scheduler.metric(INCOMING, event="NodeUpdateNodeLabel") == 0
    assert scheduler.metric(ATTEMPTS) == 1

    client.delete("Pod", "occupant")
    wait_for(lambda: scheduler.metric(ATTEMPTS, result="scheduled"))
    assert pods.node_of("p") == "a"
    assert scheduler.metric(INCOMING, event="AssignedPodDelete") == 1
    assert scheduler.metric(ATTEMPTS) == 2
    assert len(scheduler.log_entries("Attempting to schedule pod", pod="default/p")) == 2


def test_each_filters_cure_binds_the_pod(client, pods, start):
    def node(patch, **options):
        return lambda: client.patch("Node", "a", patch, **options)

    def pod(patch, name="p", **options):
        return lambda: client.patch("Pod", name, patch, **options)

    cordon, taint = {"unschedulable": True}, {"taints": ["k"]}
    tolerate = pod([{"op": "add", "path": "/spec/tolerations/-", "value": ANY}], strategy="json")
    label = node({"metadata": {"labels": {"k": "v"}}})
    grow = node({"status": {"allocatable": {"cpu": "9"}}}, subresource="status")
    finish = pod({"status": {"phase": "Succeeded"}}, "occupant", subresource="status")
    smaller = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]}}
    shrink = pod(smaller, "occupant", subresource="resize", strategy="strategic")
    port = {"containers": [container("main", ports=[{"containerPort": 80, "hostPort": 80}])]}
    cases = [
        # The node, its occupant, the pod, why it waits, and the cure.
        (cordon, {}, {}, "were unschedulable", node({"spec": {"unschedulable": False}})),
        (cordon, {}, {}, "were unschedulable", tolerate),
        (taint, {}, {}, "untolerated taint", node({"spec": {"taints": None}})),
        (taint, {}, {}, "untolerated taint", tolerate),
        ({}, {}, {"nodeSelector": {"k": "v"}}, "node affinity/selector", label),
        ({}, {}, {"cpu": 9}, "Insufficient cpu", grow),
        ({}, {"cpu": 4}, {"cpu": 1}, "Insufficient cpu", finish),
        ({}, {"cpu": 4}, {"cpu": 1}, "Insufficient cpu", shrink),
        ({"pods": 1}, {}, {}, "Too many pods", finish),
        ({}, port, port, "free ports", lambda: client.delete("Pod", "occupant")),
    ]
    scheduler = start()

    def cached():
        return [scheduler.metric("scheduler_cache_size", type=each) for each in ("nodes", "pods")]

    for node_fields, occupant_fields, pod_fields, why, cure in cases:
        client.create(make_node("a", **node_fields))
        client.create(make_pod("occupant", node="a", **occupant_fields))
        wait_for(lambda: cached() == [1, 1])
        client.create(make_pod("p", **pod_fields))
        pods.wait_until_pending("p", why)
        cure()
        assert pods.wait_until_bound("p") == "a"
        for each in client.list("Pod"):
            client.delete("Pod", each["metadata"]["name"])
        client.delete("Node", "a")
        wait_for(lambda: cached() == [0, 0])


def test_sidecars_add_to_the_init_containers_after_them(client, pods, start):
    sidecar, init = container("sidecar", 1, sidecar=True), container("init", 2)
    client.create(make_node("a", cpu="2900m"))
    start()
    client.create(make_pod("sidecar-first", cpu=1.5, initContainers=[sidecar, init]))
    pods.wait_until_pending("sidecar-first", "Insufficient cpu")
    client.create(make_pod("init-first", cpu=1.5, initContainers=[init, sidecar]))
    pods.wait_until_bound("init-first")

    client.create(make_pod("too-much", cpu="401m"))
    pods.wait_until_pending("too-much", "Insufficient cpu")
    client.create(make_pod("the-rest", cpu="400m"))
    pods.wait_until_bound("the-rest")


def test_conditions_and_events_are_in_kube_schedulers_words(client, pods, start):
    gated = make_pod("gated", schedulingGates=[{"name": "wait"}])
    foreign = make_pod("foreign", schedulerName="default-scheduler")
    client.create_all([make_node("a"), gated, foreign, make_pod("big", cpu=9), make_pod("small")])
    scheduler = start()
    pods.wait_until_bound("small")
    pods.wait_until_pending("big", "0/1 nodes are available: 1 Insufficient cpu.")
    wait_for(lambda: len(client.list("Event", "default")) >= 2)
    assert scheduler.stop() == 0

    condition = pods.condition("big")
    assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")
    assert (pods.node_of("foreign"), pods.condition("foreign")) == (None, {})
    assert pods.condition("gated")["reason"] == "SchedulingGated"
    fields = ("type", "reason", "action", "note", "reportingController")
    assert {
        event["regarding"]["name"]: tuple(event[field] for field in fields)
        for event in client.list("events.k8s.io/v1/Event", "default")
    } == {
        "big": ("Warning", "FailedScheduling", "Scheduling", condition["message"], "pyscheduler"),
        "small": (
            *("Normal", "Scheduled", "Binding"),
            *("Successfully assigned default/small to a", "pyscheduler"),
        ),
    }
