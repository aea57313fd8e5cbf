"""Corners in which the differential test found kube-scheduler's answer to be surprising."""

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
