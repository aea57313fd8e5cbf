"""How a gang asks for one rack, and which one it starts in."""

import pytest

from pyscheduler.config import ConfigError
from pyscheduler.testing import make_node, make_pod
from tests.support import devices
from tests.support.batch import (
    GPU,
    GROUP_LABEL,
    bound,
    gang,
    gpu_pod,
    member,
    pod_group,
)
from tests.support.jobs import job, pods_of
from tests.support.native_groups import native_group, pending
from tests.support.racks import (
    BLOCK,
    LEVELS,
    ONE_RACK,
    PREFERRED,
    RACK,
    REQUIRED,
    asking,
    busy,
    in_one_rack,
    near,
    racks,
    where,
    why,
)

KUEUE, KAI = "kueue.x-k8s.io/podset-", "kai.scheduler/"


@pytest.fixture
def scheduler(start_batch):
    return start_batch(args=LEVELS)


# Choosing.


def test_the_tightest_rack_is_taken_and_a_name_in_two_blocks_is_two_racks(scheduler):
    scheduler.add(*racks(b1_r1=2, b2_r1=2, b1_r2=6, b2_r2=6), *busy("b2-r2-0", "b2-r2-1"))
    scheduler.add(*in_one_rack("g", 4))
    assert where(scheduler, "g-") == {"b2-r2": 4}


def test_small_members_leave_a_whole_rack_free(scheduler):
    scheduler.add(*racks(gpus=8, b1_r1=2, b1_r2=2, b1_r3=2), *busy("b1-r2-0"))
    scheduler.add(*in_one_rack("g", 3), *in_one_rack("h", 3))
    assert where(scheduler, "g-") + where(scheduler, "h-") == {"b1-r2": 6}


def test_a_waiting_gang_says_what_it_lacks_and_wakes_when_that_is_free(scheduler):
    scheduler.add(*racks(b1_r1=5, b1_r3=8), *busy("b1-r3-0", "b1-r3-1"))
    scheduler.add(*in_one_rack("g", 8))
    assert (
        why(scheduler)
        == f"needs 8 nodes in one rack; the best, b1/r3, has 6 free (2 members lack {GPU})."
    )
    assert not any(each.node for each in scheduler.attempts("g-0"))
    scheduler.delete("Pod", "on-b1-r3-0")
    scheduler.advance(20)
    assert len(scheduler.attempts("g-0")) == 1
    scheduler.delete("Pod", "on-b1-r3-1")
    scheduler.advance(2)
    assert where(scheduler, "g-") == {"b1-r3": 8}


def test_members_that_share_nodes_are_counted_as_members(scheduler):
    scheduler.add(*racks(gpus=2, b1_r1=1, b1_r2=2), *in_one_rack("g", 5))
    assert why(scheduler).startswith(
        "needs room for 5 members in one rack; the best, b1/r2, has room for 4"
    )


@pytest.mark.parametrize("change", ["new node", "label", "taint"])
def test_a_change_of_the_nodes_wakes_it(scheduler, change):
    *nodes, last = racks(b1_r1=2, b1_r2=3)
    scheduler.add(*nodes)
    if change == "label":
        scheduler.add(make_node("b1-r2-2", resources={GPU: 1}))
    if change == "taint":
        scheduler.add(last | {"spec": {"taints": [{"key": "new", "effect": "NoSchedule"}]}})
    scheduler.add(*in_one_rack("g", 3))
    assert not bound(scheduler)
    scheduler.add(last)
    scheduler.advance(2)
    assert where(scheduler, "g-") == {"b1-r2": 3}


def test_a_label_that_no_node_has_is_named_and_stops_only_a_requirement(scheduler):
    scheduler.add(*racks(b1_r1=2), *asking("g", 2, {REQUIRED: "example.com/rak"}))
    assert why(scheduler) == "needs one rak, but no node has the label example.com/rak."
    scheduler.add(*asking("h", 2, {PREFERRED: "example.com/rak"}))
    assert bound(scheduler) == {"h-0", "h-1"}


