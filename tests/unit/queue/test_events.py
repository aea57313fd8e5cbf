"""From a change in the cluster to the hints of a parked pod."""

import pytest

from pyscheduler.framework import (
    NODES,
    PODS,
    Action,
    ApiObject,
    ClusterEvent,
    Plugin,
    Resource,
    Selector,
    Status,
)
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import plugin

WIDGETS = Resource("example.com/v1", "Widget", "widgets", ApiObject.from_json, namespaced=False)
WIDGET = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
LABEL = {"metadata": {"labels": {"new": "label"}}}
ANNOTATION = {"metadata": {"annotations": {"new": "annotation"}}}
SMALLER = {"spec": {"containers": make_pod("", cpu="100m")["spec"]["containers"]}}


class Refuses(Plugin):
    """It lists no events."""

    def __init__(self):
        self.handle.watch(WIDGETS)

    def filter(self, state, pod, node):
        return Status.unschedulable("no")


def refusing(*events):
    return plugin("Probe", filter=lambda *_: Status.unschedulable("no"), events=lambda: events)


def ready(status, **more):
    return {"status": {"conditions": [{"type": "Ready", "status": status, **more}]}}


@pytest.mark.parametrize(
    ("kind", "name", "patch", "label"),
    [
        ("Node", "a", LABEL, "NodeUpdateNodeLabel"),
        ("Node", "a", ANNOTATION, "NodeUpdateNodeAnnotation"),
        ("Node", "a", {"status": {"allocatable": {"cpu": "8"}}}, "NodeUpdateNodeAllocatable"),
        ("Node", "a", ready("False"), "NodeUpdateNodeCondition"),
        ("Node", "a", ready("True", lastHeartbeatTime="2025-01-01T00:00:00Z"), None),
        ("Node", "a", {"spec": {"unschedulable": True}}, None),
        ("Node", "cordoned", {"spec": {"unschedulable": False}}, "NodeUpdateNodeTaint"),
        ("Node", "cordoned", None, "NodeDelete"),
        ("Pod", "bound", LABEL, "AssignedPodUpdatePodLabel"),
        ("Pod", "bound", SMALLER, "AssignedPodUpdatePodScaleDown"),
        ("Pod", "bound", ANNOTATION, "AssignedPodUpdate"),
        ("Pod", "bound", {"status": {"phase": "Succeeded"}}, "AssignedPodDelete"),
        ("Pod", "foreign", {"spec": {"nodeName": "a"}}, "AssignedPodAdd"),
        ("Pod", "foreign", LABEL, None),
        ("Pod", "foreign", None, None),
        ("Pod", "p", LABEL, "UnschedulablePodUpdatePodLabel"),
        ("Pod", "p", ANNOTATION, "UnschedulablePodUpdate"),
        ("Pod", "p", ready("False"), None),
        ("Widget", "w", LABEL, "widgets.v1.example.comUpdate"),
    ],
)
def test_what_wakes_a_plugin_that_lists_no_events(start, kind, name, patch, label):
    scheduler = start(Refuses)
    node = make_node("a")
    node["status"] |= ready("True")["status"]
    scheduler.add(node, make_node("cordoned", unschedulable=True), WIDGET)
    scheduler.add(make_pod("bound", cpu=1, node="a"), make_pod("foreign", schedulerName="other"))
    scheduler.add(make_pod("p"))
    scheduler.delete(kind, name) if patch is None else scheduler.patch(kind, name, patch)
    assert len(scheduler.attempts("p")) == (2 if label else 1)
    if label:
        assert scheduler.metric("scheduler_queue_incoming_pods_total", event=label) == 1


@pytest.mark.parametrize(
    ("hint", "answer", "attempts"),
    [(lambda *_: True, "Queue", 2), (lambda *_: False, "QueueSkip", 1), (divmod, "Error", 2)],
)
def test_only_a_hint_that_says_no_leaves_the_pod_parked(start, hint, answer, attempts):
    scheduler = start(refusing(ClusterEvent(WIDGETS, Action.ADD, hint)))
    scheduler.add(make_node("a"), make_pod("p"))
    scheduler.add(WIDGET)
    assert len(scheduler.attempts("p")) == attempts
    assert scheduler.metric("scheduler_queue_declined_pods_total") == 2 - attempts
    hints = "scheduler_queueing_hint_execution_duration_seconds_count"
    assert scheduler.metric(hints, plugin="Probe", hint=answer) == 1


def test_a_plugin_that_wants_new_nodes_also_hears_of_their_taints(start):
    scheduler = start(refusing(ClusterEvent(NODES, Action.ADD, lambda *_: False)))
    scheduler.add(make_node("a"), make_pod("p"))
    scheduler.add(make_node("b", taints=["not-ready"]))
    assert len(scheduler.attempts("p")) == 1
    scheduler.add(make_node("b"))
    assert len(scheduler.attempts("p")) == 2


@pytest.mark.parametrize(
    "concerns",
    [
        lambda pod: [Selector.from_labels({"for": pod.name})],
        lambda pod: [f"default/helps-{pod.name}"],
    ],
    ids=["selector", "key"],
)
def test_an_event_costs_no_hint_call_for_pods_that_cannot_care(start, concerns):
    asked = []
    event = ClusterEvent(PODS, Action.ADD, lambda pod, *_: asked.append(pod.name), concerns)
    scheduler = start(refusing(event))
    scheduler.add(make_node("a"), *(make_pod(f"p{n}") for n in range(20)))
    scheduler.add(make_pod("rejected-by-another", cpu=9))
    scheduler.add(make_pod("helps-p7", labels={"for": "p7"}, node="a"))
    scheduler.patch("Node", "a", LABEL)
    assert asked == ["p7"]
    assert scheduler.metric("scheduler_queueing_hint_execution_duration_seconds_count") == 1
    assert scheduler.metric("scheduler_queue_declined_pods_total", event="AssignedPodAdd") == 21


def test_what_concerns_a_pod_follows_its_labels(start):
    event = ClusterEvent(WIDGETS, Action.ADD, concerns=lambda pod: [pod.labels["widget"]])
    scheduler = start(refusing(event))
    scheduler.add(make_node("a"), make_pod("p", labels={"widget": "other"}))
    scheduler.patch("Pod", "p", {"metadata": {"labels": {"widget": "w"}}})
    scheduler.add(WIDGET)
    assert len(scheduler.attempts("p")) == 2


def test_the_flush_retries_a_pod_that_no_event_wakes(start):
    scheduler = start(refusing(), max_parked=300)
    scheduler.add(make_node("a"), make_pod("p"))
    scheduler.advance(300)
    assert len(scheduler.attempts("p")) == 1
    scheduler.advance(31)
    assert len(scheduler.attempts("p")) == 2
