"""The metrics and labels that kube-scheduler gained in 1.35 to 1.37."""

import pytest

from pyscheduler.framework import Status
from pyscheduler.testing import make_node, make_pod
from tests.support import batch
from tests.support.engine import plugin
from tests.support.rules import budget


@pytest.fixture
def gangs(pyscheduler_in_process):
    return pyscheduler_in_process(config=batch.BATCH_CONFIG, graceful_deletion=True)


@pytest.mark.parametrize(
    ("version", "added", "updated"),
    [
        ("1.36", "UnschedulablePodAdd", "UnschedulablePodUpdatePodToleration"),
        ("1.37", "UnscheduledPodAdd", "TargetPodUpdatePodToleration"),
    ],
)
def test_the_labels_of_a_pending_pods_own_events(start, version, added, updated):
    scheduler = start(kubernetes_version=version)
    scheduler.add(make_node("a"))
    scheduler.patch("Node", "a", {"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}})
    scheduler.add(make_pod("p"))
    scheduler.patch("Pod", "p", {"spec": {"tolerations": [{"operator": "Exists"}]}})
    for event in added, updated:
        assert scheduler.metric("scheduler_queue_incoming_pods_total", event=event) == 1


@pytest.mark.parametrize(("fits_at_the_flush", "count"), [(True, 1), (False, 0)])
def test_a_pod_that_only_the_flush_woke_is_counted(start, fits_at_the_flush, count):
    def refuse(state, pod, node):
        is_open = node.name == "b" or (fits_at_the_flush and scheduler.attempts("p"))
        return None if is_open else Status.unschedulable("closed")

    scheduler = start(plugin("Forgetful", filter=refuse), max_parked=10)
    scheduler.add(make_node("a"), make_pod("p"))
    scheduler.advance(31)
    scheduler.add(make_node("b"))
    assert scheduler.node_of("p") == ("a" if fits_at_the_flush else "b")
    assert scheduler.metric("scheduler_pod_scheduled_after_flush_total") == count


def test_a_gang_is_one_entity_and_many_pods(gangs):
    gangs.add(*batch.slots("a"), *batch.gang("g", 3), batch.gpu_pod("lone", 2))
    parked = {"queue": "unschedulable"}
    assert gangs.metric("scheduler_pending_pods", **parked) == 4
    for kind in "pod", "podgroup":
        assert gangs.metric("scheduler_queued_entities", type=kind) == 1
        assert gangs.metric("scheduler_queued_entities", type=kind, **parked) == 1
        for queue in "active", "unschedulable":
            arrivals = "scheduler_queue_incoming_entities_total"
            assert gangs.metric(arrivals, type=kind, queue=queue) == 1


def test_attempts_at_a_gang_are_counted_by_result(gangs):
    def results():
        names = "unschedulable", "waiting_on_preemption", "scheduled"
        return [gangs.metric("scheduler_podgroup_schedule_attempts_total", result=r) for r in names]

    gangs.add(*batch.slots("a"), batch.gpu_pod("x", node="a"), *batch.gang("g", 2, priority=9))
    assert results() == [1, 0, 0]
    gangs.add(*batch.slots("b"))
    assert results() == [1, 1, 0]
    batch.finish_evictions(gangs)
    assert results() == [1, 1, 1]
    for time in "attempt", "algorithm":
        assert gangs.metric(f"scheduler_podgroup_scheduling_{time}_duration_seconds_count") == 3
    for result in "Unschedulable", "Success":
        assert gangs.metric("scheduler_workload_preemption_attempts_total", result=result) == 1
    assert gangs.metric("scheduler_workload_preemption_victims_sum") == 1


@pytest.mark.parametrize(
    ("preemptor", "kind"),
    [([batch.gpu_pod("p", priority=9)], "pod"), (batch.gang("p", 2, priority=9), "podgroup")],
)
def test_what_a_preemption_cost(gangs, preemptor, kind):
    victims = batch.running_gang("g", "abc", labels={"app": "g"})
    gangs.add(*batch.slots(*"abc"), *victims, budget("g", 1), *preemptor)
    for name, labels, value in [
        ("workload_disruptions_sum", {}, 1),
        ("pdb_violations_total", {}, 2),
        ("evaluation_duration_seconds_count", {"result": "Success"}, 1),
        ("execution_duration_seconds_count", {"result": "success"}, 1),
    ]:
        assert gangs.metric(f"scheduler_preemption_{name}", preemptor=kind, **labels) == value
