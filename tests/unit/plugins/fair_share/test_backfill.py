"""Promised starts, and what may use their room meanwhile."""

from datetime import datetime, timedelta

import pytest

from pyscheduler.plugins.fair_share.wording import start_in
from pyscheduler.testing import make_node
from tests.support import devices
from tests.support.batch import GPU, bound, evicted, finish_evictions, gpu_pod, nominated, refuse
from tests.support.engine import reload
from tests.support.queues import (
    NON_PREEMPTIBLE,
    SHARING_PLUGINS,
    gang_in,
    gpu_nodes,
    in_queue,
    queue,
)

RUNTIME = "pyscheduler.io/expected-runtime"


def job(name, gpus, runtime=None, team="a", **fields):
    annotations = {RUNTIME: runtime} if runtime else {}
    return in_queue(team, gpu_pod(name, gpus, annotations=annotations, **fields))


def submit(scheduler, *manifests):
    """One after the other, so that their order is that of their ages."""
    for each in manifests:
        scheduler.add(*(each if isinstance(each, list) else [each]))
        scheduler.advance(1)


def end(scheduler, *pods):
    for pod in pods:
        scheduler.delete("Pod", pod)
    scheduler.advance(2)


def minutes_until_start(scheduler, pod):
    start = start_in(scheduler.message(pod))
    return start and round((start - scheduler.now()) / timedelta(minutes=1))


@pytest.fixture
def start_sharing(start_sharing):
    """Pods get their times, as in a cluster."""

    def start(*profiles, **args):
        scheduler = start_sharing(*profiles, **args)
        scheduler._cluster.dated_kinds, scheduler._cluster.starts_pods = ["Pod", "PodGroup"], True
        return scheduler

    return start


@pytest.fixture
def promised(scheduler):
    """Half of the only node is taken for ten minutes, and `big` waits for all of it."""
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("running", 4, "10m"), job("big", 8, "1h"))
    return scheduler


def test_only_a_job_that_ends_in_time_uses_promised_room(promised):
    submit(promised, job("long", 1, "11m"), job("endless", 1), job("short", 1, "9m"))

    assert bound(promised) == {"running", "short"}
    assert minutes_until_start(promised, "big") == 10
    assert minutes_until_start(promised, "long") is None
    assert not nominated(promised), "autoscalers would skip it"

    end(promised, "running", "short")
    assert bound(promised) == {"big"}


def test_the_deadline_stands_in_for_a_run_time(promised):
    submit(promised, job("stated", 1, "1h", activeDeadlineSeconds=60))
    submit(promised, job("bounded", 1, activeDeadlineSeconds=60))
    assert bound(promised) == {"running", "bounded"}


@pytest.mark.parametrize("text", ["90", "1 day", "-5m", "0s", "<b>"])
def test_a_run_time_that_cannot_be_read_counts_as_none_and_is_pointed_out(promised, text):
    submit(promised, job("odd", 1, text))
    assert f"Its {RUNTIME} is ignored" in promised.message("odd")


def test_a_gang_runs_as_long_as_its_longest_member(promised):
    members = gang_in("a", "pair", 2, annotations={RUNTIME: "5m"})
    members[-1]["metadata"]["annotations"][RUNTIME] = "20m"
    submit(promised, members, gang_in("a", "brief", 2, annotations={RUNTIME: "5m"}))
    assert bound(promised) == {"running", "brief-0", "brief-1"}


def test_long_jobs_may_use_what_the_promised_one_will_leave_over(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("running", 5, "10m"), job("big", 6, "1h"))
    submit(scheduler, gang_in("a", "trio", 3), job("first", 1), job("second", 1), job("third", 1))
    assert bound(scheduler) == {"running", "first", "second"}

    end(scheduler, "running")
    assert bound(scheduler) == {"big", "first", "second"}


