import asyncio

import pytest

from pyscheduler.framework import ApiError, Plugin, Status
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support.engine import plugin
from tests.support.rules import apart, budget, spread, term

STRICT = {"DefaultPreemption": {"respectDisruptionBudgets": True}}


@pytest.fixture
def start():
    """Victims stay, terminating, until the test deletes them."""
    started = []

    def start(*plugins, **options):
        started.append(InProcessScheduler(*plugins, **options))
        started[-1]._cluster.graceful_deletion = True
        return started[-1]

    yield start
    for scheduler in started:
        scheduler.close()


def running(name, node, cpu=2, priority=1, day=1, app="filler", **fields):
    pod = make_pod(name, node=node, cpu=cpu, priority=priority, labels={"app": app}, **fields)
    return pod | {"status": {"startTime": f"2024-01-{day:02}T00:00:00Z"}}


def preemptor(name="p", cpu=2, priority=100, **fields):
    return make_pod(name, cpu=cpu, priority=priority, **fields)


def victims(scheduler):
    pods = scheduler._cluster.objects("Pod")
    return {pod["metadata"]["name"] for pod in pods if "deletionTimestamp" in pod["metadata"]}


def nomination(scheduler, name="p"):
    return scheduler.get("Pod", name).get("status", {}).get("nominatedNodeName")


CHOICES = {
    "the more important pod is spared": (
        [running("x", "a", priority=2), running("y", "a"), running("z", "b", 4, 100)],
        "y",
    ),
    "of equals, the older is spared": (
        [running("x", "a", day=2), running("y", "a"), running("z", "b", 4, 100)],
        "x",
    ),
    "a pod under a spent budget is spared": (
        [
            budget("db", 0),
            running("x", "a", priority=2),
            running("y", "a", app="db"),
            running("z", "b", 4, 100),
        ],
        "x",
    ),
    "fewest violations": (
        [budget("db", 0), running("x", "a", 4, app="db"), running("y", "b", 4, 9)],
        "y",
    ),
    "a budget is broken if it must be": (
        [budget("db", 0), running("x", "a", 4, app="db"), running("z", "b", 4, 100)],
        "x",
    ),
    "lowest top priority": ([running("x", "a", 4, 2), running("y", "b", 4, 3)], "x"),
    "fewer victims of that priority": (
        [
            running("x", "a", 4),
            running("y", "b", 1),
            running("z", "b", 1),
            running("keep", "b", 2, 100),
        ],
        "x",
    ),
    "latest start": ([running("x", "a", 4, day=1), running("y", "b", 4, day=2)], "y"),
}


@pytest.mark.parametrize("name", CHOICES)
def test_choice_of_victims(start, name):
    objects, victim = CHOICES[name]
    scheduler = start()
    scheduler.add(make_node("a"), make_node("b"), *objects, preemptor())
    assert victims(scheduler) == {victim}
    assert nomination(scheduler) == scheduler.node_of(victim)


@pytest.mark.parametrize(
    ("deletion", "queue"),
    [
        ({"deletionGracePeriodSeconds": 0}, "gated"),
        ({"deletionGracePeriodSeconds": 0, "finalizers": ["example.com/keep"]}, "unschedulable"),
        ({"deletionGracePeriodSeconds": 30}, "unschedulable"),
    ],
)
def test_a_preemptor_is_not_retried_in_the_instant_before_its_victim_goes(start, deletion, queue):
    async def only_begin_to_delete(*_, **__):
        pass

    scheduler = start()
    scheduler._cluster.delete = only_begin_to_delete
    scheduler.add(make_node("a"), running("x", "a", 4), preemptor())
    scheduler.add(make_node("b"), running("full", "b", 4, 200))
    assert scheduler.queue_of("p") == "gated"
    terminating = {"deletionTimestamp": "2025-01-01T00:00:00Z", **deletion}
    scheduler.patch("Pod", "x", {"metadata": terminating})
    assert scheduler.queue_of("p") == queue
    scheduler.delete("Pod", "x")
    assert scheduler.node_of("p") == "a"
    assert len(scheduler.attempts("p")) == (2 if queue == "gated" else 3)


def test_a_budget_that_is_given_another_selector_protects_other_pods(start):
    scheduler = start(args=STRICT)
    scheduler.add(make_node("a"), budget("db", 0), running("x", "a", 4, app="db"), preemptor())
    assert victims(scheduler) == set()
    selector = {"matchLabels": {"app": "web"}}
    scheduler.patch("PodDisruptionBudget", "db", {"spec": {"selector": selector}})
    assert victims(scheduler) == {"x"}


