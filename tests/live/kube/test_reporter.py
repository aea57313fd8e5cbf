import asyncio

import pytest

from pyscheduler.framework.backend import PendingStatus, PodEvent
from pyscheduler.kube import ClusterApi, ClusterReporter, ReporterOptions
from pyscheduler.kube.transport import slots
from pyscheduler.model import Pod
from tests.live.kube.support import create_pod, label, until

EVENT = "events.k8s.io/v1/Event"


@pytest.fixture
def pod(cluster):
    return create_pod(cluster, "web")


@pytest.fixture
def api(connect, monkeypatch):
    monkeypatch.setattr(slots, "OVERDUE_AFTER", 600)  # a write that is held is only slow here
    return ClusterApi(connect(timeout=600))


@pytest.fixture
def new_reporter(api, cleanup):
    def new_reporter(**options):
        reporter = ClusterReporter(api, ReporterOptions(**options))
        cleanup.push_async_callback(reporter.close)
        return reporter

    return new_reporter


@pytest.fixture
def reporter(new_reporter):
    return new_reporter()


@pytest.fixture
async def held_binding(cluster, proxy, api):
    rule = proxy.on("POST", "/binding$").hold()
    binding = asyncio.create_task(api.bind(create_pod(cluster, "held"), "a"))
    await until(lambda: rule.hits)
    yield rule
    rule.release()
    await binding


def failure(pod, note="no room", related=None):
    return PodEvent(pod, "pyscheduler", "Warning", "FailedScheduling", "Scheduling", note, related)


def unschedulable(pod, message="no room", **fields):
    return PendingStatus(pod, "Unschedulable", message, **fields)


def events(cluster):
    return cluster.client.list(EVENT, "default")


def condition(cluster):
    conditions = cluster.client.get("Pod", "web")["status"].get("conditions", [])
    return next((c for c in conditions if c["type"] == "PodScheduled"), None)


async def test_an_event_has_upstreams_form_whatever_the_lengths(cluster, reporter, pod):
    long_named = create_pod(cluster, "a" * 235 + "-" + "b" * 17)
    reporter.record_event(failure(long_named, "x" + "é" * 2000, related=pod))
    assert await reporter.flush(60)
    (event,) = events(cluster)
    assert event["note"] == "x" + "é" * 509 + " ..."
    assert (event["regarding"]["uid"], event["related"]["uid"]) == (long_named.uid, pod.uid)
    assert [event[key] for key in ("type", "reason", "action", "reportingController")] == [
        "Warning",
        "FailedScheduling",
        "Scheduling",
        "pyscheduler",
    ]
    assert "series" not in event


async def test_repeats_form_a_series_and_a_new_note_is_a_new_event(cluster, proxy, reporter, pod):
    for repeats in (1, 1, 20):
        for _ in range(repeats):
            reporter.record_event(failure(pod))
        await reporter.flush(60)
    reporter.record_event(failure(pod, "tainted"))
    await reporter.flush(60)
    counts = {event["note"]: event.get("series", {}).get("count") for event in events(cluster)}
    assert counts == {"no room": 22, "tainted": None}
    assert [request.method for request in proxy.requests] == ["POST", "PATCH", "PATCH", "POST"]


async def test_nothing_is_kept_of_a_pod_that_is_no_longer_pending(reporter, pod):
    for number in range(20):
        reporter.record_event(failure(pod, str(number)))
    reporter.report_status(unschedulable(pod))
    assert await reporter.flush(60)
    assert len(reporter._events._recent[pod.uid]) == 8
    reporter.forget(pod)
    assert not reporter._events._recent
    assert not reporter._statuses._versions


async def test_an_event_survives_a_lost_reply_and_its_own_expiry(cluster, proxy, reporter, pod):
    proxy.on("POST", "/events$").drop_reply()
    reporter.record_event(failure(pod))
    await reporter.flush(60)
    (event,) = events(cluster)
    cluster.client.delete(EVENT, event["metadata"]["name"])
    reporter.record_event(failure(pod))
    await reporter.flush(60)
    assert [event["series"]["count"] for event in events(cluster)] == [2]


