"""Two replicas and one Lease."""

import signal

from pyscheduler.testing import make_node, make_pod, wait_for


def leads(replica):
    return replica.metric("leader_election_master_status") == 1


def test_a_leader_that_is_stopped_settles_its_bindings_and_hands_over(
    client, pods, proxy, start_replica
):
    leader = start_replica("600s", kubeconfig=proxy.kubeconfig)
    wait_for(lambda: leads(leader))
    standby = start_replica("600s")
    held = proxy.on("POST", "/binding$").hold()
    client.create_all([make_node("a"), make_pod("first", cpu=3)])
    held.wait()

    leader.send_signal(signal.SIGTERM)
    wait_for(lambda: leader.log_entries("Shutting down"))
    client.create_all([make_pod("too-big", cpu=2), make_pod("second", cpu=1)])
    wait_for(lambda: standby.metric("scheduler_pending_pods", queue="active") == 3)
    assert not leads(standby)
    held.release()
    assert leader.wait() == 0

    assert pods.wait_until_bound("first") == pods.wait_until_bound("second") == "a"
    pods.wait_until_pending("too-big", "Insufficient cpu")
    assert not standby.log_entries("Attempting to schedule pod", pod="default/first")


def test_a_leader_that_cannot_renew_exits_and_the_standby_takes_over(
    client, pods, proxy, start_replica
):
    leader = start_replica("9s", "8s", kubeconfig=proxy.kubeconfig)
    wait_for(lambda: leads(leader))
    standby = start_replica()
    proxy.on(None, "/leases/", times=None).respond(500)
    assert leader.wait() == 1
    assert "Traceback" not in leader.log()
    client.create_all([make_node("a"), make_pod("p")])
    assert pods.wait_until_bound("p") == "a"
    assert leads(standby)
