"""Pods that ask for `example.com/gpu`, on nodes whose GPUs are devices."""

import pytest

from pyscheduler.framework import ApiError, Plugin, Status
from pyscheduler.testing import make_node, make_pod
from tests.support.batch import GROUP_LABEL, bound, pod_group
from tests.support.device_features import CLAIM, got
from tests.support.devices import (
    FINALIZER,
    attribute,
    claim,
    claimant,
    device_class,
    devices,
    given,
    gpus,
    user,
)

GPU = "example.com/gpu"
SERVING = device_class(extendedResourceName=GPU)


class FailOnce(Plugin):
    """Fails the first PreBind of a pod that is labelled `fail`."""

    def __init__(self):
        self.failed = set()

    def pre_bind(self, state, pod, node_name):
        if "fail" in pod.labels and pod.uid not in self.failed:
            self.failed.add(pod.uid)
            return Status.error("refused")
        return None


@pytest.fixture
def start(pyscheduler_in_process):
    def start(*objects, **options):
        scheduler = pyscheduler_in_process(FailOnce, **options)
        scheduler.add(make_node("a"), make_node("b"), *objects)
        return scheduler

    return start


def container(name, count, resource=GPU, **fields):
    requests = {"cpu": "10m"} | ({resource: str(count)} if count else {})
    return {"name": name, "resources": {"requests": requests}, **fields}


def asking(name, count=1, resource=GPU, **fields):
    return make_pod(name, containers=[container("main", count, resource)], **fields)


def with_plugin(name, count):
    node = make_node(name)
    node["status"]["allocatable"][GPU] = str(count)
    return node


def pointer(scheduler, pod="p"):
    return scheduler.get("Pod", pod).get("status", {}).get("extendedResourceClaimStatus")


def made_for(scheduler, pod="p"):
    return scheduler.get(CLAIM, pointer(scheduler, pod)["resourceClaimName"])


def all_claims(scheduler):
    return list(scheduler._cluster.objects(CLAIM))


def test_the_pod_gets_a_claim_of_its_own(start):
    scheduler = start(SERVING, gpus("a"), gpus("b", 2), asking("p", 2))
    made, uid = made_for(scheduler), scheduler.get("Pod", "p")["metadata"]["uid"]
    assert (scheduler.node_of("p"), given(made)) == ("b", ["b-0", "b-1"])
    metadata = made["metadata"]
    assert metadata["name"][:-5] == metadata["generateName"] == "p-extended-resources-"
    assert metadata["annotations"] == {"resource.kubernetes.io/extended-resource-claim": "true"}
    assert metadata["finalizers"] == [FINALIZER]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": uid, "controller": True}
    assert metadata["ownerReferences"] == [owner]
    assert made["status"]["reservedFor"] == [{"resource": "pods", "name": "p", "uid": uid}]
    assert pointer(scheduler)["requestMappings"] == [
        {"containerName": "main", "resourceName": GPU, "requestName": "container-0-request-1"}
    ]


def test_a_long_name_is_cut_as_the_api_server_cuts_it(start):
    scheduler = start(SERVING, gpus("a"), asking(name := "p" * 200))
    assert len(made_for(scheduler, name)["metadata"]["name"]) == 63


def test_it_competes_with_claims_and_waits_for_them(start):
    scheduler = start(SERVING, gpus("a"), *claimant("first"), asking("p"))
    assert "2 cannot allocate all claims" in scheduler.message("p")
    scheduler.delete(CLAIM, "first")
    assert given(made_for(scheduler)) == ["a-0"]


def test_a_pod_may_have_claims_as_well(start):
    pod = user("p", "p", containers=[container("main", 1)])
    scheduler = start(SERVING, gpus("a"), gpus("b", 2), claim("p"), pod)
    assert (got(scheduler), given(made_for(scheduler))) == (["b-0"], ["b-1"])


def test_a_node_with_a_device_plugin_needs_no_claim(start):
    scheduler = start(SERVING, with_plugin("b", 2), gpus("a"), gpus("b", 8))
    scheduler.add(asking("p", 2), asking("q", 1), asking("r", 1))
    assert [scheduler.node_of(name) for name in "pqr"] == ["b", "a", None]
    assert (pointer(scheduler), len(all_claims(scheduler))) == (None, 1)
    scheduler.add(with_plugin("a", 4))
    assert scheduler.node_of("r") == "a"


def test_init_containers_borrow_from_later_ones_and_share_the_rest(start):
    first = [container("i0", 4), container("side", 1, restartPolicy="Always"), container("i2", 5)]
    pod = make_pod(
        "p",
        initContainers=[*first, container("i3", 1)],
        containers=[container("c4", 2), container("c5", 0)],
    )
    scheduler = start(SERVING, gpus("a", 6), pod)
    requests = made_for(scheduler)["spec"]["devices"]["requests"]
    assert {each["name"]: each["exactly"]["count"] for each in requests} == {
        "container-1-request-1": 1,
        "container-2-request-1": 3,
        "container-4-request-1": 2,
    }
    mappings = pointer(scheduler)["requestMappings"]
    assert [(each["containerName"], int(each["requestName"][10])) for each in mappings] == [
        *[("side", 1), ("c4", 4)],
        *[("i0", 1), ("i0", 4), ("i0", 2)],
        *[("i2", 4), ("i2", 2)],
        ("i3", 4),
    ]


