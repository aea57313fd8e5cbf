"""The device features of later releases, with the real claim controller and the shipped role.

The tests share one control plane and one scheduler. Each has a node to itself.
"""

import itertools

import pytest

from e2e.tools import DEPLOY
from pyscheduler.testing import make_node, make_pod, wait_for
from tests.live.conftest import SPAWNED
from tests.live.faults.support import LAPSING_LEASE, leads
from tests.support.devices import DRIVER, ask, claim, device_class, given, results, template, user
from tests.support.gates import (
    card,
    gated_control_plane,
    partition,
    partitioned_card,
    share,
    shared_card,
)
from tests.support.inventory import Inventory
from tests.support.scheduler_process import SchedulerProcess

CLAIM = "ResourceClaim"
GPU = "example.com/gpu"
ATTACHED, FAILED = "example.com/Attached", "example.com/AttachFailed"
CONDITIONS = {"bindingConditions": [ATTACHED], "bindingFailureConditions": [FAILED]}
PROMPTLY = 60  # well short of the flush, which would make up for a missing hint
_node_numbers = itertools.count()


@pytest.fixture(scope="module")
def control_plane():
    controllers = ["resourceclaim-controller", "garbage-collector-controller"]
    with gated_control_plane(controllers=controllers) as cluster:
        cluster.kubectl("apply", "-k", DEPLOY)
        cluster.client.create(device_class(extendedResourceName=GPU))
        # 1.35 is the first to show where a pod waits.
        args = ["--kubernetes-version=1.35"]
        SchedulerProcess(cluster, args=args, kubeconfig=shipped_identity(cluster), fork=True)
        yield cluster


@pytest.fixture
def cluster(control_plane, request):
    request.node.stash[SPAWNED] = lambda: control_plane.processes[2:]
    return control_plane


@pytest.fixture
def node(cluster):
    return Node(cluster.client, f"node-{next(_node_numbers)}")


def shipped_identity(cluster, server=None):
    token = cluster.service_account_token("pyscheduler", "pyscheduler")
    return cluster.write_kubeconfig(server=server, token=token)


class Node:
    """A node, and a namespace of its name for pods that must run there."""

    def __init__(self, api, name):
        self.api, self.name = api, name
        api.create_all([make_node(name), {"kind": "Namespace", "metadata": {"name": name}}])

    def add(self, *manifests):
        for each in manifests:
            each["metadata"]["namespace"] = self.name
            if each["kind"] == "Pod":
                each["spec"]["nodeSelector"] = {"kubernetes.io/hostname": self.name}
        self.api.create_all(manifests)

    def add_user(self, name, request):
        entries = [{"name": "gpu", "resourceClaimTemplateName": name}]
        self.add(template(name, request), make_pod(name, resourceClaims=entries))

    def pod(self, name):
        return self.api.get("Pod", name, self.name)

    def claim_of(self, name):
        status = self.pod(name)["status"]
        [entry] = status.get("resourceClaimStatuses") or [status["extendedResourceClaimStatus"]]
        return self.api.get(CLAIM, entry["resourceClaimName"], self.name)

    def starts(self, name):
        """Returns its devices."""
        wait_for(lambda: self.pod(name)["status"]["phase"] == "Running", PROMPTLY, f"{name} to run")
        return given(self.claim_of(name))

    def waits(self, name):
        def is_told():
            return "cannot allocate all claims" in str(self.pod(name)["status"].get("conditions"))

        wait_for(is_told, PROMPTLY, f"{name} to be refused")
        assert "nodeName" not in self.pod(name)["spec"]

    def end(self, name):
        ended = {"status": {"phase": "Succeeded"}}
        self.api.patch("Pod", name, ended, self.name, subresource="status")

    def notes(self, reason):
        return [e["message"] for e in self.api.list("Event", self.name) if e["reason"] == reason]


