"""TaintToleration and NodeUnschedulable."""

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.engine import scores, wakes

CORDON = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}


@pytest.mark.parametrize(
    ("toleration", "admitted"),
    [
        ({"key": "other", "operator": "Exists"}, set()),
        ({"key": "k", "value": "v"}, {"no-schedule", "no-execute"}),
        ({"key": "k", "value": "other"}, set()),
        ({"key": "k"}, set()),
        ({"key": "k", "operator": "Exists", "effect": "NoExecute"}, {"no-execute"}),
        (CORDON, {"cordoned"}),
        ({"operator": "Exists"}, {"no-schedule", "no-execute", "cordoned"}),
    ],
)
def test_filters(start, toleration, admitted):
    scheduler = start()
    scheduler.add(
        make_node("soft", taints=["k=v:PreferNoSchedule"]),
        make_node("no-schedule", taints=["k=v:NoSchedule"]),
        make_node("no-execute", taints=["k=v:NoExecute"]),
        make_node("cordoned", unschedulable=True),
        make_pod("p", tolerations=[toleration]),
    )
    assert scheduler.attempts("p")[0].feasible == {"soft"} | admitted


@pytest.mark.parametrize(
    ("tolerated", "expected"),
    [("", [100, 67, 34, 0]), ("x", [100, 100, 50, 0]), ("xyz", [100] * 4)],
)
def test_scores(start, tolerated, expected):
    scheduler = start()
    for count, name in enumerate("abcd"):
        scheduler.add(make_node(name, taints=[f"{key}:PreferNoSchedule" for key in "xyz"[:count]]))
    scheduler.add(make_pod("p", tolerations=[{"key": key} for key in tolerated]))
    assert list(scores(scheduler, "TaintToleration").values()) == [3 * each for each in expected]


@pytest.mark.parametrize(
    ("obstacle", "change", "woken"),
    [
        ({"taints": ["k"]}, make_node("a"), True),
        ({"taints": ["k"]}, make_node("a", taints=["other"]), False),
        ({"taints": ["k"]}, make_node("b", taints=["k:PreferNoSchedule"]), True),
        ({"taints": ["k"]}, make_node("b", taints=["k"]), False),
        ({"taints": ["k"]}, make_pod("p", tolerations=[{"key": "k"}]), True),
        ({"unschedulable": True}, make_node("a"), True),
        ({"unschedulable": True}, make_node("b"), True),
        ({"unschedulable": True}, make_node("b", unschedulable=True), False),
        ({"unschedulable": True}, make_pod("p", tolerations=[CORDON]), True),
        ({"unschedulable": True}, make_pod("p", tolerations=[{"key": "k"}]), False),
    ],
)
def test_hints(start, obstacle, change, woken):
    scheduler = start()
    scheduler.add(make_node("a", **obstacle), make_pod("p"))
    reason = "had untolerated taint(s)" if "taints" in obstacle else "were unschedulable"
    assert scheduler.message("p") == f"0/1 nodes are available: 1 node(s) {reason}."
    assert wakes(scheduler, change) == woken
    assert bool(scheduler.node_of("p")) == woken
