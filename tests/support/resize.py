"""Pods on the node `a` that are being resized."""

from pyscheduler.testing import make_pod
from tests.support.engine import container


def reporting(allocated, actuated):
    """The part of a pod's or a container's status that the kubelet fills in, for CPUs."""
    status = {"allocatedResources": {"cpu": str(allocated)}} if allocated else {}
    return status | ({"resources": {"requests": {"cpu": str(actuated)}}} if actuated else {})


def pod_level(wanted, allocated, actuated, name="old"):
    pod = make_pod(name, node="a")
    pod["spec"]["resources"] = {"requests": {"cpu": str(wanted)}}
    return pod | {"status": {"phase": "Running", **reporting(allocated, actuated)}}


def swapping(done=False):
    """One container goes from 3 CPUs to 1, and the other from 1 to 3."""
    sizes = {"x": 1, "y": 3} if done else {"x": 3, "y": 1}
    statuses = [{"name": name, **reporting(size, size)} for name, size in sizes.items()]
    pod = make_pod("old", node="a", containers=[container("x", 1), container("y", 3)])
    return pod | {"status": {"phase": "Running", "containerStatuses": statuses}}
