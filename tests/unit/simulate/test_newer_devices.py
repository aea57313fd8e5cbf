"""Shared, partitioned and tainted devices, and extended resources, in a simulation."""

import json

import pytest

from pyscheduler.offline.manifests.snapshot import scrub
from pyscheduler.testing import make_node, make_pod
from tests.support.devices import DRIVER, ask, claimant, device_class, gpus, template, template_user

GPU = "example.com/gpu"
CLUSTER = [make_node("a"), device_class(extendedResourceName=GPU), template("one")]


def with_spec(manifest, **fields):
    return manifest | {"spec": manifest["spec"] | fields}


def memory(amount):
    return {"memory": {"value": amount}}


def part(name, amount, of="card", **fields):
    return {
        "name": name,
        "consumesCounters": [{"counterSet": of, "counters": memory(amount)}],
    } | fields


def counters(*names):
    return [{"name": name, "counters": memory("40Gi")} for name in names]


def halves_or_whole(of="card", **fields):
    sizes = {"half0": "20Gi", "half1": "20Gi", "whole": "40Gi"}
    return [part(f"{of}-{name}", size, of, **fields) for name, size in sizes.items()]


def users(number):
    return [template_user(f"p{n}", "one") for n in range(number)]


def given(outcome):
    return sorted(
        (pod["node"], each["pool"], each["device"])
        for pod in outcome["pods"].values()
        for each in pod["devices"]
    )


def test_each_pod_lists_the_devices_of_its_claims(simulate):
    pods = [*claimant("named", ask(2)), *users(1), make_pod("extended", resources={GPU: 1})]
    others = [make_pod("plain"), *claimant("pending", ask(9))]

    outcome = simulate([*CLUSTER, gpus("a", 4), *pods, *others])

    counts = {name: len(pod["devices"]) for name, pod in outcome["pods"].items()}
    assert counts == {"named": 2, "p0": 1, "extended": 1, "plain": 0, "pending": 0}
    assert given(outcome) == [("a", "a", f"a-{number}") for number in range(4)]
    assert outcome["pods"]["p0"]["devices"][0].keys() == {"driver", "pool", "device"}


def test_copies_fit_until_the_devices_that_serve_their_resource_run_out(simulate):
    fit = simulate([*CLUSTER, gpus("a", 3), make_pod("p", resources={GPU: 1})], "--fit=p")["fit"]

    assert fit["copies"] == 2
    assert fit["message"].endswith("1 cannot allocate all claims. still not schedulable")


def test_the_text_counts_the_shares_of_a_workload(invoke):
    card = {"name": "card", "allowMultipleAllocations": True, "capacity": memory("40Gi")}
    share = template("share", ask(capacity={"requests": {"memory": "16Gi"}}))
    spec = {"parallelism": 3, "template": {"spec": template_user("", "share")["spec"]}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec}
    objects = [*CLUSTER, with_spec(gpus("a"), devices=[card]), share, job]

    text = invoke("-f", "-", stdin=json.dumps(objects)).stdout

    assert f"Job default/j  {DRIVER}/a/card x2\n" in text
    assert "2 pods placed, 1 pending" in text


def test_a_resource_that_devices_serve_strands_nothing_and_overfills_nothing(simulate):
    by_plugin = make_node("b", resources={GPU: 1})
    pods = [make_pod(name, cpu=1, resources={GPU: 1}) for name in "pq"]

    resources = simulate([*CLUSTER, gpus("a", 2), by_plugin, *pods])["resources"]

    assert resources[GPU] == {"allocatable": 1, "requested": 1, "stranded": 0}
    assert resources["cpu"]["stranded"] == 3000  # only b's, whose one GPU is taken


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1alpha3"])
def test_a_taint_rule_is_read_in_each_version(simulate, version):
    spec = {"deviceSelector": {"device": "a-0"}, "taint": {"key": "broken", "effect": "NoExecute"}}
    header = {"apiVersion": f"resource.k8s.io/{version}", "kind": "DeviceTaintRule"}
    rule = header | {"metadata": {"name": "r"}, "spec": spec}

    outcome = simulate([*CLUSTER, gpus("a", 2), rule, *users(2)])

    assert (given(outcome), outcome["notes"]) == ([("a", "a", "a-1")], [])