def test_a_gang_is_promised_the_nodes_that_fall_free_first(scheduler):
    scheduler.add(*gpu_nodes(4), queue("a"))
    submit(scheduler, *(job(f"for-{time}", 8, time) for time in ("3h", "1h", None, "2h")))
    submit(scheduler, gang_in("a", "pair", 2, gpus=8), job("later", 8, "90m"))
    assert (
        minutes_until_start(scheduler, "pair-0") == minutes_until_start(scheduler, "pair-1") == 120
    )

    end(scheduler, "for-1h")
    assert "later" in bound(scheduler)
    assert minutes_until_start(scheduler, "pair-0") == 120


def test_a_promise_keeps_to_a_required_topology(scheduler):
    scheduler.add(queue("a"))
    for rack, times in (("left", ("1h", "4h")), ("right", ("2h", "3h"))):
        scheduler.add(*gpu_nodes(2, prefix=rack, labels={"rack": rack}))
        submit(scheduler, *(job(f"for-{time}", 8, time) for time in times))
    close = {"pyscheduler.io/required-topology": "rack"}
    submit(scheduler, gang_in("a", "pair", 2, gpus=8, annotations=close))
    assert minutes_until_start(scheduler, "pair-0") == 180


def test_a_job_behind_one_with_no_run_time_gets_no_promise(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("endless", 2), job("timed", 2, "10m"), job("big", 8), job("small", 1))
    assert minutes_until_start(scheduler, "big") is None
    assert "small" in bound(scheduler)


def test_a_job_that_can_never_start_does_not_cost_the_next_its_promise(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("running", 4, "10m"), job("huge", 9), job("big", 8), job("long", 1))
    assert minutes_until_start(scheduler, "big") == 10
    assert bound(scheduler) == {"running"}


def test_the_next_job_is_promised_its_start_before_any_other_takes_room(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("running", 8, "10m"), job("first", 4, "1h"), job("second", 8, "1h"))
    submit(scheduler, job("long", 2, "2h"), job("short", 2, "30m"))
    end(scheduler, "running")
    assert bound(scheduler) == {"first", "short"}
    assert minutes_until_start(scheduler, "second") == 60


def test_a_more_important_job_takes_the_promise_over(promised):
    submit(promised, job("urgent", 8, "1h", priority=5, preemptionPolicy="Never"))
    promised.advance(2)
    assert minutes_until_start(promised, "urgent") == 10
    assert minutes_until_start(promised, "big") is None


def test_the_room_goes_to_others_once_its_holder_is_deleted(promised):
    submit(promised, job("long", 1))
    end(promised, "big")
    assert bound(promised) == {"running", "long"}


@pytest.mark.parametrize(("dequeue", "start", "others"), [("Strict", 10, 0), ("Greedy", None, 2)])
def test_the_other_orders(scheduler, dequeue, start, others):
    scheduler.add(*gpu_nodes(1), queue("a", dequeue=dequeue))
    submit(scheduler, job("running", 4, "10m"), job("big", 8))
    submit(scheduler, job("other-long", 1), job("other-short", 1, "1m"))
    assert minutes_until_start(scheduler, "big") == start
    assert len(bound(scheduler, "other")) == others


def test_a_promise_covers_the_queues_limit_too(scheduler):
    scheduler.add(*gpu_nodes(4), queue("a", limit=8))
    submit(
        scheduler, job("running", 4, "10m"), job("big", 8), job("long", 2), job("short", 2, "5m")
    )
    assert minutes_until_start(scheduler, "big") == 10
    assert bound(scheduler) == {"running", "short"}
    assert "promised to an earlier job" in scheduler.message("long")
    assert scheduler.reason("long") == "QuotaExceeded"

    end(scheduler, "short", "running")
    assert bound(scheduler) == {"big"}


