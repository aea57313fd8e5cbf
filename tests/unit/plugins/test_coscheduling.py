import pytest

from pyscheduler.engine.actions.fill import PodsToPlace
from pyscheduler.framework import Status
from pyscheduler.testing import make_node, make_pod
from tests.support.batch import (
    BATCH_PLUGINS,
    GPU,
    born,
    bound,
    evicted,
    gang,
    gpu_pod,
    member,
    nominated,
    pod_group,
    slots,
)
from tests.support.engine import plugin, reload
from tests.support.rules import HOST, budget, near, spread, term
from tests.support.work import calls


def test_a_gang_that_fits_takes_one_attempt_each(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a", "b", "c"), *gang("g", 3))
    assert len(bound(scheduler)) == 3
    assert scheduler.metric("scheduler_schedule_attempts_total") == 3


def test_an_impossible_gang_holds_nothing_and_says_why(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abcde"), make_node("cordoned", unschedulable=True), *gang("g", 8))
    scheduler.advance(300)
    for number in range(8):
        assert scheduler.message(f"g-{number}") == (
            f'0/6 nodes are available: gang "g" waits: 5 of 8 fit: 3 lack {GPU}.'
        )
    assert scheduler.metric("scheduler_schedule_attempts_total") < 16
    scheduler.add(gpu_pod("plain"))
    assert bound(scheduler) == {"plain"}


def test_interleaved_gangs_do_not_deadlock(start_batch):
    scheduler = start_batch()
    scheduler.add(
        *slots(*"abcd"),
        *(each for pair in zip(gang("g", 3), gang("h", 3), strict=True) for each in pair),
    )
    assert bound(scheduler) == {"g-0", "g-1", "g-2"}
    for number in range(3):
        scheduler.patch("Pod", f"g-{number}", {"status": {"phase": "Succeeded"}})
    scheduler.advance(1)
    assert len(bound(scheduler, "h")) == 3


def linked(api_version, spec, **pod_fields):
    group = pod_group("g", 0) | {"apiVersion": api_version, "spec": spec}
    return group, [gpu_pod(f"g-{number}", **pod_fields) for number in range(2)]


TWO = {"minMember": 2}
NATIVE = {"schedulingPolicy": {"gang": {"minCount": 2}}}


@pytest.mark.parametrize(
    ("group", "members"),
    [
        linked(
            "scheduling.sigs.k8s.io/v1alpha1", TWO, labels={"pod-group.scheduling.sigs.k8s.io": "g"}
        ),
        linked(
            "scheduling.volcano.sh/v1beta1", TWO, annotations={"scheduling.k8s.io/group-name": "g"}
        ),
        linked("scheduling.k8s.io/v1alpha2", NATIVE, schedulingGroup={"podGroupName": "g"}),
        linked("scheduling.k8s.io/v1beta1", NATIVE, schedulingGroup={"podGroupName": "g"}),
    ],
    ids=["older group", "Volcano", "native 1.36", "native 1.37"],
)
def test_other_apis(start_batch, group, members):
    scheduler = start_batch()
    scheduler.add(*slots("a"), *members)
    assert 'PodGroup "default/g" of scheduling.' in scheduler.message("g-0")
    scheduler.add(group)
    assert "1 of 2 fit" in scheduler.message("g-0")
    scheduler.add(*slots("b"))
    scheduler.advance(1)
    assert len(bound(scheduler)) == 2


def test_a_group_that_asks_for_more_than_is_implemented_stays_pending(start_batch):
    spec = NATIVE | {"resourceClaims": [{"name": "fabric"}]}
    group, members = linked(
        "scheduling.k8s.io/v1beta1", spec, schedulingGroup={"podGroupName": "g"}
    )
    scheduler = start_batch()
    scheduler.add(*slots("a", "b"), group, *members)
    assert "resourceClaims is not supported" in scheduler.message("g-0")


def test_members_that_are_gated_or_not_ours_do_not_count(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abc"), pod_group("g", 2), member("g", 0))
    scheduler.add(
        member("g", 1, schedulingGates=[{"name": "x"}]), member("g", 2, schedulerName="other")
    )
    assert "fewer than 2 members to schedule" in scheduler.message("g-0")
    scheduler.patch("Pod", "g-1", {"spec": {"schedulingGates": None}})
    assert bound(scheduler) == {"g-0", "g-1"}


def test_members_beyond_the_minimum_are_placed_as_they_fit(start_batch):
    scheduler = start_batch()
    scheduler.add(*gang("g", 4), pod_group("g", 2), *slots(*"abc"))
    assert len(bound(scheduler)) == 3


def test_bound_members_count(start_batch):
    scheduler = start_batch()
    scheduler.add(
        *slots(*"abc"), member("g", 0, node="a"), member("g", 1, node="b"), member("g", 2)
    )
    scheduler.add(pod_group("g", 3))
    assert scheduler.node_of("g-2") == "c"


def test_a_group_that_is_created_anew_does_not_inherit_the_old_ones_members(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abc"), *gang("g", 2))
    scheduler.delete("PodGroup", "g")
    scheduler.add(pod_group("g", 2), member("g", 2), member("g", 3))
    assert "1 of 2 fit" in scheduler.message("g-3")
    scheduler.delete("Pod", "g-0")
    scheduler.advance(1)
    assert bound(scheduler) == {"g-1", "g-2", "g-3"}


def test_min_resources(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"ab"), *gang("g", 2), pod_group("g", 2, minResources={GPU: "3"}))
    assert f"less free {GPU} than its minResources" in scheduler.message("g-0")
    scheduler.add(*slots("c"))
    scheduler.advance(1)
    assert len(bound(scheduler)) == 2


def test_the_largest_member_goes_first_if_it_must(start_batch):
    scheduler = start_batch()
    scheduler.add(make_node("big", cpu=64, resources={GPU: 2}), *slots("small"), pod_group("g", 2))
    scheduler.add(member("g", 0, cpu=1), member("g", 1, gpus=2))
    assert (scheduler.node_of("g-0"), scheduler.node_of("g-1")) == ("small", "big")


@pytest.mark.parametrize("occupied", [False, True])
def test_the_choosiest_member_goes_first_if_it_must(start_batch, occupied):
    scheduler = start_batch()
    best = make_node("best", cpu=64, labels={"pool": "x"}, resources={GPU: 1})
    scheduler.add(best, *slots("other"), *[gpu_pod("low", node="other")] * occupied)
    choosy = member("g", 1, cpu=1, priority=1, nodeSelector={"pool": "x"})
    scheduler.add(pod_group("g", 2), member("g", 0, cpu=1, priority=1), choosy)
    for name in evicted(scheduler):
        scheduler.delete("Pod", name)
    scheduler.advance(1)
    assert (scheduler.node_of("g-0"), scheduler.node_of("g-1")) == ("other", "best")


def test_rules_between_members_hold(start_batch):
    scheduler = start_batch()
    workers = [
        member(
            "g",
            number,
            {"app": "worker"},
            affinity=near(term("leader", "topology.kubernetes.io/zone")),
            topologySpreadConstraints=[spread("worker", HOST)],
        )
        for number in range(4)
    ]
    nodes = [make_node(name, zone="z", resources={GPU: 4}) for name in "ab"]
    scheduler.add(*nodes, pod_group("g", 5), *workers, member("g", 4, {"app": "leader"}))
    assert sorted(scheduler.node_of(f"g-{number}") for number in range(4)) == list("aabb")


def test_a_failed_bind_is_retried_before_any_other_pod(start_batch):
    failures = [Status.error("once")]
    flaky = plugin(
        "Flaky",
        pre_bind=lambda _, pod, __: failures.pop() if failures and pod.name == "g-2" else None,
    )
    scheduler = start_batch(flaky)
    scheduler.add(*slots(*"abcd"), *gang("g", 4), gpu_pod("thief"))
    assert not failures
    assert bound(scheduler) == {f"g-{number}" for number in range(4)}


def test_a_member_that_is_refused_takes_the_others_with_it(start_batch):
    refusals = [Status.unschedulable("not now")]
    picky = plugin(
        "Picky",
        reserve=lambda _, pod, __: refusals.pop() if refusals and pod.name == "g-2" else None,
        events=list,
    )
    scheduler = start_batch(picky)
    scheduler.add(*slots(*"abc"), *gang("g", 3))
    assert not bound(scheduler)
    assert scheduler.metric("scheduler_cache_size", type="assumed_pods") == 0
    scheduler.advance(2)
    assert len(bound(scheduler)) == 3


def hold_up(name):
    return plugin("Hold", permit=lambda _, pod, __: Status.wait(900) if pod.name == name else None)


def test_the_timeout_bounds_how_long_members_hold_nodes(start_batch):
    scheduler = start_batch(hold_up("g-1"))
    scheduler.add(*slots(*"ab"), *gang("g", 2), pod_group("g", 2, scheduleTimeoutSeconds=5))
    assert not bound(scheduler)
    scheduler.advance(5.5)
    assert "rejected due to timeout after waiting 5s" in scheduler.message("g-0")
    assert scheduler.metric("scheduler_cache_size", type="assumed_pods") == 0


@pytest.mark.parametrize(
    ("end", "started"),
    [
        (lambda scheduler, waiting: waiting.allow("Hold"), 3),
        (lambda scheduler, waiting: waiting.reject("Hold", "no"), 0),
        (lambda scheduler, waiting: scheduler.delete("Pod", "g-1"), 0),
        (lambda scheduler, waiting: scheduler.delete("Pod", "g-2"), 0),
    ],
    ids=["allowed", "rejected", "deleted", "a sibling is deleted"],
)
def test_members_pass_permit_together(start_batch, end, started):
    scheduler = start_batch(hold := hold_up("g-1"))
    scheduler.add(*slots(*"abc"), *gang("g", 3))
    uid = scheduler.get("Pod", "g-1")["metadata"]["uid"]
    end(scheduler, scheduler.plugin(hold).handle.waiting_pods[uid])
    scheduler.advance(0)
    assert len(bound(scheduler)) == started
    assert scheduler.metric("scheduler_cache_size", type="assumed_pods") == 0


def test_preemption_is_for_the_whole_gang(start_batch):
    scheduler = start_batch()
    scheduler.add(
        *slots(*"abc"), gpu_pod("x", node="a"), gpu_pod("y", node="b"), *gang("g", 3, priority=10)
    )
    assert evicted(scheduler) == {"x", "y"}
    assert len(nominated(scheduler)) == 3
    scheduler.add(gpu_pod("thief"))
    scheduler.delete("Pod", "x")
    scheduler.advance(5)
    assert bound(scheduler) == {"y"}
    scheduler.delete("Pod", "y")
    scheduler.advance(1)
    assert bound(scheduler) == {"g-0", "g-1", "g-2"}


def test_nothing_is_evicted_for_a_gang_that_would_still_not_fit(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a"), gpu_pod("low", node="a"), pod_group("g", 2))
    scheduler.add(
        member("g", 0, priority=10), member("g", 1, priority=10, nodeSelector={"no": "where"})
    )
    scheduler.advance(120)
    assert not evicted(scheduler) | nominated(scheduler)


def test_a_gang_that_loses_a_member_gives_up_its_nominations(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"ab"), gpu_pod("x", node="a"), *gang("g", 2, priority=10))
    scheduler.add(gpu_pod("replacement"))
    scheduler.delete("Pod", "g-1")
    scheduler.delete("Pod", "x")
    scheduler.advance(2)
    assert (bound(scheduler), nominated(scheduler)) == ({"replacement"}, set())


def test_a_gang_respects_a_budget_as_a_whole(start_batch):
    scheduler = start_batch(args={"CapacityScheduling": {"respectDisruptionBudgets": True}})
    guarded = [gpu_pod(node * 2, node=node, labels={"app": "db"}) for node in "ab"]
    scheduler.add(*slots(*"ab"), budget("db", 1), *guarded, *gang("g", 2, priority=10))
    assert not evicted(scheduler)
    scheduler.add(budget("db", 2))
    scheduler.advance(1)
    assert evicted(scheduler) == {"aa", "bb"}


def test_small_pods_do_not_starve_a_gang(start_batch):
    scheduler = start_batch(args={"Coscheduling": {"reserveAfterSeconds": 30}})
    scheduler.add(*slots(*"abc"), *(born(gpu_pod(f"small-{n}"), 0) for n in range(3)))
    scheduler.add(*(born(each, 1) for each in gang("g", 3)))
    # One small pod ends every ten seconds, and another is always ready to take its place.
    for number in range(3, 12):
        scheduler.add(born(gpu_pod(f"small-{number}"), 10 * number))
        scheduler.advance(10)
        if running := sorted(bound(scheduler, "small"), key=lambda name: int(name[6:])):
            scheduler.delete("Pod", running[0])
    assert len(bound(scheduler, "g")) == 3


def test_no_nodes_are_kept_for_a_gang_that_older_pods_keep_out(start_batch):
    scheduler = start_batch()
    scheduler.add(
        *slots(*"ab"),
        born(gpu_pod("service", node="a"), 0),
        *(born(each, 1) for each in gang("g", 2)),
    )
    scheduler.advance(600)
    scheduler.add(born(gpu_pod("plain"), 600))
    assert scheduler.node_of("plain") == "b"


def test_without_the_plugin_a_native_group_keeps_its_pods_pending(start):
    scheduler = start()
    scheduler.add(make_node("a"), make_pod("p", schedulingGroup={"podGroupName": "g"}))
    assert "does not support the pod's group" in scheduler.message("p")


def test_a_later_permit_plugin_that_refuses_the_last_member_stops_them_all(start_batch):
    refusal = Status.unschedulable("no")
    picky = plugin("Picky", permit=lambda _, pod, __: refusal if pod.name == "g-2" else None)
    scheduler = start_batch(picky)
    scheduler.add(*slots(*"abc"), *gang("g", 3))
    assert not bound(scheduler)
    assert scheduler.metric("scheduler_cache_size", type="assumed_pods") == 0


def test_a_gang_whose_group_is_deleted_gives_up_its_nominations(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"ab"), gpu_pod("x", node="a"), *gang("g", 2, priority=10))
    scheduler.add(gpu_pod("plain"))
    scheduler.delete("PodGroup", "g")
    scheduler.advance(2)
    assert (bound(scheduler, "plain"), nominated(scheduler)) == ({"plain"}, set())


@pytest.mark.parametrize("min_member", [2, 40], ids=["no room", "too few members"])
def test_a_new_member_does_not_cost_a_look_at_all_the_others(start_batch, monkeypatch, min_member):
    looks = calls(monkeypatch, PodsToPlace, "__init__")
    scheduler = start_batch()
    scheduler.add(*slots("a"), pod_group("g", min_member))
    for number in range(40):
        scheduler.add(member("g", number))
    assert len(looks) == 1
    assert all(f"1 of {min_member} fit" in scheduler.message(f"g-{n}") for n in range(40))
    assert scheduler.metric("scheduler_schedule_attempts_total") <= 2 * 40


def test_a_reload_while_members_wait_at_permit_does_not_strand_them(start_batch):
    scheduler = start_batch(hold_up("g-1"))
    scheduler.add(*slots(*"ab"), *gang("g", 2), pod_group("g", 2, scheduleTimeoutSeconds=5))
    assert scheduler.metric("scheduler_cache_size", type="assumed_pods") == 2
    args = [{"name": "Coscheduling", "args": {"reserveAfterSeconds": 5}}]
    reload(scheduler, points=BATCH_PLUGINS, args=args)
    scheduler.advance(8)
    assert len(bound(scheduler)) == 2
