"""Moves in the scheduler, from the plan until every replacement runs."""

import pytest

from pyscheduler.framework import Plugin, Selector
from pyscheduler.offline.world.devices import DeviceClaims
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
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
    running_gang,
)
from tests.support.device_features import card, offering, share
from tests.support.moves import (
    MOVED_FROM,
    held,
    moving_config,
    owned,
    planned,
    replace_evicted,
    replacement_of,
    replica,
    scattered,
)
from tests.support.queues import gpu_nodes, in_queue, queue
from tests.support.racks import LEVELS, in_one_rack, racks
from tests.support.volcano import SORT_ONLY

MOVES = "scheduler_defragmentation_moves_total"


@pytest.fixture
def start():
    started = []

    def start(*plugins, own=(), **options):
        config = moving_config(*plugins, *(each.name for each in own), **options)
        started.append(InProcessScheduler(*own, config=config, graceful_deletion=True))
        return started[-1]

    yield start
    for scheduler in started:
        scheduler.close()


@pytest.fixture(params=[(), ("FairShare",)], ids=["plain", "shared"])
def scheduler(start, request):
    return start(*request.param)


def whole(name="job", **fields):
    return gpu_pod(name, 8, **fields)


def one_way_out(pod):
    """Two nodes, where a whole one is free only if that pod leaves node-0."""
    return [*gpu_nodes(2), pod, gpu_pod("bare", node="node-1")]


def budget(allowed):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}},
        "status": {"disruptionsAllowed": allowed},
    }


def job(status=None, **spec):
    metadata = {"name": "web", "namespace": "default", "uid": "uid-of-web"}
    fields = {"metadata": metadata, "spec": {"completions": 9} | spec, "status": status}
    return {"apiVersion": "batch/v1", "kind": "Job", **fields}


def policy(*rules):
    return {"podFailurePolicy": {"rules": rules}}


def on_disruption(action):
    return {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}


def fail_on(operator, *codes):
    return {"action": "FailJob", "onExitCodes": {"operator": operator, "values": codes}}


def apart_by(key):
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": key}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return {"labels": {"app": "web"}, "affinity": affinity}


def carry_out(scheduler):
    """Returns the plan, having checked that each replacement has followed it."""
    plan = planned(scheduler)
    new = replace_evicted(scheduler)
    finish_evictions(scheduler, wait=12)
    assert {old: scheduler.node_of(name) for old, name in new.items()} == plan
    return plan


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


# What is never moved.


def annotated(key, value):
    return replica("web-0", "node-0", annotations={key: value})


def with_volume(**source):
    return replica("web-0", "node-0", volumes=[{"name": "data", **source}])


@pytest.mark.parametrize(
    "pod",
    [
        gpu_pod("web-0", node="node-0"),
        *(replica("web-0", "node-0", kind=kind) for kind in ("DaemonSet", "Node", "Workflow")),
        annotated("kubernetes.io/config.mirror", "abc"),
        with_volume(emptyDir={}),
        with_volume(hostPath={"path": "/data"}),
        replica("web-0", "node-0", schedulerName="default-scheduler"),
        replica("web-0", "node-0", priority=1),
        replica("web-0", "node-0", nodeSelector={"kubernetes.io/hostname": "node-0"}),
        annotated("descheduler.alpha.kubernetes.io/prefer-no-eviction", ""),
        annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
        annotated("karpenter.sh/do-not-disrupt", "true"),
        annotated("karpenter.sh/do-not-disrupt", "2h"),
        annotated("karpenter.sh/do-not-evict", "true"),
        annotated("pyscheduler.io/preemptible", "false"),
        annotated(MOVED_FROM, "node-9"),
    ],
)
def test_these_stay(start, pod):
    scheduler = start()
    scheduler.add(*one_way_out(pod), whole())
    scheduler.advance(70)
    assert evicted(scheduler) == held(scheduler) == set()


