import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.engine import container

TAKEN = "0/1 nodes are available: 1 node(s) didn't have free ports for the requested pod ports."


def listener(port=80, *, sidecar=False, **fields):
    ports = [{"containerPort": 8080, "hostPort": port, **fields}]
    return container("listener", sidecar=sidecar, ports=ports)


@pytest.mark.parametrize(
    ("one", "other", "clash"),
    [
        (listener(), listener(protocol="TCP"), True),
        (listener(), listener(81), False),
        (listener(0), listener(0), False),
        (listener(), listener(protocol="UDP"), False),
        (listener(), listener(hostIP="10.0.0.1"), True),
        (listener(hostIP="10.0.0.1"), listener(hostIP="10.0.0.1"), True),
        (listener(hostIP="10.0.0.1"), listener(hostIP="10.0.0.2"), False),
    ],
)
def test_clashes_in_either_order(start, one, other, clash):
    for first, second in [(one, other), (other, one)]:
        scheduler = start()
        scheduler.add(make_node("a"), make_pod("first", containers=[first]))
        scheduler.add(make_pod("p", containers=[second]))
        assert scheduler.message("p") == (TAKEN if clash else "")


@pytest.mark.parametrize("sidecar", [False, True])
def test_of_init_containers_only_sidecars_hold_ports(start, sidecar):
    scheduler = start()
    scheduler.add(make_node("a"), make_pod("first", initContainers=[listener(sidecar=sidecar)]))
    scheduler.add(make_pod("p", containers=[listener()]))
    assert scheduler.message("p") == (TAKEN if sidecar else "")


def test_only_the_deletion_of_a_clashing_pod_wakes_it(start):
    scheduler = start()
    holders = [make_pod(f"on-{port}", containers=[listener(port)], node="a") for port in (80, 81)]
    scheduler.add(make_node("a"), *holders, make_pod("p", containers=[listener(80)]))
    scheduler.delete("Pod", "on-81")
    scheduler.delete("Pod", "on-80")
    assert [attempt.node for attempt in scheduler.attempts("p")] == [None, "a"]
