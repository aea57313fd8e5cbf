"""Every answer at every extension point: where the pod goes, and what is undone."""

import asyncio
from typing import NamedTuple

import numpy as np
import pytest

from pyscheduler.framework import Code, Plugin, PostFilterResult, PreFilterResult, Status
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import plugin

OK, ERROR, WAIT, SKIP, PENDING = Code.SUCCESS, Code.ERROR, Code.WAIT, Code.SKIP, Code.PENDING
U, UU = Code.UNSCHEDULABLE, Code.UNSCHEDULABLE_AND_UNRESOLVABLE


class Outcome(NamedTuple):
    queue: str | None
    reason: str = ""
    message: str = ""
    """`{}` stands for the plugin's own words."""
    undone: bool = False


BOUND = Outcome(None)


def parked(message, undone=False):
    return Outcome("unschedulable", "Unschedulable", message, undone)


def failed(prefix, undone=False):
    return Outcome("backoff", "SchedulerError", prefix + ": {}", undone)


def failed_at(point, undone=False):
    return failed(f'running {point} plugin "Probe"', undone)


def on(outcome, *codes):
    return dict.fromkeys(codes, outcome)


FILTERED = on(parked("0/2 nodes are available: 2 {}."), U, UU, PENDING)
FILTER_FAILED = failed('running "Probe" filter plugin')
SCORE_FAILED = failed('running Score plugins: plugin "Probe" failed with')
RELEASED = on(parked("0/1 nodes are available: 1 {}.", True), U, UU, PENDING)
BACKED_OFF = on(Outcome("backoff", "Unschedulable", "{}", True), U, UU, PENDING)
TOO_BIG = "0/2 nodes are available: 2 Insufficient cpu."

# Hook: (the outcome of an error, the codes that have another). Success binds unless it is listed.
TABLE = {
    "pre_enqueue": (Outcome("gated"), {}),
    "pre_filter": (
        failed_at("PreFilter"),
        on(parked("0/2 nodes are available: {}."), U, UU) | {SKIP: BOUND},
    ),
    "add_pod": (failed('running AddPod on PreFilter plugin "Probe"'), {}),
    "filter": (FILTER_FAILED, FILTERED),
    "filter_nodes": (FILTER_FAILED, FILTERED),
    "post_filter": (parked(TOO_BIG + " {}"), {OK: parked(TOO_BIG)}),
    "pre_score": (failed_at("PreScore"), {SKIP: BOUND}),
    "score": (SCORE_FAILED, {}),
    "score_nodes": (SCORE_FAILED, {}),
    "normalize_score": (SCORE_FAILED, {}),
    "reserve": (failed_at("Reserve", True), RELEASED),
    "permit": (failed_at("Permit", True), RELEASED | {WAIT: Outcome("in flight")}),
    "pre_bind_pre_flight": (failed_at("PreBindPreFlight", True), {SKIP: BOUND}),
    "pre_bind": (failed_at("PreBind", True), BACKED_OFF),
    "bind": (failed_at("Bind", True), BACKED_OFF | {OK: Outcome("binding"), SKIP: BOUND}),
    "post_bind": (BOUND, {}),
}
# What a hook needs beside it before it is called.
COMPANIONS = {
    "normalize_score": {"score": lambda *_: 1},
    "pre_bind_pre_flight": {"pre_bind": lambda *_: None},
}
FORMS = [(hook, "sync") for hook in TABLE]
FORMS += [(hook, "async") for hook in TABLE if hook not in ("pre_enqueue", "add_pod")]


