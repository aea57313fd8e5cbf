from pyscheduler.testing import make_node, make_pod
from tests.support.device_features import ATTACHABLE, offering
from tests.support.devices import DRIVER, claim, device_class, gpus, template, template_user, user

CLUSTER = [make_node("a"), device_class(), gpus("a"), template("one")]


def test_a_missing_template_keeps_the_pod_pending(simulate):
    pods = simulate([*CLUSTER, template_user("p", "one"), template_user("q", "absent")])["pods"]
    assert pods["p"]["node"] == "a"
    assert "ResourceClaim not created yet" in pods["q"]["message"]


def test_a_finished_pod_frees_its_devices(simulate):
    done, used = user("done", "used", node="a"), claim("used")
    done["metadata"]["uid"], done["status"] = "u", {"phase": "Succeeded"}
    result = {"request": "r0", "driver": DRIVER, "pool": "a", "device": "a-0"}
    used["status"] = {
        "allocation": {"devices": {"results": [result]}},
        "reservedFor": [{"resource": "pods", "name": "done", "uid": "u"}],
    }
    assert simulate([*CLUSTER, done, used, template_user("p", "one")])["pods"]["p"]["node"] == "a"
    done["status"] = {"phase": "Running"}
    assert not simulate([*CLUSTER, done, used, template_user("p", "one")])["pods"]["p"]["node"]


def test_a_drained_pod_gets_a_new_claim_elsewhere(simulate):
    pod = template_user("p", "one", node="b")
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r"}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    outcome = simulate([*CLUSTER, make_node("b"), gpus("b"), pod], "--drain", "b")
    assert outcome["pods"]["p"]["node"] == "a"


def test_a_driver_meets_binding_conditions(simulate):
    objects = [make_node("a"), device_class(), offering("a", ATTACHABLE), template("one")]
    assert simulate([*objects, template_user("p", "one")])["pods"]["p"]["node"] == "a"


def test_a_drained_pod_frees_the_device_of_its_extended_resource(simulate):
    serving = device_class(extendedResourceName="example.com/gpu")
    resources = {"limits": {"example.com/gpu": 1}}
    pod = make_pod("p", node="b", containers=[{"name": "c", "resources": resources}])
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r"}
    pod["metadata"] |= {"uid": "u", "ownerReferences": [owner | {"controller": True}]}
    pod["status"] = {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}
    made, user_entry = claim("made"), {"resource": "pods", "name": "p", "uid": "u"}
    made["metadata"]["ownerReferences"] = [{"kind": "Pod", "uid": "u", "controller": True}]
    result = {"request": "r0", "driver": DRIVER, "pool": "net", "device": "net-0"}
    made["status"] = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [user_entry]}
    objects = [make_node("a"), make_node("b"), serving, gpus("net", allNodes=True), made, pod]
    assert simulate(objects, "--drain", "b")["pods"]["p"]["node"] == "a"
