"""The filter and prioritize verbs."""

import asyncio
from dataclasses import replace

import pytest

from pyscheduler.framework import Plugin
from pyscheduler.framework.backend import ExtenderError
from pyscheduler.plugins import BUILT_IN
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import container
from tests.support.extenders import offered, pass_all

FILTER = {"filterVerb": "filter"}
PRIORITIZE = {"prioritizeVerb": "prioritize", "weight": 1}
WHOLE = {"nodeCacheCapable": False}
COLUMN = "Extender http://127.0.0.1/x"


def objects(*names):
    return {"items": [{"metadata": {"name": name}} for name in names]}


@pytest.mark.parametrize(
    ("entry", "reply", "feasible"),
    [
        ({}, {"NodeNames": ["a", "b"]}, "ab"),
        ({}, {"nodenames": ["b", "b"], "error": "", "failedNodes": None}, "b"),
        ({}, {"NodeNames": None, "Nodes": objects("c")}, "c"),
        ({}, {"NodeNames": [], "Nodes": objects("c")}, ""),
        ({}, {"NodeNames": ["a"], "FailedNodes": {"a": "no", "z": "no", "b": None}}, "a"),
        ({}, None, ""),
        (WHOLE, {"NODES": {"Items": [{"MetaData": {"Name": "c"}}]}, "extra": 1}, "c"),
        (WHOLE, {"NodeNames": ["a"]}, ""),
        (WHOLE, {"Nodes": {"items": None}}, ""),
    ],
)
def test_the_reply_says_which_nodes_pass(extended, extender, entry, reply, feasible):
    extender.replies["filter"] = reply
    scheduler = extended(FILTER | entry)
    scheduler.add(make_pod("p"))
    assert scheduler.attempts("p")[-1].feasible == set(feasible)
    assert scheduler.reason("p") == ("" if feasible else "Unschedulable")


FAULTS = [
    (ExtenderError("no reply within 5s"), "no reply within 5s"),
    ({"error": "out of\nlicences", "NodeNames": ["a"]}, "out of\\nlicences"),
    ({"NodeNames": ["a", "z"]}, 'node "z" was not offered'),
    ({"Nodes": objects("z")}, 'node "z" was not offered'),
    ({"Nodes": {"items": [None]}}, 'node "" was not offered'),
    ({"NodeNames": "a"}, "NodeNames: Expected `array"),
    ({"FailedNodes": {"a": 1}}, "FailedNodes: Expected `str"),
    ([], "Expected `object"),
    (b"", "bad reply"),
    (b"<html>", "bad reply"),
    (b'{"NodeNames": ["a"', "bad reply"),
    (b'{"NodeNames": ["\xff"]}', "bad reply"),
    pytest.param(b'{"x":' + b"[" * 100_000, "bad reply", id="deep"),
]


@pytest.mark.parametrize(("reply", "why"), FAULTS)
def test_a_fault_fails_closed_until_it_ends(extended, extender, reply, why):
    extender.replies["filter"] = reply
    scheduler = extended(FILTER)
    scheduler.add(make_pod("p"))
    assert (scheduler.node_of("p"), scheduler.reason("p")) == (None, "SchedulerError")
    assert scheduler.message("p").startswith('running filter extender "http://127.0.0.1/x": ')
    assert why in scheduler.message("p")
    extender.replies["filter"] = pass_all
    scheduler.advance(3)
    assert scheduler.node_of("p")


@pytest.mark.parametrize(("reply", "why"), FAULTS)
def test_an_ignorable_extenders_fault_rejects_nothing(extended, extender, reply, why):
    extender.replies["filter"] = reply
    scheduler = extended(FILTER | {"ignorable": True})
    scheduler.add(make_pod("p"))
    assert scheduler.attempts("p")[-1].feasible == set("abc")
    assert scheduler.metric("scheduler_extender_calls_total", verb="filter", result="error") == 1


