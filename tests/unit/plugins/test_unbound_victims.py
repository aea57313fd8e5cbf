"""Victims that hold a node but are not bound yet, and what a preemptor is told."""

import asyncio
from contextlib import suppress

import pytest

from pyscheduler.framework import Plugin, Status
from pyscheduler.testing import make_node, make_pod
from tests.support.batch import bound, evicted, gang, gpu_pod, nominated, running_gang, slots


class SlowPreBind(Plugin):
    def __init__(self):
        self.unreserved = []

    async def pre_bind(self, state, pod, node_name):
        await asyncio.sleep(20 if pod.priority == 0 else 0)

    def unreserve(self, state, pod, node_name):
        self.unreserved.append(pod.name)


class Stubborn(SlowPreBind):
    async def pre_bind(self, state, pod, node_name):
        with suppress(asyncio.CancelledError):
            await super().pre_bind(state, pod, node_name)


@pytest.fixture
def start(pyscheduler_in_process):
    def start(version, *plugins, **options):
        return pyscheduler_in_process(*plugins, kubernetes_version=version, **options)

    return start


@pytest.mark.parametrize("slow", [SlowPreBind, Stubborn])
def test_from_1_36_a_victim_in_pre_bind_goes_to_backoff(start, slow):
    scheduler = start("1.36", slow)
    scheduler.add(make_node("a"), make_pod("x", cpu=4))
    scheduler.add(make_pod("p", cpu=4, priority=9))
    assert (scheduler.node_of("p"), scheduler.queue_of("x")) == ("a", "backoff")
    assert (scheduler.plugin(slow).unreserved, nominated(scheduler)) == (["x"], set())
    assert scheduler.message("x") == "preempted by DefaultPreemption"
    assert [reason for reason, _ in scheduler.events("x")] == ["Preempted", "FailedScheduling"]
    scheduler.add(make_node("b"))
    scheduler.advance(23)
    assert scheduler.node_of("x") == "b"


def test_until_1_35_it_is_deleted(start):
    scheduler = start("1.35", SlowPreBind)
    scheduler.add(make_node("a"), make_pod("x", cpu=4))
    scheduler.add(make_pod("p", cpu=4, priority=9))
    assert (scheduler.node_of("p"), scheduler.find("Pod", "x")) == ("a", None)


def test_two_preemptors_in_a_row_do_not_delete_it_either(start):
    scheduler = start("1.36", SlowPreBind)
    scheduler.add(make_node("a"), make_pod("x", cpu=4))
    scheduler.add(make_pod("p", cpu=2, priority=9), make_pod("q", cpu=2, priority=9))
    assert (bound(scheduler), scheduler.queue_of("x")) == ({"p", "q"}, "backoff")


def test_a_victim_whose_binding_has_been_sent_is_deleted(start):
    class SlowBind(Plugin):
        async def bind(self, state, pod, node_name):
            await asyncio.sleep(5 if pod.name == "x" else 0)
            return Status.skip()

    order = {"enabled": [{"name": "SlowBind"}, {"name": "DefaultBinder"}]}
    profile = {"plugins": {"multiPoint": order | {"disabled": [{"name": "DefaultBinder"}]}}}
    scheduler = start("1.36", SlowBind, config={"profiles": [profile]})
    scheduler.add(make_node("a"), make_pod("x", cpu=4))
    scheduler.add(make_pod("p", cpu=4, priority=9))
    assert scheduler.find("Pod", "x") is None


def test_a_gang_in_pre_bind_lets_go_whole_and_starts_again_later(start_batch):
    scheduler = start_batch(SlowPreBind, kubernetes_version="1.36")
    scheduler.add(*slots("a", "b"), *gang("g", 2))
    scheduler.add(gpu_pod("p", priority=9))
    assert (bound(scheduler), nominated(scheduler)) == ({"p"}, set())
    assert sorted(scheduler.plugin(SlowPreBind).unreserved) == ["g-0", "g-1"]
    scheduler.delete("Pod", "p")
    scheduler.advance(23)
    assert bound(scheduler) == {"g-0", "g-1"}


@pytest.mark.parametrize(
    ("version", "ending"),
    [
        ("1.36", ""),
        (
            "1.37",
            " preemption: found a potential placement for pod on node a, preempting 2 victims",
        ),
    ],
)
def test_the_preemptors_message(start, version, ending):
    scheduler = start(version, graceful_deletion=True)
    scheduler.add(make_node("a"), make_pod("x", node="a", cpu=2), make_pod("y", node="a", cpu=2))
    scheduler.add(make_pod("p", cpu=4, priority=9))
    assert scheduler.events("p")[0][1] == f"0/1 nodes are available: 1 Insufficient cpu.{ending}"


def test_the_message_counts_a_gangs_members_on_other_nodes(start_batch):
    scheduler = start_batch(kubernetes_version="1.37")
    scheduler.add(*slots(*"abc"), *running_gang("g", "abc"), gpu_pod("p", priority=9))
    assert len(evicted(scheduler)) == 3
    assert scheduler.events("p")[0][1].endswith("preempting 3 victims")
