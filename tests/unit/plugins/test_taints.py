"""TaintToleration and NodeUnschedulable."""

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.engine import scores, wakes
from tests.support.rules import spread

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


def comparing(operator, value, **fields):
    return {"key": "sla", "operator": operator, "value": value, **fields}


@pytest.mark.parametrize(
    ("toleration", "admitted"),
    [
        (comparing("Gt", "900"), {"950", "1000"}),
        (comparing("Lt", "950"), {"-5", "0", "900"}),
        (comparing("Gt", "-6"), {"-5", "0", "900", "950", "1000"}),
        (comparing("Gt", "900", effect="NoExecute"), set()),
        (comparing("Gt", "900", key="other"), set()),
        (comparing("Gt", "0900"), set()),
        (comparing("Lt", ""), set()),
        (comparing("Lt", str(2**63)), set()),
    ],
)
def test_gt_and_lt_compare_plain_integers(start, toleration, admitted):
    scheduler = start()
    values = ["-5", "0", "900", "950", "1000", "0950", "+950", "-0", "95.5", "high", "", str(2**63)]
    for value in values:
        scheduler.add(make_node(value or "empty", taints=[f"sla={value}"]))
    scheduler.add(make_pod("p", tolerations=[toleration]))
    assert scheduler.attempts("p")[0].feasible == admitted


def test_gt_spares_a_node_its_penalty(start):
    scheduler = start()
    scheduler.add(*(make_node(n, taints=[f"sla={n}:PreferNoSchedule"]) for n in ("800", "950")))
    scheduler.add(make_pod("p", tolerations=[comparing("Gt", "900")]))
    assert scores(scheduler, "TaintToleration") == {"800": 0, "950": 300}


def test_a_taint_whose_value_passes_the_bound_wakes_the_pod(start):
    scheduler = start()
    scheduler.add(make_node("a", taints=["sla=800"]))
    scheduler.add(make_pod("p", tolerations=[comparing("Gt", "900")]))
    assert not wakes(scheduler, make_node("a", taints=["sla=900"]))
    assert wakes(scheduler, make_node("a", taints=["sla=901"]))
    assert scheduler.node_of("p") == "a"


def test_a_cordon_has_no_value_to_compare(start):
    scheduler = start()
    toleration = comparing("Gt", "-1", key=CORDON["key"])
    scheduler.add(make_node("a", unschedulable=True), make_pod("p", tolerations=[toleration]))
    assert "were unschedulable" in scheduler.message("p")


@pytest.mark.parametrize(("value", "node"), [("950", None), ("800", "a")])
def test_spreading_counts_an_empty_zone_only_if_its_taint_is_within_the_bound(start, value, node):
    scheduler, web = start(), {"app": "web"}
    full = make_node("b", zone="y", pods=0, taints=[f"sla={value}"])
    scheduler.add(make_node("a", zone="x"), full, make_pod("old", labels=web, node="a"))
    rules = {"topologySpreadConstraints": [spread("web", nodeTaintsPolicy="Honor")]}
    scheduler.add(make_pod("p", labels=web, tolerations=[comparing("Gt", "900")], **rules))
    assert scheduler.node_of("p") == node