def test_reasons_are_shown_as_text_and_any_event_retries_the_pod(extended, extender):
    extender.replies["filter"] = {
        "FailedNodes": {"a": "busy\x1b[2J", "b": "overruled"},
        "FailedAndUnresolvableNodes": {"b": "x" * 600},
    }
    scheduler = extended(FILTER)
    scheduler.add(make_pod("p"))
    assert scheduler.message("p") == (
        "0/3 nodes are available: 1 busy\\x1b[2J, "
        f"1 node(s) were rejected by extender http://127.0.0.1/x, 1 {'x' * 512}.... "
        "preemption: 0/3 nodes are available: 1 No preemption victims found for incoming pod, "
        "2 Preemption is not helpful for scheduling."
    )
    scheduler.advance(60)
    assert len(extender.calls) == 1
    extender.replies["filter"] = pass_all
    scheduler.patch("Node", "a", {"metadata": {"annotations": {"any": "thing"}}})
    assert scheduler.node_of("p")


def test_each_is_offered_what_is_left_and_ignorable_ones_come_last(extended, extender):
    extender.replies = {"optional": pass_all, "required": {"NodeNames": ["b"]}}
    scheduler = extended({"filterVerb": "optional", "ignorable": True}, {"filterVerb": "required"})
    scheduler.add(make_node("c", unschedulable=True), make_pod("p"))
    assert [(path, offered(request)) for path, request in extender.calls] == [
        ("required", ["a", "b"]),
        ("optional", ["b"]),
    ]


def test_pods_and_nodes_are_sent_whole(extended, extender):
    extender.replies["filter"] = pass_all
    scheduler = extended(FILTER | WHOLE, nodes="")
    scheduler.add(make_node("a") | {"future": 1}, make_pod("p", hostname="kept"))
    (request,) = extender.requests("filter")
    assert request["Nodes"]["items"] == [scheduler.get("Node", "a")]
    assert request["Pod"]["spec"]["hostname"] == "kept"


@pytest.mark.parametrize(
    ("fields", "called"),
    [
        ({}, False),
        ({"resources": {"a.io/b": 1}}, True),
        ({"initContainers": [container("i", resources={"limits": {"a.io/b": "0"}})]}, True),
    ],
)
def test_managed_resources_limit_it_to_some_pods(extended, extender, fields, called):
    extender.replies["filter"] = pass_all
    managed = [{"name": "a.io/b", "ignoredByScheduler": True}]
    scheduler = extended(FILTER | {"managedResources": managed})
    scheduler.add(make_pod("p", **fields))
    assert scheduler.node_of("p")
    assert bool(extender.calls) == called


@pytest.mark.parametrize("score", [{}, {"disabled": [{"name": "*"}]}])
def test_a_rejected_sample_is_followed_by_the_other_nodes(extended, extender, score):
    extender.replies["filter"] = lambda r: {"NodeNames": list({"n149"} & set(offered(r)))}
    names = [f"n{number}" for number in range(150)]
    scheduler = extended(FILTER, nodes=names, profile={"plugins": {"score": score}})
    scheduler.add(make_pod("p"))
    assert [offered(each) for each in extender.requests("filter")] == [names[:100], names[100:]]
    assert scheduler.node_of("p") == "n149"


@pytest.mark.parametrize(("allowed", "offers"), [("b", ["b"]), ("c", ["b", "abc"])])
def test_the_nominated_node_must_pass_too(extended, extender, allowed, offers):
    extender.replies["filter"] = lambda r: {"NodeNames": list({allowed} & set(offered(r)))}
    scheduler = extended(FILTER)
    scheduler.add(make_pod("p") | {"status": {"nominatedNodeName": "b"}})
    assert ["".join(offered(each)) for each in extender.requests("filter")] == offers
    assert scheduler.node_of("p") == allowed


def test_a_what_if_asks_the_extenders(extended, extender):
    class Planner(Plugin):
        async def post_filter(self, state, pod, verdicts):
            with self.handle.what_if() as trial:
                self.passed = (await trial.filter(pod)).passed.tolist()

    replies = iter([[], ["b"]])
    extender.replies["filter"] = lambda _: {"NodeNames": next(replies)}
    scheduler = extended(FILTER, plugins=[Planner])
    scheduler.add(make_pod("p"))
    assert scheduler.plugin(Planner).passed == [False, True, False]


