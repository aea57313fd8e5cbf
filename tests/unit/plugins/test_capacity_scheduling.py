import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.batch import bound, evicted, gang, gpu_pod, quota, slots


def pods(namespace, count, **fields):
    return [gpu_pod(f"{namespace}{n}", namespace=namespace, **fields) for n in range(count)]


def finish_evictions(scheduler, namespace):
    for name in sorted(evicted(scheduler)):
        scheduler.delete("Pod", f"{namespace}/{name}")
    scheduler.advance(2)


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
        finish_evictions(scheduler, "b")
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
    finish_evictions(scheduler, "a")
    assert scheduler.node_of("a/urgent")


def test_pods_outside_quotas_preempt_each_other_by_priority(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("n"), *pods("x", 1))
    scheduler.add(*pods("y", 1, priority=1))
    assert evicted(scheduler) == {"x0"}


def test_a_gang_over_quota_holds_nothing(scheduler):
    scheduler.add(*gang("g", 4, "a"))
    assert not bound(scheduler)
    assert "3 of 4 fit: 1 is refused" in scheduler.message("a/g-0")


def test_a_gang_reclaims_as_a_whole(scheduler):
    scheduler.add(*pods("b", 4))
    scheduler.add(*gang("g", 2, "a"))
    assert len(evicted(scheduler)) == 2
    finish_evictions(scheduler, "b")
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
