import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.engine import scores, wakes

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NODES = [
    make_node("a", labels={"disk": "ssd", "cores": "8"}),
    make_node("b", labels={"disk": "hdd", "cores": "16"}),
    make_node("c"),
]


def label(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


def named(*names, operator="In"):
    fields = [{"key": "metadata.name", "operator": operator, "values": [name]} for name in names]
    return {"matchFields": fields}


def any_of(*terms):
    return {REQUIRED: {"nodeSelectorTerms": terms}}


def preferring(*weighted):
    return {PREFERRED: [{"weight": weight, "preference": term} for weight, term in weighted]}


def schedule(start, own, added=None, **spec):
    scheduler = start(args={"NodeAffinity": {"addedAffinity": added or {}}})
    scheduler.add(*NODES, make_pod("p", affinity={"nodeAffinity": own}, **spec))
    return scheduler


@pytest.mark.parametrize(
    ("own", "selector", "feasible"),
    [
        ({}, {"disk": "ssd"}, "a"),
        (any_of(label("disk", "NotIn", "ssd")), {}, "bc"),
        (any_of(label("disk", "Exists")), {"cores": "16"}, "b"),
        (any_of(label("cores", "Gt", "9")), {}, "b"),
        (any_of(label("cores", "Lt", "9"), label("disk", "DoesNotExist")), {}, "ac"),
        (any_of({}), {}, ""),
        (any_of(named("a"), named("c")), {}, "ac"),
        (any_of(named("a"), label("disk", "In", "hdd")), {}, "ab"),
        (any_of(named("a", operator="NotIn") | label("disk", "Exists")), {}, "b"),
    ],
)
def test_filter(start, own, selector, feasible):
    assert schedule(start, own, nodeSelector=selector).attempts("p")[0].feasible == set(feasible)


@pytest.mark.parametrize(
    ("own", "added", "message"),
    [
        (any_of(named("a", "b")), None, "pod affinity terms conflict"),
        (any_of(named("z")), None, "3 node(s) didn't satisfy plugin(s) [NodeAffinity]"),
        (any_of(label("disk", "Near", "x")), None, '3 "Near" is not a valid selector operator'),
        (
            any_of(label("disk", "In", "nvme")),
            any_of(label("disk", "Exists")),
            "1 node(s) didn't match scheduler-enforced node affinity, "
            "2 node(s) didn't match Pod's node affinity/selector",
        ),
    ],
)
def test_messages(start, own, added, message):
    assert schedule(start, own, added).message("p") == f"0/3 nodes are available: {message}."


@pytest.mark.parametrize(
    ("own", "added", "expected"),
    [
        (preferring((1, label("disk", "Exists")), (2, named("a"))), None, [100, 33, 0]),
        (preferring((3, named("a"))), preferring((7, named("c"))), [42, 0, 100]),
        (preferring((5, {})), None, [0, 0, 0]),
    ],
)
def test_scores(start, own, added, expected):
    scored = scores(schedule(start, own, added), "NodeAffinity")
    assert list(scored.values()) == [2 * each for each in expected]


@pytest.mark.parametrize(
    ("node", "woken"),
    [
        (make_node("c", labels={"disk": "nvme"}), True),
        (make_node("c", labels={"disk": "tape"}), False),
        (make_node("new", labels={"disk": "nvme"}), True),
        (make_node("new"), False),
    ],
)
def test_hints(start, node, woken):
    assert wakes(schedule(start, any_of(label("disk", "In", "nvme"))), node) == woken
