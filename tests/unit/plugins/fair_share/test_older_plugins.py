"""Plugins that were written before FairShare may use the names that came with it."""

from pyscheduler.framework import Plugin, Status
from pyscheduler.plugins import DefaultPreemption
from pyscheduler.testing import InProcessScheduler, make_node, make_pod


def test_helpers_that_are_named_like_the_hooks_for_queues_stay_helpers():
    class Older(DefaultPreemption):
        profile_rules = ("NodeResourcesFit",)

        def describe_eviction(self, victim):
            raise AssertionError(victim)

        def awaited_pods(self):
            raise AssertionError

        def describe_wait(self, pod):
            return "Not for the message."

    disabled = {"enabled": [{"name": "Older"}], "disabled": [{"name": "DefaultPreemption"}]}
    config = {"profiles": [{"plugins": {"multiPoint": disabled}}]}
    with InProcessScheduler(Older, config=config) as scheduler:
        scheduler.add(make_node("n", cpu=2), make_pod("low", cpu=2))
        scheduler.add(make_pod("high", cpu=2, priority=1), make_pod("large", cpu=9))
        scheduler.advance(2)
        assert scheduler.node_of("high") == "n"
        assert "Insufficient cpu" in scheduler.message("large")
        assert "Not for the message" not in scheduler.message("large")


def test_a_wrapper_of_bind_with_two_arguments_keeps_working():
    class Wrapper(Plugin):
        def __init__(self):
            real = self.handle.api.bind
            self.handle.api.bind = lambda pod, node_name: real(pod, node_name)

        def pre_enqueue(self, pod):
            return None

    with InProcessScheduler(Wrapper) as scheduler:
        scheduler.add(make_node("n"), make_pod("p"))
        assert scheduler.node_of("p") == "n"


def test_a_plugin_of_ones_own_keeps_the_name():
    class FairShare(Plugin):
        def filter(self, state, pod, node):
            return Status.unschedulable("my own")

    with InProcessScheduler(FairShare) as scheduler:
        scheduler.add(make_node("n"), make_pod("p"))
        assert "my own" in scheduler.message("p")
