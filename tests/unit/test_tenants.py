"""No tenant sets the others' cost. These are the benchmark's cases, small and with work counted."""

import gc
import tracemalloc

import pytest

from bench import churn
from bench.tenants import CASES
from bench.tenants.harness import Cluster, Run, function_calls


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_is_within_its_limit(case):
    assert case.measure(Run(0.2, function_calls)) <= case.limit


def test_tenants_that_have_left_hold_no_memory(monkeypatch):
    monkeypatch.setattr("pyscheduler.engine.state.history.MAX_DELETED", 10, raising=False)

    def bytes_after(numbers):
        for number in numbers:
            home, objects, pods = churn.tenant(number)
            cluster.add(home, *objects, *pods)
            cluster.delete(*pods, *objects, home)
        cluster.advance(180)
        cluster.attempts.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with Cluster(batch=True) as cluster:
        bytes_after(range(3))
        tracemalloc.start()
        try:
            before, after = bytes_after(range(3, 6)), bytes_after(range(6, 16))
        finally:
            tracemalloc.stop()
    # msgspec's cache of keys and the table of siblings are small, and still filling.
    assert (after - before) / 10 < 5000