async def test_events_wait_until_the_bindings_are_done(proxy, new_reporter, pod, held_binding):
    reporter = new_reporter(event_delay=600)
    reporter.record_event(failure(pod))
    await asyncio.sleep(0.2)
    assert not proxy.seen("POST", "/events$")
    held_binding.release()
    await until(lambda: proxy.seen("POST", "/events$"))


async def test_bindings_starve_neither_events_nor_statuses(
    cluster, new_reporter, pod, held_binding
):
    reporter = new_reporter(event_delay=0.1, status_delay=0.1)
    reporter.record_event(failure(pod))
    reporter.report_status(unschedulable(pod))
    await until(lambda: events(cluster) and condition(cluster))


async def test_a_long_event_queue_stops_giving_way_and_a_full_one_drops(
    cluster, new_reporter, pod, held_binding, logs
):
    reporter = new_reporter(event_limit=6, event_delay=600)
    for number in range(10):
        reporter.record_event(failure(pod, str(number)))
    await until(lambda: events(cluster))
    await reporter.flush(60)
    assert sorted(event["note"] for event in events(cluster)) == list("012345")
    assert [entry["limit"] for entry in logs] == [6]


async def test_a_full_event_queue_has_room_for_a_namespace_with_few(cluster, new_reporter, pod):
    cluster.client.create({"kind": "Namespace", "metadata": {"name": "quiet"}})
    quiet = create_pod(cluster, "web", namespace="quiet")
    reporter = new_reporter(event_limit=100)
    for number in range(110):
        reporter.record_event(failure(pod, str(number)))
    reporter.record_event(failure(quiet))
    assert await reporter.flush(60)
    assert (len(events(cluster)), len(cluster.client.list(EVENT, "quiet"))) == (100, 1)


async def test_status_is_coalesced_and_patched_only_on_change(cluster, proxy, reporter, pod):
    reporter.report_status(unschedulable(pod, "first", nominated_node_name="a"))
    reporter.report_status(unschedulable(pod, "second"))
    reporter.report_status(PendingStatus(pod))
    await reporter.flush(60)
    current = Pod.from_dict(cluster.client.get("Pod", "web"))
    assert (current.status.nominated_node_name, condition(cluster)["message"]) == ("a", "second")

    reporter.report_status(unschedulable(current, "second", nominated_node_name="a"))
    await reporter.flush(60)
    assert len(proxy.requests) == 1
    reporter.report_status(unschedulable(pod, "second"))
    await reporter.flush(60)
    assert len(proxy.seen("PATCH")) == 1


async def test_a_copy_from_before_our_own_patch_does_not_hide_a_change(cluster, reporter, pod):
    for nomination, expected in (("a", "a"), ("", None)):
        reporter.report_status(PendingStatus(pod, nominated_node_name=nomination))
        await reporter.flush(60)
        assert cluster.client.get("Pod", "web")["status"].get("nominatedNodeName") == expected


async def test_the_transition_time_stays_while_the_pod_stays_pending(cluster, reporter, pod):
    long_ago = "2020-01-01T00:00:00Z"
    earlier = {"type": "PodScheduled", "status": "False", "lastTransitionTime": long_ago}
    cluster.client.patch("Pod", "web", {"status": {"conditions": [earlier]}}, subresource="status")
    reporter.report_status(unschedulable(pod))
    await reporter.flush(60)
    assert condition(cluster)["reason"] == "Unschedulable"
    assert condition(cluster)["lastTransitionTime"] == long_ago


async def test_status_never_lands_on_a_bound_pod(cluster, api, reporter, pod):
    await api.bind(pod, "a")
    reporter.report_status(unschedulable(pod))
    assert await reporter.flush(60)
    assert condition(cluster)["status"] == "True"


