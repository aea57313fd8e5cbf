"""The queue alone: order, backoff, gating and the flush."""

import pytest

from pyscheduler.framework import NODES, PODS, Action, ClusterEvent, Node, Pod
from pyscheduler.queue import Event, Gate, SchedulingQueue, Tier, Timing, Trigger
from pyscheduler.telemetry.metrics import Metrics
from pyscheduler.testing import make_node, make_pod

NODE_ADDED = Event(NODES, Action.ADD, None, Node.from_dict(make_node("a")))
NONE, NODE_PLUGIN = frozenset(), frozenset(["WantsNodes"])
TRIGGERS = {
    "WantsNodes": [Trigger("WantsNodes", ClusterEvent(NODES, Action.ADD))],
    "WantsRoom": [Trigger("WantsRoom", ClusterEvent(PODS, Action.DELETE))],
}


class Bench:
    """A queue, with its clock and its pods' profile."""

    name = "profile"
    places_gangs = False

    def __init__(self):
        self.now = 0.0
        self.closed_gate = None
        self.metrics = Metrics()
        self.queue = SchedulingQueue(self, self.metrics, Timing(1, 10, 300))

    def monotonic(self):
        return self.now

    def gate(self, pod):
        return self.closed_gate

    def sort_key(self, queued):
        return -queued.pod.priority, queued.timestamp

    def triggers(self, plugin):
        return TRIGGERS[plugin]

    def add(self, name="p", **spec):
        manifest = make_pod(name, **spec)
        manifest["metadata"]["uid"] = name
        self.queue.add(Pod.from_dict(manifest), self)
        return self.queue.get(name)

    def fail(self, rejectors=NODE_PLUGIN, pending=NONE):
        self.queue.requeue(self.queue.pop(), rejectors, pending)

    def at(self, now):
        self.now = now
        self.queue.flush()

    def drain(self):
        return [queued.pod.name for queued in iter(self.queue.pop, None)]

    def arrivals(self, queue, event):
        name, labels = "scheduler_queue_incoming_pods_total", {"queue": queue, "event": event}
        return self.metrics.registry.get_sample_value(name, labels)


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    bench.queue.check()


def test_priority_comes_first_and_then_the_time_since_the_last_attempt(bench):
    bench.add("retried")
    bench.add("z")
    bench.add("a")
    bench.fail(NONE)
    bench.at(5)
    bench.add("urgent", priority=1)
    assert bench.drain() == ["urgent", "z", "a", "retried"]


@pytest.mark.parametrize(
    ("failures", "seconds"),
    [
        ("RRRRRR", [1, 2, 4, 8, 10, 10]),
        ("EEEEEE", [1, 2, 4, 8, 10, 10]),
        ("RREERE", [1, 2, 1, 2, 4, 1]),
    ],
)
def test_backoff_doubles_with_rejections_and_errors_counted_apart(bench, failures, seconds):
    queued, waits = bench.add(), []
    for failure in failures:
        bench.fail(NODE_PLUGIN if failure == "R" else NONE)
        waits.append(queued.backoff_expiry)
        bench.queue.activate(["p"])
    assert waits == seconds


def test_backoff_lasts_through_the_whole_second_in_which_it_expires(bench):
    bench.add()
    bench.at(0.9)
    bench.fail(NONE)
    bench.at(1.99)
    assert bench.drain() == []
    bench.at(2)
    assert bench.drain() == ["p"]
    assert bench.arrivals("active", "BackoffComplete") == 1


def test_an_idle_queue_cuts_backoff_short_except_after_an_error(bench):
    bench.add("error")
    bench.fail(NONE)
    bench.add("rejected", priority=9)
    bench.fail()
    bench.queue.on_event(NODE_ADDED)
    bench.add("new")
    assert bench.drain() == ["new", "rejected"]
    assert bench.arrivals("active", "PopFromBackoffQ") == 1


@pytest.mark.parametrize("in_flight", [False, True])
@pytest.mark.parametrize(
    ("rejectors", "pending", "tier"),
    [
        (["WantsRoom"], [], Tier.UNSCHEDULABLE),
        (["WantsNodes"], [], Tier.BACKOFF),
        (["WantsNodes"], ["WantsNodes"], Tier.ACTIVE),
        (["WantsNodes", "WantsRoom"], ["WantsRoom"], Tier.BACKOFF),
    ],
)
def test_where_an_event_sends_a_pod(bench, in_flight, rejectors, pending, tier):
    queued = bench.add()
    bench.queue.pop()
    if in_flight:
        bench.queue.on_event(NODE_ADDED)
    bench.queue.requeue(queued, frozenset(rejectors), frozenset(pending))
    if not in_flight:
        bench.queue.on_event(NODE_ADDED)
    assert queued.tier is tier
    stayed = in_flight or tier is Tier.UNSCHEDULABLE
    assert bench.arrivals(tier.value, "ScheduleAttemptFailure" if stayed else "NodeAdd") == 1


def test_a_woken_pod_whose_backoff_is_over_becomes_active(bench):
    queued = bench.add()
    bench.fail()
    bench.at(2)
    bench.queue.on_event(NODE_ADDED)
    assert queued.tier is Tier.ACTIVE


