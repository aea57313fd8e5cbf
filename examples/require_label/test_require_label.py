from pathlib import Path

import pytest

from pyscheduler.testing import make_node, make_pod

HERE = Path(__file__).parent
WANTS_DISK = make_pod("db", annotations={"require-node-label": "disk"})


@pytest.fixture
def scheduler(pyscheduler_in_process):
    return pyscheduler_in_process(config=HERE / "config.yaml", plugin_dirs=[HERE])


def test_only_a_pod_that_asks_is_kept_to_labelled_nodes(scheduler):
    scheduler.add(make_node("plain"), make_node("fast", labels={"disk": "ssd"}))
    scheduler.add(WANTS_DISK, make_pod("web"))
    assert scheduler.attempts("db")[0].feasible == {"fast"}
    assert scheduler.attempts("web")[0].feasible == {"plain", "fast"}


def test_the_pod_waits_until_a_node_gets_the_label(scheduler):
    scheduler.add(make_node("plain"), WANTS_DISK)
    assert "1 node(s) lacked the required label" in scheduler.message("db")
    scheduler.patch("Node", "plain", {"metadata": {"labels": {"disk": "ssd"}}})
    scheduler.advance(1)
    assert scheduler.node_of("db") == "plain"
