"""Gangs and quotas on a real API server."""

from pathlib import Path

import pytest

from pyscheduler.testing import wait_for
from tests.support.batch import BATCH_CONFIG, GPU, gang, gpu_pod, member, pod_group, quota, slots
from tests.support.rules import namespace, priority_class

CRDS = Path(__file__).parents[3] / "deploy" / "batch" / "crds"


@pytest.fixture
def client(cluster):
    cluster.kubectl("apply", "-k", CRDS)
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    return cluster.client


def bound(client, prefix="", namespace="default"):
    pods = [pod for pod in client.list("Pod", namespace) if "nodeName" in pod["spec"]]
    return {name for pod in pods if (name := pod["metadata"]["name"]).startswith(prefix)}


def create(client, *manifests):
    for manifest in manifests:
        client.create(manifest)


def test_competing_and_impossible_gangs(client, pods, start):
    client.create_all(slots(*"abcd"))
    start(BATCH_CONFIG)
    create(client, *gang("huge", 5))
    pods.wait_until_pending("huge-0", f"4 of 5 fit: 1 lacks {GPU}")
    create(
        client, *(each for pair in zip(gang("g", 3), gang("h", 3), strict=True) for each in pair)
    )
    pods.wait_until_pending("h-0", f"1 of 3 fit: 2 lack {GPU}")
    create(client, gpu_pod("plain"))
    wait_for(lambda: bound(client) == {"g-0", "g-1", "g-2", "plain"})
    for number in range(3):
        client.patch("Pod", f"g-{number}", {"status": {"phase": "Succeeded"}}, subresource="status")
    wait_for(lambda: len(bound(client, "h-")) == 3)
    assert not bound(client, "huge")


def test_no_member_binds_without_a_real_quorum(client, pods, start):
    create(client, *slots("a", "b"), gpu_pod("occupant", node="b"), *gang("g", 2))
    start(BATCH_CONFIG)
    for number in (0, 1) * 5:
        client.delete("Pod", f"g-{number}")
        create(client, member("g", number))
        pods.wait_until_pending(f"g-{number}", "1 of 2 fit")
    assert bound(client) == {"occupant"}
    client.delete("Pod", "occupant")
    assert {pods.wait_until_bound("g-0"), pods.wait_until_bound("g-1")} == {"a", "b"}


def test_a_gang_is_completed_after_a_failed_binding_and_after_a_restart(client, proxy, start):
    create(client, *slots(*"abcd"), *gang("g", 4), gpu_pod("thief"))
    refused = proxy.on("POST", "/g-2/binding").respond(403)
    scheduler = start(BATCH_CONFIG, kubeconfig=proxy.kubeconfig)
    wait_for(lambda: len(bound(client, "g-")) == 4)
    assert refused.hits == 1
    client.delete("Pod", "thief")

    lost = proxy.on("POST", "/h-[23]/binding", times=None).disconnect()
    create(client, *slots(*"efgh"), *gang("h", 4))
    wait_for(lambda: len(bound(client, "h-")) == 2 and lost.hits)
    scheduler.kill()
    client.delete("PodGroup", "h")
    scheduler = start(BATCH_CONFIG)
    wait_for(lambda: scheduler.metric("scheduler_pending_pods", queue="unschedulable") == 2)
    create(client, pod_group("h", 4))
    wait_for(lambda: len(bound(client, "h-")) == 4)


def test_nothing_is_evicted_for_a_gang_with_an_impossible_member(client, pods, start, kubelet):
    create(client, priority_class("urgent", 1000), *slots("a"), gpu_pod("low", node="a"))
    start(BATCH_CONFIG)
    urgent = {"priorityClassName": "urgent"}
    create(client, pod_group("g", 2), member("g", 0, **urgent))
    create(client, member("g", 1, nodeSelector={"pool": "x"}, **urgent))
    pods.wait_until_pending("g-0", "0 of 2 fit")
    for pod in client.list("Pod"):
        assert "deletionTimestamp" not in pod["metadata"]
        assert "nominatedNodeName" not in pod["status"]

    (second,) = slots("b")
    second["metadata"]["labels"]["pool"] = "x"
    create(client, second)
    assert (pods.wait_until_bound("g-0"), pods.wait_until_bound("g-1")) == ("a", "b")
    assert client.find("Pod", "low") is None


def test_a_namespace_borrows_and_loses_it_when_the_owner_returns(client, start, kubelet):
    create(
        client, namespace("owner"), *slots("n", gpus=8), quota("default", 1, 3), quota("owner", 3)
    )
    client.create_all([gpu_pod(f"p{number}") for number in range(4)])
    scheduler = start(BATCH_CONFIG)
    wait_for(lambda: scheduler.metric("scheduler_unschedulable_pods", plugin="CapacityScheduling"))
    wait_for(lambda: len(bound(client)) == 3)
    client.patch("ElasticQuota", "quota", {"spec": {"max": {GPU: "4"}}})
    wait_for(lambda: len(bound(client)) == 4)

    client.create_all([gpu_pod(f"q{number}", namespace="owner") for number in range(3)])
    wait_for(lambda: len(bound(client, namespace="owner")) == 3)
    assert len(bound(client)) == 1


def test_the_definitions_may_be_installed_later(cluster, pods, start):
    create(cluster.client, *slots("a", "b"), member("g", 0), member("g", 1))
    start(BATCH_CONFIG)
    pods.wait_until_pending("g-0", 'PodGroup "default/g" of scheduling.x-k8s.io not found')
    cluster.kubectl("apply", "-k", CRDS)
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    create(cluster.client, pod_group("g", 2))
    wait_for(lambda: len(bound(cluster.client)) == 2, 45)
