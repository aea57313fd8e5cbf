"""SchedulingGates and PrioritySort, and the pods that are never tried."""

from pyscheduler.testing import make_node, make_pod
from tests.support.engine import wakes


def gated(*names):
    return make_pod("p", schedulingGates=[{"name": name} for name in names])


def test_a_pod_waits_in_silence_until_its_last_gate_is_gone(start):
    scheduler = start()
    scheduler.add(gated("one", "two"))
    assert not wakes(scheduler, make_node("a"), gated("two"))
    assert (scheduler.events("p"), scheduler.reason("p")) == ([], "")
    assert wakes(scheduler, gated())
    assert scheduler.node_of("p") == "a"


def test_higher_priority_goes_first_and_then_the_earlier_pod(start):
    scheduler = start()
    priorities = {"low": -1, "earlier": 0, "later": 0, "high": 1}
    pods = [make_pod(name, priority=priority) for name, priority in priorities.items()]
    scheduler.add(make_node("a", pods=2), *pods)
    assert [name for name in priorities if scheduler.node_of(name)] == ["earlier", "high"]


def test_a_pod_that_is_being_deleted_is_dropped(start):
    scheduler, pod = start(), make_pod("p")
    pod["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    scheduler.add(make_node("a"), pod)
    assert scheduler.events("p") == [("FailedScheduling", "skip schedule deleting pod: default/p")]
    assert (scheduler.node_of("p"), scheduler.queue_of("p")) == (None, None)
