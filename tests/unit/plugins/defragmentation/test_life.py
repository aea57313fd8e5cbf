"""Moves in the scheduler, from the plan until every replacement runs."""

import pytest

from pyscheduler.offline.world.devices import DeviceClaims
from pyscheduler.testing import make_node
from tests.support import devices
from tests.support.batch import (
    bound,
    evicted,
    finish_evictions,
    gang,
    gpu_pod,
    nominated,
    quota,
    refuse,
)
from tests.support.device_features import card, offering, share
from tests.support.moves import (
    MOVED_FROM,
    MOVES,
    apart_by,
    carry_out,
    held,
    one_way_out,
    owned,
    planned,
    replace_evicted,
    replacement_of,
    replica,
    scattered,
    whole,
)
from tests.support.queues import gpu_nodes, in_queue, queue

# The whole life of a move.


def test_a_gang_gets_whole_nodes_and_each_replacement_lands_where_it_was_planned(scheduler):
    scheduler.add(*gpu_nodes(16), *scattered(16))
    scheduler.add(*gang("train", 4, gpus=8))
    assert len(nominated(scheduler)) == 4
    assert "pods are being moved to make room for it" in scheduler.message("train-0")

    assert len(carry_out(scheduler)) == 4
    assert len(bound(scheduler, "train")) == 4
    assert scheduler.metric(MOVES, result="landed") == 4
    assert not held(scheduler)
    assert not evicted(scheduler)


def test_both_sides_are_told_and_the_replacement_is_marked(scheduler):
    scheduler.add(*one_way_out(replica("web-0", "node-0")), whole())
    moved = "Moved from node-0 to node-1, to make room for pod default/job"
    assert scheduler.events("web-0") == [("Moved", moved)]
    assert ("Defragmenting", "Moving default/web-0 from node-0 to node-1") in scheduler.events(
        "job"
    )
    (condition,) = scheduler.get("Pod", "web-0")["status"]["conditions"]
    assert condition["reason"] == "EvictionByEvictionAPI"

    (new,) = replace_evicted(scheduler).values()
    assert scheduler.get("Pod", new)["metadata"]["annotations"][MOVED_FROM] == "node-0"
    finish_evictions(scheduler)
    assert scheduler.node_of("job") == "node-0"


def test_both_rooms_are_held_until_a_late_replacement_comes(scheduler):
    scheduler.add(*gpu_nodes(2), replica("web-0", "node-0", 2), gpu_pod("bare", 6, node="node-1"))
    scheduler.add(whole())
    late = replacement_of(scheduler.get("Pod", "web-0"))

    scheduler.add(gpu_pod("equal", preemptionPolicy="Never"))
    finish_evictions(scheduler)
    scheduler.add(gpu_pod("higher", priority=9, preemptionPolicy="Never"))
    scheduler.advance(100)
    assert bound(scheduler) == {"bare", "job"}

    scheduler.add(late)
    assert scheduler.node_of(late["metadata"]["name"]) == "node-1"


def test_a_replacement_does_not_wait_for_a_preemption_on_its_destination(scheduler):
    low = gpu_pod("low", 7, node="node-1", priority=-5)
    scheduler.add(*gpu_nodes(2), replica("web-0", "node-0"), low, *gpu_nodes(1, 7, "spare"))
    scheduler.add(whole(priority=1))
    scheduler.add(gpu_pod("high", 7, priority=1, nodeSelector={"kubernetes.io/hostname": "node-1"}))
    assert evicted(scheduler) == {"web-0", "low"}
    scheduler.add(new := replacement_of(scheduler.get("Pod", "web-0")))
    assert scheduler.node_of(new["metadata"]["name"]) == "node-1"


def test_numbered_replicas_each_get_their_own_destination(start):
    scheduler = start()
    pods = [replica(f"db-{n}", "node-0", n, "StatefulSet", labels={"n": str(n)}) for n in (1, 3)]
    bare = [gpu_pod("a", 7, node="node-1"), gpu_pod("b", 5, node="node-2")]
    scheduler.add(*gpu_nodes(3), *pods, *bare, whole())
    assert carry_out(scheduler) == {"db-1": "node-1", "db-3": "node-2"}


def test_moving_comes_before_preempting(scheduler):
    scheduler.add(*gpu_nodes(2), gpu_pod("bare", node="node-1", priority=-5))
    scheduler.add(replica("a", "node-0"), replica("b", "node-0"), whole(priority=9))
    assert carry_out(scheduler) == {"a": "node-1", "b": "node-1"}


def test_preemption_is_left_for_when_no_move_helps(scheduler):
    scheduler.add(*gpu_nodes(2), *scattered(2, gpus=5), whole(priority=9))
    (victim,) = evicted(scheduler)
    assert [reason for reason, _ in scheduler.events(victim)] == ["Preempted"]