def test_a_pod_is_replayed_only_the_events_since_its_own_pop(bench):
    early, late = bench.add("early"), bench.add("late")
    bench.queue.pop()
    bench.queue.on_event(NODE_ADDED)
    bench.fail()
    assert bench.queue.in_flight.event_counts() == {"NodeAdd": 1}
    bench.queue.requeue(early, NODE_PLUGIN, NONE)
    assert (early.tier, late.tier) == (Tier.BACKOFF, Tier.UNSCHEDULABLE)
    assert not bench.queue.in_flight.event_counts()


def test_activation_in_flight_is_remembered(bench):
    queued = bench.add()
    bench.queue.pop()
    bench.queue.activate(["p", "unknown"])
    bench.queue.requeue(queued, NODE_PLUGIN, NONE)
    assert queued.tier is Tier.BACKOFF


def test_a_gate_is_asked_again_on_its_plugins_events_and_on_activation(bench):
    bench.closed_gate = Gate("WantsRoom", "", expires=False)
    bench.add()
    bench.queue.activate(["p"])
    bench.closed_gate = None
    bench.queue.on_event(NODE_ADDED)
    assert bench.queue.sizes() == {"active": 0, "backoff": 0, "unschedulable": 0, "gated": 1}
    bench.queue.activate(["p"])
    assert bench.drain() == ["p"]


def test_pods_parked_for_five_minutes_are_flushed_unless_gated_for_good(bench):
    bench.add("rejected")
    bench.fail()
    for name, expires in [("gated", False), ("gated by an error", True)]:
        bench.closed_gate = Gate("WantsRoom", "", expires)
        bench.add(name)
    bench.closed_gate = None
    bench.at(300)
    bench.at(329)
    assert bench.drain() == []
    bench.at(330)
    assert bench.drain() == ["rejected", "gated by an error"]
    assert bench.arrivals("active", "UnschedulableTimeout") == 2


@pytest.mark.parametrize(
    "move",
    [lambda b: None, lambda b: b.queue.pop(), Bench.fail, lambda b: b.fail(NONE)],
    ids=["active", "in flight", "unschedulable", "backoff"],
)
def test_a_deleted_pod_leaves_any_tier(bench, move):
    bench.add()
    move(bench)
    bench.queue.delete("p")
    bench.queue.on_event(NODE_ADDED)
    bench.at(1000)
    assert (bench.drain(), sum(bench.queue.sizes().values())) == ([], 0)


@pytest.fixture
def failing_retries(bench):
    """A hundred important pods were woken, and 64 of them have just failed again."""
    for number in range(100):
        bench.add(f"retry-{number}", priority=9)
        bench.fail()
    bench.at(20)
    bench.queue.on_event(NODE_ADDED)
    for number in range(10):
        bench.add(f"new-{number}")
    for _ in range(64):
        bench.fail()
    return bench


def test_each_failure_in_a_long_run_of_retries_lets_eight_pods_go_ahead(failing_retries):
    order = failing_retries.drain()  # from here on, none fails
    retries = [f"retry-{number}" for number in range(64, 100)]
    assert order == [*(f"new-{number}" for number in range(8)), *retries, "new-8", "new-9"]


@pytest.mark.parametrize(
    ("priority", "rejector", "goes_ahead"),
    [(9, "WantsNodes", True), (8, "WantsRoom", True), (8, "WantsNodes", False)],
)
def test_a_retry_goes_ahead_unless_it_may_want_a_more_important_pods_room(
    bench, priority, rejector, goes_ahead
):
    for number in range(100):
        bench.add(f"retry-{number}", priority=9)
        bench.fail()
    bench.add("other", namespace="b", priority=priority)
    bench.fail(frozenset([rejector]))
    bench.queue.activate([queued.pod.uid for queued in bench.queue])
    for _ in range(64):
        bench.fail()
    assert bench.drain().index("other") == (0 if goes_ahead else 36)


@pytest.mark.parametrize("action", [Action.DELETE, Action.UPDATE_POD_SCALE_DOWN])
def test_room_that_is_freed_meanwhile_is_offered_in_order(failing_retries, action):
    bench, pod = failing_retries, Pod.from_dict(make_pod("running", node="a"))
    freed = Event(PODS, action, pod, None if action is Action.DELETE else pod)
    assert bench.queue.pop().pod.name == "new-0"
    bench.queue.on_event(freed)
    retry = bench.queue.pop()
    assert retry.pod.name == "retry-64"
    bench.queue.on_event(freed)  # too late for its cycle
    bench.queue.requeue(retry, NODE_PLUGIN, NONE)
    assert bench.queue.pop().pod.name == "retry-65"


def test_pods_that_are_put_first_never_give_way(failing_retries):
    failing_retries.queue.activate(["retry-99", "retry-0"], first=True)
    assert failing_retries.drain()[:2] == ["retry-99", "retry-0"]


def test_a_huge_pod_waits_out_its_backoff(bench):
    bench.add(annotations={"padding": "x" * 70_000})
    bench.fail()
    bench.queue.on_event(NODE_ADDED)
    assert bench.drain() == []
    bench.at(2)
    assert bench.drain() == ["p"]