def test_from_eviction_to_binding(start):
    scheduler = start()
    scheduler.add(make_node("a"), running("x", "a"), running("y", "a"), preemptor(cpu=4))
    uid = scheduler.get("Pod", "p")["metadata"]["uid"]
    assert scheduler.message("p") == "0/1 nodes are available: 1 Insufficient cpu."
    assert scheduler.events("x") == [("Preempted", f"Preempted by pod {uid} on node a")]
    (condition,) = scheduler.get("Pod", "x")["status"]["conditions"]
    assert (condition["type"], condition["reason"]) == ("DisruptionTarget", "PreemptionByScheduler")
    assert condition["message"] == "pyscheduler: preempting to accommodate a higher priority pod"

    scheduler.delete("Pod", "x")
    assert scheduler.message("p").endswith(
        "not eligible due to a terminating pod on the nominated node."
    )
    scheduler.add(preemptor("latecomer", priority=0))
    assert scheduler.node_of("latecomer") is None
    scheduler.delete("Pod", "y")
    assert scheduler.node_of("p") == "a"
    assert scheduler.metric("scheduler_preemption_victims_sum") == 2


def test_message_when_nothing_helps(start):
    scheduler = start()
    scheduler.add(make_node("small", cpu=1), make_node("kept"), make_node("mixed"))
    scheduler.add(
        running("x", "kept", 4, 100), running("y", "mixed", 3, 100), running("z", "mixed", 1)
    )
    scheduler.add(preemptor(), preemptor("polite", preemptionPolicy="Never"))
    assert scheduler.message("p") == (
        "0/3 nodes are available: 3 Insufficient cpu. preemption: 0/3 nodes are available: "
        "1 Insufficient cpu, 1 No preemption victims found for incoming pod, "
        "1 Preemption is not helpful for scheduling."
    )
    assert scheduler.message("polite").endswith("not eligible due to preemptionPolicy=Never.")
    assert not victims(scheduler)


class NoWeb(Plugin):
    def filter(self, state, pod, node):
        if any(other.labels["app"] == "web" for other in node.pods):
            return Status.unschedulable("node(s) ran web")
        return None


@pytest.mark.parametrize(
    ("plugins", "rule"),
    [
        ((), {"affinity": apart(term("web"))}),
        ((), {"topologySpreadConstraints": [spread("web")], "labels": {"app": "web"}}),
        ((NoWeb,), {}),
    ],
    ids=["anti-affinity", "spread", "a per-node filter"],
)
def test_any_filter_can_be_the_reason(start, plugins, rule):
    scheduler = start(*plugins)
    scheduler.add(make_node("a", zone="a"), make_node("b", zone="b", cpu=0))
    scheduler.add(running("x", "a", 1, app="web"), running("y", "a", 1), preemptor(**rule))
    assert victims(scheduler) == {"x"}


def test_it_is_woken_when_preemption_becomes_possible(start):
    port = [{"name": "c", "ports": [{"hostPort": 80}], "resources": {"requests": {"cpu": "2"}}}]
    scheduler = start()
    scheduler.add(
        make_node("a", cpu=5), running("x", "a", containers=port), running("big", "a", 4, 100)
    )
    scheduler.add(preemptor(containers=port))
    assert not victims(scheduler)
    scheduler.delete("Pod", "big")  # NodePorts rejected the node, and no port has been freed
    assert victims(scheduler) == {"x"}


def test_a_higher_preemptor_takes_the_nomination_and_evicts_no_one_twice(start):
    scheduler = start()
    scheduler.add(make_node("a"), running("x", "a", 4), preemptor(cpu=4))
    scheduler.add(preemptor("higher", cpu=4, priority=200))
    assert (nomination(scheduler), nomination(scheduler, "higher")) == (None, "a")
    assert len(scheduler.events("x")) == 1
    scheduler.delete("Pod", "x")
    assert (scheduler.node_of("p"), scheduler.node_of("higher")) == (None, "a")


def test_a_victim_that_waits_at_permit_is_rejected_not_deleted(start):
    class Hold(Plugin):
        def permit(self, state, pod, node_name):
            return Status.wait(60) if pod.name == "x" else None

    scheduler = start(Hold)
    scheduler.add(make_node("a"), make_pod("x", cpu=4))
    scheduler.add(preemptor())
    assert scheduler.node_of("p") == "a"
    assert ("FailedScheduling", "0/1 nodes are available: 1 preempted.") in scheduler.events("x")
    scheduler.add(make_node("b"))
    assert scheduler.queue_of("x") == "in flight"


def test_a_victim_that_has_just_been_let_through_permit_is_evicted(start):
    class Hold(Plugin):
        def permit(self, state, pod, node_name):
            return Status.wait(60) if pod.name == "x" else None

        def pre_filter(self, state, pod):
            for waiting in self.handle.waiting_pods.values():
                waiting.allow(self.name)

    scheduler = start(Hold)
    scheduler.add(make_node("a"), make_pod("x", cpu=4))
    scheduler.add(preemptor())
    assert victims(scheduler) == {"x"}