def test_nothing_is_moved_for_room_that_is_about_to_be_free(scheduler):
    scheduler.add(*gpu_nodes(3), *scattered(3))
    deleted = {"deletionTimestamp": "2025-01-01T00:00:30Z", "deletionGracePeriodSeconds": 30}
    scheduler.patch("Pod", "web-2", {"metadata": deleted})
    scheduler.add(whole())
    assert evicted(scheduler) == {"web-2"}


def test_a_job_is_tried_again_when_a_destination_frees_up(scheduler):
    scheduler.add(*gpu_nodes(2), replica("web-0", "node-0", 4))
    scheduler.add(gpu_pod("bare", 2, node="node-1"), gpu_pod("ends", 4, node="node-1"), whole())
    assert not evicted(scheduler)
    scheduler.delete("Pod", "ends")
    scheduler.advance(2)
    assert planned(scheduler) == {"web-0": "node-1"}


def test_a_replacement_that_its_predecessor_repels_waits_and_harms_no_one(scheduler):
    web = replica("web-0", "node-0", **apart_by("topology.kubernetes.io/zone"))
    scheduler.add(*gpu_nodes(2, zone="a"), *gpu_nodes(1, 1, "other", zone="b"), web)
    scheduler.add(gpu_pod("low", node="other-0", priority=-5), gpu_pod("bare", node="node-1"))
    scheduler.add(whole())
    (new,) = replace_evicted(scheduler).values()
    assert "the pod that it replaces is still leaving" in scheduler.message(new)
    assert finish_evictions(scheduler) == {"web-0"}
    assert scheduler.node_of(new) == "node-1"


# When the plan goes stale.


def test_a_destination_stays_held_through_a_binding_that_fails(scheduler):
    scheduler.add(*gpu_nodes(2), replica("web-0", "node-0"), gpu_pod("bare", 7, node="node-1"))
    scheduler.add(whole(), gpu_pod("thief", preemptionPolicy="Never"))
    calls = refuse(scheduler, "bind", lambda _: len(calls) == 1, 500)
    assert carry_out(scheduler) == {"web-0": "node-1"}


def test_refused_evictions_are_not_repeated_at_once_and_do_not_use_up_the_hour(start):
    scheduler = start(maxMovesPerHour=2)
    calls = refuse(scheduler, "evict", lambda _: len(calls) < 4, 429)
    scheduler.add(*one_way_out(replica("web-0", "node-0")), whole())
    scheduler.advance(50)
    assert len(calls) == 1
    scheduler.advance(400)
    assert evicted(scheduler) == {"web-0"}


def test_a_pod_whose_template_names_its_node_is_evicted_only_once(scheduler):
    scheduler.add(*one_way_out(replica("web-0", "node-0")), whole())
    scheduler.add(replica("web-again", "node-0"))
    finish_evictions(scheduler, wait=130)
    assert not evicted(scheduler)


def test_a_destination_is_let_go_if_no_replacement_comes_and_its_siblings_then_stay(scheduler):
    scheduler.add(*gpu_nodes(3), *scattered(3), whole())
    finish_evictions(scheduler, wait=110)
    assert len(held(scheduler)) == 1
    scheduler.advance(15)
    assert not held(scheduler)
    assert scheduler.metric(MOVES, result="not_replaced") == 1

    scheduler.add(whole("next"))
    scheduler.advance(120)
    assert not evicted(scheduler)


def test_a_refused_eviction_lets_go_of_both_rooms(scheduler):
    calls = refuse(scheduler, "evict", lambda _: True)
    scheduler.add(*one_way_out(replica("web-0", "node-0")), whole())
    scheduler.advance(30)
    assert calls == ["web-0"]
    assert held(scheduler) == nominated(scheduler) == set()
    assert scheduler.metric(MOVES, result="not_evicted") == 1


def test_if_one_eviction_of_a_gangs_is_refused_another_pod_is_moved(scheduler):
    calls = refuse(scheduler, "evict", lambda name: name == "web-0")
    scheduler.add(*gpu_nodes(4), *scattered(4), *gang("train", 2, gpus=8))
    scheduler.advance(15)
    assert len(calls) == 3
    carry_out(scheduler)
    assert len(bound(scheduler, "train")) == 2
    assert not held(scheduler)


def test_a_replacement_whose_destination_dies_goes_elsewhere_but_not_into_the_jobs_room(scheduler):
    scheduler.add(*gpu_nodes(3), replica("web-0", "node-0"))
    scheduler.add(gpu_pod("a", 7, node="node-1"), gpu_pod("b", 6, node="node-2"), whole())
    assert planned(scheduler) == {"web-0": "node-1"}
    scheduler.delete("Node", "node-1")
    (new,) = replace_evicted(scheduler).values()
    finish_evictions(scheduler)
    assert (scheduler.node_of(new), scheduler.node_of("job")) == ("node-2", "node-0")
    assert scheduler.metric(MOVES, result="landed_elsewhere") == 1
    assert not held(scheduler)


