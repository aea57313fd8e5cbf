"""What users can read: messages, the Queue's status and metrics."""

import json

import pytest
from structlog.testing import capture_logs

from pyscheduler import config
from pyscheduler.framework import ApiError
from pyscheduler.loader import with_built_ins
from pyscheduler.plugins import BUILT_IN, FairShare
from pyscheduler.plugins.fair_share.status import report_from_status
from pyscheduler.plugins.fair_share.wording import figure, ordinal, place_in
from tests.support.batch import GPU, gang
from tests.support.queues import (
    gpu_nodes,
    in_queue,
    queue,
    reports,
    settle,
    sharing_config,
    team_pods,
    use,
)

HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def count_writes(scheduler, kind):
    writes = []

    def listen(old, new):
        if old and new and new["kind"] == kind and old.get("status") != new.get("status"):
            writes.append(new["metadata"]["name"])

    scheduler._cluster.listeners.append(listen)
    return writes


def test_a_message_gives_the_place_and_the_numbers_and_a_gang_counts_once(scheduler):
    group, *members = gang("g", 4)
    scheduler.add(*gpu_nodes(4), queue("vision"), *team_pods("vision", 33, cpu=1))
    scheduler.add(in_queue("vision", group), *members, *team_pods("vision", 1, first=33))
    told = "3rd in queue vision, which uses 32 of its share of 32 example.com/gpu."
    assert scheduler.message("vision-33").endswith(told)
    assert place_in(scheduler.message("g-3")) == (2, "vision")


def test_a_moving_queue_is_no_storm_of_writes_and_ends_up_right(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", dequeue="Greedy"), *team_pods("a", 408))
    writes = count_writes(scheduler, "Pod")
    for number in range(10):
        scheduler.delete("Pod", f"a-{number}")
        scheduler.advance(1)
    assert len(writes) < 200  # exact messages would take 4,000
    scheduler.advance(10)
    assert "1st in queue a" in scheduler.message("a-18")
    assert "400th in queue a" in scheduler.message("a-407")
    scheduler.advance(330)
    assert "390th in queue a" in scheduler.message("a-407")
    writes.clear()
    scheduler.advance(600)
    assert not writes


def test_the_status_follows_the_queue_and_is_written_only_when_it_changes(scheduler):
    scheduler.add(*gpu_nodes(1), queue("dept"), queue("a", 2, parent="dept"))
    scheduler.add(*team_pods("a", 11, cpu="500m"))
    scheduler.advance(5)
    figures = {"guaranteed": "2", "share": "8", "used": "8", "borrowed": "6", "waiting": "3"}
    for name in ("a", "dept"):
        status = scheduler.get("Queue", name)["status"]
        assert (status["summary"], status["waitingJobs"]) == (figures | {"resource": GPU}, 3)
        assert status["used"] == {GPU: "8", "cpu": "4", "pods": "8"}
    expected = reports(scheduler)["a"]
    expected.jobs = []
    assert report_from_status(scheduler.get("Queue", "a")) == expected

    writes = count_writes(scheduler, "Queue")
    scheduler.advance(60)
    assert not writes
    for number in range(11):
        scheduler.delete("Pod", f"a-{number}")
    scheduler.advance(5)
    assert not scheduler.get("Queue", "a")["status"]["used"]


def test_a_status_that_is_refused_is_written_later_and_holds_up_no_pod(scheduler):
    real, refusing = scheduler._cluster.patch, [True]

    async def patch(resource, *args, **options):
        if refusing and resource.kind == "Queue":
            raise ApiError(403, "forbidden")
        return await real(resource, *args, **options)

    scheduler._cluster.patch = patch
    scheduler.add(*gpu_nodes(1), queue("a"), *team_pods("a", 2))
    scheduler.advance(30)
    assert use(scheduler) == {"a": 2}
    refusing.clear()
    scheduler.advance(30)
    assert scheduler.get("Queue", "a")["status"]["summary"]["used"] == "2"


def test_metrics_show_a_guarantee_that_is_not_met_and_go_with_their_queue(scheduler):
    def metric(name, **labels):
        return scheduler.metric(f"scheduler_fairshare_{name}", queue="b", **labels)

    scheduler.add(*gpu_nodes(1), queue("a", minRuntime="1m"), queue("b", 4), *team_pods("a", 7))
    scheduler.add(*team_pods("b", 3, cpu="500m"))
    scheduler.advance(5)
    assert (metric("unmet_guarantee", resource=GPU), metric("waiting_jobs")) == (2, 2)
    assert (metric("used", resource="cpu"), metric("queue_ready")) == (0.5, 1)
    settle(scheduler, quiet=70)
    assert (metric("unmet_guarantee", resource=GPU), metric("used", resource=GPU)) == (0, 3)
    scheduler.delete("Queue", "b")
    scheduler.advance(5)
    assert metric("used", resource=GPU) == 0


def test_a_report_lists_running_jobs_and_then_the_line(scheduler):
    group, *members = gang("g", 4)
    scheduler.add(*gpu_nodes(1), queue("a"), *team_pods("a", 1, gpus=6))
    scheduler.add(in_queue("a", group), *members, *team_pods("a", 1, gpus=3, first=1))
    jobs = [(job.name, job.running, job.waiting, job.place) for job in reports(scheduler)["a"].jobs]
    assert jobs == [("a-0", 1, 0, None), ("g", 0, 4, 1), ("a-1", 0, 1, 2)]


def test_ordinals():
    numbers = 1, 2, 3, 4, 11, 12, 13, 21, 102, 111
    assert " ".join(map(ordinal, numbers)) == "1st 2nd 3rd 4th 11th 12th 13th 21st 102nd 111th"


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [
        (GPU, 0, "0"),
        (GPU, 100, "100"),
        (GPU, 16 / 3, "5.33"),
        ("cpu", 1500.4, "1500m"),
        ("memory", 2**34, "16Gi"),
        ("memory", 2**30 / 3, "341Mi"),
        ("memory", 10**9, "1G"),
    ],
)
def test_figures(resource, amount, text):
    assert figure(resource, amount) == text