@pytest.mark.parametrize(("version", "node"), [("1.35", None), ("1.36", "a")])
def test_every_class_serves_a_resource_of_its_own_name(start, version, node):
    pod = asking("p", resource="deviceclass.resource.kubernetes.io/gpu")
    scheduler = start(device_class(), gpus("a"), pod, kubernetes_version=version)
    assert scheduler.node_of("p") == node


def test_of_classes_that_name_one_resource_the_newest_serves_it_then_the_first_by_name(start):
    def serving(name, day):
        made = device_class(name, f"{attribute('of')} == '{name}'", extendedResourceName=GPU)
        made["metadata"]["creationTimestamp"] = f"2026-01-0{day}T00:00:00Z"
        return made

    offered = devices("a", *({"of": name} for name in "xyz"))
    scheduler = start(serving("x", 1), serving("z", 2), serving("y", 2), offered)
    scheduler.add(asking("p"), asking("q"))
    assert (given(made_for(scheduler)), scheduler.node_of("q")) == (["a-1"], None)
    scheduler.delete("DeviceClass", "y")
    assert given(made_for(scheduler, "q")) == ["a-2"]


def test_a_pod_that_came_before_the_class_is_woken(start):
    scheduler = start(gpus("a"), asking("p"))
    assert f"Insufficient {GPU}" in scheduler.message("p")
    scheduler.add(SERVING)
    assert scheduler.node_of("p") == "a"


def test_a_failed_binding_takes_the_claim_with_it(start):
    scheduler = start(SERVING, gpus("a"), asking("p", labels={"fail": ""}))
    assert (scheduler.node_of("p"), all_claims(scheduler)) == (None, [])
    scheduler.advance(2)
    assert all_claims(scheduler) == [made_for(scheduler)]
    assert scheduler.node_of("p") == "a"


def test_a_retry_that_needs_no_claim_takes_back_the_pointer(start):
    scheduler = start(SERVING, gpus("a"), asking("p", labels={"fail": ""}))
    assert pointer(scheduler)
    scheduler.add(with_plugin("a", 1))
    scheduler.advance(2)
    assert (scheduler.node_of("p"), pointer(scheduler)) == ("a", None)


@pytest.mark.parametrize("labels", [{}, {GROUP_LABEL: "g"}], ids=["alone", "in a gang"])
def test_a_claim_that_the_last_leader_left_is_deleted_first(start, start_batch, labels):
    last = start(SERVING, gpus("a"), asking("p"))
    pod = asking("p", labels=labels)
    pod["metadata"]["uid"] = last.get("Pod", "p")["metadata"]["uid"]
    left = made_for(last)
    left["metadata"] |= {"name": "left", "uid": "left"}
    scheduler = start_batch()
    scheduler.add(make_node("a"), SERVING, gpus("a"), pod_group("g", 1), left, pod)
    scheduler.advance(15)
    assert "cannot schedule extended resource claim" in scheduler.events("p")[0][1]
    assert all_claims(scheduler) == [made_for(scheduler)]
    assert scheduler.node_of("p") == "a"


@pytest.mark.parametrize("commits", [False, True])
def test_a_creation_with_no_reply_leaks_neither_a_claim_nor_a_device(start, commits):
    scheduler = start(SERVING, gpus("a"))
    cluster = scheduler._cluster
    real_create = cluster.create

    async def create(*args):
        cluster.create = real_create
        if commits:
            await real_create(*args)
        raise ApiError(0, "no reply")

    cluster.create = create
    scheduler.add(asking("p"))
    assert not scheduler.node_of("p")
    scheduler.advance(15)
    creations = "scheduler_resourceclaim_creates_total"
    assert [scheduler.metric(creations, status=each) for each in ("failure", "success")] == [1, 1]
    assert all_claims(scheduler) == [made_for(scheduler)]
    assert given(made_for(scheduler)) == ["a-0"]


def test_a_gang_gets_its_devices_whole_or_makes_no_claim(start_batch):
    scheduler = start_batch()
    members = [asking(name, 2, labels={GROUP_LABEL: "g"}) for name in "xyz"]
    nodes = make_node("a"), with_plugin("b", 2)
    scheduler.add(*nodes, SERVING, gpus("a", 3), pod_group("g", 3), *members)
    assert (bound(scheduler), all_claims(scheduler)) == (set(), [])
    scheduler.add(gpus("a", 4, generation=2))
    scheduler.advance(15)
    assert bound(scheduler) == set("xyz")
    taken = [name for each in all_claims(scheduler) for name in given(each)]
    assert sorted(taken) == ["a-0", "a-1", "a-2", "a-3"]


def test_the_node_must_list_the_pods_other_extended_resources_even_if_they_are_ignored(start):
    fpga = "example.com/fpga"
    scheduler = start(SERVING, gpus("a"), args={"NodeResourcesFit": {"ignoredResources": [fpga]}})
    scheduler.add(make_pod("p", resources={GPU: 1, fpga: 1}))
    assert scheduler.message("p").startswith("0/2 nodes are available: 2 cannot fit resource.")

    scheduler.add(make_node("a", resources={fpga: 0}))
    scheduler.advance(10)
    assert scheduler.node_of("p") == "a"


def test_more_than_a_claim_can_hold_is_left_to_device_plugins(start):
    pod = make_pod("p", containers=[container("x", 30), container("y", 3)])
    scheduler = start(SERVING, gpus("a", 40), pod)
    assert "2 extended resources exceed the claim limit of 32 devices" in scheduler.message("p")
    scheduler.add(with_plugin("b", 40))
    assert scheduler.node_of("p") == "b"
