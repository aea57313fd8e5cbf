import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.rules import ZONE, apart, namespace, near, prefer, term

TEAM = {"matchLabels": {"team": "x"}}
NOT_TEAM = {"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}


def pod(name, app, affinity=None, **fields):
    return make_pod(name, labels={"app": app}, affinity=affinity or {}, **fields)


def populate(scheduler):
    scheduler.add(
        namespace("default"),
        namespace("other", team="x"),
        make_node("a1", zone="a"),
        make_node("a2", zone="a"),
        make_node("b1", zone="b"),
        make_node("bare"),
        pod("db", "db", node="a1"),
        pod("cache", "cache", node="a2"),
        pod("db", "db", node="b1", namespace="other"),
        pod("loner", "loner", apart(term("noisy", ZONE)), node="b1"),
    )
    return scheduler


@pytest.mark.parametrize(
    ("app", "affinity", "feasible"),
    [
        ("web", near(term("db")), "a1"),
        ("web", near(term("db", ZONE)), "a1 a2"),
        ("web", near(term("db", ZONE), term("cache", ZONE)), ""),  # no one pod matches both
        ("web", near(term("db", namespaces=["other"])), "b1"),
        ("web", near(term("db", namespaceSelector=TEAM)), "b1"),
        ("web", near(term("db", namespaceSelector=TEAM, namespaces=["default"])), "a1 b1"),
        ("web", near(term("db", namespaceSelector=NOT_TEAM)), "a1 b1"),  # as kube-scheduler does
        ("web", near(term("web", ZONE)), "a1 a2 b1"),  # the first of its group
        ("db", near(term("db", ZONE)), "a1 a2"),
        ("web", apart(term("db", ZONE)), "b1 bare"),
        ("web", apart(term("db"), term("cache")), "b1 bare"),
        ("noisy", None, "a1 a2 bare"),
    ],
)
def test_filter(start, app, affinity, feasible):
    scheduler = populate(start())
    scheduler.add(pod("p", app, affinity))
    assert scheduler.attempts("p")[0].feasible == set(feasible.split())


def test_each_node_gets_the_first_rule_that_it_breaks(start):
    scheduler = populate(start())
    everywhere = term("db", ZONE, namespaceSelector={})
    scheduler.add(pod("p", "noisy", near(everywhere) | apart(term("db", ZONE))))
    assert scheduler.message("p") == (
        "0/4 nodes are available: 1 node(s) didn't match pod affinity rules, "
        "1 node(s) didn't satisfy existing pods anti-affinity rules, "
        "2 node(s) didn't match pod anti-affinity rules."
    )


FANS = [
    pod("fan", "fan", prefer(10, term("web"), term("web")), node="b1"),
    pod("needy", "needy", near(term("web")), node="bare"),
]
OWN = prefer(40, term("db", ZONE)) | prefer(-60, term("cache"))


@pytest.mark.parametrize(
    ("args", "affinity", "scores"),
    [
        ({}, None, {"a1": 0, "a2": 0, "b1": 100, "bare": 5}),
        ({"hardPodAffinityWeight": 40}, None, {"a1": 0, "a2": 0, "b1": 50, "bare": 100}),
        ({}, OWN, {"a1": 100, "a2": 0, "b1": 66, "bare": 35}),
        (
            {"ignorePreferredTermsOfExistingPods": True},
            OWN,
            {"a1": 100, "a2": 0, "b1": 66, "bare": 35},
        ),
        ({"ignorePreferredTermsOfExistingPods": True}, None, {}),
    ],
)
def test_score(start, args, affinity, scores):
    scheduler = populate(start(args={"InterPodAffinity": args}))
    scheduler.add(*FANS, pod("p", "web", affinity))
    weighted = scheduler.attempts("p")[0].scores.get("InterPodAffinity", {})
    assert weighted == {node: 2 * score for node, score in scores.items()}


def relabel(kind, name, **labels):
    return lambda scheduler: scheduler.patch(kind, name, {"metadata": {"labels": labels}})


def delete(kind, name):
    return lambda scheduler: scheduler.delete(kind, name)


REPELLER = pod("x", "db", apart(term("web", ZONE)), node="full")
PICKY = pod("x", "db", apart(term("web", ZONE, namespaceSelector=NOT_TEAM)), node="full")
DB = pod("x", "db", node="full")

CURES = {
    "a companion arrives": ([], near(term("db", ZONE)), lambda s: s.add(DB)),
    "a pod becomes a companion": ([DB], near(term("c", ZONE)), relabel("Pod", "x", app="c")),
    "its namespace is selected": (
        [DB],
        near(term("db", ZONE, namespaceSelector=TEAM)),
        relabel("Namespace", "default", team="x"),
    ),
    "it becomes the first of its group": (
        [pod("x", "web", node="full")],
        near(term("web")),
        delete("Pod", "x"),
    ),
    "an avoided pod leaves": ([DB], apart(term("db", ZONE)), delete("Pod", "x")),
    "an avoided pod is relabelled": ([DB], apart(term("db", ZONE)), relabel("Pod", "x", app="c")),
    "an avoided pod's node is deleted": ([DB], apart(term("db", ZONE)), delete("Node", "full")),
    "a repelling pod leaves": ([REPELLER], None, delete("Pod", "x")),
    "a repelling pod's node changes zone": (
        [REPELLER],
        None,
        relabel("Node", "full", **{ZONE: "b"}),
    ),
    "it is relabelled itself": ([REPELLER], None, relabel("Pod", "p", app="c")),
    "its namespace is relabelled": ([PICKY], None, relabel("Namespace", "default", team="x")),
}


@pytest.mark.parametrize("name", CURES)
def test_cures(start, name):
    others, affinity, cure = CURES[name]
    scheduler = start()
    scheduler.add(
        namespace("default"), make_node("free", zone="a"), make_node("full", zone="a", cpu=0)
    )
    scheduler.add(*others, pod("p", "web", affinity, cpu=1))
    assert scheduler.queue_of("p") == "unschedulable"
    cure(scheduler)
    assert scheduler.node_of("p") == "free"


def test_an_existing_rule_that_cannot_be_read_is_not_ignored(start):
    odd = {"matchExpressions": [{"key": "app", "operator": "Resembles", "values": ["w"]}]}
    scheduler = start()
    scheduler.add(make_node("a"), make_node("b"))
    scheduler.add(
        pod("x", "db", apart(term("web") | {"labelSelector": odd}), node="a"), pod("p", "web")
    )
    assert scheduler.attempts("p")[0].feasible == {"b"}
