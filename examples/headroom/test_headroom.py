from pathlib import Path

import pytest

from pyscheduler.testing import make_node, make_pod

HERE = Path(__file__).parent


@pytest.fixture
def scheduler(pyscheduler_in_process):
    return pyscheduler_in_process(config=HERE / "config.yaml", plugin_dirs=[HERE])


def test_only_an_urgent_pod_gets_the_last_quarter(scheduler):
    scheduler.add(make_node("node", cpu=4), make_pod("first", cpu=3))
    scheduler.add(make_pod("second", cpu=1))
    assert scheduler.node_of("first") == "node"
    assert "1 node(s) had only headroom left of cpu" in scheduler.message("second")
    scheduler.add(make_pod("urgent", cpu=1, priority=1000))
    assert scheduler.node_of("urgent") == scheduler.node_of("first") == "node"


def test_the_built_in_filter_and_its_events_still_apply(scheduler):
    scheduler.add(make_node("node", cpu=4), make_pod("old", cpu=3, node="node"))
    scheduler.add(make_pod("new", cpu=2))
    assert scheduler.message("new").startswith("0/1 nodes are available: 1 Insufficient cpu.")
    scheduler.delete("Pod", "old")
    scheduler.advance(1)
    assert scheduler.node_of("new") == "node"


def test_the_built_in_score_follows_the_inherited_args(scheduler):
    scheduler.add(make_node("empty"), make_node("used"), make_pod("old", cpu=1, node="used"))
    scheduler.add(make_pod("new", cpu=1))
    scores = scheduler.attempts("new")[0].scores
    assert scores["FitWithHeadroom"]["used"] > scores["FitWithHeadroom"]["empty"]
    assert "NodeResourcesFit" not in scores
