"""One namespace's writes hang or fail, as under a broken webhook, and the others go on."""

import signal

import pytest

from pyscheduler.testing import make_node, make_pod, wait_for
from tests.live.faults.support import wait_until_bound
from tests.support.extenders import ExtenderServer
from tests.support.rules import priority_class

BROKEN = "/namespaces/broken/"
MORE_THAN_THE_BINDING_BACKLOG = 600
MORE_THAN_THE_STATUS_BACKLOG = 1100


@pytest.fixture(autouse=True)
def _namespace(client):
    client.create({"kind": "Namespace", "metadata": {"name": "broken"}})


def broken_pods(count, **fields):
    return [make_pod(f"p{number}", namespace="broken", **fields) for number in range(count)]


def events_about(client, name):
    return client.list("Event", "default", fields=f"involvedObject.name={name}")


def test_bindings_that_hang_hold_up_no_other_namespace(client, proxy, start):
    client.create_all(
        [make_node("a", pods=1000), *broken_pods(MORE_THAN_THE_BINDING_BACKLOG, cpu="1m")]
    )
    hanging = proxy.on("POST", f"{BROKEN}.*/binding$", times=None).hold()
    scheduler = start(kubeconfig=proxy.kubeconfig, verbosity=0)
    hanging.wait(32)
    client.create(make_pod("other"))
    assert wait_until_bound(client, "other") == "a"
    assert scheduler.metric("scheduler_pending_pods", queue="active"), "all of them hold room"

    hanging.release()
    wait_for(lambda: not client.list("Pod", fields="spec.nodeName="), 90)


def test_statuses_and_events_that_hang_hold_up_no_other_namespace(client, proxy, pods, start):
    client.create_all([make_node("a"), *broken_pods(MORE_THAN_THE_STATUS_BACKLOG, cpu=99)])
    proxy.on(None, BROKEN, times=None).hold()
    scheduler = start(kubeconfig=proxy.kubeconfig, verbosity=0)
    wait_for(
        lambda: (
            scheduler.metric("scheduler_schedule_attempts_total") >= MORE_THAN_THE_STATUS_BACKLOG
        ),
        60,
    )
    client.create_all([make_pod("fits"), make_pod("too-large", cpu=99)])
    assert wait_until_bound(client, "fits") == "a"
    pods.wait_until_pending("too-large", "Insufficient cpu")
    wait_for(lambda: events_about(client, "too-large"))


@pytest.mark.parametrize("method", ["PATCH", "DELETE"])
def test_evictions_that_hang_hold_up_no_other_preemptor(client, proxy, start, method):
    client.create(priority_class("urgent", 1000))
    client.create_all(make_node(name, cpu=10, labels={"pool": name}) for name in "ab")
    client.create_all([*broken_pods(100, cpu="100m", node="a"), make_pod("low", cpu=10, node="b")])
    hanging = proxy.on(method, BROKEN, times=None).hold()
    start(kubeconfig=proxy.kubeconfig)
    urgent = {"cpu": 10, "priorityClassName": "urgent"}
    client.create(make_pod("first", nodeSelector={"pool": "a"}, **urgent))
    hanging.wait(32)
    client.create(make_pod("second", nodeSelector={"pool": "b"}, **urgent))
    wait_for(lambda: "deletionTimestamp" in client.get("Pod", "low")["metadata"], 40)
    assert hanging.hits < 100, "the other namespace's victim waited for all of them"


def test_an_extender_that_hangs_for_a_backlog_holds_up_others_for_one_call(client, start):
    client.create_all([make_node("a"), *broken_pods(100, resources={"a.io/slow": 1})])
    with ExtenderServer() as server:
        server.replies["f"] = server.hang
        managed = [{"name": "a.io/slow", "ignoredByScheduler": True}]
        entry = {"filterVerb": "f", "httpTimeout": "1100ms", "managedResources": managed}
        start({"extenders": [entry | {"urlPrefix": server.url}]})
        wait_for(lambda: server.calls)
        client.create(make_pod("other"))
        assert wait_until_bound(client, "other") == "a"


def test_a_leader_that_stops_does_not_wait_for_the_bindings_behind_those_that_hang(
    client, proxy, start_replica
):
    client.create_all([make_node("a"), *broken_pods(100, cpu="1m")])
    hanging = proxy.on("POST", f"{BROKEN}.*/binding$", times=32).hold()
    rest = proxy.on("POST", f"{BROKEN}.*/binding$", times=None).hold()
    leader = start_replica("600s", "500s", kubeconfig=proxy.kubeconfig)
    hanging.wait(32)
    client.create(make_pod("other"))
    wait_until_bound(client, "other")  # so the namespace is known to be stalled
    leader.send_signal(signal.SIGTERM)
    wait_for(lambda: leader.log_entries("Shutting down"))
    hanging.release()
    assert leader.wait() == 0
    assert rest.hits == 0
    assert not client.get("Lease", "pyscheduler")["spec"]["holderIdentity"]
