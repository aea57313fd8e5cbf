"""`make faults`: runs that are too long for `make test`, and the hand-over times.

The times are printed and not asserted, since they depend on the machine.
"""

import functools
import signal
import time
from datetime import datetime

import pytest

from pyscheduler.testing import make_node, make_pod, wait_for
from tests.live.faults.support import (
    BOUND,
    RETRY_SECONDS,
    assert_backlog_fills_every_node_exactly,
    create_backlog,
    kill_apiserver_in_mid_backlog,
    leads,
    longest_gap,
    relist_large_pods,
    wait_until_bound,
)
from tests.support.batch import BATCH_CONFIG
from tests.support.docs import ROOT

pytestmark = pytest.mark.timeout(600)
RUNS = range(3)


@pytest.fixture
def run_scheduler(run_scheduler):
    """The figures are to be those of a process that is started as a user's is."""
    return functools.partial(run_scheduler, fork=False)


@pytest.fixture
def figure(capsys):
    def show(text):
        with capsys.disabled():
            print(f"\n    {text}")

    return show


def binding_times(replica):
    return [datetime.fromisoformat(entry["ts"]).timestamp() for entry in replica.log_entries(BOUND)]


@pytest.mark.parametrize("run", RUNS)
def test_sigterm_to_an_idle_leader(cluster, client, start_leader, start_standby, figure, run):
    client.create(make_node("a"))
    leader = start_leader({}, kubeconfig=cluster.kubeconfig)
    standby = start_standby()
    signalled = time.time()
    leader.send_signal(signal.SIGTERM)
    client.create(make_pod("p"))
    (bound,) = wait_for(lambda: binding_times(standby))
    figure(f"SIGTERM to the new leader's first Binding, idle: {bound - signalled:.2f} s")


@pytest.mark.parametrize("run", RUNS)
def test_sigterm_in_mid_backlog(cluster, client, start_leader, start_standby, figure, run):
    create_backlog(client, 500)
    # Both replicas are warm before either may have the Lease.
    held = {"holderIdentity": "test", "leaseDurationSeconds": 600}
    client.create({"kind": "Lease", "metadata": {"name": "pyscheduler"}, "spec": held})
    replicas = [start_standby(), start_standby()]
    client.patch("Lease", "pyscheduler", {"spec": {"holderIdentity": ""}})
    (leader,) = wait_for(lambda: [each for each in replicas if each.log().count(BOUND) > 100])
    (standby,) = (each for each in replicas if each is not leader)
    signalled = time.time()
    leader.send_signal(signal.SIGTERM)
    assert leader.wait() == 0
    assert_backlog_fills_every_node_exactly(client, 500)
    old, new = binding_times(leader), binding_times(standby)
    since = [signalled, *(moment for moment in old if moment > signalled), new[0]]
    figure(
        f"SIGTERM in a backlog of 2,001 pods: the next Binding after {since[1] - signalled:.2f} s, "
        f"the new leader's first after {new[0] - signalled:.2f} s, "
        f"the longest pause {longest_gap(since):.2f} s"
    )


@pytest.mark.parametrize("backlog", [False, True], ids=["idle", "in mid-backlog"])
def test_every_connection_goes_silent(client, proxy, start_leader, figure, backlog):
    leader = start_leader({})
    if backlog:
        held = proxy.on("POST", "/binding$", times=None).hold_reply()
        create_backlog(client, 50)
        held.wait(32)  # every slot is taken
        held.remove()
    else:
        client.create_all([make_node("a"), make_pod("before")])
        wait_until_bound(client, "before")
    proxy.go_silent()
    silenced = time.time()
    client.create(make_pod("after"))
    wait_until_bound(client, "after", timeout=120)
    seconds = time.time() - silenced
    figure(f"Silence to a new pod's Binding, {'busy' if backlog else 'idle'}: {seconds:.1f} s")
    assert leads(leader)


def test_an_idle_replica_with_the_batch_profile_makes_few_requests(
    cluster, proxy, run_scheduler, figure
):
    cluster.kubectl("apply", "-k", ROOT / "deploy/batch/crds")
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    run_scheduler(BATCH_CONFIG, kubeconfig=proxy.kubeconfig)
    wait_for(lambda: len(proxy.open_watches()) >= 20)
    began, minutes = time.monotonic(), 8  # as long as the longest watch
    time.sleep(60 * minutes)
    rate = sum(request.time > began for request in proxy.requests) / minutes
    figure(f"Requests a minute from an idle replica, apart from the Lease: {rate:.1f}")
    assert rate <= 30


def test_ten_relists_of_5000_large_pods(client, proxy, start_leader, figure):
    memory, gap = relist_large_pods(client, proxy, start_leader, count=5000, budget_mib=200)
    figure(f"MiB after each relist: {', '.join(f'{each:.0f}' for each in memory)}")
    figure(f"Longest time between renewals that are due every 0.5 s: {gap:.2f} s")
    assert gap < 3 * RETRY_SECONDS


@pytest.mark.parametrize("run", range(20))
def test_the_api_server_is_killed_in_mid_backlog(cluster, proxy, run_scheduler, run):
    kill_apiserver_in_mid_backlog(cluster, proxy, run_scheduler, nodes=200)
