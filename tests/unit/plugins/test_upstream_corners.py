"""Corners in which the differential test found kube-scheduler's answer to be surprising."""

import pytest

from pyscheduler.testing import InProcessScheduler, make_node, make_pod


def test_a_pod_that_is_unresolvable_at_pre_filter_keeps_its_nomination():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]
    pod = make_pod("pod", volumes=volumes) | {"status": {"nominatedNodeName": "node"}}

    with InProcessScheduler() as scheduler:
        scheduler.add(make_node("node"), pod)

        assert scheduler.message("pod") == (
            '0/1 nodes are available: persistentvolumeclaim "missing" not found.'
        )
        assert scheduler.get("Pod", "pod")["status"]["nominatedNodeName"] == "node"


@pytest.mark.parametrize(
    ("nominated", "reasons"),
    [
        ("wanted", "1 Insufficient cpu, 2 {narrowed} [NodeAffinity NodeResourcesFit]"),
        (
            "tainted",
            "1 Insufficient cpu, 1 {narrowed} [NodeAffinity TaintToleration], "
            "1 node(s) had untolerated taint(s)",
        ),
    ],
)
def test_the_plugin_that_rejects_the_nominated_node_is_named_with_the_narrowers(nominated, reasons):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["wanted"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    pod = make_pod("pod", cpu=8, affinity={"nodeAffinity": required})
    nodes = make_node("wanted"), make_node("tainted", taints=["spot"]), make_node("other")

    with InProcessScheduler() as scheduler:
        scheduler.add(*nodes, pod | {"status": {"nominatedNodeName": nominated}})

        expected = reasons.format(narrowed="node(s) didn't satisfy plugin(s)")
        assert scheduler.events("pod")[0][1].startswith(f"0/3 nodes are available: {expected}.")


def test_preemption_counts_a_read_write_once_pod_claim_once_however_many_pods_use_it():
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", "namespace": "default"},
        "spec": {"accessModes": ["ReadWriteOncePod"]},
    }
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    plugins = {"multiPoint": {"disabled": [{"name": "VolumeBinding"}, {"name": "VolumeZone"}]}}

    with InProcessScheduler(config={"profiles": [{"plugins": plugins}]}) as scheduler:
        scheduler.add(
            *(make_node("a"), make_node("b"), claim),
            make_pod("lower", node="a", volumes=volumes, priority=0),
            make_pod("higher", node="b", volumes=volumes, priority=9),
            make_pod("pod", volumes=volumes, priority=5),
        )

        assert scheduler.find("Pod", "lower") is None
        assert scheduler.node_of("pod") is None


def test_a_port_that_two_pods_hold_stays_taken_until_both_are_gone(start):
    containers = [{"name": "main", "ports": [{"hostPort": 80}]}]
    scheduler = start()
    scheduler.add(make_node("a"), *(make_pod(n, node="a", containers=containers) for n in "xy"))
    scheduler.add(make_pod("p", containers=containers))
    scheduler.delete("Pod", "x")
    assert scheduler.node_of("p") is None
    scheduler.delete("Pod", "y")
    assert scheduler.node_of("p") == "a"
