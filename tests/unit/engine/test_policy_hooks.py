"""What a third party can build on the policy hooks and the handle, and what happens if it errs."""

import asyncio

import numpy as np
import pytest

from pyscheduler.framework import (
    Action,
    ApiObject,
    ClusterEvent,
    Gang,
    Placement,
    Plugin,
    Resource,
    Selector,
    Status,
)
from pyscheduler.plugins import DefaultPreemption
from pyscheduler.testing import make_node, make_pod
from tests.support.batch import bound, evicted, gpu_pod, slots
from tests.support.engine import plugin

CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps", ApiObject.from_json)


def pair(pod):
    return Gang("pair", "pair", 2) if pod.name in ("x", "y") else None


def test_a_gang_reader_and_its_placements(start):
    def placements(gang, members, room):
        nodes = room.nodes
        return [Placement(nodes.subset(nodes.named(names))) for names in ("a", "cd")]

    reader = plugin("Reader", read_gang=pair, gang_placements=placements)
    scheduler = start(reader)
    scheduler.add(*slots(*"abcd"), gpu_pod("x"))
    handle = scheduler.plugin(reader).handle
    assert (
        handle.gang_of(handle.pending_pod(scheduler.get("Pod", "x")["metadata"]["uid"])).name
        == "pair"
    )
    assert not bound(scheduler)
    scheduler.add(gpu_pod("y"))
    assert {scheduler.node_of("x"), scheduler.node_of("y")} == {"c", "d"}


def test_queues_take_the_turns_that_a_plugin_gives_them(start):
    order = []

    def least_served(turns):
        return min(turns, key=lambda name: (order.count(name), name))

    turns = plugin(
        "Turns",
        queue_name_of=lambda pod: pod.namespace,
        next_turn=least_served,
        reserve=lambda _, pod, __: order.append(pod.namespace),
    )
    scheduler = start(turns)
    pods = [make_pod(f"p{n}", namespace=team) for team in "ab" for n in range(3)]
    scheduler.add(make_node("n"), *pods)
    assert order == list("ababab")


@pytest.mark.parametrize(
    "hook", ["read_gang", "gang_placements", "protected_pods", "room_kept_from"]
)
@pytest.mark.parametrize(
    "answer", [lambda *_: 1 / 0, lambda *_: np.ones(7, bool)], ids=["raises", "nonsense"]
)
def test_a_policy_hook_that_fails_costs_only_its_pods(pyscheduler_in_process, hook, answer):
    faulty = plugin("Faulty", **{"read_gang": pair, hook: answer})
    scheduler = pyscheduler_in_process(faulty, graceful_deletion=True)
    nominee = gpu_pod("n", schedulerName="other") | {"status": {"nominatedNodeName": "a"}}
    scheduler.add(*slots(*"ab"), gpu_pod("low", node="a"), nominee)
    scheduler.add(gpu_pod("x", priority=9), gpu_pod("y", priority=9))
    assert 'plugin "Faulty"' in scheduler.message("x")
    assert (bound(scheduler), evicted(scheduler)) == ({"low"}, set())


def test_a_subclass_chooses_its_own_victims(pyscheduler_in_process):
    class OnlySpot(DefaultPreemption):
        def evictable_pods(self, workload, pods):
            return pods.isin(self.handle.pods_matching(Selector.from_labels({"spot": "true"})))

    swap = {"enabled": [{"name": "OnlySpot"}], "disabled": [{"name": "DefaultPreemption"}]}
    config = {"profiles": [{"plugins": {"multiPoint": swap}}]}
    scheduler = pyscheduler_in_process(OnlySpot, config=config, graceful_deletion=True)
    scheduler.add(*slots(*"ab"), gpu_pod("low", node="a"))
    scheduler.add(
        gpu_pod("spot", node="b", priority=9, labels={"spot": "true"}), gpu_pod("p", priority=1)
    )
    assert evicted(scheduler) == {"spot"}


def test_a_reservation_is_released_by_a_plan_and_for_good_on_deletion(start):
    class Licences(Plugin):
        def __init__(self):
            self.held, self.in_trial = self.handle.ledger("held"), None

        def reserve(self, state, pod, node_name):
            self.held[pod.name] = node_name
            self.handle.on_release(pod, lambda: self.held.pop(pod.name))

        def post_filter(self, state, pod, verdicts):
            with self.handle.what_if() as trial:
                trial.remove(*self.handle.node("a").pods)
                self.in_trial = dict(self.held)

    scheduler = start(Licences)
    licences = scheduler.plugin(Licences)
    scheduler.add(make_node("a"), make_pod("p"))
    scheduler.add(make_pod("huge", cpu=99))
    assert (licences.in_trial, dict(licences.held)) == ({}, {"p": "a"})
    scheduler.delete("Pod", "p")
    assert not licences.held


