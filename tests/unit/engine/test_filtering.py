"""Which nodes are considered, and what a pod that fits none is told."""

import asyncio
from collections import Counter

import pytest

from pyscheduler.engine.profile.sampling import nodes_to_find
from pyscheduler.framework import PreFilterResult, Status
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import plugin

U, UU = Status.unschedulable, Status.unresolvable


def only(names):
    return PreFilterResult(set(names))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (only("ab"), only("bc"), "1 Insufficient cpu, 2 node(s) didn't satisfy plugin(s) [A B]."),
        (only("a"), only("b"), "node(s) didn't satisfy plugin(s) [A B] simultaneously."),
        (only(""), None, "node(s) didn't satisfy plugin A."),
        (only("z"), None, "3 node(s) didn't satisfy plugin(s) [A]."),
        (U("first"), U("second"), "second."),
        (UU("first"), U("second"), "first."),
        (only("a"), U("one", "two"), "one, two."),
    ],
)
def test_pre_filter_messages(start, first, second, message):
    scheduler = start(
        plugin("A", pre_filter=lambda *_: first), plugin("B", pre_filter=lambda *_: second)
    )
    scheduler.add(*map(make_node, "abc"), make_pod("p", cpu=9))
    assert scheduler.message("p") == f"0/3 nodes are available: {message}"


def test_a_node_is_blamed_on_its_first_rejection_and_reasons_sort_as_text(start):
    scheduler = start()
    scheduler.add(*(make_node(f"small-{n}", cpu=1) for n in range(10)))
    scheduler.add(*(make_node(name, cpu=1, unschedulable=True) for name in "ab"))
    scheduler.add(make_pod("p", cpu=2))
    assert scheduler.message("p") == (
        "0/12 nodes are available: 10 Insufficient cpu, 2 node(s) were unschedulable."
    )


def test_with_no_nodes_a_pod_backs_off_until_there_is_one(start):
    scheduler = start()
    scheduler.add(make_pod("p"))
    assert scheduler.message("p") == "no nodes available to schedule pods"
    assert (scheduler.queue_of("p"), scheduler.reason("p")) == ("backoff", "Unschedulable")
    scheduler.add(make_node("a"))
    scheduler.advance(2)
    assert scheduler.node_of("p") == "a"


def test_one_feasible_node_is_not_scored(start):
    scheduler = start(plugin("Probe", score=lambda *_: Status.error()))
    scheduler.add(make_node("a"), make_node("b", cpu=1), make_pod("p", cpu=2))
    assert scheduler.node_of("p") == "a"


@pytest.mark.parametrize(
    ("percentage", "nodes", "wanted"),
    [(1, 99, 99), (1, 500, 100), (30, 1000, 300), (0, 1000, 420), (0, 5000, 500), (0, 9000, 450)],
)
def test_how_many_nodes_are_enough(percentage, nodes, wanted):
    assert nodes_to_find(percentage, nodes) == wanted


@pytest.mark.parametrize(
    ("percentage", "per_node", "found"),
    [(0, False, 300), (0, True, 144), (50, False, 150), (50, True, 150), (100, True, 300)],
)
def test_searches_cover_all_zones_and_take_turns(start, percentage, per_node, found):
    plugins = [plugin("Probe", filter=lambda *_: None)] if per_node else []
    scheduler = start(*plugins, settings={"percentageOfNodesToScore": percentage})
    scheduler.add(*(make_node(f"{zone}{n}", zone=zone) for zone in "xyz" for n in range(100)))
    scheduler.add(make_pod("p"), make_pod("q"))
    first, second = (scheduler.attempts(name)[0].feasible for name in "pq")
    assert Counter(name[0] for name in first) == dict.fromkeys("xyz", found // 3)
    assert len(first | second) == min(2 * found, 300)


def test_a_per_node_filter_sees_only_survivors_and_searches_to_the_end(start):
    seen = set()

    def last_only(state, pod, node):
        seen.add(node.name)
        return None if node.name == "n199" else U("no")

    scheduler = start(plugin("Probe", filter=last_only))
    scheduler.add(make_node("small", cpu=1), *(make_node(f"n{n}") for n in range(200)))
    scheduler.add(make_pod("p", cpu=2))
    assert (scheduler.node_of("p"), "small" in seen) == ("n199", False)


def test_a_cycle_that_awaits_sees_one_state_and_misses_no_change(start):
    seen = []

    async def dawdle(state, pod, verdicts):
        await asyncio.sleep(5)
        seen.extend(other.name for other in verdicts.nodes[0].pods)

    scheduler = start(plugin("Probe", post_filter=dawdle))
    scheduler.add(make_node("a"), make_pod("occupant", cpu=4, node="a"), make_pod("p", cpu=1))
    scheduler.delete("Pod", "occupant")
    scheduler.advance(5)
    assert (seen, scheduler.node_of("p")) == (["occupant"], "a")


@pytest.mark.parametrize("hook", ["filter", "reserve", "pre_bind"])
def test_a_pod_replaced_while_a_hook_awaits_leaves_nothing_behind(start, hook):
    async def dawdle(*_):
        await asyncio.sleep(5)

    scheduler = start(plugin("Probe", **{hook: dawdle}))
    scheduler.add(make_node("a"), make_pod("p", cpu=4))
    scheduler.delete("Pod", "p")
    scheduler.add(make_pod("p", cpu=4))
    scheduler.advance(10)
    assert [reason for reason, _ in scheduler.events("p")] == ["Scheduled"]
    assert scheduler.metric("scheduler_cache_size", type="pods") == 1


def test_a_constraint_that_cannot_be_evaluated_keeps_the_pod_pending(start):
    scheduler = start()
    scheduler.add(make_node("a"), make_pod("p", workloadRef={"name": "job", "podGroup": "workers"}))
    scheduler.advance(60)
    assert "does not support" in scheduler.message("p")
    assert (scheduler.queue_of("p"), len(scheduler.attempts("p"))) == ("unschedulable", 1)