@pytest.mark.parametrize(
    "pod",
    [
        with_volume(emptyDir={"medium": "Memory"}),
        annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
        annotated("karpenter.sh/do-not-disrupt", "false"),
        replica("web-0", "node-0", kind="Workflow"),
        replica("web-0", "node-0", schedulerName="plain"),
    ],
)
def test_these_may_go(start, pod):
    plain = {"schedulerName": "plain", "plugins": SORT_ONLY}
    scheduler = start(others=[plain], otherControllers=["Workflow"])
    scheduler.add(*one_way_out(pod), whole())
    assert carry_out(scheduler) == {"web-0": "node-1"}


@pytest.mark.parametrize(
    "key", ["karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"]
)
def test_the_pods_of_a_marked_node_stay(start, key):
    scheduler = start()
    scheduler.add(*gpu_nodes(2, annotations={key: "true"}), *scattered(2), whole())
    assert not evicted(scheduler)


@pytest.mark.parametrize(
    ("plugins", "pod"),
    [
        (["FairShare"], in_queue("slow", replica("web-0", "node-0"))),
        ([], annotated("karpenter.sh/do-not-disrupt", "1h")),
        ([], annotated(MOVED_FROM, "node-9")),
    ],
)
def test_a_young_pod_is_moved_once_it_is_old_enough(start, plugins, pod):
    scheduler = start(*plugins)
    pod = pod | {"status": {"startTime": scheduler.now().isoformat()}}
    scheduler.add(queue("slow", minRuntime="1h"), *one_way_out(pod), whole())
    scheduler.advance(3590)
    assert not evicted(scheduler)
    scheduler.advance(80)
    assert evicted(scheduler) == {"web-0"}


def test_a_pod_never_goes_back(start):
    scheduler = start(moveAgainAfter="0s")
    scheduler.add(*one_way_out(annotated(MOVED_FROM, "node-1")), whole())
    assert not evicted(scheduler)
    scheduler.add(*gpu_nodes(1, 1, "small"))
    scheduler.advance(70)
    assert planned(scheduler) == {"web-0": "small-0"}


@pytest.mark.parametrize(("minimum", "moved"), [(3, 0), (2, 1)])
def test_only_a_spare_member_of_a_gang_is_moved(scheduler, minimum, moved):
    group, *members = running_gang("old", ["node-0", "node-1", "node-2"], minimum)
    scheduler.add(*gpu_nodes(3), group, *map(owned, members), whole(), whole("second"))
    assert len(carry_out(scheduler)) == moved


@pytest.mark.parametrize(("allowed", "moved"), [(1, 0), (2, 2)])
def test_a_plan_is_within_its_budgets_or_is_not_made(scheduler, allowed, moved):
    scheduler.add(*gpu_nodes(4), budget(allowed), *scattered(4, labels={"app": "web"}))
    scheduler.add(*gang("train", 2, gpus=8))
    assert len(evicted(scheduler)) == moved


@pytest.mark.parametrize(
    ("spec", "moved"),
    [
        ({}, 2),
        ({"backoffLimit": 1}, 0),
        ({"backoffLimit": 3, "status": {"failed": 2}}, 0),
        ({"backoffLimit": 2, "status": {"uncountedTerminatedPods": {"failed": ["x"]}}}, 0),
        ({"backoffLimit": 99, "status": {"failed": 2}}, 2),
        ({"backoffLimit": 99, "status": {"failed": 3}}, 0),  # it would back off for 160 s
        ({"completions": None, "status": {"succeeded": 1}}, 0),
        ({"backoffLimit": 99, "status": {"failed": 3, "succeeded": 5}}, 2),
        (policy(fail_on("In", 42)), 2),
        (policy(fail_on("In", 1) | {"action": "Count"}, fail_on("NotIn", 1)), 0),
        (policy(fail_on("NotIn", 0, 42), on_disruption("Ignore")), 0),
        (policy(on_disruption("Ignore"), fail_on("In", 143)), 2),
        ({"backoffLimitPerIndex": 0}, 0),
        ({"backoffLimitPerIndex": 1}, 2),
        ({"backoffLimit": 0, **policy(on_disruption("Ignore"))}, 2),
        (policy(on_disruption("FailJob")), 0),
    ],
)
def test_no_move_fails_a_job(start, spec, moved):
    scheduler = start()
    scheduler.add(*gpu_nodes(4), job(**spec), *scattered(4, kind="Job"), *gang("train", 2, gpus=8))
    assert len(evicted(scheduler)) == moved


