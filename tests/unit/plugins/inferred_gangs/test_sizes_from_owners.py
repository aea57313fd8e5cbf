"""Gangs whose size is read from their owners, of each kind and as those change."""

import pytest

from pyscheduler.framework import Pod
from pyscheduler.plugins import Coscheduling
from tests.support.batch import BATCH_CONFIG, GROUP_LABEL, born, bound
from tests.support.inferred_gangs import (
    DRIVER,
    WORKERS,
    assert_start_together,
    delete,
    driver,
    end,
    names,
    resize,
    workers,
)
from tests.support.jobs import (
    LWS,
    group_pods,
    job,
    job_set,
    job_set_pods,
    leader_worker_set,
    mpi_job,
    mpi_pods,
    pod_of,
    pods_of,
    pytorch_job,
    pytorch_pods,
    ray_cluster,
    ray_pods,
    replicated,
    stating,
)

EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
AFTER_DRIVER = [{"name": "driver", "status": "Ready"}]


def record_of(scheduler, name):
    return scheduler.plugin(Coscheduling)._record_of(Pod.from_dict(scheduler.get("Pod", name)))


def min_available(count):
    return {"runPolicy": {"schedulingPolicy": {"minAvailable": count}}}


# Each kind.

KINDS = {
    "job": (job("j", 3, 9), pods_of(job("j", 3), 3), 3),
    "few completions": (job("j", 9, 2), pods_of(job("j", 9), 2), 2),
    "work queue": (job("j", 3), pods_of(job("j", 3), 3), 3),
    "job set": (job_set(DRIVER, WORKERS), driver() + workers(), 5),
    "lws": (leader_worker_set(3), group_pods(0, 3), 3),
    "lws in an update": (leader_worker_set(8), group_pods(0, 3), 3),
    "pytorch": (pytorch_job(3), pytorch_pods(3), 4),
    "elastic": (pytorch_job(3, elasticPolicy={"minReplicas": 2}), pytorch_pods(3), 2),
    "beyond its pods": (pytorch_job(2, elasticPolicy={"maxReplicas": 8}), pytorch_pods(2), 3),
    "pytorch minimum": (pytorch_job(3, **min_available(3)), pytorch_pods(3), 3),
    "mpi": (mpi_job(2), mpi_pods(2), 3),
    "mpi minimum": (mpi_job(3, **min_available(2)), mpi_pods(3), 2),
    "ray": (ray_cluster(replicas=2), ray_pods(2), 3),
    "ray minimum": (ray_cluster(replicas=3, minReplicas=1), ray_pods(3), 2),
    "ray maximum": (ray_cluster(replicas=3, maxReplicas=2), ray_pods(2), 3),
    "ray hosts": (ray_cluster(replicas=2, numOfHosts=2), ray_pods(4), 5),
    "ray autoscaling": (ray_cluster(autoscaling=True, replicas=3), ray_pods(3), 1),
    "ray suspended": (ray_cluster(replicas=3, suspend=True), ray_pods(0), 1),
}


@pytest.mark.parametrize(("top", "pods", "size"), KINDS.values(), ids=KINDS)
def test_the_size_comes_from_the_owner(start, top, pods, size):
    scheduler = start(0)
    scheduler.add(top)
    assert_start_together(scheduler, pods[::-1], size)
    if top["kind"] != "Job":  # spare workers do not stand in for the one that leads them
        assert scheduler.node_of(pods[0]["metadata"]["name"])


@pytest.mark.parametrize("kind", ["job", "job set", "lws", "pytorch", "mpi", "ray"])
def test_pods_wait_for_their_owner(start, kind):
    scheduler, (top, pods, _) = start(9), KINDS[kind]
    scheduler.add(*pods)
    expected = f'its owner, {top["kind"]} "default/{top["metadata"]["name"]}", is not found'
    assert all(expected in scheduler.message(name) for name in names(pods))
    scheduler.add(top)
    assert bound(scheduler) == names(pods)


