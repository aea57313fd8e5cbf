"""VolumeRestrictions, NodeVolumeLimits and VolumeZone."""

import pytest

from pyscheduler.framework import Pod
from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support.engine import plugin, wakes
from tests.support.volumes import (
    DRIVER,
    ZONE,
    bound,
    claim,
    inline_user,
    storage_class,
    storage_object,
    user,
    volume,
)

TOO_MANY = "0/1 nodes are available: 1 node(s) exceed max volume count."
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
EXCLUSIVE = [volume("v"), claim(bound_to="v", accessModes=["ReadWriteOncePod"])]


def ebs(name="vol-1", **more):
    return {"awsElasticBlockStore": {"volumeID": name, **more}}


def gce(**more):
    return {"gcePersistentDisk": {"pdName": "d", **more}}


def iscsi(**more):
    return {"iscsi": {"iqn": "i", **more}}


def rbd(*monitors, **more):
    return {"rbd": {"monitors": monitors, "image": "i", **more}}


def limit(count, node="a", driver=DRIVER):
    drivers = [{"name": driver, "nodeID": node, "allocatable": {"count": count}}]
    return storage_object("CSINode", node, spec={"drivers": drivers})


def attachment(name):
    spec = {"attacher": DRIVER, "nodeName": "a", "source": {"persistentVolumeName": name}}
    return storage_object("VolumeAttachment", name, spec=spec)


def nominated(pod, node="a"):
    pod["spec"] |= {"schedulerName": "another", "priority": 10}
    return pod | {"status": {"nominatedNodeName": node}}


DISKS = [each for name in ("one", "two", "three") for each in bound(name)]


@pytest.fixture
def s(start):
    scheduler = start()
    scheduler.add(make_node("a"), *DISKS, storage_class("dynamic", DRIVER))
    return scheduler


@pytest.mark.parametrize(
    ("theirs", "ours", "clash"),
    [
        (ebs(readOnly=True), ebs(readOnly=True), True),
        (ebs(), ebs("vol-2"), False),
        (gce(), gce(readOnly=True), True),
        (gce(readOnly=True), gce(), True),
        (gce(readOnly=True), gce(readOnly=True), False),
        (iscsi(), iscsi(), True),
        (iscsi(readOnly=True), iscsi(readOnly=True), False),
        (rbd("m", "n"), rbd("n", "o"), True),
        (rbd("m"), rbd("n"), False),
        (rbd("m"), rbd("m", pool="other"), False),
    ],
)
def test_a_shared_disk_waits_for_its_user_in_any_namespace(s, theirs, ours, clash):
    s.add(inline_user("q", theirs, node="a", namespace="other"), inline_user("p", ours))
    assert ("1 node(s) had no available disk" in s.message("p")) is clash
    s.delete("Pod", "other/q")
    assert s.node_of("p") == "a"


@pytest.mark.parametrize("obstacle", [("Pod", "q"), ("Node", "a")])
def test_a_read_write_once_pod_claim_has_one_user_in_the_cluster(s, obstacle):
    s.add(make_node("b"), *EXCLUSIVE, user("q", "data", node="a"), user("p", "data"))
    assert "2 node(s) unavailable due to PersistentVolumeClaim with ReadWrite" in s.message("p")
    s.add(user("unrelated", "one", node="a"))
    s.delete("Pod", "unrelated")
    assert len(s.attempts("p")) == 1
    s.delete(*obstacle)
    assert s.node_of("p")


@pytest.mark.parametrize(
    ("objects", "victim", "preemptor"),
    [
        (EXCLUSIVE, user("q", "data", node="b"), user("p", "data", priority=9)),
        (
            [inline_user("equal", ebs(), node="a", priority=9)],
            inline_user("q", ebs(), node="b"),
            inline_user("p", ebs(), priority=9),
        ),
        (
            [limit(0), limit(2, "b"), user("equal", "three", node="b", priority=9)],
            user("q", "one", node="b"),
            user("p", "two", priority=9),
        ),
    ],
)
def test_preemption_evicts_only_the_pod_whose_volume_is_in_the_way(objects, victim, preemptor):
    with InProcessScheduler() as s:
        bystanders = [make_pod(f"on-{node}", node=node) for node in "ab"]
        s.add(make_node("a"), make_node("b"), *DISKS, *objects, *bystanders, victim, preemptor)
        s.advance(3)
        assert (s.node_of("p"), s.find("Pod", "q")) == ("b", None)
        assert (s.node_of("on-a"), s.node_of("on-b")) == ("a", "b")


