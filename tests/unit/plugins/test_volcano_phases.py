"""The status that is written to Volcano's PodGroups."""

import asyncio

import pytest
from structlog.testing import capture_logs

from pyscheduler.framework import ApiError, Plugin, Status
from pyscheduler.plugins import Coscheduling
from pyscheduler.plugins.coscheduling.volcano_status import Member
from pyscheduler.testing import InProcessScheduler
from tests.support.batch import bound, gang, gpu_pod, slots
from tests.support.engine import reload
from tests.support.volcano import (
    ARGS,
    CONFIG,
    SORT_ONLY,
    volcano_group,
    volcano_queue,
    worker,
    workers,
)


@pytest.fixture
def scheduler():
    with InProcessScheduler(config=CONFIG) as scheduler:
        yield scheduler


def status(scheduler, name="g"):
    return scheduler.get("PodGroup", name).get("status", {})


def phase(scheduler, name="g"):
    return status(scheduler, name).get("phase")


def counts(scheduler):
    return [status(scheduler)[each] for each in ("running", "succeeded", "failed")]


def conditions(scheduler):
    return {each["type"]: each.get("message") for each in status(scheduler).get("conditions", ())}


def set_phase(scheduler, new_phase, *numbers):
    for number in numbers:
        scheduler.patch("Pod", f"g-{number}", {"status": {"phase": new_phase}})


def intercept(scheduler, before=None):
    """Returns the phases that are sent. `before` is awaited with each group's key."""
    real, sent = scheduler._cluster.patch, []

    async def patch(resource, namespace, name, body, **options):
        if resource.kind == "PodGroup":
            sent.append(body["status"]["phase"])
            if before:
                await before(f"{namespace}/{name}")
        return await real(resource, namespace, name, body, **options)

    scheduler._cluster.patch = patch
    return sent


@pytest.fixture
def running(scheduler):
    """With a gang of four that fills the cluster."""
    scheduler.add(*slots(*"abcd"), volcano_group("g", 4), *workers("g", 4))
    set_phase(scheduler, "Running", *range(4))
    scheduler.advance(2)
    assert (phase(scheduler), counts(scheduler)) == ("Running", [4, 0, 0])
    return scheduler


def test_a_job_from_admission_to_its_end(scheduler):
    sent = intercept(scheduler)
    scheduler.add(*slots(*"abc"), volcano_queue("default", "Open"), volcano_group("g", 4))
    assert (phase(scheduler), conditions(scheduler)) == ("Inqueue", {})

    scheduler.add(*workers("g", 4))
    scheduler.advance(30)
    assert "3 of 4 fit" in scheduler.message("g-0")
    assert conditions(scheduler) == {"Unschedulable": scheduler.message("g-0")}

    scheduler.add(*slots("d"))
    assert (phase(scheduler), list(conditions(scheduler))) == ("Running", ["Scheduled"])
    set_phase(scheduler, "Running", *range(4))
    scheduler.advance(30)
    set_phase(scheduler, "Succeeded", 0, 1)
    scheduler.advance(30)
    assert counts(scheduler) == [2, 2, 0]

    set_phase(scheduler, "Succeeded", 2, 3)
    assert (phase(scheduler), counts(scheduler)) == ("Completed", [0, 4, 0])
    assert sent == ["Inqueue"] * 2 + ["Running"] * 3 + ["Completed"]
    for number in range(4):
        scheduler.delete("Pod", f"g-{number}")
    scheduler.advance(30)
    assert phase(scheduler) == "Completed"


def test_a_job_with_more_replicas_than_min_available_starts_with_its_minimum(scheduler):
    group = volcano_group("g", 6)
    group["spec"]["minMember"] = 4
    scheduler.add(*slots(*"abcd"), group, *workers("g", 6))
    assert (len(bound(scheduler)), phase(scheduler)) == (4, "Running")


