"""Gangs with no PodGroup: by an annotation, and by their owners."""

import pytest

from pyscheduler.framework import Pod
from pyscheduler.plugins import Coscheduling
from tests.support.batch import (
    BATCH_CONFIG,
    BATCH_PLUGINS,
    GPU,
    GROUP_LABEL,
    born,
    bound,
    evicted,
    gpu_pod,
    pod_group,
    slots,
)
from tests.support.jobs import (
    INFER_CONFIG,
    INFERRING,
    LWS,
    SIZE,
    group_pods,
    job,
    job_in_set,
    job_set,
    job_set_pods,
    leader_worker_set,
    mpi_job,
    mpi_pods,
    owner,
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
DRIVER, WORKERS = replicated("driver", 1, 1), replicated("workers", 2, 2)


@pytest.fixture
def start(pyscheduler_in_process):
    def start(gpus, config=INFER_CONFIG):
        scheduler = pyscheduler_in_process(config=config, graceful_deletion=True)
        scheduler.add(*slots("node", gpus=gpus))
        return scheduler

    return start


def resize(scheduler, gpus):
    scheduler.patch("Node", "node", {"status": {"allocatable": {GPU: str(gpus)}}})
    scheduler.advance(11)


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def end(scheduler, *pods, phase="Succeeded"):
    for name in pods:
        scheduler.patch("Pod", name, {"status": {"phase": phase}})


def delete(scheduler, *pods):
    for name in pods:
        scheduler.delete("Pod", name)


def record_of(scheduler, name):
    return scheduler.plugin(Coscheduling)._record_of(Pod.from_dict(scheduler.get("Pod", name)))


def driver():
    return job_set_pods("driver", 1, [0])


def workers(attempt=0):
    return job_set_pods("workers", 2, [0, 1], attempt)


def min_available(count):
    return {"runPolicy": {"schedulingPolicy": {"minAvailable": count}}}


def assert_start_together(scheduler, pods, size, taken=0):
    """With room for one fewer than `size` none is placed, and with room for `size` so many are."""
    resize(scheduler, taken + size - 1)
    scheduler.add(*pods)
    assert not bound(scheduler) & names(pods)
    resize(scheduler, taken + size)
    assert len(bound(scheduler) & names(pods)) == size


# The annotation.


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


# A Job's life.


@pytest.mark.parametrize("config", [BATCH_CONFIG, INFER_CONFIG], ids=["annotated", "inferred"])
def test_the_last_wave_may_be_small_and_the_first_may_be_collected(start, config):
    scheduler, pods = start(3, config), pods_of(job("j", 3, 4), 4)
    pods = stating(3, pods) if config is BATCH_CONFIG else pods
    scheduler.add(job("j", 3, 4), *pods[:3])
    resize(scheduler, 0)
    end(scheduler, "j-0", "j-1", "j-2")
    scheduler.add(pods[3])
    delete(scheduler, "j-0", "j-1", "j-2")
    resize(scheduler, 1)
    assert bound(scheduler) == {"j-3"}
    end(scheduler, "j-3")
    delete(scheduler, "j-3")
    inferred = scheduler.plugin(Coscheduling)._inferred
    assert inferred._jobs == inferred._live == inferred._succeeded == {}


@pytest.mark.parametrize(
    ("completions", "status"),
    [
        (8, {"succeeded": 6}),
        (6, {"succeeded": 1, "failedIndexes": "0,2-3"}),
        (None, {"succeeded": 1}),
    ],
)
def test_pods_that_the_status_rules_out_are_not_waited_for(start, completions, status):
    scheduler = start(2)
    scheduler.add(job("j", 6, completions), *pods_of(job("j", 6), 2))
    assert not bound(scheduler)
    scheduler.patch("Job", "j", {"status": status})
    assert len(bound(scheduler)) == 2


def test_a_succeeded_pod_is_counted_once(start):
    scheduler = start(4)
    scheduler.add(job("j", 4, 4), *pods_of(job("j", 4), 4))
    end(scheduler, "j-0")
    scheduler.patch("Job", "j", {"status": {"succeeded": 1}})
    end(scheduler, "j-1", "j-2", "j-3", phase="Failed")
    assert_start_together(scheduler, pods_of(job("j", 4), [4, 5, 6]), 3)


def test_a_replacement_joins_those_that_run(start):
    scheduler = start(3)
    scheduler.add(job("j", 3, 3), *pods_of(job("j", 3), 3))
    end(scheduler, "j-0", phase="Failed")
    scheduler.add(*pods_of(job("j", 3), [3]))
    assert scheduler.node_of("j-3")


def test_the_runs_of_a_cron_job_do_not_count_for_each_other(start):
    scheduler = start(2)
    scheduler.add(job("at-1", 2), job("at-2", 2), *pods_of(job("at-1", 2), 2))
    end(scheduler, "at-1-0", "at-1-1")
    assert_start_together(scheduler, pods_of(job("at-2", 2), 2), 2)


def test_a_job_sets_finished_job_is_not_waited_for(start):
    scheduler = start(4)
    scheduler.add(job_set(DRIVER, WORKERS), *workers())
    scheduler.add(job_in_set("driver", 0, 1, attempt=7) | {"status": {"succeeded": 1}})
    assert not bound(scheduler)
    scheduler.delete("Job", "set-driver-0")
    scheduler.add(job_in_set("driver", 0, 1) | {"status": {"succeeded": 1}})
    assert len(bound(scheduler)) == 4


@pytest.mark.parametrize("config", [BATCH_CONFIG, INFER_CONFIG], ids=["annotated", "inferred"])
def test_a_stated_size_may_include_a_role_that_has_finished(start, config):
    scheduler = start(5, config)
    scheduler.add(job_set(DRIVER, WORKERS), *stating(5, driver() + workers()))
    end(scheduler, *names(driver()))
    delete(scheduler, *names(workers()))
    assert_start_together(scheduler, stating(5, workers()), 4)


# As victims.


@pytest.mark.parametrize(
    ("scheduler_name", "size", "victims"),
    [("pyscheduler", None, 3), ("other", None, 1), ("other", 3, 3)],
)
def test_anothers_job_is_a_gang_only_if_it_says_so(start, scheduler_name, size, victims):
    scheduler = start(3)
    pods = pods_of(job("j", 3), 3, node="node", schedulerName=scheduler_name)
    scheduler.add(job("j", 3), *(stating(size, pods) if size else pods))
    scheduler.add(gpu_pod("urgent", priority=9))
    assert len(evicted(scheduler)) == victims


def test_a_large_gang_is_read_again_only_a_few_times(start, monkeypatch):
    scheduler, rereads = start(100), []
    monkeypatch.setattr(scheduler.plugin(Coscheduling).handle, "reread_gang", rereads.append)
    scheduler.add(job("j", 100, 100), *pods_of(job("j", 100), 100))
    assert len(bound(scheduler)) == 100
    end(scheduler, *(f"j-{n}" for n in range(20)))
    assert record_of(scheduler, "j-99").gang.min_members == 80
    assert len(rereads) < 3


# With inferGangs in one profile of two.

PLAIN = {"schedulerName": "plain", "plugins": BATCH_PLUGINS}
INFERS = {"schedulerName": "infers", "plugins": BATCH_PLUGINS, "pluginConfig": [INFERRING]}


@pytest.fixture(params=[[PLAIN, INFERS], [INFERS, PLAIN]], ids=["plain first", "plain last"])
def mixed(request, start):
    return start(3, {"profiles": request.param})


def test_a_job_of_the_profile_that_infers_is_placed_whole(mixed):
    mixed.add(job("j", 3))
    assert_start_together(mixed, pods_of(job("j", 3), 3, schedulerName="infers"), 3)


def test_a_job_of_the_other_profile_is_placed_pod_by_pod(mixed):
    mixed.add(job("j", 4), *pods_of(job("j", 4), 4, schedulerName="plain"))
    assert len(bound(mixed)) == 3


@pytest.mark.parametrize("preemptor", ["plain", "infers"])
@pytest.mark.parametrize(
    ("profile", "size", "victims"), [("infers", None, 3), ("plain", None, 1), ("plain", 3, 3)]
)
def test_a_victims_own_profile_says_whether_it_goes_whole(mixed, preemptor, profile, size, victims):
    pods = pods_of(job("j", 3), 3, schedulerName=profile)
    mixed.add(job("j", 3), *(stating(size, pods) if size else pods))
    assert len(bound(mixed)) == 3
    mixed.add(gpu_pod("urgent", priority=9, schedulerName=preemptor))
    assert len(evicted(mixed)) == victims