def test_three_pods_share_a_card_and_a_fourth_starts_when_one_ends(node):
    node.api.create(shared_card(node.name))
    for name in "abc":
        node.add_user(name, share("25Gi"))
    assert [node.starts(name) for name in "abc"] == [["shared"]] * 3
    shares = [result for name in "abc" for result in results(node.claim_of(name))]
    assert [each["consumedCapacity"] for each in shares] == [{"memory": "25Gi"}] * 3
    assert len({each["shareID"] for each in shares}) == 3

    node.add_user("d", share("25Gi"))
    node.waits("d")
    node.end("b")
    assert node.starts("d") == ["shared"]


def test_an_extended_resource_gets_a_device_whose_claim_goes_with_the_pod(node):
    node.api.create(card(node.name, "only"))
    node.add(make_pod("first", resources={GPU: 1}))
    assert node.starts("first") == ["only"]
    made = node.claim_of("first")["metadata"]
    assert made["name"].startswith("first-extended-resources-")
    assert node.pod("first")["status"]["extendedResourceClaimStatus"]["requestMappings"] == [
        {"containerName": "main", "resourceName": GPU, "requestName": "container-0-request-0"}
    ]

    node.add(make_pod("second", resources={GPU: 1}))
    node.waits("second")
    node.api.delete("Pod", "first", node.name)
    assert node.starts("second") == ["only"]
    wait_for(lambda: not node.api.find(CLAIM, made["name"], node.name), what="the claim to go")


def test_a_whole_card_waits_until_none_of_its_partitions_is_in_use(node):
    node.api.create(partitioned_card(node.name))
    node.add_user("quarter", partition(1))
    assert node.starts("quarter") == ["blocks-0"]
    node.add_user("half", partition(2))
    assert node.starts("half") == ["blocks-23"]

    node.add_user("whole", partition(4))
    node.waits("whole")
    node.end("quarter")
    node.end("half")
    assert node.starts("whole") == ["blocks-0123"]


def test_a_taint_rule_keeps_out_all_but_the_tolerant_until_it_is_removed(node):
    pool = f"{node.name}-shared"
    taint = {"key": "example.com/unhealthy", "effect": "NoSchedule"}
    rule = {"deviceSelector": {"driver": DRIVER, "pool": pool}, "taint": taint}
    node.api.create(shared_card(node.name))
    node.api.create({"kind": "DeviceTaintRule", "metadata": {"name": pool}, "spec": rule})
    probes = (f"probe-{number}" for number in itertools.count())

    def refused_probe():  # nothing else shows that the scheduler has heard of the rule
        node.add_user(name := next(probes), share("1Mi"))
        conditions = wait_for(lambda: node.pod(name)["status"].get("conditions"))
        return "cannot allocate all claims" in str(conditions) and name

    intolerant = wait_for(refused_probe, what="the rule to take effect")
    toleration = {"key": taint["key"], "operator": "Exists"}
    node.add_user("tolerant", share("1Gi") | {"tolerations": [toleration]})
    assert node.starts("tolerant") == ["shared"]
    assert results(node.claim_of("tolerant"))[0]["tolerations"] == [toleration]

    node.waits(intolerant)
    node.api.delete("DeviceTaintRule", pool)
    assert node.starts(intolerant) == ["shared"]


