"""`nominatedNodeName` while a volume is provisioned, as from Kubernetes 1.35 on."""

from pyscheduler.testing import make_node, make_pod, wait_for
from tests.live.scheduler.conftest import NO_FLUSH
from tests.support.volumes import DRIVER, HOST, bound, claim, storage_class, user

ARGS = (*NO_FLUSH, "--kubernetes-version", "1.35")


def shown(client):
    return client.get("Pod", "p")["status"].get("nominatedNodeName")


def test_it_outlasts_a_leader_and_goes_with_a_failed_attempt(client, pods, run_scheduler):
    on_a = {"cpu": 2, "nodeSelector": {HOST: "a"}}
    client.create_all(
        [make_node("a", cpu=2), storage_class("dynamic", DRIVER), claim(of="dynamic")]
    )
    client.create_all(bound("ready"))
    leader = run_scheduler(args=ARGS)
    client.create_all([user("p", "data", **on_a), user("prompt", "ready")])
    assert wait_for(lambda: shown(client)) == pods.wait_until_bound("prompt") == "a"
    assert len(leader.log_entries("Attempting to schedule pod", pod="default/p")) == 1
    assert leader.stop() == 0

    # It is listed first, so only the nomination keeps it out.
    client.create(make_pod("ahead", **on_a))
    run_scheduler(args=ARGS)
    pods.wait_until_pending("ahead", "Insufficient cpu")
    assert shown(client) == "a"

    client.delete("PersistentVolumeClaim", "data")
    assert pods.wait_until_bound("ahead") == "a"
    wait_for(lambda: shown(client) is None)