def test_nor_do_the_moves_of_two_plans_together(start):
    scheduler = start()
    scheduler.add(*gpu_nodes(4), job(backoffLimit=1), *scattered(4, kind="Job"))
    scheduler.add(whole("a"), whole("b"))
    assert len(evicted(scheduler)) == 1


def test_a_pod_stays_with_a_persistent_volume_that_is_a_path_on_its_node(start):
    scheduler = start()
    metadata = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    volume = {
        "kind": "PersistentVolume",
        "metadata": metadata,
        "spec": {"hostPath": {"path": "/d"}},
    }
    claim = {"kind": "PersistentVolumeClaim", "spec": {"volumeName": "data"}}
    claim["metadata"] = metadata | {"namespace": "default"}
    scheduler.add(*({"apiVersion": "v1", **each} for each in (volume, claim)))
    scheduler.add(*one_way_out(with_volume(persistentVolumeClaim={"claimName": "data"})), whole())
    assert not evicted(scheduler)
    scheduler.patch("PersistentVolume", "data", {"spec": {"hostPath": None}})
    scheduler.advance(70)
    assert evicted(scheduler) == {"web-0"}


def test_another_plugin_may_protect_a_pod_or_object_to_its_move(start):
    class Careful(Plugin):
        def protected_pods(self, workload, pods):
            return pods.isin(self.handle.pods_matching(Selector.from_labels({"saving": "yes"})))

        def objection_to_move(self, workload, pod, others):
            return "it is the second" if pod.name == "web-1" else None

    scheduler = start(own=[Careful])
    first = replica("web-0", "node-0", labels={"saving": "yes"})
    scheduler.add(*gpu_nodes(3), first, *scattered(3)[1:], whole())
    assert evicted(scheduler) == {"web-2"}


# Limits.


def test_a_plan_that_needs_more_moves_than_are_allowed_at_once_is_not_begun(start):
    scheduler = start(maxMovesAtOnce=2)
    scheduler.add(*gpu_nodes(8), *scattered(8), *gang("train", 3, gpus=8))
    assert not evicted(scheduler)

    scheduler.add(*(whole(f"job-{n}") for n in range(3)))
    assert len(carry_out(scheduler)) == 2
    assert len(carry_out(scheduler)) == 1


def test_the_limit_for_an_hour_counts_an_earlier_leaders_moves(start):
    scheduler = start(maxMovesPerHour=2)
    earlier = replica("earlier", "node-5", annotations={MOVED_FROM: "node-0"})
    earlier["metadata"]["creationTimestamp"] = scheduler.now().isoformat()
    scheduler.add(*gpu_nodes(6), *scattered(6), earlier, whole("a"), whole("b"))
    assert len(carry_out(scheduler)) == 1
    scheduler.advance(3580)
    assert not evicted(scheduler)
    scheduler.advance(70)
    assert "web-1" in evicted(scheduler)


def test_a_dry_run_only_writes_events_and_only_once(start):
    scheduler = start(dryRun=True)
    scheduler.add(*one_way_out(replica("web-0", "node-0")), whole())
    scheduler.add(make_pod("passing"))
    scheduler.delete("Pod", "passing")
    scheduler.advance(200)
    why = "Would move from node-0 to node-1, to make room for pod default/job"
    assert scheduler.events("web-0") == [("WouldMove", why)]
    assert "WouldDefragment" in dict(scheduler.events("job"))
    assert evicted(scheduler) == held(scheduler) == set()
    assert scheduler.metric(MOVES, result="dry_run") == 1


def test_a_job_that_never_preempts_moves_no_one(scheduler):
    scheduler.add(*gpu_nodes(2), *scattered(2), whole(preemptionPolicy="Never"))
    assert not evicted(scheduler)