def test_a_promised_gang_with_several_racks_and_no_one_to_evict_waits_on(scheduler):
    for rack in ("left", "right"):
        scheduler.add(*gpu_nodes(2, prefix=rack, labels={"rack": rack}))
    close = {"pyscheduler.io/required-topology": "rack"}
    submit(scheduler, queue("a", limit=8), job("running", 4, "10s"))
    submit(scheduler, gang_in("a", "pair", 2, gpus=4, annotations=close))
    scheduler.advance(15)
    assert minutes_until_start(scheduler, "pair-0") == 1


def test_a_promised_limit_holds_in_every_profile(start_sharing):
    scheduler = start_sharing({"schedulerName": "second", "plugins": SHARING_PLUGINS})
    scheduler.add(*gpu_nodes(4), queue("a", limit=8))
    submit(scheduler, job("running", 4, "10m"), job("big", 8))
    submit(scheduler, job("long", 2, schedulerName="second"))
    assert bound(scheduler) == {"running"}


@pytest.mark.parametrize("through_claims", [True, False])
def test_devices_are_promised_as_well(scheduler, through_claims):
    def asking(name, count, runtime):
        if not through_claims:
            return job(name, count, runtime)
        pod = devices.user(name, name, annotations={RUNTIME: runtime})
        return [devices.claim(name, devices.ask(count)), in_queue("a", pod)]

    scheduler.add(make_node("n"), devices.gpus("n", 8), queue("a"))
    scheduler.add(devices.device_class(extendedResourceName=GPU))
    submit(scheduler, asking("running", 4, "10m"), asking("big", 8, "1h"))
    submit(scheduler, asking("long", 1, "9h"), asking("short", 1, "5m"))
    assert minutes_until_start(scheduler, "big") == 10
    assert bound(scheduler) == {"running", "short"}


@pytest.mark.parametrize("long_one", range(3))
def test_a_spare_member_may_not_outlast_the_promise(promised, long_one):
    group, *members = gang_in("a", "trio", 3, annotations={RUNTIME: "5m"})
    group["spec"]["minMember"] = 2
    members[long_one]["metadata"]["annotations"][RUNTIME] = "9h"
    submit(promised, [group, *members])
    assert f"trio-{long_one}" not in bound(promised)
    assert minutes_until_start(promised, "big") == 10


def test_a_promise_counts_on_the_pods_that_the_job_may_preempt(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("timed", 4, "10m", priority=5), job("low", 2, "10h"))
    submit(scheduler, job("big", 8, priority=5), job("long", 2, "9h", priority=5))
    assert minutes_until_start(scheduler, "big") == 10
    end(scheduler, "timed")
    assert finish_evictions(scheduler) == {"low"}
    assert bound(scheduler) == {"big"}


