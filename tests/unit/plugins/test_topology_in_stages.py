"""A rack is chosen when only some of a job's pods exist, or are needed."""

import pytest

from pyscheduler.testing import make_node
from tests.support import jobs
from tests.support.batch import bound, finish_evictions, gpu_pod, member, pod_group
from tests.support.racks import LEVELS, RACK, REQUIRED, racks, where


@pytest.fixture
def scheduler(start_batch):
    return start_batch(args={"Coscheduling": LEVELS["Coscheduling"] | {"inferGangs": True}})


def asking(pods):
    for pod in pods:
        pod["metadata"]["annotations"][REQUIRED] = RACK
    return pods


def without_gpu(pod):
    pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1"}}
    return pod


def succeed(scheduler, pods):
    for pod in pods:
        scheduler.patch("Pod", pod["metadata"]["name"], {"status": {"phase": "Succeeded"}})


def wave(numbers, **fields):
    pods = asking([member("g", n, annotations={}, **fields) for n in numbers])
    for pod in pods:
        pod["metadata"]["ownerReferences"] = [{"kind": "Job", "uid": "j", "controller": True}]
    return pods


def test_a_next_wave_takes_a_rack_that_is_in_service_and_has_room_for_it(scheduler):
    cordoned = [node | {"spec": {"unschedulable": True}} for node in racks(b1_r0=3)]
    small = racks(**{f"b1_r{n}": 2 for n in range(2, 12)})
    scheduler.add(*cordoned, *racks(b1_r1=4), *small, pod_group("g", 3), *wave(range(3)))
    succeed(scheduler, wave(range(3)))
    for pod in wave(range(3, 6)):
        scheduler.add(pod)
    assert where(scheduler, "g-") == {"b1-r1": 6}


def test_the_next_wave_of_a_job_with_no_pod_group_does_too(scheduler):
    pods = jobs.stating(3, asking(jobs.pods_of(jobs.job("g", 3, 6), 6)))
    scheduler.add(*racks(b1_r1=3, b1_r2=1, b1_r3=2, b1_r4=9), *pods[:3])
    succeed(scheduler, pods[:3])
    for pod in pods[3:]:
        scheduler.add(pod)
    assert where(scheduler, "g-") == {"b1-r1": 6}


def test_a_next_wave_preempts_in_one_rack(scheduler):
    nodes = racks(b1_r1=3, b1_r2=3, b1_r3=3, b1_r4=3)
    scheduler.add(*nodes, pod_group("g", 3), *wave(range(3), priority=10))
    succeed(scheduler, wave(range(3)))
    names = [node["metadata"]["name"] for node in nodes]
    scheduler.add(*(gpu_pod(f"on-{name}", node=name, priority=int(name[-1])) for name in names))
    scheduler.add(*wave(range(3, 6), priority=10))
    victims = [victim for _ in range(5) for victim in finish_evictions(scheduler, 12)]
    assert (len(victims), len(bound(scheduler, "g-"))) == (3, 6)


def test_an_elastic_job_whose_pods_come_one_by_one_gets_a_rack_for_them_all(scheduler):
    elastic = jobs.pytorch_job(7, elasticPolicy={"minReplicas": 2, "maxReplicas": 8})
    scheduler.add(*racks(b1_r1=2, b1_r2=8), elastic)
    for pod in asking(jobs.pytorch_pods(7)):
        scheduler.add(pod)
    assert where(scheduler, "torch-") == {"b1-r2": 8}


def test_a_head_does_not_wait_for_the_rack_of_its_spare_workers(scheduler):
    head, *workers = jobs.ray_pods(4)
    cluster = jobs.ray_cluster(autoscaling=True, minReplicas=0, replicas=4)
    scheduler.add(make_node("cpu-0"), cluster, *asking(workers), without_gpu(head))
    assert bound(scheduler) == {"ray-head-0"}
    scheduler.add(*racks(b1_r1=1, b1_r2=4, b1_r3=8))
    scheduler.advance(11)
    assert where(scheduler, "ray-worker") == {"b1-r2": 4}


@pytest.mark.parametrize(("leader_gpus", "rack"), [(8, "b1-r3"), (1, "b1-r3"), (0, "b1-r2")])
def test_a_leader_takes_the_tightest_rack_for_its_later_workers(scheduler, leader_gpus, rack):
    leader, *workers = pods = asking(jobs.group_pods(0, 3))
    for pod, gpus in zip(pods, (leader_gpus, 8, 8), strict=True):
        pod["spec"]["containers"] = gpu_pod("any", gpus=gpus)["spec"]["containers"]
    owner = jobs.leader_worker_set(3, worker_gpus=8, startupPolicy="LeaderReady")
    nodes = *racks(gpus=8, b1_r1=1, b1_r2=2, b1_r3=3, b1_r4=4), *racks(gpus=0, b1_r5=9)
    scheduler.add(*nodes, owner, leader)
    scheduler.add(*workers)
    assert where(scheduler, "lws-") == {rack: 3}


def test_a_late_launcher_is_no_reason_to_break_a_larger_rack(scheduler):
    _, *workers = jobs.mpi_pods(4)
    owner = jobs.mpi_job(4, launcherCreationPolicy="WaitForWorkersReady")
    scheduler.add(*racks(b1_r1=4, b1_r2=8), owner, *asking(workers))
    assert where(scheduler, "uid-of-mpi-worker") == {"b1-r1": 4}


@pytest.mark.parametrize(("status", "rack"), [("Complete", "b1-r1"), ("Ready", "b1-r2")])
def test_a_later_stage_needs_room_only_if_it_runs_beside_the_first(scheduler, status, rack):
    second = jobs.replicated("second", 1, 4, dependsOn=[{"name": "first", "status": status}])
    owner = jobs.job_set(jobs.replicated("first", 1, 4), second)
    scheduler.add(*racks(b1_r1=4, b1_r2=8), owner, *asking(jobs.job_set_pods("first", 1, range(4))))
    assert where(scheduler, "first") == {rack: 4}
