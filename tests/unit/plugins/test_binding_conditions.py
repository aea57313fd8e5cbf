"""Devices that a driver has to attach before their pod is bound."""

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.batch import GROUP_LABEL, bound, pod_group
from tests.support.device_features import ATTACHABLE, CLAIM, got, offering, report, three_nodes
from tests.support.devices import claim, claimant, device_class, results, user


@pytest.fixture
def scheduler(pyscheduler_in_process):
    scheduler = pyscheduler_in_process(args={"DynamicResources": {"bindingTimeout": "100s"}})
    fabric = offering("fabric", ATTACHABLE | {"bindsToNode": True}, allNodes=True)
    scheduler.add(*three_nodes(), fabric, *claimant("p"))
    return scheduler


def allocation(scheduler):
    return scheduler.get(CLAIM, "p")["status"]["allocation"]


def failures(scheduler, pod="p"):
    return [note for reason, note in scheduler.events(pod) if reason == "FailedScheduling"]


def test_the_pod_is_bound_once_the_driver_reports_and_others_do_not_wait(scheduler):
    node = scheduler.attempts("p")[0].node
    [term] = allocation(scheduler)["nodeSelector"]["nodeSelectorTerms"]
    assert term["matchFields"][0]["values"] == [node]
    assert ATTACHABLE.items() <= results(scheduler.get(CLAIM, "p"))[0].items()
    assert allocation(scheduler)["allocationTimestamp"] == f"{scheduler.now():%FT%TZ}"
    note = f"waiting for binding conditions for device on node {node}"
    assert scheduler.events("p") == [("BindingConditionsPending", note)]
    scheduler.add(make_pod("other"))
    report(scheduler, "p", type="Attached", status="False")
    scheduler.advance(99)
    assert bound(scheduler) == {"other"}
    report(scheduler, "p", type="Attached")
    assert (scheduler.node_of("p"), len(scheduler.attempts("p"))) == (node, 1)


def test_a_failure_gives_up_the_device_and_another_is_tried(scheduler):
    scheduler.add(offering("b", {}))
    scheduler.delete("ResourceSlice", "fabric")
    report(scheduler, "p", type="Stuck", reason="NoLink", message='port "3"')
    scheduler.advance(10)
    first, second = failures(scheduler)
    assert first.endswith(r'device binding failed: claim=p, reason=NoLink, message="port \"3\""')
    assert "3 resourceclaim not available on the node. deallocation of ResourceClaim" in second
    assert (scheduler.node_of("p"), got(scheduler)) == ("b", ["b-0"])
    assert "devices" not in scheduler.get(CLAIM, "p")["status"]


def test_after_the_timeout_the_claim_starts_afresh(scheduler):
    stamp = allocation(scheduler)["allocationTimestamp"]
    scheduler.advance(110)
    assert failures(scheduler)[0].endswith("device binding timeout: claim=p")
    assert allocation(scheduler)["allocationTimestamp"] > stamp
    report(scheduler, "p", type="Attached")
    assert scheduler.node_of("p")
    waits = "scheduler_dra_bindingconditions_allocations_total"
    assert [scheduler.metric(waits, status=each) for each in ("timeout", "success")] == [1, 1]
    seconds = "scheduler_dra_bindingconditions_wait_duration_seconds_sum"
    assert scheduler.metric(seconds, status="timeout") == pytest.approx(100, abs=1)


def test_a_new_leader_waits_only_for_what_is_left_of_the_time(scheduler, pyscheduler_in_process):
    successor = pyscheduler_in_process(args={"DynamicResources": {"bindingTimeout": "100s"}})
    successor.advance(70)
    fabric = scheduler.get("ResourceSlice", "fabric")
    successor.add(*three_nodes(), fabric, scheduler.get(CLAIM, "p"), scheduler.get("Pod", "p"))
    successor.advance(29)
    assert not failures(successor)
    successor.advance(1.5)
    assert failures(successor)[0].endswith("device binding timeout: claim=p")


@pytest.mark.parametrize("change", ["deleted", "deallocated"])
def test_the_wait_ends_when_the_claim_loses_its_devices(scheduler, change):
    if change == "deleted":
        scheduler.delete(CLAIM, "p")
    else:
        scheduler.patch(CLAIM, "p", {"status": {"allocation": None}})
    assert failures(scheduler)[0].endswith(f"claim default/p got {change} in the meantime")
    assert not scheduler.node_of("p")


def test_a_gang_that_shares_a_failed_claim_gets_it_allocated_again(start_batch):
    scheduler = start_batch()
    members = [user(name, "link", labels={GROUP_LABEL: "g"}) for name in "xy"]
    fabric = offering("fabric", ATTACHABLE, allNodes=True)
    scheduler.add(
        make_node("a"), device_class(), fabric, claim("link"), pod_group("g", 2), *members
    )
    report(scheduler, "link", type="Stuck")
    scheduler.advance(30)
    assert not bound(scheduler)
    report(scheduler, "link", type="Attached")
    assert bound(scheduler) == {"x", "y"}
    assert all(len(scheduler.attempts(name)) > 1 for name in "xy")


@pytest.mark.parametrize("has_finalizer", [False, True])
def test_a_pod_that_is_deleted_meanwhile_is_left_for_the_claim_controller(scheduler, has_finalizer):
    if has_finalizer:
        scheduler.patch("Pod", "p", {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
    else:
        scheduler.delete("Pod", "p")
    assert [each["name"] for each in scheduler.get(CLAIM, "p")["status"]["reservedFor"]] == ["p"]


def test_a_pod_is_not_bound_to_a_node_that_went_while_it_waited(scheduler):
    gone = scheduler.attempts("p")[0].node
    scheduler.delete("Node", gone)
    report(scheduler, "p", type="Attached")
    assert failures(scheduler)[0].endswith(f"node {gone} got deleted in the meantime")
    scheduler.advance(10)
    report(scheduler, "p", type="Attached")
    assert scheduler.node_of("p") in {"a", "b", "c"} - {gone}
