import time
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from pyscheduler.kube import Elector, LeaseOptions, LoopThread, elector
from tests.live.kube.support import grant, new_account, until

# For a Lease that is to run out. No test needs a leader to renew it in time.
QUICK = {"lease_duration": 2, "renew_deadline": 1.2, "retry_period": 0.2}
STEADY = {"lease_duration": 600, "renew_deadline": 400, "retry_period": 0.2}
NEVER_POLLING = {"lease_duration": 600, "renew_deadline": 400, "retry_period": 100}


class Replica:
    def __init__(self, client, options, rival):
        self.healthy, self.rival = True, rival
        self.started_at = self.stopped_at = None
        self.registry = CollectorRegistry()
        self.elector = Elector(
            client,
            self.registry,
            options,
            on_started_leading=self._started,
            healthy=lambda: self.healthy,
        )
        self.valid = self.elector.valid
        self.thread = LoopThread(options.identity)
        self.campaign = self.thread.submit(self.elector.run())
        self.campaign.add_done_callback(lambda _: setattr(self, "stopped_at", time.monotonic()))

    def _started(self):
        self.had_a_valid_rival = self.rival and self.rival.valid()
        self.started_at = time.monotonic()

    async def stop(self, **options):
        await self.thread.call(self.elector.stop(**options))

    def gauge(self):
        return self.registry.get_sample_value("leader_election_master_status", {"name": "lock"})


@pytest.fixture
def start(connect, cleanup):
    def start(identity, kubeconfig=None, namespace="default", timing=STEADY, rival=None):
        options = LeaseOptions(namespace, "lock", identity=identity, **timing)
        replica = Replica(connect(kubeconfig), options, rival)
        cleanup.callback(replica.thread.close)
        cleanup.push_async_callback(replica.stop, release=False)
        return replica

    return start


@pytest.fixture
async def leader(start):
    replica = start("first")
    await until(lambda: replica.started_at)
    return replica


def lease(cluster):
    return cluster.client.get("Lease", "lock")


async def renewals(proxy, count):
    def succeeded():
        return sum(request.status == 200 for request in proxy.seen("PUT"))

    target = succeeded() + count
    await until(lambda: succeeded() >= target)


async def test_a_release_hands_over_without_waiting_for_a_poll(cluster, proxy, start):
    first = start("first", timing=NEVER_POLLING)
    await until(first.valid)
    second = start("second", timing=NEVER_POLLING, rival=first)
    await until(lambda: proxy.open_watches("/leases$"))
    assert (first.gauge(), second.gauge()) == (1, 0)

    await first.stop()
    await until(lambda: second.started_at)
    assert second.had_a_valid_rival is False
    assert (first.gauge(), second.gauge()) == (0, 1)
    spec = lease(cluster)["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == ("second", 1)
    assert first.campaign.result(5) is None


async def test_of_several_candidates_one_leads(proxy, start):
    replicas = [start(f"replica-{number}") for number in range(4)]
    await renewals(proxy, 2)
    assert sum(replica.started_at is not None for replica in replicas) == 1


@pytest.mark.parametrize("trouble", ["unhealthy", "writes fail", "cut off"])
async def test_a_leader_in_trouble_stops_before_the_standby_starts(cluster, proxy, start, trouble):
    leader = start("first", timing=QUICK)
    await until(lambda: leader.started_at)
    standby = start("second", cluster.kubeconfig, rival=leader)
    if trouble == "unhealthy":
        leader.healthy = False
    elif trouble == "writes fail":
        proxy.on("PUT", times=None).respond(500)
    else:
        proxy.go_silent(new_connections=True)
    await until(lambda: standby.started_at)
    assert standby.had_a_valid_rival is False
    assert not leader.valid()
    await until(leader.campaign.done)


async def test_a_frozen_leader_is_invalid_before_it_notices(leader, monkeypatch):
    def much_later():
        return time.monotonic() + STEADY["renew_deadline"] + 0.05

    async def freeze():
        clock = SimpleNamespace(monotonic=much_later, time_ns=time.time_ns)
        monkeypatch.setattr(elector, "time", clock)
        return leader.valid(), leader.stopped_at

    assert await leader.thread.call(freeze()) == (False, None)
    await until(lambda: leader.stopped_at)


async def test_renewals_go_on_while_the_scheduling_loop_is_busy(proxy, leader):
    enough = len(proxy.seen("PUT")) + 5
    while len(proxy.seen("PUT")) < enough:
        assert leader.valid()


@pytest.mark.parametrize("fault", ["silence", "lost reply", "edited", "deleted"])
async def test_one_fault_does_not_cost_the_leadership(cluster, proxy, start, fault):
    # Silence is given up on after about half the deadline, so that case cannot have a long one.
    shipped = {"lease_duration": 15, "renew_deadline": 10} if fault == "silence" else {}
    leader = start("first", timing=STEADY | shipped)
    await until(lambda: leader.started_at)
    standby = start("second", cluster.kubeconfig)
    await renewals(proxy, 1)
    if fault == "silence":
        proxy.go_silent()
    elif fault == "lost reply":
        proxy.on("PUT").drop_reply()
    elif fault == "edited":
        cluster.client.patch("Lease", "lock", {"metadata": {"labels": {"team": "a"}}})
    else:
        cluster.client.delete("Lease", "lock")
    await renewals(proxy, 3)
    assert (leader.stopped_at, standby.started_at) == (None, None)
    assert ("labels" in lease(cluster)["metadata"]) == (fault == "edited")


async def test_a_leader_that_finds_another_holder_stops_and_releases_nothing(cluster, leader):
    cluster.client.patch("Lease", "lock", {"spec": {"holderIdentity": "another"}})
    await until(lambda: leader.stopped_at)
    await leader.stop()
    assert lease(cluster)["spec"]["holderIdentity"] == "another"


async def test_a_claim_lapses_by_our_clock_and_not_by_its_timestamp(cluster, start):
    spec = {
        "holderIdentity": "skewed",
        "leaseDurationSeconds": 1,
        "renewTime": "2001-01-01T00:00:00.000000Z",
    }
    cluster.client.create({"kind": "Lease", "metadata": {"name": "lock"}, "spec": spec})
    began = time.monotonic()
    replica = start("first", timing=NEVER_POLLING)
    await until(lambda: replica.started_at)
    assert replica.started_at - began >= 1


async def test_a_missing_namespace_is_named(start, logs):
    start("first", namespace="nowhere")
    await until(lambda: any("'nowhere' does not exist" in e.get("err", "") for e in logs))


async def test_a_missing_permission_is_named_and_one_lease_is_enough(cluster, start, logs):
    cluster.client.create({"kind": "Lease", "metadata": {"name": "lock"}})
    replica = start("first", cluster.write_kubeconfig(token=new_account(cluster, "candidate")))
    await until(lambda: any((e.get("verb"), e.get("resource")) == ("get", "leases") for e in logs))
    rule = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
    grant(cluster, "candidate", **rule, resourceNames=["lock"], verbs=["get", "update"])
    await until(replica.valid)
