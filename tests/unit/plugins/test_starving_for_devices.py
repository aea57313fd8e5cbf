"""A gang whose devices keep going to younger pods."""

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.batch import GPU, GROUP_LABEL, born, bound, nominated, pod_group
from tests.support.device_features import CLAIM, card, cut, offering, partitioned, share
from tests.support.devices import ask, claim, device_class, gpus, user

KINDS = {
    "whole": ([gpus("a", 2)], ask()),
    "shares": ([offering("a", card())], share("20Gi")),
    "partitions": (partitioned("a"), cut("half")),
    "extended": ([gpus("a", 2)], None),
}


@pytest.fixture(params=KINDS)
def cluster(request, start_batch):
    """A node with room for two pods' devices, and ways to start and end a pod."""
    offer, wanted = KINDS[request.param]
    scheduler = start_batch()
    scheduler.add(make_node("a"), device_class(extendedResourceName=GPU), *offer)

    def start(name, second, **fields):
        if wanted is None:
            scheduler.add(born(make_pod(name, resources={GPU: 1}, **fields), second))
        else:
            scheduler.add(claim(name, wanted), born(user(name, name, **fields), second))

    def end(name):
        made = scheduler.get("Pod", name)["status"].get("extendedResourceClaimStatus")
        scheduler.delete("Pod", name)
        scheduler.delete(CLAIM, made["resourceClaimName"] if made else name)
        scheduler.advance(15)

    return scheduler, start, end


def starve(scheduler, start):
    scheduler.add(pod_group("g", 2))
    for name in ("g0", "g1"):
        start(name, 1, labels={GROUP_LABEL: "g"})
    scheduler.advance(70)


def test_the_node_is_kept_until_the_younger_pods_have_ended(cluster):
    scheduler, start, end = cluster
    start("late0", 5)
    start("late1", 5)
    starve(scheduler, start)
    assert "nodes are kept for it" in scheduler.message("g0")
    end("late0")
    start("later", 90)
    scheduler.add(born(make_pod("unrelated"), 90))
    assert (bound(scheduler), nominated(scheduler)) == ({"late1", "unrelated"}, set())
    assert "devices that are kept for a gang" in scheduler.message("later")
    end("late1")
    assert bound(scheduler) == {"g0", "g1", "unrelated"}
    end("g0")
    assert scheduler.node_of("later") == "a"


def test_nothing_is_kept_while_an_older_pod_is_in_the_way(cluster):
    scheduler, start, _ = cluster
    start("old", 0)
    starve(scheduler, start)
    start("later", 90)
    assert bound(scheduler) == {"old", "later"}