def assert_outcome(start, hook, form, answer, expected, words):
    calls, unreserved = [], []

    def plain(*_):
        calls.append(hook)
        return answer()

    async def awaiting(*_):
        await asyncio.sleep(0)
        return plain()

    def witness(name):
        return plugin(name, unreserve=lambda *_: unreserved.append(name))

    hooks = {hook: plain if form == "sync" else awaiting, **COMPANIONS.get(hook, {})}
    first_to_bind = {"bind": {"enabled": [{"name": "Probe"}]}} if hook == "bind" else None
    scheduler = start(
        witness("Before"), plugin("Probe", **hooks), witness("After"), points=first_to_bind
    )
    nominee = make_pod("nominee", schedulerName="other") | {"status": {"nominatedNodeName": "a"}}
    pod = make_pod("p", cpu=9 if hook == "post_filter" else 1)
    scheduler.add(make_node("a"), make_node("b"), nominee, pod)

    assert calls
    assert scheduler.queue_of("p") == expected.queue
    assert bool(scheduler.node_of("p")) == (expected is BOUND)
    assert scheduler.reason("p") == expected.reason
    assert scheduler.message("p").startswith(expected.message.format(words))
    assert unreserved == (["After", "Before"] if expected.undone else [])
    holds_room = expected.queue in (None, "in flight", "binding")
    assert scheduler.metric("scheduler_cache_size", type="pods") == holds_room
    warnings = [note for reason, note in scheduler.events("p") if reason == "FailedScheduling"]
    assert warnings == ([scheduler.message("p")] if expected.reason else [])


@pytest.mark.parametrize("code", Code, ids=lambda code: code.value)
@pytest.mark.parametrize(("hook", "form"), FORMS)
def test_status_code(start, hook, form, code):
    on_error, others = TABLE[hook]
    answer = Status(code, () if code is OK else ("because",), timeout=10)
    if code is OK and hook in ("score", "score_nodes"):
        answer = 50
    expected = ({OK: BOUND} | others).get(code, on_error)
    assert_outcome(start, hook, form, lambda: answer, expected, "because")


def raising(error):
    def answer(*_):
        raise error

    return answer