STAGES = {
    "in order": (
        job_set(DRIVER, WORKERS, startupPolicy={"startupPolicyOrder": "InOrder"}),
        driver(),
        workers(),
    ),
    "depends on": (job_set(DRIVER, WORKERS | {"dependsOn": AFTER_DRIVER}), driver(), workers()),
    "exclusive jobs": (
        job_set(replicated("workers", 2, 3), annotations=EXCLUSIVE),
        job_set_pods("workers", 2, [0], annotations=EXCLUSIVE),
        job_set_pods("workers", 2, [1, 2], annotations=EXCLUSIVE),
    ),
    "leader ready": (
        leader_worker_set(3, startupPolicy="LeaderReady"),
        group_pods(0, 3)[:1],
        group_pods(0, 3)[1:],
    ),
    "exclusive groups": (
        leader_worker_set(3, {f"{LWS}exclusive-topology": "rack"}),
        group_pods(0, 3)[:1],
        group_pods(0, 3)[1:],
    ),
    "stated size": (
        leader_worker_set(3, startupPolicy="LeaderReady"),
        stating(3, group_pods(0, 3)[:1]),
        stating(3, group_pods(0, 3)[1:]),
    ),
    "workers ready": (
        mpi_job(2, launcherCreationPolicy="WaitForWorkersReady", **min_available(3)),
        mpi_pods(2)[1:],
        mpi_pods(2)[:1],
    ),
    "ray submitter": (
        ray_cluster(replicas=1),
        ray_pods(1),
        [pod_of(job("submit", 1), "submitter", {"ray.io/cluster": "ray"})],
    ),
}


@pytest.mark.parametrize(("top", "first", "later"), STAGES.values(), ids=STAGES)
def test_pods_that_are_made_later_are_not_waited_for_and_start_together(start, top, first, later):
    scheduler = start(0)
    scheduler.add(top, job("submit", 1))
    assert_start_together(scheduler, first, len(first))
    assert_start_together(scheduler, later, len(later), taken=len(first))


@pytest.mark.parametrize("change", [{"schedulerName": "other"}, {"labels": {GROUP_LABEL: "g"}}])
def test_a_role_that_is_scheduled_elsewhere_is_not_waited_for(start, change):
    scheduler, (launcher, *others) = start(9), mpi_pods(2)
    scheduler.add(mpi_job(2), *others)
    assert "fewer than 3 members" in scheduler.message("uid-of-mpi-worker-0")
    launcher["metadata"]["labels"] |= change.get("labels", {})
    launcher["spec"]["schedulerName"] = change.get("schedulerName", "pyscheduler")
    scheduler.add(launcher)
    assert bound(scheduler) == names(others)


def test_an_odd_owner_holds_up_only_its_own_pods(start):
    scheduler = start(9)
    scheduler.add(pytorch_job("three"), *pytorch_pods(1), job("huge", 2**70))
    scheduler.add(*pods_of(job("huge", 1), 1), job("j", 1), *pods_of(job("j", 1), 1))
    assert "cannot be read: Expected `int | null`" in scheduler.message("torch-master-0")
    assert f"fewer than {2**70} members" in scheduler.message("huge-0")
    assert bound(scheduler) == {"j-0"}


# Owners that change.


def test_a_new_size_takes_effect_and_a_new_status_wakes_nothing(start):
    scheduler = start(2)
    scheduler.add(job("j", 3), *pods_of(job("j", 3), 2))
    attempts, record = len(scheduler.attempts("j-0")), record_of(scheduler, "j-0")
    scheduler.patch("Job", "j", {"status": {"active": 2, "failed": 1}})
    scheduler.advance(11)
    assert len(scheduler.attempts("j-0")) == attempts
    assert record_of(scheduler, "j-0") is record
    scheduler.patch("Job", "j", {"spec": {"parallelism": 2}})
    assert len(bound(scheduler)) == 2


