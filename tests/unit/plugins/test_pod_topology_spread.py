import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.rules import HOST, ZONE, spread

WEB = {"app": "web"}
TERMINATING = {"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}}
SKEWED = "node(s) didn't match pod topology spread constraints"


def web(name, *constraints, **fields):
    fields.setdefault("labels", WEB)
    return make_pod(name, topologySpreadConstraints=list(constraints), **fields)


@pytest.fixture
def zones(start):
    """Zone a has two web pods, b has one and c has none."""
    scheduler = start()
    scheduler.add(
        make_node("a1", zone="a", labels={"pool": "x"}),
        make_node("a2", zone="a", labels={"pool": "x"}),
        make_node("b1", zone="b", labels={"pool": "x"}),
        make_node("c1", zone="c"),
        make_node("bare"),
        web("one", node="a1", labels=WEB | {"rev": "1"}),
        web("two", node="a1", labels=WEB | {"rev": "1"}),
        web("three", node="b1", labels=WEB | {"rev": "2"}),
    )
    return scheduler


@pytest.mark.parametrize(
    ("pod", "feasible"),
    [
        (web("p", spread("web")), "c1"),
        (web("p", spread("web", max_skew=2)), "b1 c1"),
        (web("p", spread("web"), labels={}), "b1 c1"),
        (web("p", spread("web"), namespace="other"), "a1 a2 b1 c1"),
        (web("p", spread("web"), nodeSelector={"pool": "x"}), "b1"),
        (web("p", spread("web", nodeAffinityPolicy="Ignore"), nodeSelector={"pool": "x"}), ""),
        (web("p", spread("web", minDomains=3), nodeSelector={"pool": "x"}), ""),
        (
            web("p", spread("web", matchLabelKeys=["rev", "x"]), labels=WEB | {"rev": "2"}),
            "a1 a2 c1",
        ),
        (web("p", spread("web", max_skew=3), spread("web", HOST)), "a2 c1"),
        (web("p", spread("web") | {"labelSelector": {}}), "a1 a2 b1 c1"),
        (web("p", spread("web") | {"labelSelector": None}), "a1 a2 b1 c1"),
    ],
)
def test_filter(zones, pod, feasible):
    zones.add(pod)
    assert zones.attempts(f"{pod['metadata']['namespace']}/p")[0].feasible == set(feasible.split())


def test_a_value_from_a_newer_server_keeps_the_pod_pending(zones):
    zones.add(web("p", spread("web") | {"whenUnsatisfiable": "Sometimes"}))
    assert 'whenUnsatisfiable "Sometimes" is neither' in zones.message("p")


@pytest.mark.parametrize(("policy", "bound"), [("Ignore", 2), ("Honor", 4)])
def test_a_tainted_node_is_an_empty_domain_unless_taints_are_honored(start, policy, bound):
    scheduler = start()
    scheduler.add(make_node("a"), make_node("b"), make_node("c", taints=["x:NoSchedule"]))
    scheduler.add(*(web(f"p{i}", spread("web", HOST, nodeTaintsPolicy=policy)) for i in range(4)))
    assert sum(scheduler.node_of(f"p{i}") is not None for i in range(4)) == bound
    if bound == 2:
        assert scheduler.message("p3") == (
            f"0/3 nodes are available: 1 node(s) had untolerated taint(s), 2 {SKEWED}."
        )


def test_score(zones):
    zones.add(web("p", spread("web", hard=False)))
    # Three domains: raw is round(count * ln 5), which is 3, 2 and 0. The weight is 2.
    scores = zones.attempts("p")[0].scores["PodTopologySpread"]
    assert scores == {"a1": 0, "a2": 0, "b1": 66, "c1": 200, "bare": 0}


def owned_by(kind, api_version, selector):
    pod = web("p")
    owner = {"apiVersion": api_version, "kind": kind, "name": "web", "controller": True}
    pod["metadata"]["ownerReferences"] = [] if kind == "Service" else [owner]
    metadata = {"name": "web", "namespace": "default"}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": metadata,
        "spec": {"selector": selector},
    }, pod


@pytest.mark.parametrize(
    "objects",
    [
        owned_by("Service", "v1", WEB),
        owned_by("ReplicationController", "v1", WEB),
        owned_by("ReplicaSet", "apps/v1", {"matchLabels": WEB}),
        owned_by("StatefulSet", "apps/v1", {"matchLabels": WEB}),
    ],
    ids=lambda objects: objects[0]["kind"],
)
def test_system_defaults(zones, objects):
    zones.add(*objects)
    # host: count * ln 7 + 2; zone, where there is one: count * ln 6 + 4. Raw: 13, 10, 10, 6, 2.
    scores = zones.attempts("p")[0].scores["PodTopologySpread"]
    assert scores == {"a1": 30, "a2": 76, "b1": 76, "c1": 138, "bare": 200}


def test_a_pod_that_belongs_to_nothing_has_no_defaults(zones):
    zones.add(web("p"))
    assert "PodTopologySpread" not in zones.attempts("p")[0].scores


def test_a_listed_hard_default_ends_with_its_service(start):
    default = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    args = {"defaultingType": "List", "defaultConstraints": [default]}
    scheduler = start(args={"PodTopologySpread": args})
    scheduler.add(make_node("bare"), *owned_by("Service", "v1", WEB))
    assert f"{SKEWED} (missing required label)" in scheduler.message("p")
    scheduler.delete("Service", "web")
    assert scheduler.node_of("p") == "bare"


@pytest.fixture
def parked(start):
    """p may enter only zone a, which is a pod ahead of zone b."""
    scheduler = start()
    scheduler.add(
        make_node("a", zone="a", labels={"pool": "x"}),
        make_node("b", zone="b", labels={"pool": "x"}, cpu=0),
        web("one", node="a"),
        web("p", spread("web", nodeTaintsPolicy="Honor"), cpu=1, nodeSelector={"pool": "x"}),
    )
    assert scheduler.queue_of("p") == "unschedulable"
    return scheduler


CURES = {
    "a pod leaves": lambda s: s.delete("Pod", "one"),
    "a pod starts terminating": lambda s: s.patch("Pod", "one", TERMINATING),
    "a pod is relabelled": lambda s: s.patch("Pod", "one", {"metadata": {"labels": None}}),
    "the other zone catches up": lambda s: s.add(web("two", node="b")),
    "it is relabelled itself": lambda s: s.patch("Pod", "p", {"metadata": {"labels": None}}),
    "the empty domain is deleted": lambda s: s.delete("Node", "b"),
    "the empty domain is merged": lambda s: s.patch(
        "Node", "b", {"metadata": {"labels": {ZONE: "a"}}}
    ),
    "the empty domain leaves the pool": lambda s: s.patch(
        "Node", "b", {"metadata": {"labels": {"pool": None}}}
    ),
    "the empty domain is tainted": lambda s: s.patch(
        "Node", "b", {"spec": {"taints": [{"key": "x", "effect": "NoSchedule"}]}}
    ),
}


@pytest.mark.parametrize("cure", CURES)
def test_cures(parked, cure):
    CURES[cure](parked)
    assert parked.node_of("p") == "a"


def test_other_pods_cost_no_hint(parked):
    parked.add(
        make_pod("db", node="b", labels={"app": "db"}), web("x", node="b", namespace="other")
    )
    assert len(parked.attempts("p")) == 1
    assert parked.metric("scheduler_queueing_hint_execution_duration_seconds_count") == 0
