"""What operators see: metrics under kube-scheduler's names, and logs."""

import json

import pytest
from structlog.testing import capture_logs

from pyscheduler.framework import Status
from pyscheduler.telemetry import garbage
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import plugin

SCHEDULED = {"result": "scheduled", "profile": "pyscheduler"}
FIT = {"plugin": "NodeResourcesFit"}


@pytest.fixture
def scheduler(start):
    scheduler = start(plugin("Probe", permit=lambda *_: None))
    scheduler.add(make_node("a"), make_pod("fits", cpu=1), make_pod("too-big", cpu=9))
    scheduler.add(make_pod("gated", schedulingGates=[{"name": "wait"}]), make_node("b"))
    return scheduler


@pytest.mark.parametrize(
    ("name", "labels", "value"),
    [
        ("schedule_attempts_total", SCHEDULED, 1),
        ("schedule_attempts_total", {"result": "unschedulable"}, 1),
        ("pending_pods", {"queue": "unschedulable"}, 1),
        ("pending_pods", {"queue": "gated"}, 1),
        ("unschedulable_pods", FIT | {"profile": "pyscheduler"}, 1),
        ("queue_incoming_pods_total", {"queue": "active", "event": "UnschedulablePodAdd"}, 2),
        ("queue_incoming_pods_total", {"queue": "unschedulable"}, 2),
        ("plugin_evaluation_total", FIT | {"extension_point": "Filter"}, 2),
        ("cache_size", {"type": "nodes"}, 2),
    ],
)
def test_counts(scheduler, name, labels, value):
    assert scheduler.metric(f"scheduler_{name}", **labels) == value


@pytest.mark.parametrize(
    ("name", "labels", "first", "last"),
    [
        ("scheduling_attempt_duration_seconds", SCHEDULED, "0.001", "16.384"),
        ("scheduling_algorithm_duration_seconds", {}, "0.001", "16.384"),
        ("pod_scheduling_attempts", {}, "1.0", "16.0"),
        ("pod_scheduling_sli_duration_seconds", {"attempts": "1"}, "0.01", "5242.88"),
        ("event_handling_duration_seconds", {"event": "NodeAdd"}, "0.0001", "0.2048"),
        (
            "framework_extension_point_duration_seconds",
            {"extension_point": "Permit", "status": "Success", "profile": "pyscheduler"},
            "0.0001",
            "0.2048",
        ),
        (
            "queueing_hint_execution_duration_seconds",
            FIT | {"event": "NodeAdd", "hint": "QueueSkip"},
            "1e-05",
            "0.02216837820053101",
        ),
    ],
)
def test_buckets(scheduler, name, labels, first, last):
    (family,) = (
        family
        for family in scheduler._offline.metrics.registry.collect()
        if family.name == f"scheduler_{name}"
    )
    samples = [each.labels for each in family.samples if labels.items() <= each.labels.items()]
    bounds = [each["le"] for each in samples if "le" in each]
    assert bounds[0] == first
    assert float(bounds[-2]) == pytest.approx(float(last))


LINES = {
    2: "Successfully bound pod to node",
    3: "Attempting to schedule pod",
    4: "Scored node for pod",
    5: "Pod moved to an internal scheduling queue",
    10: "Plugin rejected node for pod",
}


@pytest.mark.parametrize(("verbosity", "scored"), [(0, 0), (2, 0), (3, 0), (4, 3), (5, 3), (10, 5)])
def test_log_lines_by_verbosity(start, logged, verbosity, scored):
    logged.configure(verbosity, "json")
    start().add(*map(make_node, "abcde"), make_node("small", cpu=1), make_pod("p", cpu=2))
    entries = [json.loads(line) for line in logged().splitlines()]
    assert {e["msg"] for e in entries} == {text for v, text in LINES.items() if v <= verbosity}
    assert all(entry["pod"] == "default/p" for entry in entries)
    assert sum("NodeResourcesFit" in entry.get("scores", ()) for entry in entries) == scored


@pytest.mark.parametrize("log_format", ["text", "json"])
@pytest.mark.parametrize("breaker", ["\n", "\r", "\x1b[2K", "\u2028", "\x85"])
def test_users_text_cannot_forge_a_line(start, logged, log_format, breaker):
    def echo(state, pod, node):
        raise ValueError(pod.annotations["text"])

    logged.configure(0, log_format)
    pod = make_pod("p", annotations={"text": f'x" forged="yes{breaker}FORGED'})
    start(plugin("Probe", filter=echo)).add(make_node("a"), pod)
    lines = [line for line in logged().splitlines() if not line.startswith("\t")]
    assert len(lines) == 2  # the exception, whose traceback is indented, and the failed attempt
    assert all(line.isprintable() and ' forged="yes' not in line for line in lines)
    assert "FORGED" in lines[1]


def test_a_pod_gated_by_an_error_is_logged(start, logged):
    start(plugin("Probe", pre_enqueue=lambda pod: Status.error("broken"))).add(make_pod("p"))
    assert 'at="PreEnqueue" pod="default/p" err="broken"' in logged()


def test_a_gated_pod_counts_as_unschedulable_by_its_gate(start):
    scheduler = start()
    scheduler.add(make_node("a"), make_pod("p", schedulingGates=[{"name": "x"}, {"name": "y"}]))
    scheduler.patch("Pod", "p", {"spec": {"schedulingGates": [{"name": "y"}]}})
    assert scheduler.metric("scheduler_unschedulable_pods", plugin="SchedulingGates") == 1
    scheduler.patch("Pod", "p", {"spec": {"schedulingGates": None}})
    assert scheduler.metric("scheduler_unschedulable_pods") == 0


@pytest.mark.parametrize("point", ["pre_filter", "filter"])
@pytest.mark.parametrize(("cause", "reports"), [("plugin", 1), ("collector", 0)])
def test_a_slow_hook_is_named_unless_the_collector_took_the_time(
    start, monkeypatch, point, cause, reports
):
    now = [0.0]

    def read_the_clock():
        now[0] += 0.001
        return now[0]

    for module in ("engine.profile.hooks", "engine.profile.filtering", "telemetry.garbage"):
        monkeypatch.setattr(f"pyscheduler.{module}.perf_counter", read_the_clock)
    monkeypatch.setattr(garbage, "_pauses", pauses := garbage._Pauses())

    def take_a_second(*_):
        if cause == "collector":
            pauses("start", {})
        now[0] += 1
        if cause == "collector":
            pauses("stop", {})

    scheduler = start(plugin("Probe", **{point: take_a_second}))
    with capture_logs() as logs:
        scheduler.add(make_node("a"), make_pod("p"))
    assert scheduler.metric("scheduler_plugin_slow_hooks_total", plugin="Probe") == reports
    assert [each["plugin"] for each in logs if "held up" in each["event"]] == ["Probe"] * reports