@pytest.mark.parametrize(
    ("reply", "scores"),
    [
        ([{"Host": "a", "Score": 10}, {"host": "b", "SCORE": 1}], [300, 30, 0]),
        ([{"Host": "a", "Score": -20}, {"Host": "z", "Score": 1}, None], [-600, 0, 0]),
        ([{"Host": "c", "Score": 1}, {"Host": "c", "Score": 1}], [0, 0, 60]),
        ([{"Host": "b", "Score": 2**63 - 1}], [0, 2**53, 0]),
        (None, [0, 0, 0]),
        ([{"Host": "a", "Score": 1.5}], None),
        ({"Host": "a"}, None),
        (ExtenderError("down"), None),
    ],
)
def test_scores_are_weighted_and_a_fault_adds_none(extended, extender, reply, scores):
    extender.replies["prioritize"] = reply
    scheduler = extended(PRIORITIZE | {"weight": 3})
    scheduler.add(make_pod("p"))
    expected = scores and dict(zip("abc", scores, strict=True))
    assert scheduler.attempts("p")[-1].scores.get(COLUMN) == expected
    assert not expected or expected[scheduler.node_of("p")] == max(scores)
    assert scheduler.node_of("p")


def test_nodes_returned_as_objects_are_scored_with_their_real_pods(extended, extender):
    extender.replies["filter"] = {"Nodes": objects("a", "b")}
    scheduler = extended(FILTER | WHOLE)
    scheduler.add(make_pod("other", node="a", cpu=3), make_pod("p", cpu=1))
    fit = scheduler.attempts("p")[-1].scores["NodeResourcesFit"]
    assert fit["a"] < fit["b"]


def test_prioritizers_are_asked_at_once(extended, extender):
    extender.replies["prioritize"] = lambda _: asyncio.sleep(4, [{"Host": "c", "Score": 1}])
    scheduler = extended(PRIORITIZE, PRIORITIZE)
    scheduler.add(make_pod("p"))
    scheduler.advance(4.5)
    assert scheduler.attempts("p")[-1].scores[COLUMN]["c"] == 20


def test_a_slow_chain_holds_up_no_binding_and_does_not_look_stuck(extended, extender):
    def slow_for_second(request):
        delay = 100 if request["Pod"]["metadata"]["name"] == "second" else 0
        return asyncio.sleep(delay, pass_all(request))

    extender.replies["filter"] = slow_for_second
    scheduler = extended(*[FILTER | {"httpTimeout": "2m"}] * 2)
    engine, clock = scheduler._offline.scheduler, scheduler._offline.loop
    scheduler.add(make_pod("first"), make_pod("second"))
    assert scheduler.node_of("first")
    for _ in range(4):
        scheduler.advance(49)
        assert clock.monotonic() - engine.last_sign_of_life <= 1
    assert scheduler.node_of("second") is None
    scheduler.advance(5)
    assert scheduler.node_of("second")


def test_a_reload_releases_connections_and_keeps_health(extended, extender):
    extender.replies["filter"] = ExtenderError("cannot reach http://me:hush@127.0.0.1/x")
    scheduler = extended(FILTER | {"urlPrefix": "http://me:hush@127.0.0.1/x", "ignorable": True})
    offline = scheduler._offline
    assert offline.scheduler.extender_status()[0]["healthy"] is None
    scheduler.add(make_pod("p"))
    (before,) = offline.scheduler.extender_status()
    assert (before["healthy"], before["verbs"]["filter"]["failures"]) == (False, 1)
    assert "hush" not in str(before)

    def reload(configuration):
        offline.loop.create_task(offline.scheduler.reload(configuration, BUILT_IN))
        scheduler.advance(3)
        return extender.open_connections, offline.scheduler.extender_status()

    configuration = offline.scheduler._generations._current.configuration
    assert reload(configuration) == (1, [before])
    assert reload(replace(configuration, extenders=())) == (0, [])