def test_v1beta1_keeps_counters_taints_tolerations_and_capacity(simulate):
    tainted = part("", "20Gi", taints=[{"key": "spot", "effect": "NoSchedule"}])
    shared = part("", "20Gi", allowMultipleAllocations=True, capacity=memory("2Gi"))
    basics = {"tainted": tainted, "shared": shared, "beyond": part("", "20Gi")}
    devices = [
        {"name": n, "basic": {k: v for k, v in b.items() if k != "name"}} for n, b in basics.items()
    ]
    beta = {"apiVersion": "resource.k8s.io/v1beta1"}
    objects = [with_spec(gpus("a"), devices=devices, sharedCounters=counters("card")) | beta]
    share = {"capacity": {"requests": {"memory": "1Gi"}}}
    wishes = [share, share, {"tolerations": [{"key": "spot", "operator": "Exists"}]}, {}]
    for number, wish in enumerate(wishes):
        claim, pod = claimant(f"p{number}")
        request = {"name": "r", "deviceClassName": "gpu", **wish}
        objects += [with_spec(claim, devices={"requests": [request]}) | beta, pod]

    pods = simulate([*CLUSTER, *objects])["pods"].values()

    devices = [[each["device"] for each in pod["devices"]] for pod in pods]
    assert devices == [["shared"], ["shared"], ["tainted"], []]


def only(key, field="matchExpressions"):
    term = {field: [{"key": key, "operator": "In", "values": ["a"]}]}
    return {"nodeSelector": {"nodeSelectorTerms": [term]}}


@pytest.mark.parametrize("counters_reach", [{"nodeName": "a"}, {"allNodes": True}])
@pytest.mark.parametrize(
    "reach",
    [{"nodeName": "a"}, only("kubernetes.io/hostname"), only("metadata.name", "matchFields")],
)
def test_an_added_node_gets_partitions_with_counters_of_its_own(simulate, reach, counters_reach):
    pool = {"pool": "a", "slices": 2, "generation": 2}
    slices = [
        with_spec(gpus("parts", **pool, **reach), devices=halves_or_whole()),
        with_spec(gpus("counters", 0, **pool, **counters_reach), sharedCounters=counters("card")),
        gpus("outdated", pool="a", nodeName="a"),
    ]

    outcome = simulate(
        [*CLUSTER, *slices, *users(5)], "--add-nodes=a=1", "--kubernetes-version=1.37"
    )

    assert given(outcome) == [
        (node, pool, f"card-half{half}")
        for node, pool in (("a", "a"), ("a-copy-1", "a-copy-1/a"))
        for half in (0, 1)
    ]


def test_of_a_pool_that_spans_nodes_only_the_models_own_devices_are_copied(simulate):
    devices = [
        *halves_or_whole("on-a", nodeName="a"),
        *halves_or_whole("on-b", nodeName="b"),
        {"name": "network", "allNodes": True},
    ]
    pool = {"pool": "rack", "slices": 2, "perDeviceNodeSelection": True}
    slices = [
        with_spec(gpus("parts", **pool), devices=devices),
        with_spec(gpus("counters", 0, **pool), sharedCounters=counters("on-a", "on-b")),
    ]
    objects = [*CLUSTER, make_node("b"), *slices, *users(9)]

    outcome = simulate(objects, "--add-nodes=a=1", "--kubernetes-version=1.37")

    assert len(given(outcome)) == 7
    assert [each for each in given(outcome) if each[1] != "rack"] == [
        ("a-copy-1", "a-copy-1/rack", "on-a-half0"),
        ("a-copy-1", "a-copy-1/rack", "on-a-half1"),
    ]


def test_newer_fields_of_a_pod_are_accepted_and_kept_in_a_snapshot(simulate):
    sizes = {"resources": {"requests": {"cpu": "1"}}, "allocatedResources": {"cpu": "1"}}
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [1]}}
    mapping = {"containerName": "c", "resourceName": GPU, "requestName": "r"}
    pod = make_pod(
        "p",
        node="a",
        tolerations=[{"key": "sla", "operator": each, "value": "1"} for each in ("Gt", "Lt")],
        volumes=[{"name": "model", "image": {"reference": "model:1"}}],
        hostUsers=False,
    )
    pod["spec"]["containers"][0] |= {"name": "c", "restartPolicyRules": [rule]}
    pod["status"] = sizes | {
        "containerStatuses": [{"name": "c", **sizes}],
        "initContainerStatuses": [{"name": "init", **sizes}],
        "extendedResourceClaimStatus": {"resourceClaimName": "c", "requestMappings": [mapping]},
    }
    saved = json.loads(json.dumps(pod))

    scrub(saved)

    assert saved == pod
    assert simulate([make_node("a"), saved])["pods"]["p"]["node"] == "a"