def test_with_no_levels_a_domain_is_a_value_of_the_label(start_batch):
    scheduler = start_batch()
    scheduler.add(*racks(b1_r1=1, b2_r1=1, b1_r2=1), *in_one_rack("g", 2))
    assert where(scheduler, "g-") == {"b1-r1": 1, "b2-r1": 1}


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (4, {"b2-r1": 4}),
        (6, {"b1-r1": 3, "b1-r2": 3}),
        (9, {"b1-r1": 3, "b1-r2": 3, "b1-r3": 2, "b1-r4": 1}),
        (10, {"b1-r1": 3, "b1-r2": 3, "b2-r1": 4}),
    ],
)
def test_a_preference_gives_way_level_by_level(scheduler, size, expected):
    scheduler.add(*racks(b1_r1=3, b1_r2=3, b1_r3=2, b1_r4=1, b2_r1=4, b3_r1=3), *near("g", size))
    assert where(scheduler, "g-") == expected


def test_of_equally_few_racks_the_tightest_are_taken(scheduler):
    scheduler.add(*racks(b1_r1=4, b1_r2=4, b1_r3=3, b1_r4=3), *near("g", 6))
    assert where(scheduler, "g-") == {"b1-r3": 3, "b1-r4": 3}


def test_fewer_racks_count_for_more_than_a_tighter_block(scheduler):
    scheduler.add(*racks(b1_r1=2, b1_r2=2, b1_r3=2, b2_r1=4, b2_r2=4), *near("g", 6))
    assert where(scheduler, "g-").keys() == {"b2-r1", "b2-r2"}


def test_a_preferred_host_gives_way_to_few_hosts_of_one_rack(scheduler):
    scheduler.add(*racks(gpus=4, b1_r1=1, b1_r2=5, b2_r1=1))
    scheduler.add(*asking("g", 7, {PREFERRED: "kubernetes.io/hostname"}))
    assert where(scheduler, "g-") == {"b1-r2": 7}
    assert len(set(map(scheduler.node_of, bound(scheduler)))) == 2


def test_a_preference_stays_within_a_requirement(scheduler):
    both = {
        f"{KAI}topology": "cluster",
        f"{KAI}topology-required-placement": BLOCK,
        f"{KAI}topology-preferred-placement": RACK,
    }
    scheduler.add(*racks(b1_r1=2, b1_r2=2, b1_r3=1, b2_r1=3), *asking("g", 6, both))
    assert "needs 6 nodes in one block; the best, b1, has 5 free" in why(scheduler)
    scheduler.add(*asking("h", 4, both))
    assert where(scheduler, "h-") == {"b1-r1": 2, "b1-r2": 2}


def test_only_the_members_that_ask_are_confined(scheduler):
    launcher = make_pod("launcher", labels={GROUP_LABEL: "g"}, nodeSelector={"pool": "cpu"})
    scheduler.add(make_node("cpu", labels={"pool": "cpu"}), *racks(b1_r1=1, b1_r2=2))
    scheduler.add(launcher, *in_one_rack("g", 2, minimum=3))
    assert (scheduler.node_of("launcher"), where(scheduler, "g-")) == ("cpu", {"b1-r2": 2})


def test_no_rack_is_blamed_for_a_member_that_may_go_anywhere(scheduler):
    launcher = make_pod("launcher", labels={GROUP_LABEL: "g"}, nodeSelector={"pool": "cpu"})
    scheduler.add(*racks(**{f"b1_r{n}": 2 for n in range(20)}))
    scheduler.add(launcher, *in_one_rack("g", 2, minimum=3))
    assert why(scheduler).startswith("2 of 3 fit: 1 finds no node (node(s) didn't match Pod's")
    assert len(scheduler.attempts("g-0")) < 10