MISTAKES = {
    "exception": (raising(ValueError("oops")), "ValueError: oops"),
    "exit": (raising(SystemExit(3)), "SystemExit: 3"),
    "cancellation": (raising(asyncio.CancelledError()), ""),
    "wrong type": (lambda: "yes", ""),
    "malformed status": (lambda: Status(U, ["a list"]), "TypeError: Status takes"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize(("hook", "form"), FORMS)
def test_a_mistake_is_an_error(start, logged, hook, form, mistake):
    answer, words = MISTAKES[mistake]
    assert_outcome(start, hook, form, answer, TABLE[hook][0], words)


@pytest.mark.parametrize(
    ("hook", "answer", "words"),
    [
        ("pre_filter", PreFilterResult("a"), "PreFilterResult takes a set"),
        ("filter_nodes", [(np.ones(5, bool), Status.unschedulable())], "a mask must have one"),
        ("filter_nodes", [(np.ones(2), Status.unschedulable())], "filter_nodes must yield"),
        ("post_filter", PostFilterResult(["a"]), "PostFilterResult takes"),
        ("post_filter", PostFilterResult("a", "fine"), "PostFilterResult takes"),
        ("score", 101, "invalid score 101"),
        ("score", -1, "invalid score -1"),
        ("score", float("nan"), "invalid score nan"),
        ("score", None, "returned [None, None]"),
        ("score_nodes", [1, 2, 3], "returned 3 scores for 2 nodes"),
        ("normalize_score", 101, "invalid score 101"),
    ],
)
def test_a_malformed_result_is_named(start, hook, answer, words):
    assert_outcome(start, hook, "sync", lambda: answer, TABLE[hook][0], words)


@pytest.mark.parametrize("code", Code, ids=lambda code: code.value)
def test_remove_pod_loses_only_its_node(start, code):
    class Evicts(Plugin):
        def remove_pod(self, state, pod, other, node):
            return Status(code, ("because",)) if node.name == "a" else None

        async def post_filter(self, state, pod, verdicts):
            emptied = verdicts.nodes.without_pods(verdicts.nodes.pods())
            self.passed = (await self.handle.filter(state, pod, emptied)).passed.tolist()

    scheduler = start(Evicts)
    scheduler.add(*map(make_node, "ab"), *(make_pod(name, cpu=4, node=name) for name in "ab"))
    scheduler.add(make_pod("p", cpu=1))
    assert scheduler.plugin(Evicts).passed == [code is OK, True]


@pytest.mark.parametrize(
    ("hook", "goes_on_after"),
    [
        ("pre_enqueue", {OK}),
        ("pre_filter", {OK, SKIP, U}),
        ("filter", {OK}),
        ("post_filter", {U, PENDING}),
        ("pre_score", {OK, SKIP}),
        ("reserve", {OK}),
        ("permit", {OK, WAIT}),
        ("pre_bind", {OK}),
        ("post_bind", set(Code)),
    ],
)
def test_whether_the_next_plugin_runs(start, hook, goes_on_after):
    reached = set()
    for code in Code:
        first = plugin("First", **{hook: lambda *_, code=code: Status(code, timeout=1)})
        second = plugin("Second", **{hook: lambda *_, code=code: reached.add(code)})
        pod = make_pod("p", cpu=9 if hook == "post_filter" else 1)
        start(first, second).add(make_node("a"), make_node("b"), pod)
    assert reached == goes_on_after


@pytest.mark.parametrize(
    ("skips", "omitted"),
    [
        ("pre_filter", "filter"),
        ("pre_filter", "filter_nodes"),
        ("pre_score", "score"),
        ("pre_bind_pre_flight", "pre_bind"),
    ],
)
def test_skip_omits_the_plugins_next_hook(start, skips, omitted):
    hooks = {skips: lambda *_: Status.skip(), omitted: lambda *_: Status.error()}
    scheduler = start(plugin("Probe", **hooks))
    scheduler.add(make_node("a"), make_node("b"), make_pod("p"))
    assert scheduler.node_of("p")


@pytest.mark.parametrize(
    ("hook", "calls_made"), [("pre_filter", 1), ("filter", 1), ("reserve", 0), ("permit", 0)]
)
@pytest.mark.parametrize("code", [U, ERROR])
def test_post_filter_follows_only_a_filters_rejection(start, hook, calls_made, code):
    calls = []
    hooks = {hook: lambda *_: Status(code), "post_filter": lambda *_: calls.append(1)}
    start(plugin("Probe", **hooks)).add(make_node("a"), make_pod("p"))
    assert len(calls) == (calls_made if code is U else 0)


def test_a_pod_that_every_binder_skips_backs_off_in_silence(start):
    only = {"bind": {"disabled": [{"name": "DefaultBinder"}]}}
    scheduler = start(plugin("Probe", bind=lambda *_: Status.skip()), points=only)
    scheduler.add(make_node("a"), make_pod("p"))
    assert scheduler.queue_of("p") == "backoff"
    assert (scheduler.events("p"), scheduler.reason("p")) == ([], "")
    assert scheduler.metric("scheduler_cache_size", type="pods") == 0


def test_a_failing_unreserve_is_logged_and_the_rest_is_undone(start, logged):
    async def hangs(*_):
        await asyncio.sleep(1000)

    undone = []
    scheduler = start(
        plugin("First", unreserve=lambda *_: undone.append(1)),
        plugin("Probe", reserve=lambda *_: Status.unschedulable(), unreserve=hangs),
    )
    scheduler.add(make_node("a"), make_pod("p"))
    scheduler.advance(30)
    assert (undone, scheduler.queue_of("p")) == ([1], "unschedulable")
    assert 'at="Unreserve" pod="default/p" err="timed out after 30s"' in logged()


@pytest.mark.parametrize("bad_key", [raising(ValueError()), lambda: "text", lambda: None])
def test_a_pod_that_cannot_be_sorted_fails_alone(start, logged, bad_key):
    sorter = plugin("Sorter", sort_key=lambda queued: bad_key() if queued.pod.name == "p" else 1)
    scheduler = start(sorter, points={"queueSort": {"disabled": [{"name": "PrioritySort"}]}})
    scheduler.add(make_node("a"), make_pod("before"), make_pod("p"), make_pod("after"))
    assert scheduler.message("p").startswith('running QueueSort plugin "Sorter": ')
    assert scheduler.node_of("before") == scheduler.node_of("after") == "a"
