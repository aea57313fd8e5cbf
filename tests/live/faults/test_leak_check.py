"""The one check of `make chaos` that needs a scheduler to show that it can fail."""

from pyscheduler.testing import make_node, make_pod, wait_for
from tests.chaos.checks import leaked_reservations, stranded_pods


def test_room_that_is_held_for_a_pod_that_is_gone_is_found(client, proxy, run_scheduler):
    client.create_all(make_node(name, labels={"pool": "pyscheduler"}) for name in "ab")
    scheduler = run_scheduler(kubeconfig=proxy.kubeconfig)
    ghost = make_pod("ghost", cpu="1m", node="a")
    ghost["metadata"]["uid"] = "ghost"
    proxy.inject("/pods$", {"type": "ADDED", "object": ghost})
    assert "rest-of-a is pending but fits a" in leaked_reservations(client, timeout=0)
    wait_for(lambda: client.get("Pod", "rest-of-a")["status"].get("conditions"))
    wait_for(lambda: stranded_pods(client) == ["rest-of-a is pending but fits a"])
    assert scheduler.running