async def test_status_never_lands_on_a_successor(cluster, reporter, pod, logs):
    cluster.client.delete("Pod", "web")
    create_pod(cluster, "web")
    reporter.report_status(unschedulable(pod))
    assert await reporter.flush(60)
    assert condition(cluster) is None
    assert not logs


async def test_status_outlasts_errors_and_conflicts(cluster, proxy, reporter, pod):
    label(cluster, "web", "one")
    proxy.on("PATCH").respond(503)
    proxy.on("PATCH").disconnect()
    reporter.report_status(unschedulable(pod))
    assert await reporter.flush(60)
    assert condition(cluster)["lastTransitionTime"]


async def test_a_flush_waits_longer_for_a_victims_event_alone(cluster, proxy, reporter, pod):
    def preempted(note):
        return PodEvent(pod, "pyscheduler", "Normal", "Preempted", "Preempting", note, None)

    proxy.on("POST", "/events$", where=lambda r: b"told" not in r.body, times=None).hold()
    for number in range(200):  # more than can be sent at once
        reporter.record_event(failure(pod, str(number)))
    reporter.record_event(preempted("told"))
    assert not await reporter.flush(0, for_victims=600)
    assert [event["note"] for event in events(cluster)] == ["told"]

    reporter.record_event(preempted("unanswered"))
    assert not await reporter.flush(0, for_victims=0.1)


async def test_a_report_made_during_a_patch_is_not_lost(cluster, proxy, reporter, pod):
    slow = proxy.on("PATCH").hold_reply()
    reporter.report_status(unschedulable(pod, "first"))
    await until(lambda: slow.hits)
    reporter.report_status(unschedulable(pod, "second"))
    assert not await reporter.flush(0.1)
    slow.release()
    assert await reporter.flush(60)
    assert condition(cluster)["message"] == "second"


async def test_the_cycle_waits_while_bindings_are_backed_up(new_reporter, held_binding):
    reporter = new_reporter(binding_backlog=1)
    assert not reporter.has_room
    held_binding.release()
    await until(lambda: reporter.has_room)


async def test_the_cycle_waits_while_statuses_are_backed_up(cluster, proxy, new_reporter):
    reporter = new_reporter(status_backlog=2)
    held = proxy.on("PATCH", times=None).hold()
    for number in range(20):
        reporter.report_status(unschedulable(create_pod(cluster, f"p{number}")))
    await until(lambda: held.hits)
    assert not reporter.has_room
    held.release()
    await until(lambda: reporter.has_room)


def on_its_way(pod, node="a"):
    return PendingStatus(pod, nominated_node_name=node, is_binding=True)


def nominated(cluster):
    pods = cluster.client.list("Pod", "default")
    return {pod["metadata"]["name"] for pod in pods if "nominatedNodeName" in pod["status"]}


async def test_only_a_binding_that_lasts_costs_a_nomination(cluster, reporter, pod):
    bound, failed = create_pod(cluster, "bound"), create_pod(cluster, "failed")
    for each in bound, failed, pod:
        reporter.report_status(on_its_way(each))
    reporter.forget(bound)
    reporter.report_status(PendingStatus(failed, nominated_node_name=""))
    await until(lambda: nominated(cluster))
    assert await reporter.flush(60)
    assert nominated(cluster) == {"web"}


async def test_many_bindings_that_wait_hold_up_no_cycle(cluster, proxy, new_reporter):
    reporter = new_reporter(status_backlog=4, nomination_delay=0)
    held = proxy.on("PATCH", "/status$").hold()
    for pod in [create_pod(cluster, f"p{n}") for n in range(8)]:
        reporter.report_status(on_its_way(pod))
    await until(lambda: held.hits)
    assert reporter.has_room
    held.release()
    await until(lambda: len(nominated(cluster)) == 8)


async def test_a_patch_that_is_still_waiting_when_its_pod_is_bound_is_dropped(
    cluster, reporter, pod
):
    reporter.report_status(unschedulable(pod))
    reporter.forget(pod)
    assert await reporter.flush(60)
    assert condition(cluster) is None
