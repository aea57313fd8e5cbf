from pyscheduler.testing import make_node
from tests.support.devices import ask, claim, device_class, gpus, template, template_user, user

CLUSTER = [make_node("a"), device_class(), gpus("a", 2)]


def findings(report):
    [rule] = report.rules
    return rule.nodes["a"]


def test_a_new_pods_template_is_expanded_and_its_shortage_counted(explain):
    report = explain(*CLUSTER, template("three", ask(3)), template_user("p", "three"))
    assert findings(report) == [
        "claim p-gpu: request r0 wants 3 of class gpu, and 2 of the 2 that match are free"
    ]
    assert explain(*CLUSTER, template("one"), template_user("p", "one")).result == "fits"


def test_claims_that_fit_only_apart_are_named(explain):
    report = explain(*CLUSTER, claim("x", ask(2)), claim("y"), user("p", "x", "y"))
    assert findings(report) == ["has devices for each of the claims x, y, but not for all at once"]
