from pathlib import Path

import pytest

from pyscheduler.testing import make_node, make_pod

HERE = Path(__file__).parent
WORKERS = ("worker-0", "worker-1")


def worker(name, size="2"):
    return make_pod(
        name, cpu=4, annotations={"example.com/gang": "train", "example.com/gang-size": size}
    )


@pytest.fixture
def scheduler(pyscheduler_in_process):
    return pyscheduler_in_process(
        config=HERE / "config.yaml", plugin_dirs=[HERE], graceful_deletion=True
    )


def is_leaving(scheduler, pod):
    return "deletionTimestamp" in scheduler.get("Pod", pod)["metadata"]


def test_a_gang_starts_together(scheduler):
    scheduler.add(make_node("a"), *map(worker, WORKERS))
    assert 'gang "train" waits: 1 of 2 fit: 1 lacks cpu' in scheduler.message("worker-0")
    scheduler.add(make_node("b"))
    assert {scheduler.node_of(pod) for pod in WORKERS} == {"a", "b"}


def test_a_bad_size_is_named(scheduler):
    scheduler.add(make_node("a"), worker("worker-0", size="two"))
    assert "gang-size must be a number" in scheduler.message("worker-0")


def test_a_gang_is_evicted_whole_and_only_after_ten_minutes(scheduler):
    scheduler.add(make_node("a"), make_node("b"), *map(worker, WORKERS))
    for pod in WORKERS:
        scheduler.patch("Pod", pod, {"status": {"startTime": scheduler.now().isoformat()}})
    scheduler.add(make_pod("urgent", cpu=1, priority=100))
    scheduler.advance(590)
    assert not any(is_leaving(scheduler, pod) for pod in WORKERS)
    scheduler.advance(20)
    assert all(is_leaving(scheduler, pod) for pod in WORKERS)
    assert scheduler.node_of("urgent") is None  # its victims are slow to leave
    for pod in WORKERS:
        scheduler.delete("Pod", pod)
    assert scheduler.node_of("urgent")