def test_a_member_that_is_refused_everywhere_ends_the_search(scheduler):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]
    scheduler.add(*racks(**{f"b1_r{n}": 2 for n in range(20)}))
    scheduler.add(*in_one_rack("g", 1, 2), member("g", 1, annotations=ONE_RACK, volumes=volumes))
    assert '"absent" not found' in why(scheduler)
    assert len(scheduler.attempts("g-0")) < 5


def test_a_small_launcher_costs_no_further_rack_and_a_leader_counts_as_a_node(scheduler):
    def job(name, workers, annotations):
        group = pod_group(name, workers + 2)
        group["metadata"]["annotations"] = annotations
        launcher = make_pod(f"{name}-launcher", cpu=1, labels={GROUP_LABEL: name})
        leader = member(name, "leader", cpu=2)
        return launcher, leader, *(member(name, n) for n in range(workers)), group

    scheduler.add(*racks(b1_r1=3, b1_r2=3, b1_r3=3), *job("g", 4, ONE_RACK))
    assert "needs 5 nodes in one rack; the best, b1/r1, has 3 free" in why(scheduler)
    scheduler.add(*job("h", 5, {PREFERRED: RACK}))
    assert len(where(scheduler, "h-")) == 2


def test_devices_are_found_in_one_rack_and_missed_by_their_real_number(scheduler):
    def claimants(name, size):
        fields = {"labels": {GROUP_LABEL: name}, "annotations": ONE_RACK}
        pods = [devices.user(f"{name}-{n}", f"{name}-{n}", **fields) for n in range(size)]
        return *(devices.claim(f"{name}-{n}") for n in range(size)), *pods, pod_group(name, size)

    nodes = racks(gpus=0, b1_r1=2, b1_r2=3, b1_r3=1)
    scheduler.add(*nodes, devices.device_class())
    scheduler.add(*(devices.gpus(node["metadata"]["name"]) for node in nodes))
    scheduler.add(*claimants("g", 4))
    assert "needs room for 4 members in one rack; the best, b1/r2, has room for 3" in why(scheduler)
    scheduler.add(*claimants("h", 3))
    assert where(scheduler, "h-") == {"b1-r2": 3}


# The words of other APIs.


@pytest.mark.parametrize(
    ("key", "is_required"),
    [
        (f"{KUEUE}required-topology", True),
        (f"{KUEUE}preferred-topology", False),
        (f"{KAI}topology-required-placement", True),
        (f"{KAI}topology-preferred-placement", False),
    ],
)
def test_kueues_and_kais_annotations(scheduler, key, is_required):
    scheduler.add(*racks(b1_r1=2, b1_r2=3, b1_r3=2), *asking("g", 3, {key: RACK}))
    assert where(scheduler, "g-") == {"b1-r2": 3}
    scheduler.add(*asking("h", 3, {key: RACK}))
    assert where(scheduler, "h-").total() == (0 if is_required else 3)


def test_pod_sets_that_kueue_has_admitted_go_where_it_has_sent_them(scheduler):
    admitted = {f"{KUEUE}required-topology": RACK, "kueue.x-k8s.io/workload": "job-g-1a2b3"}
    members = (member("g", r, annotations=admitted, nodeSelector={RACK: r}) for r in ("r1", "r2"))
    scheduler.add(*racks(b1_r1=2, b1_r2=2), pod_group("g", 2), *members)
    assert where(scheduler, "g-") == {"b1-r1": 1, "b1-r2": 1}


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        (f"{KUEUE}slice-required-topology", RACK, "is not supported"),
        (f"{KAI}segment-topology-required-placement", RACK, "is not supported"),
        (REQUIRED, "", "must name a node label, not ''"),
        (PREFERRED, "rack\n1", r"must name a node label, not 'rack\n1'"),
    ],
)
def test_what_cannot_be_honoured_is_named_on_any_member(scheduler, key, value, problem):
    scheduler.add(*racks(b1_r1=3), *gang("g", 1), member("g", 1, annotations={key: value}))
    scheduler.add(member("h", 0), member("h", 1, annotations={key: value}), pod_group("h", 2))
    assert bound(scheduler) == {"g-0"}
    for pod in "g-1", "h-0":
        assert f"the annotation {key} {problem}" in scheduler.message(pod)
    scheduler.patch("Pod", "h-1", {"metadata": {"annotations": {key: None}}})
    assert bound(scheduler, "h-") == {"h-0", "h-1"}


