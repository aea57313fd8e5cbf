"""A leader that crashes, sticks, freezes, is cut off or is stopped."""

import signal

from pyscheduler.testing import make_node, make_pod, wait_for
from tests.live.faults.support import (
    BOUND,
    LAPSING_LEASE,
    assert_backlog_fills_every_node_exactly,
    create_backlog,
    leads,
    let_the_lease_lapse,
    pods_per_node,
    renewal_times,
    wait_until_bound,
)
from tests.support.proxy import FaultProxy


def create_node_and_wait(client, scheduler):
    """Or a pod could arrive first, by its own watch, and be reported as finding no nodes."""
    client.create(make_node("a"))
    wait_for(lambda: scheduler.metric("scheduler_cache_size", type="nodes") == 1)


def test_a_leader_whose_loop_crashes_exits_and_is_replaced(client, start_leader, start_standby):
    leader = start_leader(trouble=True)
    start_standby()
    client.create(make_node("crash"))
    assert leader.wait() == 1
    assert "a fault in the cache" in leader.log()
    let_the_lease_lapse(client)
    client.create(make_pod("p"))
    assert wait_until_bound(client, "p") == "crash"


def test_a_stuck_leader_fails_its_probe_stops_renewing_and_writes_nothing_on_waking(
    client, proxy, tmp_path, start_leader, start_standby
):
    leader = start_leader(LAPSING_LEASE, trouble=True)
    standby = start_standby()
    (flag := tmp_path / "stuck").touch()
    create_node_and_wait(client, leader)
    client.create(
        make_pod("p", annotations={"block-while-exists": str(flag), "stuck-after": "0.5"})
    )
    wait_for(lambda: leader.get("/livez").status == 500)
    assert b"stuck" in leader.get("/livez").data
    assert wait_until_bound(client, "p") == "a"
    assert leads(standby)
    flag.unlink()
    assert leader.wait() == 1
    assert not proxy.seen("POST")[1:], "only the Lease was ever created"


def test_a_leader_that_never_wakes_exits_all_the_same(client, tmp_path, start_leader):
    leader = start_leader(trouble=True)
    create_node_and_wait(client, leader)
    client.create(make_pod("p", annotations={"block-while-exists": str(tmp_path)}))
    wait_for(lambda: leader.log_entries("Blocking"))
    lease = client.get("Lease", "pyscheduler")
    client.patch("Lease", "pyscheduler", {"spec": {**lease["spec"], "holderIdentity": "other"}})
    assert leader.wait() == 1


def test_a_leader_whose_lease_writes_fail_starts_no_binding_after_its_deadline(
    client, proxy, start_leader
):
    leader = start_leader(LAPSING_LEASE | {"leaseDuration": "18s"})
    bindings = proxy.on("POST", "/binding$", times=None).respond(503)  # so that it keeps trying
    create_node_and_wait(client, leader)
    client.create_all(make_pod(f"p{number}", cpu="1m") for number in range(100))
    bindings.wait()
    failing = proxy.on("PUT", "/leases/", times=None).respond(500)
    assert leader.wait() == 1
    assert bindings.requests[-1].time > failing.requests[0].time, "it gave up too soon"
    # A Binding's timeout is the time until a takeover, which is 10 s after the deadline.
    assert min(int(each.query["timeout"].removesuffix("s")) for each in bindings.requests) >= 10


def test_a_frozen_leader_writes_nothing_when_it_thaws(client, proxy, start_leader, start_standby):
    client.create(make_node("a"))
    leader = start_leader(LAPSING_LEASE)
    standby = start_standby()
    leader.send_signal(signal.SIGSTOP)
    client.create(make_pod("p"))
    assert wait_until_bound(client, "p") == "a"
    standby.kill()
    client.create(make_pod("unclaimed"))
    proxy.requests.clear()
    leader.send_signal(signal.SIGCONT)
    assert leader.wait() == 1
    assert {request.method for request in proxy.requests} <= {"GET"}


def test_the_server_gives_up_on_a_binding_before_the_lease_can_change_hands(
    client, proxy, start_leader
):
    start_leader()
    client.create_all([make_node("a"), make_pod("p")])
    wait_until_bound(client, "p")
    assert proxy.seen("POST", "/binding$")[0].query["timeout"] in {f"{n}s" for n in range(1, 15)}