def test_a_hook_of_a_mixin_that_is_listed_last_still_joins(start):
    class Mixin:
        def filter(self, state, pod, node):
            return Status.unresolvable("mixed in")

    scheduler = start(type("Mixed", (Plugin, Mixin), {}))
    scheduler.add(make_node("a"), make_pod("p"))
    assert "mixed in" in scheduler.message("p")


@pytest.mark.parametrize("while_a_cycle_awaits", [False, True])
def test_a_spawned_task_cannot_open_a_what_if(start, logged, while_a_cycle_awaits):
    class Spawner(Plugin):
        async def pre_filter(self, state, pod):
            self.handle.spawn(self._trial())
            await asyncio.sleep(1) if while_a_cycle_awaits else None

        async def _trial(self):
            with self.handle.what_if():
                await asyncio.sleep(5)

    scheduler = start(Spawner)
    scheduler.add(make_node("a"), make_pod("p", cpu=4), make_pod("q", cpu=4))
    scheduler.advance(20)
    assert bound(scheduler) == {"p"}
    assert "RuntimeError: a what-if can be opened only by a hook" in logged()


def test_a_binding_cycle_is_not_in_the_what_if_of_a_cycle_that_awaits(start):
    seen = []

    class Probe(Plugin):
        async def post_filter(self, state, pod, verdicts):
            with self.handle.what_if():
                await asyncio.sleep(1)
                seen.append(self.handle.in_what_if)

        def post_bind(self, state, pod, node_name):
            seen.append(self.handle.in_what_if)

    scheduler = start(Probe)
    scheduler.add(make_node("a"), make_pod("p"), make_pod("huge", cpu=99))
    scheduler.advance(1.5)
    assert seen == [False, True]


def test_submit_refuses_what_would_await(start, logged):
    async def change():
        pass

    scheduler = start(probe := plugin("Probe", filter=lambda *_: None))
    handle = scheduler.plugin(probe).handle
    with pytest.raises(TypeError, match="use spawn"):
        handle.submit(change)
    handle.submit(lambda: change())
    scheduler.advance(0)
    assert "a callback cannot await" in logged()


@pytest.mark.parametrize(("limit", "victims"), [(1, {"low"}), (0, set())])
def test_a_filter_is_not_called_without_the_state_that_its_pre_filter_did_not_write(
    pyscheduler_in_process, logged, limit, victims
):
    class Limit(Plugin):
        def pre_filter(self, state, pod):
            if self.handle.nodes.requested("pods").sum() >= limit:
                return Status.unschedulable("too many pods")
            state[self] = 0
            return None

        def filter_nodes(self, state, pod, nodes):
            yield nodes.requested("pods") < state[self], Status.unschedulable("never")

    scheduler = pyscheduler_in_process(Limit, graceful_deletion=True)
    scheduler.add(*slots("a"), gpu_pod("low", node="a"), gpu_pod("p", priority=9))
    assert (evicted(scheduler), "KeyError" in logged()) == (victims, False)


def config_map(namespace, name, **labels):
    metadata = {"namespace": namespace, "name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


@pytest.mark.parametrize(
    ("part", "keys"),
    [
        ({"namespace": "ops"}, {"ops/go", "ops/other"}),
        ({"namespace": "ops", "name": "go"}, {"ops/go"}),
        ({"selector": Selector.from_labels({"for": "us"})}, {"ops/go"}),
    ],
)
def test_a_watch_of_part_of_a_resource(start, part, keys):
    class Gate(Plugin):
        def __init__(self):
            self.maps = self.handle.watch(CONFIG_MAPS, **part)

        def events(self):
            return [ClusterEvent(CONFIG_MAPS, Action.ADD)]

        def pre_filter(self, state, pod):
            return None if "ops/go" in self.maps else Status.unresolvable("not yet")

    scheduler = start(Gate)
    scheduler.add(make_node("a"), make_pod("p"), config_map("ops", "other"), config_map("x", "go"))
    scheduler.add(config_map("ops", "go", **{"for": "us"}))
    assert (scheduler.plugin(Gate).maps.keys(), scheduler.node_of("p")) == (keys, "a")
    assert CONFIG_MAPS not in scheduler._offline.scheduler.watches.resources
