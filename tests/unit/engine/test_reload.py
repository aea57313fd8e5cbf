"""Profiles are swapped between cycles, and pods in flight keep the plugins they started with."""

import asyncio

import pytest

from pyscheduler.engine import PluginSetupError
from pyscheduler.engine.state.watches import Watch
from pyscheduler.framework import ApiObject, Plugin, Resource, Status
from pyscheduler.plugins import NodePorts, NodeResourcesFit
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import plugin, reload

WIDGETS = Resource("example.com/v1", "Widget", "widgets", ApiObject.from_json)


def stateful(generation, calls):
    class Stateful(Plugin):
        def __init__(self):
            self.held = self.handle.ledger("held")
            self.handle.watch(WIDGETS)
            self.handle.index_pods(lambda pod: [pod.name])
            self.handle.spawn(asyncio.sleep(1e6))

        def reserve(self, state, pod, node_name):
            self.held[pod.name] = generation

        def unreserve(self, state, pod, node_name):
            calls.append(("unreserve", self.held.pop(pod.name), generation))

        def permit(self, state, pod, node_name):
            return Status.wait(5) if generation == 0 else None

        def post_bind(self, state, pod, node_name):
            calls.append(("post_bind", self.held.pop(pod.name), generation))

    return Stateful


def test_parked_and_gated_pods_are_tried_under_the_new_plugins(start):
    refuse = Status.unschedulable("no")
    picky = plugin(
        "Picky",
        events=list,
        pre_enqueue=lambda pod: refuse if pod.name == "gated" else None,
        filter=lambda *_: refuse,
    )
    scheduler = start(picky)
    scheduler.add(make_node("a"), make_pod("parked"), make_pod("gated"))
    reload(scheduler)
    assert scheduler.node_of("parked") == scheduler.node_of("gated") == "a"
    assert scheduler.metric("scheduler_unschedulable_pods") == 0


@pytest.mark.parametrize("allowed", [True, False])
def test_a_pod_in_flight_finishes_under_its_own_plugins(start, allowed):
    calls = []
    scheduler = start(stateful(0, calls))
    scheduler.add(make_node("a"), make_pod("p"))
    reload(scheduler, new := stateful(1, calls))
    assert dict(scheduler.plugin(new).held) == {"p": 0}
    if allowed:
        (waiting,) = scheduler.plugin(new).handle.waiting_pods.values()
        waiting.allow("Stateful")
    scheduler.advance(6)
    assert calls == (
        [("post_bind", 0, 0)] if allowed else [("unreserve", 0, 0), ("post_bind", 1, 1)]
    )


def test_twenty_reloads_during_a_backlog_lose_and_leak_nothing(start):
    async def slowly(*_):
        await asyncio.sleep(0.03)

    def held():
        engine = scheduler._offline.scheduler
        watches = {r: (w.users, len(w.listeners)) for r, w in engine.watches._watches.items()}
        tasks = asyncio.all_tasks(scheduler._offline.loop)
        return watches, len(tasks), len(engine.cache.pod_sets.indexes), len(engine.cache.assumed)

    def plugins(generation):
        return stateful(generation, calls), plugin("Slow", pre_filter=slowly, pre_bind=slowly)

    calls = []
    scheduler = start()
    reload(scheduler, *plugins(1))
    scheduler.advance(2)
    before = held()
    scheduler.add(make_node("a", pods=200), *(make_pod(f"p{i}") for i in range(200)))
    for generation in range(2, 22):
        reload(scheduler, *plugins(generation))
    assert len(calls) < 200
    scheduler.advance(10)
    assert len(calls) == 200
    assert all(call == "post_bind" and began == ended for call, began, ended in calls)
    assert len({began for _, began, _ in calls}) >= 20
    assert held() == before


def test_a_plugin_that_cannot_start_changes_nothing(start):
    def fail():
        raise ValueError("no")

    scheduler = start()
    with pytest.raises(PluginSetupError, match='starting plugin "Broken"'):
        reload(scheduler, stateful(1, []), plugin("Broken", events=fail, permit=lambda *_: None))
    assert WIDGETS not in scheduler._offline.scheduler.watches.resources
    scheduler.add(make_node("a"), make_pod("p"))
    assert scheduler.node_of("p") == "a"


def test_a_plugin_is_kept_unless_its_class_or_args_change(start):
    scheduler = start()
    ports, fit = scheduler.plugin(NodePorts), scheduler.plugin(NodeResourcesFit)
    reload(scheduler, args=[{"name": "NodeResourcesFit", "args": {"ignoredResources": ["a/b"]}}])
    assert scheduler.plugin(NodePorts) is ports
    assert scheduler.plugin(NodeResourcesFit) is not fit


def test_profiles_come_and_go(start):
    scheduler = start()
    scheduler.add(make_pod("old"), make_pod("new", schedulerName="second"))
    reload(scheduler, profiles=["second"])
    scheduler.add(make_node("a"))
    scheduler.advance(3)
    assert (scheduler.node_of("old"), scheduler.node_of("new")) == (None, "a")
    reload(scheduler)
    assert scheduler.node_of("old") == "a"


def test_the_queue_is_sorted_anew(start):
    scheduler = start()
    scheduler.add(make_node("a", pods=1, unschedulable=True), make_pod("z"), make_pod("b"))
    by_name = plugin("ByName", sort_key=lambda queued: (queued.pod.name,))
    off = {
        "queueSort": {"disabled": [{"name": "PrioritySort"}]},
        "filter": {"disabled": [{"name": "NodeUnschedulable"}]},
    }
    reload(scheduler, by_name, points=off)
    assert (scheduler.node_of("b"), scheduler.node_of("z")) == ("a", None)


def test_a_reload_can_remove_a_plugin_whose_watch_never_syncs(start, monkeypatch):
    synced = Watch.synced
    monkeypatch.setattr(Watch, "synced", lambda watch: watch._resource is WIDGETS or synced(watch))
    scheduler = start(stateful(1, []))
    scheduler.add(make_node("a"), make_pod("p"))
    assert scheduler.node_of("p") is None
    reload(scheduler)
    scheduler.advance(3)
    assert scheduler.node_of("p") == "a"