def test_a_nominee_keeps_its_disk(s):
    s.add(nominated(inline_user("q", ebs())), inline_user("p", ebs()))
    assert "no available disk" in s.message("p")


Q = user("q", "one", node="a")
EBS_DRIVER = "ebs.csi.aws.com"


@pytest.mark.parametrize(
    ("objects", "claims", "fits"),
    [
        ([Q], ["two", "three"], True),
        ([limit(0, driver="other"), Q], ["two"], True),
        ([limit(2), Q], ["two"], True),
        ([limit(2), Q], ["two", "three"], False),
        ([limit(2), Q], ["one", "two", "two"], True),
        ([limit(0), Q], ["one"], True),
        ([limit(2), Q, user("r", "one", node="a")], ["two"], True),
        ([limit(2), Q, attachment("one")], ["two"], True),
        ([limit(2), Q, attachment("three")], ["two"], False),
        ([limit(1), Q, claim(of="dynamic")], ["data"], False),
        ([limit(1), claim(of="dynamic"), user("q", "data", node="a")], ["two"], False),
        ([limit(1), user("q", "missing", node="a")], ["two"], True),
        ([limit(1), Q, claim(bound_to="one")], ["data"], True),
        ([limit(1), nominated(user("q", "one"))], ["two"], False),
        ([limit(1), nominated(user("q", "one"))], ["one"], True),
        (
            [limit(1, driver=EBS_DRIVER), inline_user("q", ebs(), node="a")],
            ["in-tree"],
            False,
        ),
        (
            [limit(1, driver=EBS_DRIVER), inline_user("q", ebs("aws://x/vol-2"), node="a")],
            ["in-tree"],
            True,
        ),
    ],
)
def test_distinct_volumes_count_against_the_limit(s, objects, claims, fits):
    s.add(*bound("in-tree", csi=None, **ebs("vol-2")), *objects, user("p", *claims))
    assert (s.node_of("p"), s.message("p")) == (("a", "") if fits else (None, TOO_MANY))


@pytest.mark.parametrize(
    "cure",
    [
        lambda s: s.add(limit(3)),
        lambda s: s.add(limit(None)),
        lambda s: s.add(make_node("b")),
        lambda s: s.delete("CSINode", "a"),
        lambda s: s.delete("Pod", "q"),
        lambda s: s.delete("VolumeAttachment", "one"),
        lambda s: s.delete("PersistentVolumeClaim", "data"),
        lambda s: s.add(claim(of="dynamic", bound_to="one")),
        lambda s: s.add(volume("nfs", csi=None), claim(of="dynamic", bound_to="nfs")),
    ],
)
def test_whatever_makes_room_for_a_volume_wakes_the_pod(s, cure):
    s.add(limit(2), attachment("one"), claim(of="dynamic"), user("q", "data", node="a"))
    s.add(user("p", "two"))
    assert not wakes(s, limit(2), limit(9, "elsewhere"), claim("other"), volume("other"))
    cure(s)
    assert s.node_of("p")


def test_a_count_that_changes_applies_at_once(s):
    s.add(limit(2), Q, limit(1), user("p", "two"))
    assert s.message("p") == TOO_MANY
    assert not wakes(s, limit(0))
    assert wakes(s, limit(2))
    assert s.node_of("p")


def csi_driver(name=DRIVER, required=True):
    return storage_object("CSIDriver", name, spec={"preventPodSchedulingIfMissing": required})


def not_installed(driver=DRIVER):
    return f"0/1 nodes are available: 1 {driver} CSI driver is not installed on the node."


