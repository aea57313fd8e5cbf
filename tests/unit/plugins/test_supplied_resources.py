"""NodeResourcesFit, and all that is derived from it, where devices serve an extended resource."""

import pytest

from pyscheduler.testing import InProcessScheduler, make_node, make_pod
from tests.support.batch import (
    BATCH_CONFIG,
    GPU,
    GROUP_LABEL,
    bound,
    evicted,
    gang,
    gpu_pod,
    pod_group,
)
from tests.support.device_features import card, cut, offering, partitioned, share, taint_rule
from tests.support.devices import claimant, device_class, gpus
from tests.support.engine import plugin, scores, wakes

FIT, BALANCED = "NodeResourcesFit", "NodeResourcesBalancedAllocation"
SERVING = device_class(extendedResourceName=GPU)


def with_devices(name, count=1, **fields):
    return make_node(name, **fields), gpus(name, count)


def with_plugin(name, count=1, **fields):
    return make_node(name, resources={GPU: count}, **fields)


@pytest.fixture
def batch():
    with InProcessScheduler(config=BATCH_CONFIG, graceful_deletion=True) as scheduler:
        scheduler.add(SERVING)
        yield scheduler


@pytest.mark.parametrize("others", [0, 20])
def test_the_filter_judges_only_the_nodes_that_have_some(start, others):
    more = {f"example.com/r{n}": 0 for n in range(others)}
    s = start()
    s.add(SERVING, *with_devices("absent", 2), *with_devices("zero", 2, resources={GPU: 0}))
    s.add(with_plugin("enough", 2), with_plugin("too-few"), gpus("too-few", 2))
    s.add(make_pod("p", resources={GPU: 2, **more}))
    assert s.attempts("p")[0].feasible == {"absent", "zero", "enough"}


@pytest.mark.parametrize("others", [0, 20])
def test_preemption_may_clear_a_node_whose_devices_serve_the_pod(others):
    more = {f"example.com/r{n}": 0 for n in range(others)}
    with InProcessScheduler(graceful_deletion=True) as s:
        s.add(SERVING, *with_devices("a"), make_pod("old", cpu=4, node="a"))
        s.add(make_pod("p", cpu=1, resources={GPU: 1, **more}, priority=1))
        assert evicted(s) == {"old"}


@pytest.mark.parametrize("is_crowd", [False, True])
@pytest.mark.parametrize(
    "cure",
    [
        lambda s: s.delete("Pod", "old"),
        lambda s: s.add(make_pod("old", cpu=3, node="a")),
        lambda s: s.add(make_node("a", cpu=5)),
        lambda s: s.add(gpus("b"), make_node("b")),
        lambda s: s.add(make_node("full")),
    ],
)
def test_what_makes_room_beside_devices_wakes_the_pod(start, monkeypatch, cure, is_crowd):
    if is_crowd:
        monkeypatch.setattr("pyscheduler.queue.parked._CROWD", 0)
    s = start()
    s.add(SERVING, *with_devices("a"), make_pod("old", cpu=4, node="a"))
    s.add(with_plugin("full"), gpus("full"), gpu_pod("holder", node="full"), gpu_pod("p", cpu=1))
    assert f"available: 1 Insufficient cpu, 1 Insufficient {GPU}." in s.message("p")
    assert not wakes(s, make_node("small", cpu="500m"), make_node("a", memory="1Ti"))
    cure(s)
    assert s.node_of("p")


@pytest.mark.parametrize(
    ("resource", "before"),
    [(GPU, []), (GPU, [device_class()]), ("deviceclass.resource.kubernetes.io/gpu", [])],
)
def test_a_class_that_begins_to_serve_a_resource_wakes_its_pods(start, resource, before):
    s = start(kubernetes_version="1.36")
    s.add(*with_devices("a"), *before, make_pod("p", resources={resource: 1}), make_pod("q", cpu=9))
    assert s.message("p") == f"0/1 nodes are available: 1 Insufficient {resource}."
    assert not wakes(s, device_class("other", extendedResourceName="example.com/other"))
    assert not wakes(s, SERVING, pod="q")
    assert s.node_of("p") == "a"


def test_a_class_that_comes_back_wakes_them_too(start):
    s = start()
    s.add(SERVING, *with_devices("a"))
    s.delete("DeviceClass", "gpu")
    s.add(gpu_pod("p"))
    assert wakes(s, SERVING)


def test_a_supplier_that_fails_costs_only_the_pods_that_may_need_it(start):
    s = start(plugin("Broken", filter_nodes=lambda *_: None, supplied_resources=lambda: 1 / 0))
    s.add(make_node("a"), SERVING, gpu_pod("p"), make_pod("q"))
    assert (s.reason("p"), s.node_of("q")) == ("SchedulerError", "a")


def test_a_gang_spans_devices_and_device_plugins(batch):
    batch.add(*with_devices("a", 2), with_plugin("b"), *gang("g", 3))
    assert sorted(batch.node_of(name) for name in bound(batch)) == ["a", "a", "b"]


