"""The condition that is written to Kubernetes' own PodGroups."""

import asyncio

import pytest
from structlog.testing import capture_logs

from pyscheduler.framework import ApiError, Status
from pyscheduler.plugins import Coscheduling
from pyscheduler.plugins.coscheduling.groups import POD_GROUPS
from tests.support.batch import bound, gang, gpu_pod, refuse, slots
from tests.support.engine import plugin
from tests.support.native_groups import (
    ALPHA_OF_1_37,
    OF_1_36,
    OF_1_37,
    min_count,
    native_group,
    pending,
    running,
)

SCHEDULED = "True", "Scheduled", ""


@pytest.fixture
def scheduler(start_batch):
    return start_batch(kubernetes_version="1.37")


def conditions(scheduler, name="g"):
    return scheduler.get("PodGroup", name).get("status", {}).get("conditions", [])


def shown(scheduler, name="g"):
    found = ((c["status"], c["reason"], c["message"]) for c in conditions(scheduler, name))
    return next(found, None)


def intercept(scheduler, before=None):
    """Returns the API versions by which groups are patched. `before` is awaited for each."""
    real, seen = scheduler._cluster.patch, []

    async def patch(resource, namespace, *args, **options):
        if resource.kind == "PodGroup":
            seen.append(resource.api_version.partition("/")[2])
            if before:
                await before(namespace)
        return await real(resource, namespace, *args, **options)

    scheduler._cluster.patch = patch
    return seen


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        (OF_1_36, "PodGroupScheduled"),
        (OF_1_37, "PodGroupInitiallyScheduled"),
        (ALPHA_OF_1_37, "PodGroupInitiallyScheduled"),
    ],
)
def test_it_is_false_until_the_minimum_is_bound(scheduler, version, kind):
    group = native_group("g", 4, version)
    group["metadata"]["generation"] = 3
    scheduler.add(*slots("a"), group, *pending("g", 5))
    # One fits and three do not, after which only one is left to try. So 1 + 2 is the last hope.
    assert conditions(scheduler) == [
        {
            "type": kind,
            "status": "False",
            "reason": "Unschedulable",
            "message": "minCount (4) cannot be satisfied: 1 scheduled, 2 remaining",
            "observedGeneration": 3,
            "lastTransitionTime": f"{scheduler.now():%Y-%m-%dT%H:%M:%SZ}",
        }
    ]
    scheduler.add(*slots(*"bcd"))
    assert shown(scheduler) == SCHEDULED


def test_a_group_that_lacks_members_has_none(scheduler):
    scheduler.add(*slots("a", "b"), native_group("g", 2), *pending("g", 1))
    assert shown(scheduler) is None


def test_it_is_not_true_while_a_members_binding_is_refused(scheduler):
    refuse(scheduler, "bind", lambda name: name == "g-1" and not allowed)
    allowed = False
    scheduler.add(*slots("a", "b"), native_group("g", 2), *pending("g", 2))
    assert (bound(scheduler), shown(scheduler)[:2]) == ({"g-0"}, ("False", "SchedulerError"))
    allowed = True
    scheduler.advance(12)
    assert shown(scheduler) == SCHEDULED


def test_it_stays_true_when_the_gang_is_short_again(scheduler):
    scheduler.add(*slots("a", "b"), native_group("g", 2), *pending("g", 3))
    scheduler.patch("PodGroup", "g", min_count(3))
    scheduler.advance(2)
    assert "2 of 3 fit" in scheduler.message("g-2")
    assert shown(scheduler) == SCHEDULED


def test_it_turns_true_when_the_minimum_is_lowered_to_what_is_bound(scheduler):
    scheduler.add(*slots("a", "b"), native_group("g", 3), *running("g", "ab"))
    assert shown(scheduler) is None
    scheduler.patch("PodGroup", "g", min_count(2))
    assert shown(scheduler) == SCHEDULED


def test_a_basic_group_needs_one_member(scheduler):
    scheduler.add(*slots("a", gpus=0), native_group("g"), *pending("g", 2))
    assert shown(scheduler) == ("False", "Unschedulable", scheduler.message("g-1"))
    scheduler.add(*slots("b"))
    assert (len(bound(scheduler)), shown(scheduler)) == (1, SCHEDULED)


def test_it_tells_of_a_preemption(scheduler):
    scheduler.add(*slots("a", "b"), gpu_pod("x", node="a"))
    scheduler.add(native_group("g", 2), *pending("g", 2, priority=9))
    assert shown(scheduler)[2] == (
        "minCount (2) cannot be satisfied: 1 scheduled, 0 remaining, "
        "pod group preemption: found a placement for podgroup, preempting 1 victims"
    )


def test_a_plugins_error_and_members_that_disagree_are_scheduler_errors(start_batch):
    broken = plugin("Broken", pre_filter=lambda state, pod: Status.error("é" * 20_000))
    scheduler = start_batch(broken, kubernetes_version="1.37")
    scheduler.add(*slots("a", "b"), native_group("g", 2), *pending("g", 2))
    scheduler.add(native_group("h", 2, priority=1), *pending("h", 2))
    assert shown(scheduler)[:2] == shown(scheduler, "h")[:2] == ("False", "SchedulerError")
    assert 32_000 < len(shown(scheduler)[2].encode()) <= 32_768  # the API's limit
    assert shown(scheduler, "h")[2].endswith("the pod group's priority, got 0 and 1")


