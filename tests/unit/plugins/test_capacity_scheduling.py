from datetime import timedelta

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.batch import (
    BATCH_PLUGINS,
    GPU,
    born,
    bound,
    evicted,
    finish_evictions,
    gang,
    gpu_pod,
    nominated,
    quota,
    slots,
)


def pods(namespace, count, **fields):
    return [gpu_pod(f"{namespace}{n}", namespace=namespace, **fields) for n in range(count)]


@pytest.fixture
def scheduler(start_batch):
    """Two teams are each guaranteed two GPUs, of six."""
    scheduler = start_batch()
    scheduler.add(*slots("n1", "n2", "n3", gpus=2), quota("a", 2, 3), quota("b", 2))
    return scheduler


def test_max(scheduler):
    scheduler.add(*pods("a", 4, cpu=1))
    assert len(bound(scheduler)) == 3
    assert scheduler.message("a/a3").startswith(
        "0/3 nodes are available: Pod a/a3 is rejected in PreFilter "
        "because ElasticQuota a is more than Max."
    )


def test_borrowing_ends_at_the_sum_of_the_minimums(scheduler):
    scheduler.add(*pods("b", 5), *pods("free", 2))
    assert (len(bound(scheduler, "b")), len(bound(scheduler, "free"))) == (4, 2)
    assert "total ElasticQuota used is more than min" in scheduler.message("b/b4")


@pytest.mark.parametrize(
    "cure",
    [
        lambda s: s.delete("Pod", "a/a0"),
        lambda s: s.add(quota("a", 2, 4)),
        lambda s: s.delete("ElasticQuota", "a/quota"),
    ],
    ids=["a pod ends", "max is raised", "the quota is deleted"],
)
def test_cures(scheduler, cure):
    scheduler.add(*pods("a", 4))
    cure(scheduler)
    assert scheduler.node_of("a/a3")


def test_the_owner_reclaims_what_was_borrowed_and_no_more(scheduler):
    scheduler.add(*pods("b", 4, priority=100))
    scheduler.add(*pods("a", 3))
    assert len(evicted(scheduler)) <= 2
    for _ in range(2):
        scheduler.add(gpu_pod("bx", namespace="b", priority=100))
        finish_evictions(scheduler)
    assert (len(bound(scheduler, "a")), len(bound(scheduler, "b")), evicted(scheduler)) == (
        2,
        2,
        set(),
    )


def test_a_namespace_within_its_min_is_safe_from_any_priority(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("n", gpus=2), quota("a", 2), quota("b", 2), *pods("b", 2))
    scheduler.add(*pods("a", 1, priority=100), *pods("free", 1, priority=100))
    assert not evicted(scheduler)


def test_beyond_its_min_a_pod_preempts_only_at_home(scheduler):
    scheduler.add(*pods("a", 2, priority=5), *pods("b", 2))
    scheduler.add(gpu_pod("urgent", namespace="a", priority=10))
    assert evicted(scheduler) in ({"a0"}, {"a1"})
    finish_evictions(scheduler)
    assert scheduler.node_of("a/urgent")


def test_pods_outside_quotas_preempt_each_other_by_priority(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("n"), *pods("x", 1))
    scheduler.add(*pods("y", 1, priority=1))
    assert evicted(scheduler) == {"x0"}


def test_a_gang_over_quota_holds_nothing(scheduler):
    scheduler.add(*gang("g", 4, "a"))
    assert not bound(scheduler)
    assert scheduler.message("a/g-0") == (
        '0/3 nodes are available: gang "g" waits: '
        f"ElasticQuota a/quota is at its max of {GPU}: 4 asked, 0 used, 3 allowed."
    )
    assert scheduler.reason("a/g-0") == "QuotaExceeded"


def test_a_gang_reclaims_as_a_whole(scheduler):
    scheduler.add(*pods("b", 4))
    scheduler.add(*gang("g", 2, "a"))
    assert len(evicted(scheduler)) == 2
    finish_evictions(scheduler)
    assert (len(bound(scheduler, "g")), len(bound(scheduler, "b"))) == (2, 2)


def test_a_pod_that_needs_nothing_guaranteed_preempts_at_home(start_batch):
    scheduler = start_batch()
    scheduler.add(make_node("n", cpu=1), quota("a", 2), make_pod("low", namespace="a", cpu=1))
    scheduler.add(make_pod("urgent", namespace="a", cpu=1, priority=10))
    assert evicted(scheduler) == {"low"}


def test_a_new_guarantee_wakes_a_pod_that_found_the_nodes_full(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("n", gpus=2), quota("b", 1), *pods("b", 2, node="n"), *pods("a", 1))
    scheduler.add(quota("a", 1))
    scheduler.advance(2)
    assert len(evicted(scheduler)) == 1