@pytest.mark.parametrize("plugin", ["FairShare", "CapacityScheduling"])
@pytest.mark.parametrize("wants", [[whole()], gang("train", 2, gpus=4)])
def test_no_pod_is_moved_for_a_job_that_is_over_its_limit(start, plugin, wants):
    scheduler = start(plugin)
    scheduler.add(queue("default", limit=12), quota("default", 1, 12))
    scheduler.add(*gpu_nodes(3), *scattered(2, gpus=2), gpu_pod("bare", node="node-2"))
    scheduler.add(*wants)
    assert not evicted(scheduler)


# The search.


def test_it_takes_the_fewest_pods_and_passes_over_those_with_nowhere_to_go(scheduler):
    sizes = {"node-0": [1, 1, 1], "node-1": [7], "node-2": [2, 2], "node-3": [1, 1, 1, 1]}
    pods = [replica(f"{at}-{n}", at, size) for at in sizes for n, size in enumerate(sizes[at])]
    scheduler.add(*gpu_nodes(4), *pods, whole())
    assert carry_out(scheduler).keys() == {"node-2-0", "node-2-1"}


def test_two_pods_are_not_both_given_the_one_hole(scheduler):
    scheduler.add(*gpu_nodes(5), *scattered(2, gpus=4), gpu_pod("bare", 4, node="node-2"))
    small = [replica(f"small-{n}", "node-3", gpus) for n, gpus in enumerate([2, 2, 1])]
    scheduler.add(*small, gpu_pod("large", 7, node="node-4"), *gang("train", 2, gpus=8))
    assert len(carry_out(scheduler)) == 4
    assert len(bound(scheduler, "train")) == 2


def test_a_pod_that_uses_only_cpu_is_moved_if_that_is_what_strands_the_gpus(scheduler):
    hog = owned(make_pod("hog", cpu=60, node="node-0"))
    scheduler.add(*gpu_nodes(1), make_node("plain", cpu=64), hog, whole(cpu=32))
    assert carry_out(scheduler) == {"hog": "plain"}


def test_such_a_pod_goes_where_the_profile_would_put_it_and_strands_no_other_gpus(start):
    scheduler = start("LeastFragmentation")
    hog = owned(make_pod("hog", cpu=60, node="node-0"))
    others = *gpu_nodes(1, 4, "small", cpu=61), make_node("plain", cpu=96)
    scheduler.add(*gpu_nodes(1), *others, hog, whole(cpu=32))
    assert carry_out(scheduler) == {"hog": "plain"}


def test_a_destination_passes_every_filter(scheduler):
    scheduler.add(*gpu_nodes(2), *scattered(2, **apart_by("kubernetes.io/hostname")))
    scheduler.add(*gpu_nodes(1, 1, "tainted", taints=["k=v:NoSchedule"]), *gpu_nodes(1, 4, "open"))
    scheduler.add(whole())
    assert carry_out(scheduler) == {"web-0": "open-0"}


def test_a_gang_gets_the_rack_that_takes_the_fewest_moves(start):
    scheduler = start(args=LEVELS)
    on = ["b1-r1-0", "b1-r1-0", "b1-r1-1", "b1-r2-0", "b1-r2-1", "b1-r3-0"]
    pods = [replica(f"web-{n}", node) for n, node in enumerate(on)]
    scheduler.add(*racks(8, b1_r1=2, b1_r2=2, b1_r3=1), *pods, *in_one_rack("train", 2, gpus=8))
    assert carry_out(scheduler).keys() == {"web-3", "web-4"}
    assert {scheduler.node_of(f"train-{n}") for n in (0, 1)} == {"b1-r2-0", "b1-r2-1"}


def test_a_pod_stays_in_its_queues_pool(start):
    scheduler = start("FairShare")
    own = gpu_nodes(2, labels={"pool": "a"})
    pods = [
        in_queue("a", replica("web-0", "node-0")),
        in_queue("a", gpu_pod("bare", node="node-1")),
    ]
    scheduler.add(*own, *gpu_nodes(1, 1, "outside"), *pods)
    scheduler.add(queue("a", nodeSelector={"pool": "a"}), in_queue("a", whole()))
    assert carry_out(scheduler) == {"web-0": "node-1"}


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


# Devices.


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
