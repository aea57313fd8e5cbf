"""The one check of `make chaos` that needs a scheduler to show that it can fail."""

from pyscheduler.testing import make_node, make_pod
from tests.chaos.checks import leaked_reservations


def test_room_that_is_held_for_a_pod_that_is_gone_is_found(client, proxy, run_scheduler):
    client.create_all(make_node(name, labels={"pool": "pyscheduler"}) for name in "ab")
    scheduler = run_scheduler(kubeconfig=proxy.kubeconfig)
    ghost = make_pod("ghost", cpu="1m", node="a")
    ghost["metadata"]["uid"] = "ghost"
    proxy.inject("/pods$", {"type": "ADDED", "object": ghost})
    assert leaked_reservations(client, timeout=2) == ["rest-of-a is pending but fits a"]
    assert scheduler.running