@pytest.mark.parametrize(("topology", "is_placed"), [({}, False), ({"mode": "soft"}, True)])
def test_volcanos_hard_network_topology_is_refused(scheduler, topology, is_placed):
    group = pod_group("g", 1, networkTopology=topology | {"highestTierAllowed": 1})
    group["apiVersion"] = "scheduling.volcano.sh/v1beta1"
    pod = gpu_pod("g-0", annotations={"scheduling.k8s.io/group-name": "g"})
    scheduler.add(*racks(b1_r1=1), group, pod)
    assert bool(bound(scheduler)) is is_placed
    assert ("hard networkTopology is not supported" in scheduler.message("g-0")) is not is_placed


@pytest.mark.parametrize("minimum", [3, None])
def test_a_native_groups_constraint(scheduler, minimum):
    group = native_group("g", minimum, schedulingConstraints={"topology": [{"key": RACK}]})
    scheduler.add(*racks(b1_r1=1, b1_r2=3, b1_r3=4), group, *pending("g", 3))
    assert where(scheduler, "g-") == {"b1-r2": 3}


def test_a_pod_groups_annotation_may_be_relaxed_while_it_waits(scheduler):
    group, *members = gang("g", 3)
    group["metadata"]["annotations"] = ONE_RACK
    scheduler.add(*racks(b1_r1=2, b1_r2=2), group, *members)
    assert not bound(scheduler)
    scheduler.patch("PodGroup", "g", {"metadata": {"annotations": {REQUIRED: BLOCK}}})
    scheduler.advance(2)
    assert len(bound(scheduler)) == 3


@pytest.mark.parametrize("key", [f"{KUEUE}required-topology", f"{KAI}topology-required-placement"])
def test_their_requirements_need_a_gang_as_ours_does(scheduler, key):
    scheduler.add(*racks(b1_r1=2, b1_r2=2), *pods_of(job("j", 4), 4, annotations={key: RACK}))
    assert f"the annotation {key} needs a gang" in scheduler.message("j-0")
    assert not bound(scheduler)


def test_pods_that_are_no_gang(scheduler):
    def replica(name, annotations):
        pod = gpu_pod(name, annotations=annotations)
        owner = {"kind": "ReplicaSet", "name": name[0], "uid": name[0], "controller": True}
        pod["metadata"]["ownerReferences"] = [owner]
        return pod

    scheduler.add(make_node("no-rack-0", resources={GPU: 8}), *racks(b1_r1=1, b1_r2=3, b1_r3=3))
    scheduler.add(gpu_pod("alone", annotations=ONE_RACK), replica("g-0", ONE_RACK))
    scheduler.add(*(replica(f"h-{n}", {PREFERRED: RACK}) for n in range(3)))
    assert where(scheduler, "alone") == {"b1-r1": 1}
    assert "needs a gang: add pyscheduler.io/gang-size" in scheduler.message("g-0")
    assert list(where(scheduler, "h-").values()) == [3]


@pytest.mark.parametrize(
    ("levels", "error"), [([RACK, "a b"], "must be the name of"), ([RACK, RACK], "is listed twice")]
)
def test_bad_levels_are_refused(start_batch, levels, error):
    with pytest.raises(ConfigError, match=rf"topologyLevels\[1\].*{error}"):
        start_batch(args={"Coscheduling": {"topologyLevels": levels}})
