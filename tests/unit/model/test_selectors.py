import msgspec
import pytest

from pyscheduler.framework import LabelSelector, Node, NodeSelector, Pod, Selector
from pyscheduler.model.selector_index import SelectorIndex
from pyscheduler.model.selectors import UnsupportedConstraint
from pyscheduler.testing import make_node, make_pod


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": values}


def selector(*expressions, **labels):
    manifest = {"matchLabels": labels, "matchExpressions": expressions}
    return Selector.of(msgspec.convert(manifest, LabelSelector))


@pytest.mark.parametrize(
    ("requirement", "accepted"),
    [
        (("In", "1", "x"), ["1", "x"]),
        (("NotIn", "1"), [None, "", "10", "x"]),
        (("Exists",), ["", "1", "10", "x"]),
        (("DoesNotExist",), [None]),
        (("Gt", "2"), ["10"]),
        (("Lt", "10"), ["1"]),
        (("Gt", "x"), []),
    ],
)
def test_operators(requirement, accepted):
    compiled = selector(expression("k", *requirement))
    values = [None, "", "1", "10", "x"]
    assert [v for v in values if compiled.matches({} if v is None else {"k": v})] == accepted


def test_an_unknown_operator_is_not_ignored():
    with pytest.raises(UnsupportedConstraint, match="Near"):
        selector(expression("k", "Near", "1"))


def test_an_absent_selector_matches_nothing_and_an_empty_one_everything():
    assert (Selector.of(None).matches({}), selector().matches({})) == (False, True)


def test_namespaces_and_termination():
    manifest = make_pod("p", labels={"app": "web"})
    manifest["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    pod, web = Pod.from_dict(manifest), selector(app="web")
    assert web.in_namespaces(["default", "other"]).selects(pod)
    assert not web.in_namespaces(["other"]).selects(pod)
    assert not web.not_terminating().selects(pod)


HAS, LACKS = expression("k", "Exists"), expression("k", "DoesNotExist")


@pytest.mark.parametrize(
    ("terms", "matches"),
    [
        ([], False),
        ([{}], False),
        ([{"matchExpressions": [LACKS]}, {"matchExpressions": [HAS]}], True),
        ([{"matchExpressions": [LACKS, HAS]}], False),
        ([{"matchFields": [expression("metadata.name", "In", "a")]}], True),
        ([{"matchFields": [expression("metadata.name", "NotIn", "a")]}], False),
    ],
)
def test_node_selector_terms(terms, matches):
    node = Node.from_dict(make_node("a", labels={"k": "v"}))
    assert msgspec.convert({"nodeSelectorTerms": terms}, NodeSelector).matches(node) is matches


def test_the_index_finds_each_matching_selector_once():
    index = SelectorIndex()
    index.add("all", selector())
    index.add("none", Selector.NOTHING)
    index.add("either", selector(expression("app", "In", "web", "db")))
    index.add("both", selector(app="web", tier="front"))
    assert sorted(index.matching({"app": "web", "tier": "front"})) == ["all", "both", "either"]
    index.remove("all")
    assert list(index.matching({"app": "db", "tier": "front"})) == ["either"]
