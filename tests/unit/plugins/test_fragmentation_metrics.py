from functools import partial

from pyscheduler.framework import Plugin
from pyscheduler.plugins.fragmentation.metrics import FragmentationMetrics
from pyscheduler.testing import InProcessScheduler, make_node
from tests.support.batch import GPU, gpu_pod, slots
from tests.support.devices import device_class, gpus

PERIOD = 5


class Gauges(Plugin):
    def __init__(self):
        FragmentationMetrics(self.handle)

    def pre_filter(self, state, pod):
        return None


def gauge(scheduler, name, **labels):
    return scheduler.metric(f"scheduler_fragmentation_{name}", **labels)


def scrape(scheduler):
    scheduler.advance(0)
    gauge(scheduler, "gpus")
    scheduler.advance(0)


def test_the_gauges_follow_the_cluster_once_for_all_profiles():
    plugins = {"multiPoint": {"enabled": [{"name": "Gauges"}]}}
    profiles = [{"schedulerName": name, "plugins": plugins} for name in ("pyscheduler", "other")]
    with InProcessScheduler(Gauges, config={"profiles": profiles}) as scheduler:
        scrape(scheduler)
        scheduler.add(*slots("a", "b", gpus=8), gpu_pod("p", 5))
        scheduler.add(make_node("cordoned", resources={GPU: 2}, unschedulable=True))
        scheduler.advance(PERIOD)

        read = partial(gauge, scheduler, resource=GPU)
        totals = ("gpus", "free_gpus", "scattered_gpus", "nodes", "whole_free_nodes")
        assert list(map(read, totals)) == [18, 13, 3, 3, 1]
        sizes = ("3", "8", "unavailable")
        assert [read("free_gpus", largest_request=each) for each in sizes] == [3, 8, 2]


def test_label_values_are_bounded():
    with InProcessScheduler(Gauges) as scheduler:
        scrape(scheduler)
        scheduler.add(make_node("a", resources={f"v{n:02}.io/gpu": 1 for n in range(20)}))
        scheduler.add(*slots("b", gpus=40), *slots("c", gpus=63))
        scheduler.advance(PERIOD)

        assert gauge(scheduler, "free_gpus", largest_request="32") == 103
        assert gauge(scheduler, "free_gpus", largest_request="1") == 15


def test_nothing_is_counted_before_the_first_scrape():
    with InProcessScheduler(Gauges) as scheduler:
        scheduler.add(make_node("a"), device_class(), gpus("a", 4))
        scheduler.advance(10 * PERIOD)
        assert gauge(scheduler, "gpus") == 0

        scheduler.advance(0)
        assert gauge(scheduler, "gpus") == 4
