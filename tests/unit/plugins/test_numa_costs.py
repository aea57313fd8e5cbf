"""No pod and no report sets the cost or the memory of other pods."""

import pytest

from pyscheduler.plugins import NodeResourceTopologyMatch
from pyscheduler.plugins.numa import plugin, reservations
from pyscheduler.testing import make_node
from tests.support.engine import wakes
from tests.support.numa import guaranteed, topology
from tests.support.work import CROWD, calls, hints_asked


@pytest.fixture
def s(pyscheduler_in_process):
    scheduler = pyscheduler_in_process(NodeResourceTopologyMatch)
    scheduler.add(make_node("n", cpu=64, memory="512Gi"), topology("n", 4, 4, size=4))
    return scheduler


def run(scheduler, name):
    status = {"phase": "Running", "startTime": scheduler.now().isoformat()}
    scheduler.patch("Pod", name, {"status": status})


@pytest.mark.parametrize("count", [50, CROWD])
def test_a_report_is_put_once_to_pods_that_ask_alike(s, monkeypatch, count):
    s.add(*(guaranteed(f"p{n}", 5) for n in range(count)))
    admissions, before = calls(monkeypatch, plugin, "admit"), hints_asked(s)
    s.add(topology("n", 3, 4))
    assert len(admissions) == 1
    assert count < CROWD or hints_asked(s) == before
    s.add(topology("n", 3, 5))
    assert s.node_of("p0") == "n"


def test_the_end_of_a_reservation_is_put_once_to_pods_that_ask_alike(s, monkeypatch):
    s.add(guaranteed("first", 1), *(guaranteed(f"p{n}", 5) for n in range(50)))
    run(s, "first")
    admissions = calls(monkeypatch, plugin, "admit")
    s.add(topology("n", 3, 4, size=4))
    assert 1 <= len(admissions) <= 2
    assert not s.plugin(NodeResourceTopologyMatch).handle.ledger("by node")


def test_a_report_that_says_nothing_new_wakes_no_one(s):
    s.add(make_node("small", cpu=1), topology("small", 8), guaranteed("p", 5))
    assert not wakes(s, topology("small", 8, nodeTopologyPodsFingerprint="pfp0v001"))


def test_a_silent_exporter_costs_nothing_once_its_pods_are_overdue(s, monkeypatch):
    s.add(guaranteed("p", 4))
    run(s, "p")
    s.advance(130)
    counted = calls(monkeypatch, reservations, "held_by")
    s.advance(600)
    assert not counted
    s.add(topology("n", 0, 4, size=4))
    assert not s.plugin(NodeResourceTopologyMatch).handle.ledger("by node")


def test_the_table_holds_only_what_pods_ask_for_and_nodes_still_have(s):
    table = s.plugin(NodeResourceTopologyMatch)._table
    many = {f"example.com/r{n}": 1 for n in range(500)}
    s.add(make_node("odd", cpu=1), topology("odd", many, *[1] * 40), guaranteed("p", 1))
    assert list(table._zones.free) == ["cpu"]
    s.delete("NodeResourceTopology", "odd")
    s.add(guaranteed("q", 1))
    assert (s.node_of("q"), table._zones.depth) == ("n", 2)


def test_a_pod_with_too_many_containers_is_told_the_limit(s):
    s.add(guaranteed("p", *["10m"] * 257))
    assert "does not support aligning more than 256 containers" in s.message("p")