def test_a_member_that_is_soon_replaced_changes_no_phase(running):
    sent = intercept(running)
    leaving = {"metadata": {"deletionTimestamp": "2100-01-01T00:00:00Z"}}
    running.patch("Pod", "g-0", leaving)
    running.advance(30)
    running.delete("Pod", "g-0")
    running.advance(2)
    running.add(worker("g", 0))
    running.advance(30)
    assert (len(bound(running)), set(sent)) == (4, {"Running"})


def test_it_is_unknown_while_a_replacement_has_no_room(running):
    node = running.node_of("g-0")
    running.delete("Pod", "g-0")
    running.add(gpu_pod("thief", node=node), worker("g", 0))
    running.advance(6)
    assert phase(running) == "Unknown"
    assert conditions(running) == {"Unschedulable": running.message("g-0")}
    running.delete("Pod", "thief")
    running.advance(2)
    assert (phase(running), list(conditions(running))) == ("Running", ["Scheduled"])


def test_a_failed_member_leaves_it_unknown_until_all_have_ended(running):
    set_phase(running, "Failed", 0)
    running.advance(6)
    assert (phase(running), counts(running)) == ("Unknown", [3, 0, 1])
    assert conditions(running) == {"Unschedulable": "3 of 4 members are left"}
    set_phase(running, "Succeeded", 1, 2, 3)
    assert (phase(running), counts(running)) == ("Completed", [0, 3, 1])


def test_a_gang_whose_members_keep_being_bound_is_not_unknown(scheduler):
    sent = intercept(scheduler)
    scheduler.add(*slots(*"abcd"), volcano_group("g", 4))
    for number, node in enumerate("abcd"):
        scheduler.add(worker("g", number, node=node))
        set_phase(scheduler, "Running", number)
        scheduler.advance(3)
    assert set(sent) == {"Inqueue", "Running"}


def test_a_gang_that_has_lost_all_members_stays_admitted_though_its_queue_has_closed(running):
    running.add(volcano_queue("default", "Closing"))
    for number in range(4):
        running.delete("Pod", f"g-{number}")
    running.advance(6)
    assert (phase(running), counts(running), conditions(running)) == ("Inqueue", [0, 0, 0], {})


@pytest.mark.parametrize("state", ["Closing", "Closed"])
def test_a_closed_queue_admits_nothing_until_it_opens(scheduler, state):
    scheduler.add(volcano_queue("default", state), volcano_queue("new", ""))
    scheduler.add(volcano_group("g", 4), *(volcano_group(q, 4, queue=q) for q in ("new", "absent")))
    scheduler.advance(30)
    assert [phase(scheduler, each) for each in ("g", "new", "absent")] == [
        "Pending",
        "Inqueue",
        "Inqueue",
    ]
    assert conditions(scheduler) == {"Unschedulable": 'queue "default" is closed'}
    scheduler.add(volcano_queue("default", "Open"))
    assert (phase(scheduler), conditions(scheduler)) == ("Inqueue", {})


def test_nothing_is_written_without_the_arg_or_to_other_apis(scheduler, start_batch):
    off = start_batch()
    sent = intercept(off), intercept(scheduler)
    off.add(*slots("a"), volcano_group("g", 1), worker("g", 0))
    scheduler.add(*slots("a"), *gang("g", 1))
    for each in off, scheduler:
        each.advance(10)
    assert (bound(off), bound(scheduler), sent) == ({"g-0"}, {"g-0"}, ([], []))


def test_a_change_that_comes_during_the_write_is_kept(scheduler):
    async def interfere(_key):
        if len(sent) == 1:
            theirs = {"status": {"conditions": [{"type": "Theirs"}]}}
            scheduler._cluster.merge(scheduler.get("PodGroup", "g"), theirs)

    sent = intercept(scheduler, interfere)
    scheduler.add(volcano_queue("default", "Closed"), volcano_group("g", 1))
    scheduler.advance(2)
    assert list(conditions(scheduler)) == ["Theirs", "Unschedulable"]


