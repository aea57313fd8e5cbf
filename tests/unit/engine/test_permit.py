"""Pods that wait at Permit."""

import pytest

from pyscheduler.framework import Plugin, Status
from pyscheduler.testing import make_node, make_pod


class Holds(Plugin):
    """Holds the pods that name it in an annotation, whose value is the timeout."""

    def events(self):
        return []

    def permit(self, state, pod, node_name):
        self.others = [each.pod.name for each in self.handle.waiting_pods.values()]
        if self.name in pod.annotations:
            return Status.wait(float(pod.annotations[self.name]))
        return None


class HoldsToo(Holds):
    pass


@pytest.fixture
def scheduler(start):
    scheduler = start(Holds, HoldsToo)
    scheduler.add(make_node("a", cpu=1))
    return scheduler


def hold(scheduler, **timeouts):
    scheduler.add(make_pod("p", cpu=1, annotations=timeouts), make_pod("next", cpu=1))
    assert scheduler.queue_of("next") == "unschedulable"
    (waiting,) = scheduler.plugin(Holds).handle.waiting_pods.values()
    return waiting


def test_it_binds_once_every_plugin_has_allowed_it(scheduler):
    waiting = hold(scheduler, Holds="5", HoldsToo="60")
    waiting.allow("Holds")
    scheduler.advance(30)
    assert (scheduler.node_of("p"), waiting.pending_plugins) == (None, ("HoldsToo",))
    waiting.allow("HoldsToo")
    scheduler.advance(0)
    assert scheduler.node_of("p") == "a"
    assert scheduler.metric("scheduler_permit_wait_duration_seconds_sum", result="Success") == 30


def test_a_rejection_is_final_and_frees_the_room(scheduler):
    waiting = hold(scheduler, Holds="5")
    waiting.reject("Holds", "no")
    waiting.allow("Holds")
    scheduler.advance(0)
    assert scheduler.message("p") == "0/1 nodes are available: 1 no."
    assert (scheduler.queue_of("p"), scheduler.node_of("next")) == ("unschedulable", "a")


@pytest.mark.parametrize(
    ("asked", "waited", "text"),
    [("0.5", 0.5, "500ms"), ("10", 10, "10s"), ("90", 90, "1m30s"), ("inf", 900, "15m0s")],
)
def test_timeout(scheduler, asked, waited, text):
    hold(scheduler, Holds=asked)
    scheduler.advance(waited - 0.25)
    assert scheduler.queue_of("p") == "in flight"
    scheduler.advance(0.25)
    assert scheduler.message("p").endswith(f"timeout after waiting {text} at plugin Holds.")
    assert scheduler.node_of("next") == "a"


def test_a_deleted_pod_stops_waiting_before_the_next_cycle(scheduler):
    hold(scheduler, Holds="5")
    scheduler.delete("Pod", "p")
    assert scheduler.node_of("next") == "a"
    assert scheduler.plugin(Holds).others == []
    assert scheduler.events("p") == []
