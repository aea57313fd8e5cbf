"""The judge of the alpha run passes what is sound, and nothing else."""

import copy

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.parity import allocations, extended, upstream_changes
from tests.parity.scenario import FINALIZER, Outcome
from tests.parity.wants import Wants
from tests.support.devices import DRIVER, ask, claim, device_class, user
from tests.support.gates import card, partitioned_card, share, shared_card

TOLERATIONS = [{"key": "worn", "operator": "Exists"}]
CONDITIONS = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]}
POLICY = {"default": "2Gi", "validRange": {"min": "2Gi", "step": "3Gi"}}
CARD = card(
    "a",
    "card",
    allowMultipleAllocations=True,
    capacity={"memory": {"value": "10Gi", "requestPolicy": POLICY}},
    taints=[{"key": "worn", "effect": "NoSchedule"}],
    **CONDITIONS,
)
SOUND = {
    "shareID": "1",
    "consumedCapacity": {"memory": "5Gi"},
    "tolerations": TOLERATIONS,
    **CONDITIONS,
}


def wants_of(request, *objects):
    pod = user("p", "p")
    pod["metadata"]["uid"] = "p"
    every = [make_node("a"), make_node("b"), device_class(), claim("p", request), *objects]
    return Wants(pod, lambda kind: [each for each in every if each["kind"] == kind])


def allocated(manifest, pool, device, **fields):
    result = {"request": "r0", "driver": DRIVER, "pool": pool, "device": device, **fields}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    allocation = {
        "devices": {"results": [result]},
        "nodeSelector": {"nodeSelectorTerms": [term]},
        "allocationTimestamp": "2030-01-01T00:00:00Z",
    }
    written = copy.deepcopy(manifest)
    written["metadata"]["finalizers"] = [FINALIZER]
    return written | {"status": {"allocation": allocation, "reservedFor": [{"uid": "p"}]}}


def flaws(wants, written, *, bound=False):
    pod = {"spec": {"nodeName": "a"} if bound else {}, "status": {}}
    return "\n".join(allocations.flaws(wants, "a", Outcome(pod=pod, claims=[written])))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"consumedCapacity": {"memory": "3Gi"}}, "consumedCapacity of"),
        ({"tolerations": []}, "tolerations of"),
        ({"bindingFailureConditions": []}, "bindingFailureConditions of"),
        ({"bindingConditions": []}, "it was not bound"),
    ],
)
def test_a_result_must_have_the_rounded_share_and_all_that_is_copied(change, complaint):
    wants = wants_of(share("3Gi") | {"tolerations": TOLERATIONS}, CARD)
    [wanted] = wants.claims
    assert not flaws(wants, allocated(wanted, "a-card", "card", **SOUND))
    assert complaint in flaws(wants, allocated(wanted, "a-card", "card", **SOUND | change))


def test_a_share_beyond_what_is_left_is_a_flaw():
    other = allocated(claim("other"), "a-card", "card", consumedCapacity={"memory": "8Gi"})
    wants = wants_of(share("3Gi") | {"tolerations": TOLERATIONS}, CARD, other)
    assert "too full" in flaws(wants, allocated(wants.claims[0], "a-card", "card", **SOUND))


def test_a_partition_that_overlaps_another_is_a_flaw():
    other = allocated(claim("other"), "a-partitioned", "blocks-01")
    wants = wants_of(ask(), partitioned_card("a"), other)
    for device, complaint in [("blocks-2", ""), ("blocks-1", "overdraws a counter")]:
        found = flaws(wants, allocated(wants.claims[0], "a-partitioned", device), bound=True)
        assert found.rpartition(f"{device} ")[2] == complaint


@pytest.mark.parametrize(("quarters", "fits"), [(3, True), (4, False)])
def test_admin_access_pays_again_for_a_partition_that_its_pod_takes(quarters, fits):
    wants = wants_of(ask(quarters), partitioned_card("a"))
    wants.unallocated.append(claim("watch", ask(adminAccess=True)))
    assert wants.fit("a") == fits


def test_an_init_container_borrows_from_later_containers_and_shares_the_shortfall():
    def container(name, count, **fields):
        return {"name": name, "resources": {"requests": {"cpu": "1", "x.io/y": count}}, **fields}

    init = [
        container("i", "4"),
        container("side", "1", restartPolicy="Always"),
        container("j", "5"),
    ]
    pod = make_pod("p", initContainers=init, containers=[container("main", "2")])
    requests, mappings = extended.requests_and_mappings(extended.needs_of(pod, {"x.io/y"}))
    side, extra, main = (f"container-{index}-request-1" for index in (1, 2, 3))
    assert requests == {side: ("x.io/y", 1), extra: ("x.io/y", 3), main: ("x.io/y", 2)}
    used = {"i": [side, main, extra], "side": [side], "j": [main, extra], "main": [main]}
    assert mappings == {(name, "x.io/y", each) for name in used for each in used[name]}


def test_a_change_upstream_accounts_only_for_the_nodes_where_it_matters():
    wants = wants_of(share("1Gi") | {"count": 2}, shared_card("a"))

    def accounting_for(*theirs):
        outcome = Outcome(node=theirs[0], feasible=set(theirs))
        return upstream_changes.accounting_for(wants, outcome, Outcome())

    assert accounting_for("a") == {"1.36: one request does not get two shares of one device"}
    assert not accounting_for("a", "b")


def test_a_verdict_is_held_to_the_search_in_both_directions():
    wants, refusal = wants_of(share("1Gi"), shared_card("a")), (allocations.NO_DEVICES,)
    assert not allocations.wrong_verdicts(wants, Outcome(feasible={"a"}, refusals={"b": refusal}))
    assert allocations.wrong_verdicts(wants, Outcome(feasible={"b"}, refusals={"a": refusal})) == [
        "b lacks the devices",
        "a has the devices",
    ]
