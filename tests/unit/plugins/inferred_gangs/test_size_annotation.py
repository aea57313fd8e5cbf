"""Gangs with no PodGroup, whose pods state a size."""

import pytest

from tests.support.batch import BATCH_CONFIG, GROUP_LABEL, bound, gpu_pod, pod_group
from tests.support.inferred_gangs import assert_start_together, delete, names
from tests.support.jobs import (
    SIZE,
    group_pods,
    job,
    job_set_pods,
    mpi_pods,
    owner,
    pods_of,
    pytorch_pods,
    ray_cluster,
    ray_pods,
    stating,
)


@pytest.mark.parametrize(
    "pods",
    [
        pods_of(job("j", 3), 3),
        pods_of(owner("apps/v1", "ReplicaSet", "r"), 3),
        pods_of(owner("apps/v1", "StatefulSet", "s"), 3),
        pods_of(owner("example.com/v1", "Job", "not-the-job-that-we-know"), 3),
        job_set_pods("driver", 1, [0]) + job_set_pods("workers", 2, [0]),
        group_pods(0, 3),
        pytorch_pods(2),
        mpi_pods(2),
        ray_pods(2),
    ],
    ids=lambda pods: pods[0]["metadata"]["name"],
)
def test_the_annotation_is_enough(start, pods):
    assert_start_together(start(0, BATCH_CONFIG), stating(3, pods), 3)


def test_two_controllers_or_two_groups_are_two_gangs(start):
    scheduler = start(9, BATCH_CONFIG)
    halves = [*pods_of(job("a", 2), 1), *pods_of(job("b", 2), 1)]
    scheduler.add(*stating(2, [*halves, group_pods(0, 2)[0], group_pods(1, 2)[0]]))
    assert not bound(scheduler)
    assert 'gang "lws-1" waits: it has fewer than 2 members' in scheduler.message("lws-1")


def test_templates_that_state_different_sizes_each_need_theirs(start):
    head, *others = ray_pods(3)
    scheduler = start(9, BATCH_CONFIG)
    scheduler.add(*stating(1, [head]), *stating(3, others[:2]))
    assert bound(scheduler) <= names([head])
    scheduler.add(*stating(3, others[2:]))
    assert len(bound(scheduler)) == 4


def test_without_the_arg_owners_are_not_read(start):
    scheduler = start(1, BATCH_CONFIG)
    scheduler.add(job("j", 2), *pods_of(job("j", 2), 2))
    assert len(bound(scheduler)) == 1
    assert "Job" not in {each.kind for each in scheduler._offline.scheduler.watches.resources}


@pytest.mark.parametrize("size", ["", "0", "-1", "2.0", "two", " 2", "²", "\x1b[2J", "9" * 5000])
def test_a_bad_size_is_told_and_can_be_corrected(start, size):
    scheduler = start(2, BATCH_CONFIG)
    scheduler.add(*stating(size, pods_of(job("j", 1), 1)), gpu_pod("plain"))
    message = scheduler.message("j-0")
    assert f"{SIZE} must be a whole number from 1 to 999999999, not " in message
    assert len(message) < 150
    assert message.isprintable()
    assert bound(scheduler) == {"plain"}
    scheduler.patch("Pod", "j-0", {"metadata": {"annotations": {SIZE: "1"}}})
    assert scheduler.node_of("j-0")


def test_members_that_disagree_wait_until_they_agree(start):
    scheduler, pods = start(3, BATCH_CONFIG), pods_of(job("j", 3), 3)
    scheduler.add(*stating(3, pods[:2]), *stating(2, pods[2:]))
    for name in names(pods):
        assert f"members disagree on {SIZE}: 2 and 3" in scheduler.message(name)
    delete(scheduler, "j-2")
    scheduler.add(*stating(3, pods[2:]))
    assert bound(scheduler) == names(pods)


def test_a_rolling_update_may_change_the_size(start):
    scheduler, stateful_set = start(3, BATCH_CONFIG), owner("apps/v1", "StatefulSet", "s")
    scheduler.add(*stating(2, pods_of(stateful_set, 2)))
    scheduler.add(*stating(3, pods_of(stateful_set, [2])))
    assert len(bound(scheduler)) == 3


def test_a_pod_with_no_controller_is_told(start):
    scheduler = start(2, BATCH_CONFIG)
    scheduler.add(*stating(2, [gpu_pod("bare")]), *stating(1, [gpu_pod("alone")]))
    assert "the pods of one controller, and this pod has none" in scheduler.message("bare")
    assert bound(scheduler) == {"alone"}


def test_a_pod_group_wins(start):
    scheduler = start(1)
    pods = stating(2, pods_of(job("j", 2), 2, labels={GROUP_LABEL: "g"}))
    scheduler.add(job("j", 2), pod_group("g", 1), *pods)
    assert len(bound(scheduler)) == 1


@pytest.mark.parametrize("size", [1, 2])
def test_the_annotation_overrules_the_owner(start, size):
    scheduler = start(0)
    scheduler.add(job("j", 4))
    assert_start_together(scheduler, stating(size, pods_of(job("j", 4), 4)), size)


def test_the_owner_speaks_for_the_templates_with_no_annotation(start):
    scheduler, (head, *others) = start(0), ray_pods(4)
    scheduler.add(ray_cluster(replicas=4))
    assert_start_together(scheduler, [*stating(2, others), head], 3)
    assert scheduler.node_of("ray-head-0")
