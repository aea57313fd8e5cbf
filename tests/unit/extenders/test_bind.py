"""The bind verb, and when its reservation is released."""

import pytest

from pyscheduler.framework import Plugin, Status
from pyscheduler.framework.backend import ExtenderError, NotLeader
from pyscheduler.testing import make_pod

BIND = {"bindVerb": "bind"}
LOST = ExtenderError("no reply within 5s")
REFUSED = {"error": "no devices"}
UNREACHABLE = ExtenderError("cannot connect", sent=False)
IN_DOUBT = [LOST, ExtenderError("504", code=504), ExtenderError("500", code=500), b"ok"]


def holds_its_node(scheduler):
    return scheduler.metric("scheduler_cache_size", type="assumed_pods") == 1


def scheduled(scheduler):
    return scheduler.metric("scheduler_schedule_attempts_total", result="scheduled")


def test_it_takes_the_place_of_the_bind_plugins(extended, extender):
    extender.replies["bind"] = {"Error": ""}
    scheduler = extended(BIND, nodes="a")
    scheduler.add(make_pod("p"))
    uid = scheduler.get("Pod", "p")["metadata"]["uid"]
    request = {"PodName": "p", "PodNamespace": "default", "PodUID": uid, "Node": "a"}
    assert extender.calls == [("bind", request)]
    assert (scheduler.node_of("p"), scheduled(scheduler)) == (None, 1)


def test_a_transport_that_may_not_bind_is_never_asked_to(extended, extender):
    extender.may_bind = False
    scheduler = extended(BIND)
    scheduler.add(make_pod("p"))
    assert scheduler.node_of("p")
    assert not extender.calls


@pytest.mark.parametrize("reply", [REFUSED, UNREACHABLE, ExtenderError("404", code=404)])
def test_a_definite_failure_releases_the_node(extended, extender, reply):
    extender.replies["bind"] = reply
    scheduler = extended(BIND)
    scheduler.add(make_pod("p"))
    assert (scheduler.reason("p"), scheduler.queue_of("p")) == ("SchedulerError", "backoff")
    assert not holds_its_node(scheduler)


@pytest.mark.parametrize("reply", [REFUSED, UNREACHABLE, *IN_DOUBT])
def test_an_ignorable_one_falls_back_to_the_same_node(extended, extender, reply):
    extender.replies["bind"] = reply
    scheduler = extended(BIND | {"ignorable": True})
    scheduler.add(make_pod("p"))
    (request,) = extender.requests("bind")
    assert scheduler.node_of("p") == request["Node"]


def test_a_replica_that_does_not_lead_does_not_fall_back(extended, extender):
    extender.replies["bind"] = NotLeader()
    scheduler = extended(BIND | {"ignorable": True})
    scheduler.add(make_pod("p"))
    assert scheduler.node_of("p") is None
    assert scheduler.metric("scheduler_extender_calls_total") == 0


@pytest.mark.parametrize("first", IN_DOUBT)
@pytest.mark.parametrize("then", [REFUSED, UNREACHABLE, LOST])
def test_a_late_binding_finds_its_room_kept(extended, extender, first, then):
    extender.replies["bind"] = first
    scheduler = extended(BIND, nodes="a")
    scheduler.add(make_pod("p", cpu=3))
    extender.replies["bind"] = then
    scheduler.add(make_pod("rival", cpu=3))
    scheduler.advance(50)
    assert [request["PodName"] for _, request in extender.calls[:3]] == ["p"] * 3
    assert "holding a and repeating the bind" in scheduler.events("p")[0][1]
    scheduler.patch("Pod", "p", {"spec": {"nodeName": "a"}})
    scheduler.advance(6)
    assert scheduled(scheduler) == 1
    assert all(request == extender.calls[0][1] for _, request in extender.calls)
    assert "Insufficient cpu" in scheduler.message("rival")


@pytest.mark.parametrize(
    ("then", "released"),
    [
        (REFUSED, True),
        (UNREACHABLE, True),
        (ExtenderError("500", code=500), True),
        (LOST, False),
        (NotLeader(), False),
    ],
)
def test_doubt_ends_once_no_binding_can_still_commit(extended, extender, then, released):
    extender.replies["bind"] = LOST
    scheduler = extended(BIND)
    scheduler.add(make_pod("p"))
    extender.replies["bind"] = then
    scheduler.advance(64)
    assert (len(scheduler.attempts("p")), scheduler.reason("p")) == (1, "")
    scheduler.advance(60)
    assert (len(scheduler.attempts("p")) > 1) == released


@pytest.mark.parametrize("end", ["deleted", "bound elsewhere"])
def test_the_repeats_stop_when_the_pod_can_no_longer_land(extended, extender, end):
    extender.replies["bind"] = LOST
    scheduler = extended(BIND, nodes="a")
    scheduler.add(make_pod("p"))
    if end == "deleted":
        scheduler.delete("Pod", "p")
    else:
        scheduler.patch("Pod", "p", {"spec": {"nodeName": "z"}})
    scheduler.advance(60)
    assert (len(extender.calls), scheduled(scheduler), holds_its_node(scheduler)) == (2, 0, False)


def test_a_failed_fallback_does_not_end_the_doubt(extended, extender):
    class Refuse(Plugin):
        def bind(self, state, pod, node_name):
            return Status.error("no")

    extender.replies["bind"] = LOST
    only = {"enabled": [{"name": "Refuse"}], "disabled": [{"name": "*"}]}
    scheduler = extended(
        BIND | {"ignorable": True}, plugins=[Refuse], profile={"plugins": {"bind": only}}
    )
    scheduler.add(make_pod("p"))
    scheduler.advance(30)
    assert holds_its_node(scheduler)
    assert len(scheduler.attempts("p")) == 1