@pytest.mark.parametrize(
    ("objects", "claims", "message"),
    [
        ([csi_driver()], ["one"], not_installed()),
        ([csi_driver(), claim(of="dynamic")], ["data"], not_installed()),
        ([csi_driver(), limit(9, driver="other")], ["one"], not_installed()),
        ([csi_driver(), limit(None), limit(9, driver="other")], ["one"], not_installed()),
        ([csi_driver(), limit(None)], ["one"], ""),
        ([csi_driver(), limit(0)], ["one"], TOO_MANY),
        ([csi_driver(required=False)], ["one"], ""),
        ([csi_driver("other")], ["one"], ""),
        ([csi_driver(EBS_DRIVER), limit(0)], ["one", "in-tree"], not_installed(EBS_DRIVER)),
        ([csi_driver(EBS_DRIVER), csi_driver()], ["in-tree", "one"], not_installed()),
    ],
)
def test_a_driver_may_keep_pods_off_the_nodes_that_lack_it(s, objects, claims, message):
    s.add(*bound("in-tree", csi=None, **ebs("vol-2")), *objects, user("p", *claims))
    assert (s.node_of("p"), s.message("p")) == (None if message else "a", message)


@pytest.mark.parametrize(
    "cure",
    [
        lambda s: s.add(limit(None)),
        lambda s: s.add(limit(1, "b"), make_node("b")),
        lambda s: s.add(make_node("b"), limit(1, "b")),
        lambda s: s.add(csi_driver(required=False)),
        lambda s: s.delete("CSIDriver", DRIVER),
    ],
)
def test_a_pod_is_woken_when_its_driver_is_installed_or_no_longer_required(s, cure):
    s.add(csi_driver(), csi_driver("other"), user("p", "one"))
    assert not wakes(s, limit(1, driver="other"), csi_driver("other", required=False))
    cure(s)
    s.advance(2)
    assert s.node_of("p")


def test_counts_follow_their_nodes_when_another_node_goes(s):
    s.add(make_node("b"), make_node("c"), limit(9), limit(9, "b"), limit(0, "c"), user("q", "one"))
    s.delete("Node", "a")
    s.add(user("p", "two"))
    assert s.attempts("p")[0].feasible == {"b"}


def test_counts_follow_a_what_if_and_its_end(start):
    seen = []

    async def swap(state, pod):
        if pod.name == "p":
            handle = s.plugin(trial).handle
            with handle.what_if() as what_if:
                what_if.remove(*handle.node("a").pods)
                for name in ("two", "three"):
                    member = user(name, name)
                    member["metadata"]["uid"] = name
                    seen.append(await what_if.place(Pod.from_dict(member)))
                what_if.remove(*handle.node("a").pods)
                seen.append((await what_if.filter(Pod.from_dict(member))).passed.all())

    s = start(trial := plugin("Trial", pre_filter=swap))
    s.add(make_node("a"), *DISKS, limit(1), Q, user("p", "two"))
    assert (seen[0], seen[1].message, seen[2]) == ("a", TOO_MANY, True)
    assert s.message("p") == TOO_MANY


@pytest.mark.parametrize(
    ("labels", "feasible"),
    [
        ({}, {"a", "x", "y", "beta-x", "region"}),
        ({ZONE: "x"}, {"a", "x"}),
        ({ZONE: "x__y"}, {"a", "x", "y"}),
        ({BETA_ZONE: "x"}, {"a", "x", "beta-x"}),
        ({ZONE: "x", REGION: "r"}, {"a"}),
        ({ZONE: "x____y"}, {"a", "x", "y", "beta-x", "region"}),
    ],
)
def test_a_volume_s_labels_confine_its_pod_on_nodes_that_have_any(s, labels, feasible):
    s.add(make_node("x", zone="x"), make_node("y", zone="y"))
    s.add(make_node("beta-x", labels={BETA_ZONE: "x"}), make_node("region", labels={REGION: "r"}))
    s.add(*bound("data", meta={"labels": labels}), user("p", "data"))
    assert s.attempts("p")[0].feasible == feasible


@pytest.mark.parametrize(
    "cure", [make_node("a", zone="x"), make_node("b", zone="x"), bound("data")[0]]
)
def test_a_pod_in_the_wrong_zone_is_woken(s, cure):
    labelled = {"labels": {ZONE: "x"}}
    s.add(make_node("a", zone="y"), *bound("data", meta=labelled), user("p", "data"))
    assert s.message("p") == "0/1 nodes are available: 1 node(s) had no available volume zone."
    assert not wakes(s, bound("data", meta=labelled)[0], volume("other"), claim("other"))
    s.add(cure)
    assert s.node_of("p")
