"""A namespace's pods can be passed over, and keep their places."""

import asyncio
import gc
from itertools import count
from random import Random

import pytest

from pyscheduler.engine.loop import main_loop
from pyscheduler.framework import Status
from pyscheduler.queue import QueuedPod
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import plugin
from tests.unit.queue.test_tiers import Bench


@pytest.mark.parametrize("seed", range(10))
def test_the_first_pod_of_the_other_namespaces_is_always_next(seed):
    rng, bench, waiting = Random(seed), Bench(), []
    for number in range(600):
        bench.now += 1
        action = rng.choice(["add", "add", "delete", "pop"])
        if action == "add":
            pod = bench.add(f"p{number}", namespace=rng.choice("abc"), priority=rng.randrange(3))
            waiting.append(pod)
        elif action == "delete" and waiting:
            bench.queue.delete(waiting.pop(rng.randrange(len(waiting))).pod.uid)
        else:
            passed_over = set(rng.sample("abc", rng.randrange(4)))
            allowed = (each for each in waiting if each.pod.namespace not in passed_over)
            expected = min(allowed, key=bench.sort_key, default=None)
            assert bench.queue.pop(passed_over) is expected
            waiting = [each for each in waiting if each is not expected]
        bench.queue.check()


def test_pods_that_are_deleted_while_passed_over_are_not_kept():
    def pods_in_memory():
        return sum(isinstance(each, QueuedPod) for each in gc.get_objects())

    bench = Bench()
    bench.add("stays", namespace="a")
    before = pods_in_memory()
    for number in range(100):
        bench.add(f"p{number}", namespace="a")
        assert bench.queue.pop({"a"}) is None
        bench.queue.delete(f"p{number}")
    assert pods_in_memory() <= before + 2


def test_a_pod_that_was_put_first_is_not_passed_over():
    bench = Bench()
    bench.add("other", namespace="a")
    member = bench.add("member", namespace="a")
    assert bench.queue.pop({"a"}) is None
    bench.queue.activate(["member"], first=True)
    assert [bench.queue.pop({"a"}), bench.queue.pop({"a"})] == [member, None]


@pytest.mark.parametrize("namespaces", [1, 3])
def test_slow_cycles_give_way_to_other_namespaces(pyscheduler_in_process, monkeypatch, namespaces):
    tried = []

    def pre_filter(state, pod):
        tried.append(pod.name)
        if pod.name.startswith("slow"):
            asyncio.get_running_loop()._now += 5
            return Status.unresolvable("no")
        return None

    scheduler = pyscheduler_in_process(plugin("Slow", pre_filter=pre_filter))
    monkeypatch.setattr(main_loop, "perf_counter", count(step=1e6).__next__)  # a real clock agrees
    slow = [make_pod(f"slow-{n}", namespace=f"team-{n % namespaces}") for n in range(30)]
    scheduler.add(make_node("a"), *slow, *(make_pod(f"plain-{n}") for n in range(50)))
    scheduler.advance(200)
    assert tried[namespaces : namespaces + 50] == [f"plain-{n}" for n in range(50)]
    assert [name for name in tried if "slow" in name][:30] == [f"slow-{n}" for n in range(30)]