def test_a_standby_writes_nothing_and_catches_up_when_it_leads(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("pyscheduler.engine.Scheduler.start_scheduling", lambda _: None)
        scheduler = InProcessScheduler(config=CONFIG)
    with scheduler:
        sent = intercept(scheduler)
        scheduler.add(*slots("a"), volcano_group("g", 1), volcano_group("h", 1))
        scheduler.add(worker("g", 0, node="a"))
        set_phase(scheduler, "Succeeded", 0)
        scheduler.advance(10)
        assert sent == []
        scheduler._offline.scheduler.start_scheduling()
        scheduler.advance(10)
        assert sent == ["Completed", "Inqueue"]


def test_one_instance_writes_across_reloads_while_a_pod_keeps_the_old_ones_alive(scheduler):
    class Waits(Plugin):
        def permit(self, state, pod, node_name):
            return Status.wait(600)

    def add_group_after_reload(name, *profiles, args=ARGS):
        reload(scheduler, Waits, profiles=profiles, points=SORT_ONLY, args=args)
        scheduler.add(volcano_group(name, 1), gpu_pod(name, gpus=0))
        scheduler.advance(3)
        return len(sent)

    sent = intercept(scheduler, lambda _: asyncio.sleep(0.5))
    scheduler.add(*slots("a"))
    other_args = [{"name": Coscheduling.name, "args": ARGS[0]["args"] | {"reserveAfterSeconds": 5}}]
    assert add_group_after_reload("kept", "new", "pyscheduler", "plain") == 1
    assert add_group_after_reload("profile-gone", "pyscheduler") == 2
    assert add_group_after_reload("restarted", "pyscheduler", args=other_args) == 3
    assert add_group_after_reload("off", "pyscheduler", args=[]) == 3
    assert add_group_after_reload("on", "pyscheduler") == 5


@pytest.mark.parametrize("code", [400, 403, 422, 500])
def test_a_refused_group_is_logged_once_and_retried_and_delays_no_other(scheduler, code):
    async def admit(key):
        if key == "default/g" and not allowed:
            refusals.append(key)
            raise ApiError(code, "denied")

    allowed, refusals = False, []
    intercept(scheduler, admit)
    with capture_logs() as logs:
        scheduler.add(*slots("a"), volcano_group("g", 1), worker("g", 0))
        for name in "hijk":
            scheduler.advance(28)
            scheduler.add(volcano_group(name, 1))
            scheduler.advance(2)
            assert phase(scheduler, name) == "Inqueue"
    assert (bound(scheduler), len(logs), len(refusals)) == ({"g-0"}, 1, 7)
    allowed = True
    scheduler.advance(60)
    assert phase(scheduler) == "Running"


def test_a_namespace_whose_writes_hang_keeps_no_other_waiting(scheduler):
    intercept(scheduler, lambda key: asyncio.sleep(600 if key == "default/g" else 0))
    scheduler.add(volcano_group("g", 1), volcano_group("h", 1, namespace="x"))
    assert (phase(scheduler), phase(scheduler, "x/h")) == (None, "Inqueue")


def test_a_large_gang_costs_one_look_for_each_event_and_few_writes(scheduler, monkeypatch):
    scheduler.add(*slots("a", gpus=200), volcano_group("g", 200), *workers("g", 200))
    real, looks, sent = Member.of, [], intercept(scheduler)
    monkeypatch.setattr(Member, "of", lambda pod: looks.append(pod) or real(pod))
    for number in range(200):
        pod = scheduler.get("Pod", f"g-{number}")
        scheduler._cluster.merge(pod, {"status": {"phase": "Running"}})
        scheduler._offline.run_for(0.01)
    scheduler.advance(1)
    assert (counts(scheduler), len(looks)) == ([200, 0, 0], 200)
    assert len(sent) <= 3
