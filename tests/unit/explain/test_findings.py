"""What each built-in filter says of a node, and the change that it offers."""

import pytest

from pyscheduler.plugins import NodeDeclaredFeatures
from pyscheduler.testing import make_node, make_pod
from tests.support import devices, volumes
from tests.support.rules import REQUIRED, ZONE, apart, near, spread, term

WEB = {"app": "web"}
GPU = "example.com/gpu"
CORDON = "node.kubernetes.io/unschedulable:NoSchedule"
NODE = make_node("n", zone="a", labels={"disk": "hdd"})
DISK = {"awsElasticBlockStore": {"volumeID": "vol-1"}}


def on_port(name, **fields):
    pod = make_pod(name, **fields)
    pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return pod


def requiring(*expressions):
    terms = [{"matchExpressions": list(expressions)}]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


CASES = {
    "cpu": (
        [NODE, make_pod("old", cpu="2500m", node="n"), make_pod("p", cpu=2)],
        "asks for 2 cpu, with 1500m free of 4",
        "lower the cpu request from 2 to 1500m",
    ),
    "nearly no memory": (
        [
            NODE,
            make_pod("small", memory="1Gi", node="n"),
            make_pod("enough", memory="4Gi", node="n"),
            make_pod("large", memory="10Gi", node="n"),
            make_pod("p", memory="4Gi"),
        ],
        "asks for 4Gi memory, with 1Gi free of 16Gi",
        "remove default/enough",
    ),
    "no gpu": (
        [NODE, make_pod("p", resources={GPU: 1})],
        f"asks for 1 {GPU}, and the node has none",
        None,
    ),
    "no memory beside a device": (
        [
            NODE,
            devices.device_class(extendedResourceName=GPU),
            devices.gpus("n"),
            make_pod("p", resources={GPU: 1, "memory": "20Gi"}),
        ],
        "asks for 20Gi memory, with 16Gi free of 16Gi",
        "lower the memory request from 20Gi to 16Gi",
    ),
    "pod count": (
        [make_node("n", pods=1), make_pod("old", node="n"), make_pod("p")],
        "holds 1 of the 1 pods that it allows",
        "remove default/old",
    ),
    "only more important pods": (
        [make_node("n", pods=1), make_pod("old", node="n", priority=1), make_pod("p")],
        "holds 1 of the 1 pods that it allows",
        None,
    ),
    "taint": (
        [make_node("n", taints=["team=ml:NoSchedule"]), make_pod("p")],
        "has the taint team=ml:NoSchedule",
        "tolerate team=ml:NoSchedule",
    ),
    "taint out of bounds": (
        [
            make_node("n", taints=["sla=800"]),
            make_pod("p", tolerations=[{"key": "sla", "operator": "Gt", "value": "900"}]),
        ],
        "has the taint sla=800:NoSchedule, and the pod tolerates only whole numbers above 900",
        "tolerate sla=800:NoSchedule",
    ),
    "unwell node": (
        [make_node("n", taints=["node.kubernetes.io/not-ready:NoExecute"]), make_pod("p")],
        "has the taint node.kubernetes.io/not-ready:NoExecute",
        None,
    ),
    "cordon": (
        [make_node("n", unschedulable=True, taints=[CORDON]), make_pod("p")],
        "is cordoned",
        "uncordon n",
    ),
    "selector": (
        [NODE, make_pod("p", nodeSelector={"disk": "ssd", ZONE: "a"})],
        "nodeSelector wants disk=ssd, and the node has disk=hdd",
        "drop disk=ssd from nodeSelector",
    ),
    "node affinity": (
        [NODE, make_pod("p", affinity=requiring(volumes.where("rack", "r1", "r2")))],
        "node affinity wants rack In (r1, r2), and the node has no label rack",
        "drop rack In (r1, r2) from the required node affinity",
    ),
    "host port": (
        [NODE, on_port("old", node="n"), on_port("p")],
        "host port 80/TCP is taken by default/old",
        "remove default/old",
    ),
    "affinity": (
        [NODE, make_pod("p", affinity=near(term("db", ZONE)))],
        f"must be near a pod with app=db, and there is none in {ZONE}=a",
        "drop the required pod affinity",
    ),
    "anti-affinity": (
        [
            NODE,
            make_pod("old", labels=WEB, node="n"),
            make_pod("p", affinity=apart(term("web", ZONE))),
        ],
        f"must avoid pods with app=web, and {ZONE}=a has default/old",
        "drop the required anti-affinity to app=web",
    ),
    "repelled": (
        [
            NODE,
            make_pod("old", affinity=apart(term("web", ZONE)), node="n"),
            make_pod("p", labels=WEB),
        ],
        f"the anti-affinity of default/old keeps pods with app=web out of {ZONE}=a",
        "remove default/old",
    ),
    "skew": (
        [
            NODE,
            make_node("other", zone="b", unschedulable=True),
            make_pod("old", labels=WEB, node="n"),
            make_pod("p", labels=WEB, topologySpreadConstraints=[spread("web")]),
        ],
        f"{ZONE}=a has 1 matching pod, so the skew would be 2, and maxSkew is 1",
        f"raise maxSkew over {ZONE} from 1 to 2",
    ),
    "no domain": (
        [NODE, make_pod("p", topologySpreadConstraints=[spread("web", "rack")])],
        "spreads over rack, and the node has no such label",
        "make the spread over rack ScheduleAnyway",
    ),
    "volume elsewhere": (
        [NODE, *volumes.bound("data", on="other"), volumes.user("p", "data")],
        "claim data, bound to data: didn't match PersistentVolume's node affinity",
        None,
    ),
    "volume zone": (
        [NODE, *volumes.bound("data", meta={"labels": {ZONE: "b"}}), volumes.user("p", "data")],
        f"volume data is in {ZONE}=b, and the node has {ZONE}=a",
        None,
    ),
    "attach limit": (
        [
            NODE,
            volumes.storage_object(
                "CSINode",
                "n",
                spec={"drivers": [{"name": volumes.DRIVER, "allocatable": {"count": 0}}]},
            ),
            *volumes.bound("data"),
            volumes.user("p", "data"),
        ],
        f"needs 1 more attached by {volumes.DRIVER}, with room for 0",
        None,
    ),
    "missing driver": (
        [
            NODE,
            volumes.storage_object(
                "CSIDriver", volumes.DRIVER, spec={"preventPodSchedulingIfMissing": True}
            ),
            *volumes.bound("data"),
            volumes.user("p", "data"),
        ],
        f"needs the CSI driver {volumes.DRIVER}, which no CSINode lists for the node",
        None,
    ),
    "disk in use": (
        [NODE, volumes.inline_user("old", DISK, node="n"), volumes.inline_user("p", DISK)],
        "one of its disks is in use by default/old",
        "remove default/old",
    ),
}


