"""Pods of gangs that have no PodGroup, and what happens to them on one node."""

from tests.support.batch import GPU, bound
from tests.support.jobs import job_set_pods, replicated

DRIVER, WORKERS = replicated("driver", 1, 1), replicated("workers", 2, 2)


def resize(scheduler, gpus):
    scheduler.patch("Node", "node", {"status": {"allocatable": {GPU: str(gpus)}}})
    scheduler.advance(11)


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def end(scheduler, *pods, phase="Succeeded"):
    for name in pods:
        scheduler.patch("Pod", name, {"status": {"phase": phase}})


def delete(scheduler, *pods):
    for name in pods:
        scheduler.delete("Pod", name)


def driver():
    return job_set_pods("driver", 1, [0])


def workers(attempt=0):
    return job_set_pods("workers", 2, [0, 1], attempt)


def assert_start_together(scheduler, pods, size, taken=0):
    """With room for one fewer than `size` none is placed, and with room for `size` so many are."""
    resize(scheduler, taken + size - 1)
    scheduler.add(*pods)
    assert not bound(scheduler) & names(pods)
    resize(scheduler, taken + size)
    assert len(bound(scheduler) & names(pods)) == size
