"""Gangs and quotas on a real API server."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from pyscheduler.testing import wait_for
from pyscheduler.testing.client import ApiError
from tests.support.batch import (
    BATCH_CONFIG,
    GPU,
    gang,
    gpu_pod,
    member,
    pod_group,
    quota,
    running_gang,
    slots,
)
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


@pytest.fixture
def deny(client):
    """Has real admission refuse an operation on the pods whose names begin with `prefix`."""

    def deny(operation, resource, prefix, probe):
        def is_in_force():
            try:
                probe()
            except ApiError as error:
                return "not today" in error.message
            return False

        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation]}
        check = {"expression": f"!request.name.startsWith('{prefix}')", "message": "not today"}
        specs = [
            {
                "matchConstraints": {"resourceRules": [rule | {"resources": [resource]}]},
                "validations": [check],
            },
            {"policyName": "deny", "validationActions": ["Deny"]},
        ]
        for kind, spec in zip(kinds, specs, strict=True):
            client.create({"kind": kind, "metadata": {"name": "deny"}, "spec": spec})
        wait_for(is_in_force, 60, "the policy to be in force")
        checks.append(is_in_force)

    kinds, checks = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"), []
    yield deny
    for kind in kinds:
        client.delete(kind, "deny")
    wait_for(lambda: not any(check() for check in checks), 60, "the policy to be lifted")


def test_competing_and_impossible_gangs(client, pods, start):
    (older_group, *older), (younger_group, *younger) = gang("g", 3), gang("h", 3)
    created = datetime.fromisoformat(client.create(older_group)["metadata"]["creationTimestamp"])
    client.create_all(slots(*"abcd"))
    start(BATCH_CONFIG)
    create(client, *gang("huge", 5))
    pods.wait_until_pending("huge-0", f"4 of 5 fit: 1 lacks {GPU}")
    # Ages are in whole seconds, and of two gangs of one age either may go first.
    wait_for(lambda: datetime.now(UTC) >= created + timedelta(seconds=1))
    create(client, younger_group)
    create(client, *(each for pair in zip(older, younger, strict=True) for each in pair))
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


def test_a_small_preemptor_takes_a_gang_whole(client, pods, start, kubelet):
    create(client, priority_class("urgent", 1000), *slots(*"abc"), *running_gang("low", "abc"))
    start(BATCH_CONFIG)
    create(client, gpu_pod("notebook", priorityClassName="urgent"))
    pods.wait_until_bound("notebook")
    wait_for(lambda: bound(client) == {"notebook"})


def test_a_victim_that_admission_protects_is_passed_over(client, pods, start, kubelet, deny):
    create(client, priority_class("urgent", 1000), priority_class("some", 1), *slots(*"abc"))
    create(client, gpu_pod("protected", node="a"))
    create(client, *(gpu_pod(f"other-{on}", node=on, priorityClassName="some") for on in "bc"))
    path = client.path("Pod", "protected", "default") + "?dryRun=All"
    deny("DELETE", "pods", "protected", lambda: client.request("DELETE", path))
    scheduler = start(BATCH_CONFIG)
    create(client, *gang("g", 2, priorityClassName="urgent"))
    wait_for(lambda: bound(client) == {"protected", "g-0", "g-1"})
    assert scheduler.log_entries("Could not evict a pod")


def test_no_one_is_evicted_for_a_gang_whose_bindings_admission_refuses(client, pods, start, deny):
    create(client, priority_class("urgent", 1000), *slots("a", "b"), *running_gang("low", "ab"))
    create(client, *gang("g", 2, priorityClassName="urgent"))
    binding = {"metadata": {"name": "g-0"}, "target": {"name": "a"}}
    path = client.path("Pod", "g-0", "default", "binding") + "?dryRun=All"
    deny("CREATE", "pods/binding", "g-", lambda: client.request("POST", path, binding))
    start(BATCH_CONFIG)
    pods.wait_until_pending("g-0", "not today")
    assert not any("deletionTimestamp" in pod["metadata"] for pod in client.list("Pod"))


def test_a_job_runs_all_its_completions_across_a_restart(cluster, client, start):
    """The last two pods come when four have succeeded, which no running scheduler has seen."""
    template = member("train", 0)
    template = {
        "metadata": {"labels": template["metadata"]["labels"]},
        "spec": template["spec"] | {"restartPolicy": "Never"},
    }
    spec = {"completions": 6, "parallelism": 4, "template": template}
    create(client, *slots(*"abcd"), pod_group("train", 4))
    create(client, {"kind": "Job", "metadata": {"name": "train"}, "spec": spec})
    cluster.start_controllers(["job"])
    scheduler = start(BATCH_CONFIG)
    wait_for(lambda: len(bound(client)) == 4)
    scheduler.kill()
    cluster.kubelet.start()
    wait_for(lambda: client.get("Job", "train")["status"].get("succeeded") == 4)
    start(BATCH_CONFIG)
    wait_for(lambda: client.get("Job", "train")["status"].get("succeeded") == 6)