def report(node, pod, condition):
    """As the device's driver does, once the pod waits for it."""
    wait_for(lambda: node.notes("BindingConditionsPending"), PROMPTLY, f"{pod} to wait")
    wait_for(lambda: node.pod(pod)["status"].get("nominatedNodeName") == node.name)
    assert "nodeName" not in node.pod(pod)["spec"]
    allocated = node.claim_of(pod)
    [result] = results(allocated)
    assert CONDITIONS.items() <= result.items()
    fields = {"reason": "Tried", "message": "so", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    device = {key: result[key] for key in ("driver", "pool", "device")}
    device["conditions"] = [{"type": condition, "status": "True", **fields}]
    name, patch = allocated["metadata"]["name"], {"status": {"devices": [device]}}
    node.api.patch(CLAIM, name, patch, node.name, subresource="status")
    return name


def test_a_pod_is_bound_once_its_binding_conditions_are_met(node):
    node.api.create(card(node.name, "attachable", **CONDITIONS))
    node.add_user("p", ask())
    report(node, "p", ATTACHED)
    assert node.starts("p") == ["attachable"]


def test_a_pod_whose_binding_condition_fails_gets_another_device(node):
    node.api.create(faulty := card(node.name, "faulty", **CONDITIONS))
    node.add_user("p", ask())
    wait_for(lambda: node.notes("BindingConditionsPending"), PROMPTLY, "p to wait")
    node.api.delete("ResourceSlice", faulty["metadata"]["name"])
    node.api.create(card(node.name, "sound"))
    name = report(node, "p", FAILED)
    assert node.starts("p") == ["sound"]
    failure = f'device binding failed: claim={name}, reason=Tried, message="so"'
    wait_for(lambda: failure in "".join(node.notes("FailedScheduling")), what=failure)


def test_a_pod_that_is_deleted_while_it_waits_frees_the_device_of_a_claim_that_stays(node):
    node.api.create(card(node.name, "attachable", **CONDITIONS))
    node.add(claim("kept"), user("p", "kept"))
    wait_for(lambda: node.notes("BindingConditionsPending"), PROMPTLY, "p to wait")
    node.api.delete("Pod", "p", node.name)
    wait_for(
        lambda: not given(node.api.get(CLAIM, "kept", node.name)), what="its device to be free"
    )


def test_a_failover_overcommits_no_share_and_no_counter(cluster, node, proxy, run_scheduler):
    config = {
        "profiles": [{"schedulerName": "replicated"}],
        "leaderElection": LAPSING_LEASE
        | {"resourceName": "pyscheduler", "resourceNamespace": "pyscheduler"},
    }
    api, through_proxy = node.api, shipped_identity(cluster, proxy.url)
    leader = run_scheduler(config, leader_elect=True, kubeconfig=through_proxy)
    wait_for(lambda: leads(leader))
    standby = run_scheduler(config, leader_elect=True, kubeconfig=shipped_identity(cluster))
    slices = api.create_all([shared_card(node.name), partitioned_card(node.name)])

    # Four allocations are written but their pods are not bound, and two more are on their way.
    status = f"/namespaces/{node.name}/resourceclaims/[^/]+/status$"
    unbound = proxy.on("PATCH", status, times=4).hold_reply()
    late = proxy.on("PATCH", status, times=2).hold()
    asks = {f"share-{number}": share("10Gi") for number in range(11)}
    asks |= {f"partition-{n}": partition(size) for n, size in enumerate([2, 1, 1, 1, 1, 2, 4])}
    node.add(*(claim(name, request) for name, request in asks.items()))
    node.add(*(user(name, name, schedulerName="replicated") for name in asks))
    unbound.wait(4)
    late.wait(2)
    leader.kill()
    late.release()
    wait_for(lambda: all(each.status for each in late.requests), what="the late writes to end")
    api.patch("Lease", "pyscheduler", {"spec": {"leaseDurationSeconds": 1}}, "pyscheduler")
    wait_for(lambda: leads(standby), what="the standby to lead")

    def both_cards_are_full():
        pods, claims = api.list("Pod", node.name), api.list(CLAIM, node.name)
        inventory = Inventory(slices, claims)
        assert not inventory.overcommitted()
        bound = {pod["metadata"]["name"] for pod in pods if "nodeName" in pod["spec"]}
        holders = {each["metadata"]["name"] for each in claims if given(each)}
        all_tried = all(pod["status"].get("conditions") for pod in pods)
        shares = sum(name.startswith("share") for name in bound)
        return all_tried and bound == holders and (shares, len(inventory.counters)) == (8, 4)

    wait_for(both_cards_are_full, PROMPTLY, "both cards to be full")
    standby.kill()