@pytest.mark.parametrize(("objects", "finding", "step"), CASES.values(), ids=CASES)
def test_a_rejection_has_numbers_names_and_perhaps_a_way_out(explain, objects, finding, step):
    report = explain(*objects)
    assert (report.nearest_misses[0].node, report.nearest_misses[0].findings[0]) == ("n", finding)
    assert (report.change and report.change.steps) == (step and [step])


def test_an_undeclared_feature_is_named_with_its_use(explain):
    pod = make_pod("p", hostNetwork=True, hostUsers=False)
    assert explain(NODE, pod, plugins=[NodeDeclaredFeatures]).nearest_misses[0].findings == [
        "does not declare UserNamespacesHostNetworkSupport, "
        "which the pod needs for hostNetwork with hostUsers: false"
    ]


def test_the_change_is_for_the_node_that_needs_the_least(explain):
    nodes = [make_node("a", cpu=5), make_node("b", cpu=7), make_node("c", cpu=8, taints=["x"])]
    change = explain(*nodes, make_pod("p", cpu=8)).change
    assert (change.node, change.steps) == ("b", ["lower the cpu request from 8 to 7"])


def test_two_changes_to_one_container_add_up(explain):
    node = make_node("n", cpu=3, resources={GPU: 3})
    change = explain(node, make_pod("p", cpu=4, resources={GPU: 4})).change
    (container,) = change.pod_patch["spec"]["containers"]
    assert container["resources"] == {"requests": {"cpu": "3", GPU: "3"}, "limits": {GPU: "3"}}


def test_room_that_is_held_for_a_nominated_pod_is_not_free(explain):
    nominee = make_pod("nominee", cpu=1, labels=WEB) | {"status": {"nominatedNodeName": "n"}}
    report = explain(NODE, nominee, make_pod("p", cpu=4, affinity=apart(term("web"))))
    cpu, company = report.nearest_misses[0].findings
    assert cpu == "asks for 4 cpu, with 3 free of 4"
    assert company.endswith("counting the pods nominated here: default/nominee")