def test_reclaimed_room_is_kept_from_borrowers_of_any_priority(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("n", gpus=3), quota("a", 1), quota("b", 1), quota("c", 1))
    scheduler.add(*pods("free", 1), *pods("b", 12, priority=100))
    scheduler.add(*pods("a", 1))
    evictions = [name for _ in range(5) for name in finish_evictions(scheduler, 60)]
    assert (len(evictions), scheduler.node_of("a/a0")) == (1, "n")


def cpu_quota(namespace, cpu):
    return quota(namespace, 0) | {"spec": {"min": {"cpu": str(cpu)}}}


def test_a_resource_that_a_quota_does_not_name_does_not_count_against_it(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("n", gpus=2), quota("a", 1), quota("b", 1), cpu_quota("c", 1))
    scheduler.add(*pods("b", 2, cpu=1))
    scheduler.add(*pods("a", 1, cpu=2))
    assert len(finish_evictions(scheduler)) == 1
    assert scheduler.node_of("a/a0") == "n"


def test_quotas_that_name_different_resources_do_not_evict_each_other(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("n"), quota("a", 1), cpu_quota("c", 4), *pods("c", 1, cpu=4))
    scheduler.add(*pods("a", 1, cpu=4))
    assert not evicted(scheduler)


@pytest.mark.parametrize(("count", "gpus", "victims"), [(20, 8, 20), (100, 1, 100)])
def test_many_pods_reclaim_at_once_and_no_more_than_they_need(start_batch, count, gpus, victims):
    scheduler, names = start_batch(), [f"n{number}" for number in range(30)]
    scheduler.add(*slots(*names, gpus=8), quota("a", 160), quota("b", 80))
    scheduler.add(*pods("b", 240 // gpus, gpus=gpus))
    scheduler.add(*pods("a", count, gpus=gpus))
    scheduler.advance(30)
    assert len(finish_evictions(scheduler)) == victims
    assert (len(bound(scheduler, "a")), evicted(scheduler)) == (count, set())


def test_victims_for_the_total_may_be_on_many_nodes(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("big", gpus=4), *slots(*"wxyz"), quota("a", 4), quota("b", 0))
    scheduler.add(*(gpu_pod(node, namespace="b", node=node) for node in "wxyz"))
    scheduler.add(*pods("a", 1, gpus=4))
    assert finish_evictions(scheduler) == set("wxyz")
    assert scheduler.node_of("a/a0") == "big"


def test_a_pod_past_its_grace_period_holds_no_quota(scheduler):
    scheduler.add(*pods("a", 4))
    deadline = (scheduler.now() + timedelta(seconds=30)).isoformat()
    scheduler.patch("Pod", "a/a0", {"metadata": {"deletionTimestamp": deadline}})
    scheduler.advance(29)
    assert not scheduler.node_of("a/a3")
    scheduler.advance(15)
    assert scheduler.node_of("a/a3")


def test_room_is_never_kept_from_a_team_within_its_min(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"wxyz"), quota("a", 1), quota("b", 3))
    scheduler.add(*(born(each, 0) for each in pods("b", 1)))
    scheduler.add(*(born(gpu_pod(f"late{n}", namespace="free"), 9) for n in range(2)))
    scheduler.add(*(born(each, 1) for each in gang("g", 3, "a")))
    scheduler.advance(70)
    assert "nodes are kept for it" in scheduler.message("a/g-0")
    scheduler.add(born(gpu_pod("other", namespace="free"), 70))
    scheduler.add(born(gpu_pod("owed", namespace="b"), 71))
    assert (bound(scheduler, "o"), nominated(scheduler)) == ({"owed"}, set())


def test_autoscalers_are_told_apart_a_quota_and_a_lack_of_nodes(scheduler):
    scheduler.add(*pods("a", 4), *pods("free", 1, gpus=3))
    assert scheduler.message("a/a3").count(f"{GPU}: 1 asked, 3 used, 3 allowed") == 1
    assert scheduler.reason("a/a3") == "QuotaExceeded"
    assert scheduler.reason("free/free0") == "Unschedulable"


def test_a_guarantee_holds_against_a_preemptor_of_another_profile(pyscheduler_in_process):
    sort = {"queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]}}
    profiles = [
        {"schedulerName": "pyscheduler", "plugins": BATCH_PLUGINS},
        {"schedulerName": "plain", "plugins": sort},
    ]
    scheduler = pyscheduler_in_process(config={"profiles": profiles}, graceful_deletion=True)
    scheduler.add(*slots("n", gpus=2), quota("a", 2), *pods("a", 2))
    scheduler.add(gpu_pod("urgent", priority=9, schedulerName="plain"))
    assert not evicted(scheduler)
    scheduler.add(quota("a", 1))
    assert len(evicted(scheduler)) == 1
