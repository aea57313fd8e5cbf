from pathlib import Path

import pytest

from pyscheduler.testing import make_node, make_pod, wait_for

HERE = Path(__file__).parent


@pytest.fixture
def scheduler(pyscheduler_in_process):
    scheduler = pyscheduler_in_process(config=HERE / "config.yaml", plugin_dirs=[HERE])
    scheduler.add(make_node("node", cpu=1))
    return scheduler


def pod(decision):
    return make_pod("job", cpu=1, annotations={"example.com/approval": decision})


def change_to(decision):
    return {"metadata": {"annotations": {"example.com/approval": decision}}}


@pytest.mark.parametrize(("decision", "node"), [("allow", "node"), ("deny", None), ("wait", None)])
def test_the_annotation_decides(scheduler, decision, node):
    scheduler.add(pod(decision))
    assert scheduler.node_of("job") == node


def test_a_waiting_pod_holds_its_place_until_it_is_allowed(scheduler):
    scheduler.add(pod("wait"), make_pod("rival", cpu=1))
    assert "Insufficient cpu" in scheduler.message("rival")
    scheduler.patch("Pod", "job", change_to("allow"))
    assert scheduler.node_of("job") == "node"
    assert len(scheduler.attempts("job")) == 1


def test_a_waiting_pod_that_is_denied_gives_up_its_place(scheduler):
    scheduler.add(pod("wait"), make_pod("rival", cpu=1))
    scheduler.patch("Pod", "job", change_to("deny"))
    assert any("denied approval" in note for _, note in scheduler.events("job"))
    scheduler.advance(10)
    assert scheduler.node_of("rival") == "node"


def test_a_pod_that_waited_too_long_can_still_be_allowed(scheduler):
    scheduler.add(pod("wait"))
    scheduler.advance(301)
    assert "timeout after waiting 5m0s" in scheduler.message("job")
    scheduler.patch("Pod", "job", change_to("allow"))
    scheduler.advance(1)
    assert scheduler.node_of("job") == "node"


def test_an_update_releases_the_pod_on_a_real_cluster(pyscheduler_cluster):
    cluster = pyscheduler_cluster
    cluster.client.create_all([make_node("node"), pod("wait")])
    cluster.start_pyscheduler(HERE / "config.yaml", plugin_dirs=[HERE])
    wait_for(lambda: cluster.client.list("Event", fields="reason=AwaitingApproval"))
    assert "nodeName" not in cluster.client.get("Pod", "job")["spec"]
    cluster.client.patch("Pod", "job", change_to("allow"))
    assert cluster.wait_until_bound("job") == "node"