def test_counts_still_rule_a_gang_out_where_nodes_have_their_own(batch):
    batch.add(with_plugin("a", 2), make_node("b"), *gang("g", 3))
    assert GPU in batch.message("g-0")
    assert not batch.metric("scheduler_plugin_evaluation_total", extension_point="Score")
    assert batch.metric("scheduler_plugin_evaluation_total", plugin=FIT) == 2


def test_room_that_is_freed_beside_devices_adds_up_for_a_gang(batch):
    holders = [make_pod(f"old-{n}", cpu=2, node="a") for n in range(2)]
    batch.add(*with_devices("a", 2), *holders, *gang("g", 2, cpu=2))
    batch.delete("Pod", "old-0")
    batch.advance(15)
    assert not bound(batch, "g")
    batch.delete("Pod", "old-1")
    batch.advance(15)
    assert bound(batch, "g") == {"g-0", "g-1"}


def test_a_gang_that_counts_ruled_out_is_woken_by_a_class(batch):
    batch.delete("DeviceClass", "gpu")
    batch.add(*with_devices("a", 2), *gang("g", 2))
    assert not bound(batch)
    batch.add(SERVING)
    batch.advance(15)
    assert bound(batch) == {"g-0", "g-1"}


def test_free_devices_count_toward_min_resources(batch):
    _, member = gang("g", 1)
    batch.add(*with_devices("a", 2), with_plugin("b"), gpus("b", 5))
    batch.add(pod_group("g", 1, minResources={GPU: "4"}), member)
    assert "minResources" in batch.message("g-0")
    batch.add(gpus("a", 3, generation=2))
    batch.advance(15)
    assert bound(batch) == {"g-0"}


@pytest.mark.parametrize(
    ("objects", "free"),
    [
        ([offering("a", card(default="10Gi")), *claimant("p", share("15Gi"))], 2),
        ([gpus("a", 3), taint_rule(deviceSelector={"device": "a-0"})], 2),
        ([*partitioned("a"), *claimant("p", cut("half"))], 3),
    ],
    ids=["shares", "a taint", "partitions"],
)
def test_min_resources_count_the_devices_that_a_pod_could_get(batch, objects, free):
    batch.add(make_node("a"), *objects)
    batch.add(pod_group("g", 1, minResources={GPU: str(free + 1)}), gang("g", 1)[1])
    assert "minResources" in batch.message("g-0")
    batch.patch("PodGroup", "g", {"spec": {"minResources": {GPU: str(free)}}})
    batch.advance(15)
    assert batch.node_of("g-0") == "a"


def test_freed_devices_wake_a_driver_that_waits_for_them_but_asks_for_none(batch):
    batch.add(*with_devices("a"), *claimant("old"))
    driver = make_pod("driver", labels={GROUP_LABEL: "g"})
    batch.add(pod_group("g", 1, minResources={GPU: "1"}), driver)
    batch.delete("Pod", "old")
    batch.advance(15)
    assert "minResources" in batch.message("driver")
    batch.delete("ResourceClaim", "old")
    batch.advance(15)
    assert batch.node_of("driver") == "a"


# With the pod, half of each node's CPU is in use. So are 2 of the 8 devices on `a`, of which
# another pod's claim holds one, and 3 of the 4 that a device plugin offers on `b`.
@pytest.mark.parametrize(
    ("version", "name", "a", "b"),
    [
        ("1.34", FIT, 50, (50 + 75) // 2),
        ("1.35", FIT, (50 + 25) // 2, (50 + 75) // 2),
        ("1.34", BALANCED, 100, 87),
        ("1.35", BALANCED, 87, 87),
        ("1.36", BALANCED, 50 + (50 + 87 - 93) // 2, 50 + (50 + 87 - 75) // 2),
    ],
)
def test_from_1_35_scores_count_devices(start, version, name, a, b):
    resources = [{"name": "cpu"}, {"name": GPU}]
    strategy = {"type": "MostAllocated", "resources": resources}
    args = {FIT: {"scoringStrategy": strategy}, BALANCED: {"resources": resources}}
    s = start(args=args, kubernetes_version=version)
    claim, holder = claimant("holder")
    holder["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "0"}
    s.add(SERVING, *with_devices("a", 8), claim, holder)
    s.add(
        with_plugin("b", 4), gpus("b", 9), gpu_pod("old", 2, cpu=0, node="b"), gpu_pod("p", cpu=2)
    )
    assert scores(s, name) == {"a": a, "b": b}


def test_scores_follow_devices_that_change_while_no_pod_does(start):
    strategy = {"type": "MostAllocated", "resources": [{"name": GPU}]}
    s = start(args={FIT: {"scoringStrategy": strategy}}, kubernetes_version="1.35")
    s.add(SERVING, with_plugin("b", 4), gpu_pod("old", node="b"), *with_devices("a", 10))
    s.add(gpu_pod("q"), gpu_pod("r"))
    assert scores(s, FIT, "r")["a"] == 10
    s.add(gpus("a", 20, generation=2), gpu_pod("p"))
    assert [s.node_of(name) for name in "qr"] == ["b", "b"]
    assert scores(s, FIT)["a"] == 5
