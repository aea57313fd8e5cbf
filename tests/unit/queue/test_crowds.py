"""With hundreds of pods parked, an event wakes only those that it could help."""

import pytest

from pyscheduler.framework import NODES, Action, ClusterEvent, Plugin, Sieve, Status
from pyscheduler.testing import make_node, make_pod
from tests.support.rules import apart, near, spread, term

KINDS = {
    "big": {"cpu": 8},
    "picky": {"nodeSelector": {"pool": "x"}},
    "lonely": {"affinity": near(term("db"))},
    "zoned": {
        "topologySpreadConstraints": [spread("web")],
        "tolerations": [{"operator": "Exists"}],
    },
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
    crowd.patch("Node", "a", {"metadata": {"labels": {"revision": "2"}}})
    crowd.delete("Node", "new")
    assert attempts(crowd) == {"big": 1, "picky": 1, "lonely": 1, "zoned": 1}
    assert crowd.metric("scheduler_queueing_hint_execution_duration_seconds_count") == 0


def test_a_change_that_can_help_wakes_those_that_it_can(crowd):
    crowd.delete("Pod", "small-0")
    crowd.delete("Pod", "small-1")
    assert crowd.node_of("big-0") == "a"
    crowd.add(make_node("new", labels={"pool": "x"}, taints=["not-ready:NoSchedule"]))
    crowd.patch("Node", "new", {"spec": {"taints": None}})
    assert crowd.node_of("picky-99") == "new"
    assert attempts(crowd) == {"big": 2, "picky": 2, "lonely": 1, "zoned": 1}


def test_a_change_to_a_node_that_refuses_a_pod_may_still_help_it_on_another(crowd):
    for name in ("a", "tainted"):
        crowd.patch("Node", name, {"metadata": {"labels": {"rack": "1"}}})
    crowd.add(make_pod("rival", labels={"app": "rival"}, node="tainted"))
    crowd.add(make_pod("shy", affinity=apart(term("rival", "rack"))))
    assert crowd.node_of("shy") is None
    crowd.patch("Node", "tainted", {"metadata": {"labels": {"rack": "2"}}})
    assert crowd.node_of("shy") == "a"


def test_a_sieve_is_asked_once_for_each_shape_and_its_sample_may_have_left(start):
    asked = []

    def may_help(pod, old, new):
        asked.append(pod.labels["team"])
        return pod.labels["team"] in new.labels

    class Teams(Plugin):
        def events(self):
            sieve = Sieve(lambda pod: pod.labels["team"], may_help)
            return [ClusterEvent(NODES, Action.UPDATE_NODE_LABEL, sieve=sieve)]

        def filter_nodes(self, state, pod, nodes):
            yield ~nodes.has_label(pod.labels["team"]), Status.unresolvable("not theirs")

    scheduler = start(Teams)
    scheduler.add(make_node("a", pods=500))
    scheduler.add(*(make_pod(f"p{n}", labels={"team": "xy"[n % 2]}) for n in range(300)))
    scheduler.delete("Pod", "p0")
    scheduler.patch("Node", "a", {"metadata": {"labels": {"x": ""}}})
    assert sorted(asked) == ["x", "y"]
    assert [scheduler.node_of(pod) for pod in ("p298", "p299")] == ["a", None]


def test_a_crowd_that_is_being_retried_is_still_a_crowd(crowd):
    """Otherwise each deletion would wake the few that are back, and so on without end."""

    def delete_a_pod_meanwhile(decision):
        if decision.pod.name == "big-50" and crowd.find("Pod", "small-0"):
            crowd._cluster.remove("Pod", "default", "small-0")

    scheduler = crowd._offline.scheduler
    scheduler.observers.append(delete_a_pod_meanwhile)
    scheduler.queue.activate([queued.pod.uid for queued in scheduler.queue])
    crowd.advance(15)
    assert len(crowd.attempts("big-0")) == 2


def test_a_coarse_sieve_spares_the_fine_one(start):
    asked = []

    def has(key):
        def may_help(pod, old, new):
            asked.append(pod.labels[key])
            return pod.labels[key] in new.labels

        return may_help

    class Teams(Plugin):
        def events(self):
            by_site = Sieve(lambda pod: pod.labels["site"], has("site"))
            sieve = Sieve(lambda pod: pod.labels["team"], has("team"), after=by_site)
            return [ClusterEvent(NODES, Action.UPDATE_NODE_LABEL, sieve=sieve)]

        def filter_nodes(self, state, pod, nodes):
            yield ~nodes.has_label(pod.labels["team"]), Status.unresolvable("not theirs")

    scheduler = start(Teams)
    scheduler.add(make_node("a"))
    scheduler.add(
        *(make_pod(f"p{n}", labels={"team": f"t{n}", "site": f"s{n // 3}"}) for n in range(300))
    )
    scheduler.patch("Node", "a", {"metadata": {"labels": {"s0": "", "t1": ""}}})
    assert [name for name in asked if name.startswith("t")] == ["t0", "t1", "t2"]
    assert [scheduler.node_of(pod) for pod in ("p0", "p1")] == [None, "a"]