def test_sigterm_in_mid_backlog_finishes_or_undoes_what_is_in_flight(
    client, proxy, start_leader, start_standby
):
    leader = start_leader({"leaseDuration": "600s"}, trouble=True)
    standby = start_standby()
    client.create(make_node("n0", cpu=1))
    client.create(make_pod("waits", cpu="250m", annotations={"wait": ""}))
    wait_for(lambda: leader.metric("scheduler_cache_size", type="assumed_pods") == 1)
    client.delete("Node", "n0")
    held = proxy.on("POST", "/binding$", times=None).hold_reply()
    create_backlog(client, 25, left_over=0)
    held.wait(10)

    leader.send_signal(signal.SIGTERM)
    wait_for(lambda: leader.log_entries("Unreserved", pod="default/waits"))
    assert leader.running
    assert not leads(standby)
    held.release()
    assert leader.wait() == 0
    assert len(leader.log_entries(BOUND)) == len(proxy.seen("POST", "/binding$"))
    assert_backlog_fills_every_node_exactly(client, 25)
    assert not standby.metric("rest_client_requests_total", code="409", method="POST")


def test_sigterm_finishes_the_evictions_under_way_and_writes_the_victims_events(
    client, proxy, start_leader
):
    client.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1})
    client.create_all([make_node("a", cpu=2), *(make_pod(n, cpu=1, node="a") for n in "xy")])
    leader = start_leader()
    marked = proxy.on("PATCH", "/pods/x/status$").hold_reply()
    deleted = proxy.on("DELETE", "/pods/y$").hold_reply()
    # This takes longer than a leader waits for other events.
    announcing = proxy.on("POST", "/events$", where=lambda r: b"Preempted" in r.body, times=2)
    announcing.respond(429, headers={"Retry-After": "1"})
    client.create(make_pod("preemptor", cpu=2, priorityClassName="high"))
    marked.wait()
    deleted.wait()

    leader.send_signal(signal.SIGTERM)
    wait_for(lambda: leader.log_entries("Shutting down"))
    marked.release()
    deleted.release()

    assert leader.wait() == 0
    assert all("deletionTimestamp" in client.get("Pod", name)["metadata"] for name in "xy")
    events = client.list("Event", fields="reason=Preempted")
    assert sorted(each["involvedObject"]["name"] for each in events) == ["x", "y"]
    assert leader.log_entries("Released the leader Lease")


def test_the_lease_is_renewed_while_a_plugin_computes(client, proxy, tmp_path, start_leader):
    (flag := tmp_path / "busy").touch()
    client.create_all(
        [make_node("a"), make_pod("p", annotations={"block-while-exists": str(flag)})]
    )
    leader = start_leader(trouble=True)
    wait_for(lambda: leader.log_entries("Blocking"))
    renewals = len(renewal_times(proxy))
    wait_for(lambda: len(renewal_times(proxy)) >= renewals + 3)
    flag.unlink()
    assert wait_until_bound(client, "p") == "a"


def test_a_slow_plugin_does_not_keep_the_bindings_before_it_from_being_sent(client, start_leader):
    client.create(make_node("a"))
    slow = {"cpu": "1m", "annotations": {"compute-seconds": "1"}}
    client.create_all(make_pod(f"p{number}", **slow) for number in range(100))
    leader = start_leader(trouble=True)
    wait_for(lambda: leader.log_entries(BOUND), 60)  # before the last of those cycles can end
    assert not leader.log_entries("Repeating a Binding")


def test_a_new_leader_does_not_schedule_from_a_stale_cache(
    cluster, client, start_leader, start_standby
):
    client.create(make_node("a", cpu=4))
    leader = start_leader({})
    with FaultProxy(cluster) as lagging:
        standby = start_standby(kubeconfig=lagging.kubeconfig)
        client.create(make_pod("late", cpu=3, nodeSelector={"open": "yes"}))
        wait_for(lambda: standby.metric("scheduler_pending_pods", queue="active") == 1)
        lagging.cut_watches("/pods$", keep_down=True)
        client.create(make_pod("unseen", cpu=3))
        wait_until_bound(client, "unseen")
        client.patch("Node", "a", {"metadata": {"labels": {"open": "yes"}}})
        assert standby.metric("scheduler_cache_size", type="pods") == 0

        assert leader.stop() == 0
        (failure,) = wait_for(lambda: standby.log_entries("Unable to schedule pod; waiting"))
        assert "Insufficient cpu" in failure["err"]
        assert pods_per_node(client) == {"a": 1, None: 1}