def test_the_moves_end_even_if_the_job_is_deleted(scheduler):
    scheduler.add(*one_way_out(replica("web-0", "node-0")), whole())
    scheduler.delete("Pod", "job")
    carry_out(scheduler)
    assert not held(scheduler)


def test_no_pod_is_moved_for_a_job_whose_binding_would_be_refused(scheduler):
    refuse(scheduler, "check_binding", lambda _: True)
    scheduler.add(*one_way_out(replica("web-0", "node-0")), whole())
    scheduler.advance(20)
    assert evicted(scheduler) == held(scheduler) == set()


def test_a_new_leader_keeps_the_room_that_pods_are_leaving(scheduler):
    leaving, waiting = replica("web-0", "node-0"), whole()
    leaving["metadata"] |= {"deletionTimestamp": "2025-01-01T00:00:30Z"}
    waiting["status"] = {"nominatedNodeName": "node-0"}
    scheduler.add(*one_way_out(leaving), waiting)
    assert nominated(scheduler) == {"job"}
    assert "pods are leaving the room that is kept for it" in scheduler.message("job")


# What else is held for a replacement.


def test_in_a_strict_queue_no_pod_is_moved_to_the_end_of_a_line(start):
    scheduler = start("FairShare")
    scheduler.add(queue("a", dequeue="Strict"), in_queue("a", gpu_pod("huge", 9)))
    scheduler.add(*one_way_out(in_queue("a", replica("web-0", "node-0"))), whole())
    assert not evicted(scheduler)

    scheduler.delete("Pod", "huge")
    scheduler.advance(62)
    scheduler.add(in_queue("a", gpu_pod("later", 9)))
    assert carry_out(scheduler) == {"web-0": "node-1"}


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("plugin", ["FairShare", "CapacityScheduling"])
def test_a_moved_pods_part_of_a_limit_is_kept_for_its_replacement(start, plugin, is_late):
    scheduler = start(plugin)
    ours = replica("web-0", "node-0"), gpu_pod("bare", node="node-1"), gpu_pod("waiting")
    scheduler.add(queue("a", limit=2), quota("default", 2, 2), quota("b", 8, 16), *gpu_nodes(2))
    scheduler.add(*(in_queue("a", each) for each in ours), whole(namespace="b"))
    new = replacement_of(scheduler.get("Pod", "web-0"))
    scheduler.add(*[new] * (not is_late))
    finish_evictions(scheduler, wait=30)
    scheduler.add(*[new] * is_late)
    assert bound(scheduler) == {"bare", "job", new["metadata"]["name"]}


@pytest.mark.parametrize("plugin", ["FairShare", "CapacityScheduling"])
def test_that_part_goes_to_others_if_no_replacement_comes(start, plugin):
    scheduler = start(plugin)
    ours = replica("web-0", "node-0"), gpu_pod("bare", node="node-1"), gpu_pod("waiting")
    scheduler.add(queue("a", limit=2), quota("default", 2, 2), quota("b", 8, 16), *gpu_nodes(2))
    scheduler.add(*(in_queue("a", each) for each in ours), whole(namespace="b"))
    finish_evictions(scheduler, wait=140)
    assert bound(scheduler) == {"bare", "job", "waiting"}


@pytest.mark.parametrize(
    ("offer", "small", "large"),
    [
        (lambda node: devices.gpus(node, 2), devices.ask(1), devices.ask(2)),
        (lambda node: offering(node, card("40Gi")), share("20Gi"), share("40Gi")),
    ],
    ids=["devices", "shares"],
)
def test_a_replacement_gets_a_claim_of_its_own_on_devices_that_were_held(
    scheduler, offer, small, large
):
    claims = DeviceClaims(scheduler._cluster)

    def add(pod):
        scheduler.add(pod)
        claims.generate(("default", pod["metadata"]["name"]))
        scheduler.advance(2)

    templates = devices.template("small", small), devices.template("large", large)
    scheduler.add(devices.device_class(), *templates, make_node("a"), offer("a"))
    add(owned(devices.template_user("web-0", "small")))
    scheduler.patch("Node", "a", {"spec": {"unschedulable": True}})
    scheduler.add(make_node("b"), offer("b"))
    add(devices.template_user("bare", "small"))
    scheduler.patch("Node", "a", {"spec": {"unschedulable": False}})

    add(devices.template_user("job", "large"))
    assert planned(scheduler) == {"web-0": "b"}
    moved = scheduler.get("Pod", "web-0")
    finish_evictions(scheduler, wait=12)
    claims.release(moved)
    add(devices.template_user("thief", "small"))
    scheduler.advance(12)
    assert (scheduler.node_of("job"), scheduler.node_of("thief")) == ("a", None)

    add(new := replacement_of(moved))
    assert scheduler.node_of(new["metadata"]["name"]) == "b"