def test_an_owner_of_the_same_name_is_not_theirs(start):
    scheduler, second = start(9), job("j", 1, uid="second")
    scheduler.add(job("j", 2), *pods_of(job("j", 2), 1), pod_of(second, "new"))
    assert "is not found" in scheduler.message("new")
    scheduler.delete("Job", "j")
    scheduler.add(second)
    assert bound(scheduler) == {"new"}
    assert "is not found" in scheduler.message("j-0")


def test_a_resumed_job_starts_whole(start):
    scheduler = start(2)
    scheduler.add(job("j", 2), *pods_of(job("j", 2), 2))
    scheduler.patch("Job", "j", {"spec": {"suspend": True}})
    for name in "j-0", "j-1":
        scheduler.patch("Pod", name, {"metadata": {"deletionTimestamp": "2025-01-01T01:00:00Z"}})
    end(scheduler, "j-0")  # it exits with 0 when it is told to stop
    scheduler.patch("Job", "j", {"spec": {"suspend": False}})
    assert_start_together(scheduler, pods_of(job("j", 2), [2, 3]), 2, taken=1)


def test_a_job_sets_new_attempt_starts_whole(start):
    scheduler = start(4)
    scheduler.add(job_set(WORKERS), *workers())
    assert_start_together(scheduler, workers(attempt=1), 4, taken=4)


def test_a_new_leader_does_not_count_the_old_ones_workers(start):
    scheduler = start(9)
    scheduler.add(leader_worker_set(3), *group_pods(0, 3))
    delete(scheduler, "lws-0")
    scheduler.add(group_pods(0, 3)[0])
    assert not scheduler.node_of("lws-0")
    delete(scheduler, "lws-0-1", "lws-0-2")
    scheduler.add(*group_pods(0, 3)[1:])
    assert len(bound(scheduler)) == 3


def test_a_new_mpi_job_does_not_count_the_old_ones_pods(start):
    scheduler = start(3)
    scheduler.add(mpi_job(2), *mpi_pods(2))
    scheduler.delete("MPIJob", "mpi")
    scheduler.add(mpi_job(2, "second"))
    launcher, *others = mpi_pods(2, "second")
    assert_start_together(scheduler, [*others, launcher], 3, taken=3)


def test_the_record_has_the_owners_age_and_annotations(start):
    scheduler = start(0)
    annotations = {"kai.scheduler/queue": "a", "other": "x"}
    pods = [born(pod, 9 + n) for n, pod in enumerate(pods_of(job("j", 1), 2))]
    scheduler.add(born(job("j", 1, annotations=annotations), 5), *pods)
    assert {record_of(scheduler, name).created % 60 for name in names(pods)} == {5}
    assert record_of(scheduler, "j-0").annotations == {"kai.scheduler/queue": "a"}
    scheduler.patch("Job", "j", {"metadata": {"annotations": {"kai.scheduler/queue": "b"}}})
    assert record_of(scheduler, "j-1").annotations == {"kai.scheduler/queue": "b"}


def test_the_oldest_gang_goes_first(start):
    scheduler = start(0, BATCH_CONFIG)
    old, young = (stating(2, pods_of(job(name, 2), 2)) for name in ("old", "young"))
    scheduler.add(*map(born, [*young, *old], [2, 3, 9, 1]))
    resize(scheduler, 2)
    assert bound(scheduler) == names(old)


def test_a_large_gang_is_read_again_only_a_few_times(start, monkeypatch):
    scheduler, rereads = start(100), []
    monkeypatch.setattr(scheduler.plugin(Coscheduling).handle, "reread_gang", rereads.append)
    scheduler.add(job("j", 100, 100), *pods_of(job("j", 100), 100))
    assert len(bound(scheduler)) == 100
    end(scheduler, *(f"j-{n}" for n in range(20)))
    assert record_of(scheduler, "j-99").gang.min_members == 80
    assert len(rereads) < 3