class TestPastUse:
    def hog(self, scheduler):
        scheduler.add(*gpu_nodes(1, gpus=20), queue("a"), queue("b"), *team_pods("a", 20))
        scheduler.advance(600)

    def test_it_counts_only_if_asked_for(self, scheduler):
        self.hog(scheduler)
        scheduler.add(*team_pods("b", 20))
        assert settle(scheduler) == 10

    def test_a_team_that_had_the_cluster_gets_less_until_that_has_faded(self, start_sharing):
        scheduler = start_sharing(usageHalfLife="10m")
        self.hog(scheduler)
        assert scheduler.get("Queue", "a")["status"]["pastUse"]["fraction"] == pytest.approx(
            0.5, abs=0.02
        )
        scheduler.add(*team_pods("b", 20))
        settle(scheduler)
        assert use(scheduler) == {"a": 7, "b": 13}  # weights of 1/2 and 1
        assert settle(scheduler, quiet=3000, most=9000) <= 3
        assert use(scheduler) in ({"a": 9, "b": 11}, {"a": 10, "b": 10})

    def test_it_survives_a_failover(self, start_sharing):
        first, second = start_sharing(usageHalfLife="10m"), start_sharing(usageHalfLife="10m")
        self.hog(first)
        second.advance(600)
        for kind in ("Node", "Pod", "Queue"):
            second.add(*first._cluster.objects(kind))
        second.add(*team_pods("b", 20))
        settle(second)
        assert use(second) == {"a": 7, "b": 13}

    def test_use_within_a_guarantee_is_not_held_against_a_team(self, start_sharing):
        scheduler = start_sharing(usageHalfLife="1m")
        scheduler.add(*gpu_nodes(1), queue("a", 8), *team_pods("a", 8, cpu=8))
        scheduler.advance(300)
        assert "pastUse" not in scheduler.get("Queue", "a")["status"]


def test_a_reload_keeps_the_accounts_and_logs_no_error(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"), queue("b"), *team_pods("a", 9))
    text = json.dumps(HEADER | sharing_config(usageHalfLife="1h"))
    configuration = config.parse(text, "config", with_built_ins(()).catalog)
    offline, before = scheduler._offline, scheduler.plugin(FairShare)
    with capture_logs() as logs:
        offline.loop.create_task(offline.scheduler.reload(configuration, BUILT_IN))
        scheduler.advance(1)
        scheduler.add(*team_pods("b", 2))
        assert settle(scheduler) == 2
    assert scheduler.plugin(FairShare) is not before
    assert scheduler.get("Queue", "b")["status"]["summary"]["used"] == "2"
    assert not [entry for entry in logs if entry.get("exc_info")]