def test_pods_that_it_turns_out_not_to_be_able_to_evict_count_until_their_end(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", guaranteed=8))
    submit(scheduler, job("protected", 4, "10m", labels=NON_PREEMPTIBLE), job("big", 8, priority=5))
    assert minutes_until_start(scheduler, "big") == 10


def test_a_corrected_run_time_takes_effect_at_once(promised):
    submit(promised, job("late", 1, "90"))
    promised.patch("Pod", "late", {"metadata": {"annotations": {RUNTIME: "90s"}}})
    promised.advance(2)
    assert "late" in bound(promised)


def test_a_failed_binding_does_not_cost_the_job_its_room(promised):
    submit(promised, job("long", 1, "50h"))
    refusals = iter([True])
    refuse(promised, "bind", lambda name: name == "big" and next(refusals, False), 500)
    end(promised, "running")
    promised.advance(15)
    assert bound(promised) == {"big"}


def test_a_job_that_can_never_be_bound_lets_go_of_its_room(promised):
    submit(promised, job("long", 1, "50h"))
    refuse(promised, "bind", lambda name: name == "big", 403)
    end(promised, "running")
    promised.advance(60)
    assert bound(promised) == {"long"}


def test_no_room_stays_held_once_a_reload_has_removed_the_plugin(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("running", 4, "10h"), job("big", 8, preemptionPolicy="Never"))
    submit(scheduler, job("long", 1))
    reload(scheduler)
    scheduler.advance(2)
    assert bound(scheduler) == {"running", "long"}


# A promise moves.


def test_an_early_end_brings_the_promise_forward(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("generous", 4, "5h"), job("exact", 2, "1h"), job("big", 8))
    assert minutes_until_start(scheduler, "big") == 300
    end(scheduler, "generous")
    submit(scheduler, job("late", 1, "2h"))
    assert minutes_until_start(scheduler, "big") == 60
    assert bound(scheduler) == {"exact"}


def test_the_room_of_an_early_end_is_not_offered_under_the_old_promise(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("generous", 4, "5h"), job("exact", 4, "10m"), job("big", 8))
    submit(scheduler, job("late", 4, "4h"))
    end(scheduler, "generous")
    assert bound(scheduler) == {"exact"}


def test_a_pod_that_is_being_deleted_brings_the_promise_forward(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("deleted", 4, "5h"), job("big", 8))
    gone_at = (scheduler.now() + timedelta(minutes=2)).isoformat()
    scheduler.patch("Pod", "deleted", {"metadata": {"deletionTimestamp": gone_at}})
    scheduler.advance(2)
    assert minutes_until_start(scheduler, "big") == 2


def test_jobs_that_each_overrun_a_little_cannot_keep_the_first_waiting(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("brief-0", 4, "50s"), job("big", 8))
    submit(scheduler, *(job(f"brief-{number}", 4, "50s") for number in range(1, 12)))
    for _ in range(150):
        for name in bound(scheduler, "brief"):
            started = datetime.fromisoformat(scheduler.get("Pod", name)["status"]["startTime"])
            if scheduler.now() - started >= timedelta(seconds=53):
                scheduler.delete("Pod", name)
        scheduler.advance(1)
    assert bound(scheduler) == {"big"}


def test_an_overrun_delays_the_promise_and_opens_its_room_to_longer_jobs(promised):
    promised.advance(590)
    submit(promised, job("five-minutes", 1, "5m"))
    for _ in range(20):
        assert start_in(promised.message("big")) > promised.now() - timedelta(seconds=3)
        promised.advance(30)
    assert bound(promised) == {"running", "five-minutes"}
    assert not evicted(promised)
    assert len(promised.attempts("big")) < 12


def test_an_overrun_moves_the_promise_to_a_node_that_will_be_free_sooner(scheduler):
    scheduler.add(*gpu_nodes(2), queue("a"))
    submit(scheduler, job("overruns", 6, "1m"), job("exact", 6, "12m"), job("big", 8))
    submit(scheduler, job("beside-exact", 2, "11m"), job("long", 2))
    assert "long" not in bound(scheduler)
    scheduler.advance(600)
    assert scheduler.node_of("long") == scheduler.node_of("overruns")
    assert minutes_until_start(scheduler, "big") == 2


@pytest.mark.parametrize("loss", ["deleted", "cordoned", "tainted", "taken"])
def test_a_lost_node_moves_the_promise(scheduler, loss):
    scheduler.add(*gpu_nodes(2), queue("a"))
    submit(scheduler, job("sooner", 7, "1h"), job("later", 7, "2h"), job("big", 8))
    node = scheduler.node_of("sooner")
    assert minutes_until_start(scheduler, "big") == 60
    if loss == "deleted":
        scheduler.delete("Node", node)
    elif loss == "taken":
        scheduler.add(gpu_pod("foreign", node=node, schedulerName="default-scheduler"))
    else:
        taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
        spec = {"unschedulable": True} if loss == "cordoned" else {"taints": [taint]}
        scheduler.patch("Node", node, {"spec": spec})
    scheduler.advance(3)
    assert minutes_until_start(scheduler, "big") == 120


def test_a_new_node_starts_the_job_and_frees_its_room(promised):
    submit(promised, job("long", 4))
    promised.add(make_node("new", resources={GPU: 8}))
    promised.advance(2)
    assert bound(promised) == {"running", "big", "long"}


def test_a_promise_that_goes_to_a_queue_owed_more_leaves_the_message(promised):
    promised.add(queue("b", guaranteed=8))
    submit(promised, job("owed", 8, team="b", preemptionPolicy="Never"))
    promised.advance(3)
    assert minutes_until_start(promised, "owed") == 10
    assert minutes_until_start(promised, "big") is None
    promised.advance(60)
    assert len(promised.attempts("big")) + len(promised.attempts("owed")) < 10


def test_another_queues_short_job_may_use_the_room_too(scheduler):
    scheduler.add(*gpu_nodes(1), queue("a", guaranteed=8), queue("b"))
    submit(scheduler, job("running", 4, "10m"), job("big", 8))
    submit(scheduler, job("long", 1, team="b"), job("short", 1, "5m", team="b"))
    assert bound(scheduler) == {"running", "short"}


# Overruns may be evicted.


@pytest.fixture
def strict_on_overruns(start_sharing):
    scheduler = start_sharing(evictOverrunsAfter="30s")
    scheduler.add(*gpu_nodes(1), queue("a", guaranteed=8), queue("b"))
    submit(scheduler, job("running", 4, "2m"), job("big", 8, "1h"))
    return scheduler


@pytest.mark.parametrize("team", ["a", "b"])
def test_understating_does_not_pay(strict_on_overruns, team):
    scheduler = strict_on_overruns
    scheduler.patch("Queue", "a", {"spec": {"guaranteed": None, "weight": 3}})
    submit(scheduler, job("liar", 1, "1m", team=team))
    scheduler.patch("Pod", "liar", {"metadata": {"annotations": {RUNTIME: "9h"}}})
    scheduler.advance(115)
    assert not evicted(scheduler), "the job that it overtook could not start yet"

    end(scheduler, "running")
    scheduler.advance(5)
    assert evicted(scheduler) == {"liar"}
    assert "longer than the 60s that it stated" in dict(scheduler.events("liar"))["Preempted"]
    finish_evictions(scheduler)
    assert bound(scheduler) == {"big"}


def test_an_overrun_has_its_grace(strict_on_overruns):
    scheduler = strict_on_overruns
    submit(scheduler, gang_in("a", "late", 2, annotations={RUNTIME: "110s"}))
    scheduler.advance(118)
    end(scheduler, "running")
    scheduler.advance(15)
    assert not evicted(scheduler)
    scheduler.advance(10)
    assert evicted(scheduler) == {"late-0", "late-1"}


def test_neither_a_pod_that_was_there_first_nor_a_protected_one_is_evicted(strict_on_overruns):
    submit(strict_on_overruns, job("protected", 1, "1m", labels=NON_PREEMPTIBLE))
    strict_on_overruns.advance(400)
    assert not evicted(strict_on_overruns)
    end(strict_on_overruns, "running")
    strict_on_overruns.advance(100)
    assert bound(strict_on_overruns) - evicted(strict_on_overruns) == {"protected"}


def test_a_pod_that_started_while_no_one_was_promised_its_room_is_not_evicted(start_sharing):
    scheduler = start_sharing(evictOverrunsAfter="30s")
    scheduler.add(*gpu_nodes(1), queue("a"))
    submit(scheduler, job("big", 8, schedulingGates=[{"name": "wait"}]), job("alone", 4, "1m"))
    scheduler.advance(100)
    scheduler.patch("Pod", "big", {"spec": {"schedulingGates": None}})
    scheduler.advance(5)
    assert not evicted(scheduler)


def test_without_the_arg_an_overrun_is_not_evicted(promised):
    submit(promised, job("liar", 1, "1m"))
    end(promised, "running")
    promised.advance(300)
    assert not evicted(promised)
    assert minutes_until_start(promised, "big") >= 1
