"""What the scheduler counts while a pod is resized. The sums are in model/test_requests.py."""

import pytest

from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support.batch import BATCH_CONFIG, evicted, quota
from tests.support.engine import wakes
from tests.support.resize import pod_level, swapping


@pytest.mark.parametrize("version", ["1.34", "1.37"])
def test_a_pod_level_shrink_frees_room_only_when_it_is_carried_out(start, version):
    s = start(kubernetes_version=version)
    s.add(make_node("a"), pod_level(4, 4, 4), make_pod("p", cpu=2))
    assert not wakes(s, pod_level(1, 4, 4))
    assert not wakes(s, pod_level(1, 1, 4))
    assert wakes(s, pod_level(1, 1, 1))
    assert s.node_of("p") == "a"


def test_replicas_that_differ_only_in_their_pod_level_status_hold_different_amounts(start):
    s = start()
    s.add(make_node("a", cpu=5), pod_level(1, 1, 1, "web-a"), pod_level(1, 1, 3, "web-b"))
    s.add(make_pod("large", cpu=2), make_pod("small", cpu=1))
    assert (s.node_of("large"), s.node_of("small")) == (None, "a")


@pytest.mark.parametrize(("version", "node"), [("1.36", None), ("1.37", "a")])
def test_containers_that_trade_cpu_hold_no_more_from_1_37(start, version, node):
    s = start(kubernetes_version=version)
    s.add(make_node("a", cpu=6), swapping(), make_pod("p", cpu=2))
    assert s.node_of("p") == node
    s.add(swapping(done=True))
    assert s.node_of("p") == "a"
    s.delete("Pod", "old")
    s.add(make_pod("rest", cpu=4), make_pod("more", cpu="1m"))
    assert (s.node_of("rest"), s.node_of("more")) == ("a", None)


def test_the_end_of_a_trade_frees_nothing_on_1_37(start):
    s = start(kubernetes_version="1.37")
    s.add(make_node("a", cpu=6), swapping(), make_pod("p", cpu=3))
    assert not wakes(s, swapping(done=True))


@pytest.mark.parametrize(("version", "victims"), [("1.36", {"old"}), ("1.37", {"least"})])
def test_preemption_counts_the_same(version, victims):
    with InProcessScheduler(kubernetes_version=version, graceful_deletion=True) as s:
        s.add(make_node("a", cpu=7), swapping(), make_pod("least", cpu=1, node="a", priority=-1))
        s.add(make_pod("p", cpu=3, priority=1))
        assert evicted(s) == victims


@pytest.mark.parametrize(("version", "node"), [("1.36", None), ("1.37", "a")])
def test_quotas_count_the_same(version, node):
    limit = quota("default", 0) | {"spec": {"min": {"cpu": "6"}, "max": {"cpu": "6"}}}
    with InProcessScheduler(kubernetes_version=version, config=BATCH_CONFIG) as s:
        s.add(make_node("a", cpu=99), limit, swapping(), make_pod("p", cpu=2))
        assert s.node_of("p") == node
        s.add(swapping(done=True))
        assert s.node_of("p") == "a"
