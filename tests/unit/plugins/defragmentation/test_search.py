"""Which pods are moved for a job, and where to."""

from pyscheduler.testing import make_node, make_pod
from tests.support.batch import (
    bound,
    gang,
    gpu_pod,
)
from tests.support.moves import (
    apart_by,
    carry_out,
    owned,
    replica,
    scattered,
    whole,
)
from tests.support.queues import gpu_nodes, in_queue, queue
from tests.support.racks import LEVELS, in_one_rack, racks


def test_it_takes_the_fewest_pods_and_passes_over_those_with_nowhere_to_go(scheduler):
    sizes = {"node-0": [1, 1, 1], "node-1": [7], "node-2": [2, 2], "node-3": [1, 1, 1, 1]}
    pods = [replica(f"{at}-{n}", at, size) for at in sizes for n, size in enumerate(sizes[at])]
    scheduler.add(*gpu_nodes(4), *pods, whole())
    assert carry_out(scheduler).keys() == {"node-2-0", "node-2-1"}


def test_two_pods_are_not_both_given_the_one_hole(scheduler):
    scheduler.add(*gpu_nodes(5), *scattered(2, gpus=4), gpu_pod("bare", 4, node="node-2"))
    small = [replica(f"small-{n}", "node-3", gpus) for n, gpus in enumerate([2, 2, 1])]
    scheduler.add(*small, gpu_pod("large", 7, node="node-4"), *gang("train", 2, gpus=8))
    assert len(carry_out(scheduler)) == 4
    assert len(bound(scheduler, "train")) == 2


def test_a_pod_that_uses_only_cpu_is_moved_if_that_is_what_strands_the_gpus(scheduler):
    hog = owned(make_pod("hog", cpu=60, node="node-0"))
    scheduler.add(*gpu_nodes(1), make_node("plain", cpu=64), hog, whole(cpu=32))
    assert carry_out(scheduler) == {"hog": "plain"}


def test_such_a_pod_goes_where_the_profile_would_put_it_and_strands_no_other_gpus(start):
    scheduler = start("LeastFragmentation")
    hog = owned(make_pod("hog", cpu=60, node="node-0"))
    others = *gpu_nodes(1, 4, "small", cpu=61), make_node("plain", cpu=96)
    scheduler.add(*gpu_nodes(1), *others, hog, whole(cpu=32))
    assert carry_out(scheduler) == {"hog": "plain"}


def test_a_destination_passes_every_filter(scheduler):
    scheduler.add(*gpu_nodes(2), *scattered(2, **apart_by("kubernetes.io/hostname")))
    scheduler.add(*gpu_nodes(1, 1, "tainted", taints=["k=v:NoSchedule"]), *gpu_nodes(1, 4, "open"))
    scheduler.add(whole())
    assert carry_out(scheduler) == {"web-0": "open-0"}


def test_a_gang_gets_the_rack_that_takes_the_fewest_moves(start):
    scheduler = start(args=LEVELS)
    on = ["b1-r1-0", "b1-r1-0", "b1-r1-1", "b1-r2-0", "b1-r2-1", "b1-r3-0"]
    pods = [replica(f"web-{n}", node) for n, node in enumerate(on)]
    scheduler.add(*racks(8, b1_r1=2, b1_r2=2, b1_r3=1), *pods, *in_one_rack("train", 2, gpus=8))
    assert carry_out(scheduler).keys() == {"web-3", "web-4"}
    assert {scheduler.node_of(f"train-{n}") for n in (0, 1)} == {"b1-r2-0", "b1-r2-1"}


def test_a_pod_stays_in_its_queues_pool(start):
    scheduler = start("FairShare")
    own = gpu_nodes(2, labels={"pool": "a"})
    pods = [
        in_queue("a", replica("web-0", "node-0")),
        in_queue("a", gpu_pod("bare", node="node-1")),
    ]
    scheduler.add(*own, *gpu_nodes(1, 1, "outside"), *pods)
    scheduler.add(queue("a", nodeSelector={"pool": "a"}), in_queue("a", whole()))
    assert carry_out(scheduler) == {"web-0": "node-1"}
