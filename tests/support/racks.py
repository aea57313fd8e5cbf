"""Nodes in blocks and racks, and gangs that ask for them."""

from collections import Counter

from pyscheduler.testing import make_node
from tests.support.batch import GPU, gpu_pod, member, pod_group

BLOCK, RACK = "example.com/block", "example.com/rack"
LEVELS = {"Coscheduling": {"topologyLevels": [BLOCK, RACK]}}
REQUIRED, PREFERRED = "pyscheduler.io/required-topology", "pyscheduler.io/preferred-topology"
ONE_RACK = {REQUIRED: RACK}


def racks(gpus=1, **sizes):
    """`b1_r2=3` is the nodes b1-r2-0 to b1-r2-2."""
    return [
        make_node(f"{block}-{rack}-{n}", resources={GPU: gpus}, labels={BLOCK: block, RACK: rack})
        for path, size in sizes.items()
        for block, rack in [path.split("_")]
        for n in range(size)
    ]


def asking(name, size, annotations, minimum=None, **fields):
    members = [member(name, n, annotations=annotations, **fields) for n in range(size)]
    return [*members, pod_group(name, minimum or size)]


def in_one_rack(name, size, minimum=None, **fields):
    return asking(name, size, {REQUIRED: RACK}, minimum, **fields)


def near(name, size, minimum=None, **fields):
    return asking(name, size, {PREFERRED: RACK}, minimum, **fields)


def busy(*nodes, **fields):
    return [gpu_pod(f"on-{node}", node=node, **fields) for node in nodes]


def why(scheduler, pod="g-0"):
    return scheduler.message(pod).partition(" waits: ")[2]


def where(scheduler, prefix):
    """How many of those pods each rack has."""
    pods = scheduler._cluster.objects("Pod")
    nodes = (p["spec"].get("nodeName") for p in pods if p["metadata"]["name"].startswith(prefix))
    return Counter(node.rpartition("-")[0] for node in nodes if node)