@pytest.mark.parametrize("point", ["pre_bind", "bind"])
def test_an_unbound_victim_with_a_finalizer_is_deleted_once(start, monkeypatch, point):
    async def slowly(state, pod, node_name):
        await asyncio.sleep(5 if pod.name == "x" else 0)
        return Status.skip() if point == "bind" else None

    async def delete(resource, namespace, name, *, uid):
        deleted.append(name)
        patch = {"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}}
        scheduler._cluster.merge(scheduler.get("Pod", name), patch)

    deleted = []
    order = {"enabled": [{"name": "Slow"}, {"name": "DefaultBinder"}]}
    profile = {"plugins": {"multiPoint": order | {"disabled": [{"name": "DefaultBinder"}]}}}
    scheduler = start(plugin("Slow", **{point: slowly}), config={"profiles": [profile]})
    monkeypatch.setattr(scheduler._cluster, "delete", delete)
    scheduler.add(make_node("a"), make_pod("x", cpu=4))
    scheduler.add(preemptor())
    scheduler.patch("Node", "a", {"status": {"allocatable": {"cpu": "5"}}})
    scheduler.advance(6 if point == "bind" else 0)  # only a Binding cannot be called off
    assert (deleted, scheduler.node_of("p")) == (["x"], "a")


def test_a_failed_eviction_is_tried_again(start, monkeypatch):
    async def refuse(*_, **__):
        raise ApiError(500, "no")

    scheduler = start()
    with monkeypatch.context() as patch:
        patch.setattr(scheduler._cluster, "delete", refuse)
        scheduler.add(make_node("a"), running("x", "a", 4), preemptor())
    assert not victims(scheduler)
    scheduler.advance(2)
    assert victims(scheduler) == {"x"}
    assert scheduler.metric("scheduler_preemption_goroutines_execution_total", result="error") == 1


def test_failed_evictions_do_not_count_as_room_that_was_taken(start, monkeypatch):
    async def refuse(*_, **__):
        raise ApiError(500, "no")

    scheduler = start()
    with monkeypatch.context() as patch:
        patch.setattr(scheduler._cluster, "delete", refuse)
        scheduler.add(make_node("a"), running("x", "a", 4), preemptor())
        scheduler.advance(10)
    assert "paused" not in scheduler.message("p")
    scheduler.advance(2)
    assert victims(scheduler) == {"x"}


def test_it_pauses_when_its_room_keeps_being_taken(start):
    scheduler = start()
    scheduler.add(make_node("a"), running("x0", "a", 4), preemptor())
    for number in range(3):
        assert victims(scheduler) == {f"x{number}"}
        scheduler.add(running(f"x{number + 1}", "a", 4))
        scheduler.delete("Pod", f"x{number}")
    assert not victims(scheduler)
    assert scheduler.message("p").endswith(
        "preemption: paused for 30s, as other pods took the room made by its 3 earlier preemptions."
    )
    scheduler.advance(31)
    assert victims(scheduler) == {"x3"}


def test_respected_budgets_are_never_broken(start):
    scheduler = start(args=STRICT)
    scheduler.add(make_node("a"), make_node("b"), budget("db", 1))
    scheduler.add(running("x", "a", 4, app="db"), running("y", "b", 4, app="db"))
    scheduler.add(preemptor("p", cpu=4), preemptor("q", cpu=4))
    assert len(victims(scheduler)) == 1
    assert "1 Preemption would violate a PodDisruptionBudget" in scheduler.message("q")
    scheduler.add(budget("db", 1))
    assert victims(scheduler) == {"x", "y"}


def test_only_real_victims_spend_a_respected_budget(start):
    scheduler = start(args=STRICT)
    scheduler.add(make_node("a"), budget("db", 1))
    scheduler.add(running("x", "a", 1, 2, app="db"), running("y", "a", 3, app="db"), preemptor())
    assert victims(scheduler) == {"y"}


@pytest.mark.parametrize(("wanted", "finds_the_best"), [(2, False), (40, True)])
def test_the_search_stops_at_enough_candidates(start, wanted, finds_the_best):
    args = {"minCandidateNodesPercentage": 0, "minCandidateNodesAbsolute": wanted}
    chosen = set()
    for seed in range(4):
        scheduler = start(args={"DefaultPreemption": args}, seed=seed)
        scheduler.add(*(make_node(f"n{i}") for i in range(40)))
        scheduler.add(*(running(f"x{i}", f"n{i}", 4, priority=i) for i in range(40)), preemptor())
        chosen |= victims(scheduler)
    assert (chosen == {"x0"}) == finds_the_best


@pytest.mark.parametrize(("reply_after", "evicted"), [(4, {"x"}), (600, set())])
def test_a_scheduler_that_stops_gives_an_eviction_five_seconds(
    start, monkeypatch, reply_after, evicted
):
    async def delete_slowly(*args, **options):
        await asyncio.sleep(reply_after)
        await delete(*args, **options)

    scheduler = start()
    delete, offline = scheduler._cluster.delete, scheduler._offline
    monkeypatch.setattr(scheduler._cluster, "delete", delete_slowly)
    scheduler.add(make_node("a", cpu=2), running("x", "a"), preemptor())
    offline.scheduler.stop()
    offline.run_for(3.5)
    assert not offline._main.done()
    offline.run_for(2)
    assert offline._main.done()
    offline.run_for(600)
    assert victims(scheduler) == evicted
