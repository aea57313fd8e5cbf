"""No pod's volumes set the cost or the memory of other pods."""

import gc

import pytest

from pyscheduler.framework import Ledger, Plugin, Status
from pyscheduler.plugins.volumes import offers
from pyscheduler.plugins.volumes.attachments import Attachments
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import wakes
from tests.support.volumes import (
    DRIVER,
    HOST,
    SELECTED_NODE,
    ZONE,
    bound,
    claim,
    inline_user,
    meant_for,
    storage_class,
    storage_object,
    user,
    volume,
    where,
)
from tests.support.work import CROWD, calls, hints_asked

DISK = {"iscsi": {"iqn": "i"}}


class Hold(Plugin):
    def permit(self, state, pod, node_name):
        return Status.wait(600)


@pytest.fixture
def s(pyscheduler_in_process):
    scheduler = pyscheduler_in_process(Hold)
    scheduler.add(make_node("a", zone="x"), storage_class(), storage_class("dynamic", DRIVER))
    return scheduler


def limit(count, node="a", driver=DRIVER):
    drivers = [{"name": driver, "nodeID": node, "allocatable": {"count": count}}]
    return storage_object("CSINode", node, spec={"drivers": drivers})


def capacity(size):
    fields = {"storageClassName": "dynamic", "nodeTopology": {}, "capacity": f"{size}Gi"}
    return storage_object("CSIStorageCapacity", "c", {"namespace": "default"}, **fields)


def instances(cls):
    gc.collect()
    return [each for each in gc.get_objects() if isinstance(each, cls)]


def test_a_pod_with_many_claims_takes_one_pass_for_each(s, monkeypatch):
    names = [f"c{n}" for n in range(60)]
    s.add(*map(volume, names), *map(claim, names))
    passes = calls(monkeypatch, offers._Grid, "cells_of")
    s.add(user("p", *names))
    assert s.attempts("p")[0].node == "a"
    assert len(passes) <= 4 * len(names)  # in Filter and in Reserve


def test_volumes_whose_affinity_has_a_condition_in_common_are_matched_together(s, monkeypatch):
    zoned = where(ZONE, operator="Exists")
    hosts = ["a", *(f"n{n}" for n in range(100))]
    s.add(*(volume(host, terms=[[where(HOST, host), zoned]]) for host in hosts))
    passes = calls(monkeypatch, offers._Grid, "cells_of")
    s.add(claim(), user("p", "data"))
    assert (s.attempts("p")[0].node, len(passes)) == ("a", 2)


def test_a_pod_does_not_go_through_other_pods_reservations(s, monkeypatch):
    s.add(*(each for name in "bcd" for each in (volume(name), claim(name), user(name, name))))
    scans = calls(monkeypatch, Ledger, "__iter__")
    s._cluster.put(volume("v"))
    s.add(claim(), user("p", "data"), claim("more"), user("q", "more"))
    assert (s.attempts("p")[0].node, s.attempts("q")[0].node, scans) == ("a", None, [])


def test_nodes_and_drivers_that_have_gone_leave_nothing_behind(s):
    s.add(volume("v", on="elsewhere"), claim(), user("p", "data"), *bound("b"))
    for name in (f"n{number}" for number in range(50)):
        s.add(make_node(name), limit(5, name, f"{name}.example.com"), user(name, "b"))
        for kind in ("Pod", "CSINode", "Node"):
            s.delete(kind, name)
    assert max(len(grid.cells) for grid in instances(offers._Grid)) < 10
    assert max(len(each._room) for each in instances(Attachments)) < 10


PINNED = claim("other", of="dynamic", meta={"annotations": {SELECTED_NODE: "a"}})
CROWDS = {
    "for a volume": ([capacity(9)], lambda name: [claim(name), user(name, name)]),
    "for an attachment": ([limit(0)], lambda name: [*bound(name), user(name, name)]),
    "for a disk": ([inline_user("first", DISK, node="a")], lambda name: [inline_user(name, DISK)]),
}


@pytest.mark.parametrize(("given", "waiter"), CROWDS.values(), ids=CROWDS)
def test_a_crowd_is_not_asked_about_other_pods_storage(s, given, waiter):
    s.add(capacity(9), *given, make_pod("plain", node="a"))
    s.add(*(each for number in range(CROWD) for each in waiter(f"p{number}")))
    assert s.queue_of(f"p{CROWD - 1}") == "unschedulable"
    before = hints_asked(s)
    s.add(PINNED, volume("new", of="dynamic", claimRef=meant_for("other")))
    s.add(claim("other", of="dynamic", bound_to="new"), capacity(8), limit(5, "b"))
    s.delete("Pod", "plain")
    assert hints_asked(s) == before


@pytest.mark.parametrize(
    "objects",
    [
        [],
        [claim(of="")],
        bound("data", on="elsewhere"),
    ],
    ids=["no claim", "unbound immediate claim", "volume elsewhere"],
)
def test_a_node_that_cannot_help_does_not_wake_the_pod(s, objects):
    s.add(*objects, user("p", "data"))
    assert not wakes(s, make_node("b", taints=["not-ready:NoSchedule"]))
    assert not wakes(s, make_node("b", labels={"revision": "2"}))


def test_a_detached_volume_wakes_only_the_pods_that_wait_for_its_driver(s):
    other = {"driver": "other.example.com", "volumeHandle": "o"}
    s.add(limit(0), *bound("data"), *bound("o", csi=other), user("o", "o", node="a"))
    s.add(user("p", "data"))
    s.delete("Pod", "o")
    assert len(s.attempts("p")) == 1