def test_only_a_change_is_written_and_the_write_wakes_no_one(scheduler):
    writes = intercept(scheduler)
    scheduler.add(*slots("a"), native_group("g", 3), *pending("g", 3))
    since = conditions(scheduler)[0]["lastTransitionTime"]
    scheduler.advance(30)
    attempts = "scheduler_podgroup_schedule_attempts_total"
    assert (len(writes), scheduler.metric(attempts)) == (1, 1)
    scheduler.add(*slots("no-gpu", gpus=0))
    scheduler.advance(60)
    assert (len(writes), scheduler.metric(attempts) > 1) == (1, True)
    scheduler.add(*slots("b"))
    assert (len(writes), conditions(scheduler)[0]["lastTransitionTime"]) == (2, since)


def test_others_conditions_stay_though_they_come_during_the_write(scheduler):
    async def interfere(_namespace):
        if len(writes) == 1:
            scheduler._cluster.merge(scheduler.get("PodGroup", "g"), {"status": theirs})

    theirs = {"conditions": [{"type": "Theirs", "status": "True", "more": 1}]}
    writes = intercept(scheduler, interfere)
    scheduler.add(*slots("a"), native_group("g", 1), *pending("g", 1))
    scheduler.advance(1)
    first, second = conditions(scheduler)
    assert ([first], second["reason"]) == (theirs["conditions"], "Scheduled")


def test_other_schedulers_groups_and_other_apis_are_left_alone(scheduler):
    writes = intercept(scheduler)
    scheduler.add(*slots(*"abcd"), native_group("g", 1), native_group("h", 9), *gang("x", 2))
    scheduler.add(
        *running("g", "a", schedulerName="other"), *pending("h", 9, schedulerName="other")
    )
    assert (len(bound(scheduler, "x")), writes) == (2, [])


def test_a_standby_writes_nothing_and_catches_up_when_it_leads(scheduler):
    scheduler.advance(0)
    engine = scheduler._offline.scheduler
    engine._is_leading = engine._scheduling = False
    scheduler.add(*slots("a", "b"), native_group("g", 2), *running("g", "ab"))
    scheduler.advance(5)
    assert shown(scheduler) is None
    engine.start_scheduling()
    scheduler.advance(0)
    assert shown(scheduler) == SCHEDULED


def test_a_missing_permission_is_logged_once_and_stops_nothing(scheduler):
    async def forbid(_namespace):
        if not granted:
            raise ApiError(403, "podgroups/status is forbidden")

    granted, writes = False, intercept(scheduler, forbid)
    with capture_logs() as logs:
        scheduler.add(
            *slots("a", "b"), *map(native_group, "gh"), *pending("g", 1), *pending("h", 1)
        )
        scheduler.advance(120)
    assert (len(bound(scheduler)), len(logs), len(writes)) == (2, 1, 7)
    granted = True
    scheduler.advance(60)
    assert shown(scheduler) == shown(scheduler, "h") == SCHEDULED


def test_a_write_that_hangs_holds_up_no_pod_and_no_other_namespace(scheduler):
    intercept(scheduler, lambda namespace: asyncio.sleep(600 if namespace == "default" else 0))
    scheduler.add(native_group("g", 2), *pending("g", 2), *slots("a"))
    scheduler.add(
        *slots("b", "c"), native_group("h", namespace="x"), *pending("h", 1, namespace="x")
    )
    assert (len(bound(scheduler)), shown(scheduler), shown(scheduler, "x/h")) == (
        3,
        None,
        SCHEDULED,
    )


def test_what_was_meant_for_a_deleted_group_does_not_reach_its_namesake(scheduler):
    intercept(scheduler, lambda _: asyncio.sleep(1))
    scheduler.add(*slots("a"), native_group("g", 1), *pending("g", 1))
    scheduler.delete("Pod", "g-0")
    scheduler.delete("PodGroup", "g")
    scheduler.add(native_group("g", 1))
    scheduler.advance(10)
    assert shown(scheduler) is None


def test_a_group_that_is_served_in_two_versions_is_one(scheduler):
    """The alpha version's watch lags here: it shows an earlier minimum, and then a deletion."""
    (alpha,) = (each for each in POD_GROUPS if each.api_version.endswith(ALPHA_OF_1_37))
    earlier = alpha.decode(b'{"metadata": {"name": "g", "namespace": "default"}}')
    writes = intercept(scheduler)
    scheduler.add(*slots("a"), native_group("g", 2))
    scheduler.plugin(Coscheduling)._group_changed(alpha, None, earlier)
    scheduler.add(*pending("g", 2))
    assert not bound(scheduler)
    scheduler.plugin(Coscheduling)._group_changed(alpha, earlier, None)
    scheduler.add(*slots("b"))
    assert (len(bound(scheduler)), writes) == (2, [OF_1_37, OF_1_37])


def test_a_plugin_that_fails_on_hearing_of_a_gang_stops_nothing(start_batch):
    def report_gang(gang, outcome):
        heard.append(outcome.result)
        raise ValueError("broken")

    heard = []
    hears = plugin("Hears", events=list, read_gang=lambda pod: None, report_gang=report_gang)
    scheduler = start_batch(hears)
    for each in *slots("a"), native_group("g", 2), *pending("g", 2), *slots("b"):
        scheduler.add(each)
    assert heard == ["incomplete", "unschedulable", "scheduled"]
    assert shown(scheduler) == SCHEDULED
