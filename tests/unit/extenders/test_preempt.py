"""The preempt verb."""

import pytest

from pyscheduler.framework.backend import ExtenderError
from pyscheduler.testing import make_pod

PREEMPT = {"preemptVerb": "preempt"}
PLACED = {"a1": ("a", 4, 1), "b1": ("b", 3, 2), "b2": ("b", 1, 3), "c1": ("c", 4, 100)}


def keep(violations=None, **nodes):
    return {
        "nodeNameToMetaVictims": {
            node: {
                "pods": [{"uid": uid} for uid in uids.split()],
                "numPDBViolations": (violations or {}).get(node),
            }
            for node, uids in nodes.items()
        }
    }


def preempt(scheduler):
    """Returns the pods that were evicted. Unreviewed, that is a1."""
    for name, (node, cpu, priority) in PLACED.items():
        pod = make_pod(name, node=node, cpu=cpu, priority=priority, hostname="kept")
        pod["metadata"]["uid"] = name
        scheduler.add(pod)
    scheduler.add(make_pod("p", cpu=3, priority=100))
    return {name for name in PLACED if not scheduler.find("Pod", name)}


@pytest.mark.parametrize(
    ("reply", "evicted"),
    [
        (keep(a="a1", b="b1"), {"a1"}),
        (keep(b="b1"), {"b1"}),
        (keep(b="b1 b2 b1"), {"b1", "b2"}),
        (keep({"a": 1}, a="a1", b="b1"), {"b1"}),
    ],
)
def test_the_cheapest_candidate_of_the_reply_is_taken(extended, extender, reply, evicted):
    extender.replies["preempt"] = reply
    scheduler = extended(PREEMPT)
    assert preempt(scheduler) == evicted
    assert scheduler.node_of("p") == PLACED[min(evicted)][0]
    assert extender.requests("preempt")[0]["NodeNameToMetaVictims"] == {
        "a": {"Pods": [{"UID": "a1"}], "NumPDBViolations": 0},
        "b": {"Pods": [{"UID": "b1"}], "NumPDBViolations": 0},
    }


@pytest.mark.parametrize(
    ("reply", "why", "if_ignorable"),
    [
        ({}, "preemption: no candidate node for preemption", set()),
        (keep(a="", b="b1"), 'expected at least one victim pod on node "a"', {"b1"}),
        (keep(b="a1"), 'there is no pod with UID "a1" on node "b"', {"a1"}),
        (keep(b="nobody"), 'there is no pod with UID "nobody"', {"a1"}),
        (keep(c="c1"), 'node "c" was not offered', {"a1"}),
        (b"{", "bad reply", {"a1"}),
        (ExtenderError("down"), 'running preempt extender "http://127.0.0.1/x": down', {"a1"}),
    ],
)
def test_a_veto_or_a_fault_evicts_nothing(extended, extender, reply, why, if_ignorable):
    extender.replies["preempt"] = reply
    assert preempt(extended(PREEMPT | {"ignorable": True})) == if_ignorable
    scheduler = extended(PREEMPT)
    assert preempt(scheduler) == set()
    assert why in scheduler.message("p")
    extender.replies["preempt"] = keep(a="a1")
    scheduler.patch("Node", "a", {"metadata": {"annotations": {"any": "thing"}}})
    assert scheduler.node_of("p") == "a"


def test_a_victim_must_have_a_lower_priority(extended, extender):
    extender.replies["preempt"] = keep(a="a1 peer")
    scheduler = extended(PREEMPT)
    peer = make_pod("peer", node="a", priority=100)
    peer["metadata"]["uid"] = "peer"
    scheduler.add(peer)
    assert preempt(scheduler) == set()
    assert "victim default/peer does not have a lower priority" in scheduler.message("p")


def test_the_next_extender_gets_what_is_left_as_whole_pods(extended, extender):
    extender.replies = {"preempt": keep(b="b1 b2"), "second": {}}
    scheduler = extended(PREEMPT, {"preemptVerb": "second", "nodeCacheCapable": False})
    assert preempt(scheduler) == set()
    whole = [scheduler.get("Pod", name) for name in ("b1", "b2")]
    assert extender.requests("second")[0]["NodeNameToVictims"] == {
        "b": {"Pods": whole, "NumPDBViolations": 0}
    }
