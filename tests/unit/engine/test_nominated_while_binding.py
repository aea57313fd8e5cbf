"""`nominatedNodeName` of a pod that has its node, and waits at Permit or in PreBind."""

import asyncio

import pytest

from pyscheduler.framework import Plugin, Status
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support import batch, volumes
from tests.support.engine import plugin, reload

AT_PERMIT, IN_PRE_BIND = {"permit": "wait"}, {"preBind": "wait"}
EITHER_WAIT = pytest.mark.parametrize("wait", [AT_PERMIT, IN_PRE_BIND], ids=["permit", "preBind"])


class Slow(Plugin):
    """Keeps the pods that ask for it for 10 s, and then refuses them."""

    def events(self):
        return []

    def permit(self, state, pod, node_name):
        return Status.wait(10) if "permit" in pod.annotations else None

    def pre_bind_pre_flight(self, state, pod, node_name):
        return None if "preBind" in pod.annotations else Status.skip()

    async def pre_bind(self, state, pod, node_name):
        await asyncio.sleep(10)
        return Status.error("it took too long")


@pytest.fixture
def scheduler(start):
    scheduler = start(Slow, kubernetes_version="1.35")
    scheduler.add(make_node("a", cpu=2))
    return scheduler


def shown(scheduler, pod="p"):
    return scheduler.get("Pod", pod).get("status", {}).get("nominatedNodeName")


def hold_writes(scheduler):
    """Returns the status patches, which no longer reach the cluster, and what applies one."""
    held, apply = [], scheduler._cluster.report_status
    scheduler._cluster.report_status = held.append
    return held, apply


@EITHER_WAIT
@pytest.mark.parametrize(("version", "node"), [("1.34", None), ("1.35", "a")])
def test_a_pod_that_waits_shows_its_node(start, wait, version, node):
    scheduler = start(Slow, kubernetes_version=version)
    scheduler.add(make_node("a"), make_pod("p", annotations=wait))
    assert (scheduler.node_of("p"), shown(scheduler)) == (None, node)


def test_only_a_pod_with_a_claim_to_bind_costs_a_write(scheduler):
    scheduler.add(volumes.storage_class(), *volumes.bound("old"), volumes.volume("new"))
    held, _ = hold_writes(scheduler)
    scheduler.add(make_pod("plain"), volumes.user("bound", "old"))
    assert (batch.bound(scheduler), held) == ({"plain", "bound"}, [])
    scheduler.add(volumes.claim("data"), volumes.user("unbound", "data"))
    assert [(each.pod.name, each.nominated_node_name) for each in held] == [("unbound", "a")]
    points = "scheduler_framework_extension_point_duration_seconds_count"
    for status, pods in ("Skip", 2), ("Success", 1):
        assert scheduler.metric(points, extension_point="PreBindPreFlight", status=status) == pods


def test_a_pre_bind_with_no_pre_flight_counts_as_work(start):
    async def pre_bind(state, pod, node_name):
        await asyncio.sleep(1)

    scheduler = start(plugin("Prepares", pre_bind=pre_bind), kubernetes_version="1.35")
    scheduler.add(make_node("a"), make_pod("p"))
    assert shown(scheduler) == "a"
    scheduler.advance(1)
    assert (scheduler.node_of("p"), shown(scheduler)) == ("a", None)


@EITHER_WAIT
def test_the_write_neither_charges_the_pod_twice_nor_retries_it(scheduler, wait):
    scheduler.add(make_pod("p", cpu=1, annotations=wait))
    scheduler.add(make_pod("other", cpu=1))
    scheduler.advance(5)
    assert (scheduler.node_of("other"), len(scheduler.attempts("p"))) == ("a", 1)


@EITHER_WAIT
def test_a_failed_attempt_clears_it(scheduler, wait):
    scheduler.add(make_pod("p", cpu=2, annotations=wait), make_pod("next", cpu=2))
    scheduler.advance(10)
    assert (shown(scheduler), scheduler.node_of("next")) == (None, "a")


def test_a_write_that_shows_only_after_the_failure_holds_no_room(scheduler):
    held, apply = hold_writes(scheduler)
    scheduler.add(make_pod("p", cpu=2, annotations=AT_PERMIT))
    scheduler.advance(10)
    apply(held[0])
    scheduler.add(make_pod("next", cpu=2))
    assert (shown(scheduler), scheduler.node_of("next")) == ("a", "a")


def test_it_is_cleared_on_a_pod_that_a_finalizer_keeps(scheduler):
    scheduler.add(make_pod("p", annotations=IN_PRE_BIND))
    scheduler.patch("Pod", "p", {"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}})
    assert shown(scheduler) is None


def test_it_is_cleared_on_a_pod_whose_profile_is_gone(scheduler):
    scheduler.add(make_pod("p", annotations=AT_PERMIT))
    reload(scheduler, profiles=["other"])
    scheduler.advance(10)
    assert shown(scheduler) is None


def test_the_next_leader_keeps_the_room_and_goes_on_with_that_node(scheduler, start):
    scheduler.add(make_pod("p", cpu=2, annotations=AT_PERMIT))
    scheduler._offline.scheduler.stop()
    scheduler.advance(1)

    successor = start(kubernetes_version="1.35")
    earlier = make_pod("earlier", cpu=2, nodeSelector={volumes.HOST: "a"})
    nodes = make_node("a", cpu=2), make_node("roomier", cpu=64)
    successor.add(
        *nodes, earlier, scheduler.get("Pod", "p") | {"metadata": make_pod("p")["metadata"]}
    )
    assert (successor.node_of("p"), successor.node_of("earlier")) == ("a", None)


def test_members_that_wait_for_one_of_them_all_show_their_nodes():
    plugins = batch.BATCH_PLUGINS["multiPoint"]
    plugins = {"multiPoint": plugins | {"enabled": [*plugins["enabled"], {"name": "Slow"}]}}
    config = {"profiles": [{"plugins": plugins}]}
    with InProcessScheduler(Slow, config=config, kubernetes_version="1.35") as scheduler:
        members = batch.member("g", 0), batch.member("g", 1, annotations=AT_PERMIT)
        scheduler.add(*batch.slots("a", "b"), batch.pod_group("g", 2), *members)
        assert {shown(scheduler, "g-0"), shown(scheduler, "g-1")} == {"a", "b"}
        scheduler.advance(10)
        assert batch.nominated(scheduler) == set()
