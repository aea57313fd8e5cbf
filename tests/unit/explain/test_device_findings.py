import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.device_features import (
    ATTACHABLE,
    card,
    cut,
    offering,
    partitioned,
    share,
    taint_rule,
)
from tests.support.devices import (
    DRIVER,
    ask,
    claim,
    device_class,
    gpus,
    template,
    template_user,
    user,
)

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


def allocated(name, device, **result):
    result = {"request": "r0", "driver": DRIVER, "pool": "a", "device": device, **result}
    return claim(name) | {"status": {"allocation": {"devices": {"results": [result]}}}}


SHARED = allocated("other", "a-0", shareID="1", consumedCapacity={"memory": "35Gi"})
WANTS_ONE = "claim p: request r0 wants 1 of class gpu, and"


@pytest.mark.parametrize(
    ("objects", "wanted", "finding"),
    [
        (
            [offering("a", card(), card("8Gi")), SHARED],
            share("10Gi"),
            f"{WANTS_ONE} 0 of the 1 that match are free (a-0 has 5Gi of memory left for a share "
            "of 10Gi, a-1 cannot give the capacity that is asked)",
        ),
        (
            [*partitioned("a"), allocated("other", "a-4")],
            cut("whole"),
            f"{WANTS_ONE} 0 of the 1 that match are free "
            "(a-0 needs 1 of slot1 where gpu0 has 0 left)",
        ),
        (
            partitioned("a"),
            ask(5),
            "claim p: request r0 wants 5 of class gpu, and 7 of the 7 that match are free "
            "(some may overlap)",
        ),
        (
            [gpus("a", 5), taint_rule()],
            ask(),
            f"{WANTS_ONE} 0 of the 5 that match are free ("
            + "".join(f"a-{number} has the taint broken:NoSchedule, " for number in range(3))
            + "and 2 more)",
        ),
        (
            [gpus("a", slices=2)],
            ask(),
            f"{WANTS_ONE} 0 of the 0 that match are free; pool {DRIVER}/a lacks some of its slices",
        ),
    ],
    ids=["shares", "counters", "overlap", "taints", "pool"],
)
def test_what_keeps_a_request_off_each_device_is_named(explain, objects, wanted, finding):
    objects = make_node("a"), device_class(), *objects, claim("p", wanted), user("p", "p")
    report = explain(*objects, version="1.37")
    assert findings(report) == [finding]


def test_a_failed_binding_condition_is_named(explain):
    failed = allocated("p", "a-0", **ATTACHABLE)
    stuck = {"type": "Stuck", "status": "True", "reason": "NoLink"}
    status = {"driver": DRIVER, "pool": "a", "device": "a-0", "conditions": [stuck]}
    failed["status"]["devices"] = [status]
    report = explain(*CLUSTER, failed, user("p", "p"))
    assert findings(report) == ['device binding failed: claim=p, reason=NoLink, message=""']


def test_a_bound_pods_extended_resource_is_free_for_it(explain):
    pod = make_pod("p", resources={"example.com/gpu": 1}, node="a")
    pod["status"] = {"extendedResourceClaimStatus": {"resourceClaimName": "held"}}
    served = device_class(extendedResourceName="example.com/gpu")

    report = explain(make_node("a"), served, gpus("a"), allocated("held", "a-0"), pod)

    assert (report.result, report.rules) == ("bound", [])


def test_an_extended_resource_that_waits_for_its_driver_is_said_to(explain):
    pod = make_pod("p", resources={"example.com/gpu": 1})
    pod["metadata"]["uid"] = "1"
    made = allocated("made", "a-0", **ATTACHABLE)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": True}
    marked = {"resource.kubernetes.io/extended-resource-claim": "true"}
    made["metadata"] |= {"ownerReferences": [owner], "annotations": marked}
    served = device_class(extendedResourceName="example.com/gpu")

    [finding] = findings(explain(make_node("a"), served, gpus("a", 2), made, pod))

    assert finding.startswith("claim made waits for the binding conditions of its devices")
