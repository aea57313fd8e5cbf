"""With hundreds of pods parked, an event wakes only those that it could help."""

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.rules import near, term

KINDS = {
    "big": {"cpu": 8},
    "picky": {"nodeSelector": {"pool": "x"}},
    "lonely": {"affinity": near(term("db"))},
}


@pytest.fixture
def crowd(start):
    scheduler = start()
    scheduler.add(make_node("a", cpu=8), make_node("tainted", taints=["x:NoSchedule"]))
    scheduler.add(*(make_pod(f"small-{n}", cpu=1, node="a") for n in range(2)))
    scheduler.add(*(make_pod(f"{kind}-{n}", **KINDS[kind]) for kind in KINDS for n in range(100)))
    return scheduler


def attempts(scheduler):
    return {kind: len(scheduler.attempts(f"{kind}-99")) for kind in KINDS}


def test_churn_that_cannot_help_wakes_no_one_and_asks_about_no_pod(crowd):
    crowd.delete("Pod", "small-0")
    crowd.add(make_node("new", taints=["not-ready:NoSchedule"]))
    crowd.patch("Node", "new", {"spec": {"taints": None}})
    crowd.delete("Node", "new")
    assert attempts(crowd) == {"big": 1, "picky": 1, "lonely": 1}
    assert crowd.metric("scheduler_queueing_hint_execution_duration_seconds_count") == 0


def test_a_change_that_can_help_wakes_those_that_it_can(crowd):
    crowd.delete("Pod", "small-0")
    crowd.delete("Pod", "small-1")
    assert crowd.node_of("big-0") == "a"
    crowd.add(make_node("new", labels={"pool": "x"}, taints=["not-ready:NoSchedule"]))
    crowd.patch("Node", "new", {"spec": {"taints": None}})
    assert crowd.node_of("picky-99") == "new"
    assert attempts(crowd) == {"big": 2, "picky": 2, "lonely": 1}
