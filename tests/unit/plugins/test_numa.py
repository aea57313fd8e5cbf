import pytest

from pyscheduler.framework import Plugin, Pod, Status
from pyscheduler.plugins import NodeResourceTopologyMatch
from pyscheduler.plugins.numa.topology import fingerprint
from pyscheduler.testing import make_node, make_pod
from tests.support.numa import NIC, container, guaranteed, topology

NAME = "NodeResourceTopologyMatch"


@pytest.fixture
def start(pyscheduler_in_process):
    def start(*plugins, **args):
        scheduler = pyscheduler_in_process(NodeResourceTopologyMatch, *plugins, args={NAME: args})
        scheduler.add(make_node("n", cpu=64, memory="64Gi", resources={NIC: 8}))
        return scheduler

    return start


def run(scheduler, name):
    status = {"phase": "Running", "startTime": scheduler.now().isoformat()}
    scheduler.patch("Pod", name, {"status": status})


def running(pod):
    return pod | {"status": {"phase": "Running", "startTime": "2020-01-01T00:00:00Z"}}


def signed(*names):
    return {"nodeTopologyPodsFingerprint": fingerprint(Pod.from_dict(make_pod(n)) for n in names)}


def reserved(scheduler):
    ledger = scheduler.plugin(NodeResourceTopologyMatch).handle.ledger
    by_node = {uid for held in ledger("by node").values() for uid in held}
    assert by_node == set(ledger("node by pod"))
    return len(by_node)


def with_init(init_cpu, cpu, **fields):
    return guaranteed("p", cpu, initContainers=[container("init", init_cpu, **fields)])


CPU_AND_NIC_APART = [{"cpu": 4, NIC: 0}, {"cpu": 1, NIC: 2}]
WITH_NIC = make_pod("p", resources={"cpu": 2, "memory": "1Gi", NIC: 1})


@pytest.mark.parametrize(
    ("report", "pod", "refusal"),
    [
        (topology("n", 4, 4), guaranteed("p", 4), None),
        (topology("n", 4, 4), guaranteed("p", 5), "cannot align container"),
        (topology("n", 4, 4), guaranteed("p", 3, 3), None),
        (topology("n", 4, 4), guaranteed("p", 3, 3, 2), "cannot align container"),
        (topology("n", 4, 4, scope="pod"), guaranteed("p", 3, 3), "cannot align pod"),
        (topology("n", 4, 4, scope="pod"), with_init(4, 4), None),
        (topology("n", 4, 4, scope="pod"), with_init(1, 4, restartPolicy="Always"), "align pod"),
        (topology("n", 4, 4), with_init(5, 1), "cannot align init container"),
        (topology("n", 4, 1), with_init(4, 4), None),
        (topology("n", 2, 4), with_init(1, 4), "cannot align container"),
        (topology("n", 4, 1), with_init(2, 4, restartPolicy="Always"), "cannot align container"),
        (topology("n", 4, 4), guaranteed("p", "5500m"), None),
        (topology("n", 4, 4), make_pod("p", cpu=5), None),
        (topology("n", 4, 4, policy="best-effort"), guaranteed("p", 5), None),
        (topology("other", 1), guaranteed("p", 5), None),
        (topology("n", *CPU_AND_NIC_APART), WITH_NIC, "cannot align container"),
        (topology("n", *CPU_AND_NIC_APART), make_pod("p", cpu=2, resources={NIC: 2}), None),
        (topology("n", *CPU_AND_NIC_APART), make_pod("p", resources={NIC: 3}), "cannot align"),
        (topology("n", "many"), guaranteed("p", 1), "invalid node topology data"),
        (
            topology("n", 4, 4)
            | {"attributes": [], "topologyPolicies": ["SingleNUMANodePodLevel"]},
            guaranteed("p", 3, 3),
            "cannot align pod",
        ),
    ],
)
def test_the_filter_admits_as_the_kubelet_does(start, report, pod, refusal):
    scheduler = start()
    scheduler.add(report, pod)
    assert scheduler.node_of("p") == (None if refusal else "n")
    assert (refusal or "") in scheduler.message("p")


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("LeastAllocated", {"n": (50 + 75) // 2, "m": (75 + 50) // 2, "bare": 0}),
        ("MostAllocated", {"n": (12 + 12) // 2, "m": (25 + 50) // 2, "bare": 0}),
        ("BalancedAllocation", {"n": 96, "m": 96, "bare": 0}),
    ],
)
def test_a_node_scores_as_its_worst_zone(start, strategy, expected):
    scheduler = start(scoringStrategy={"type": strategy})
    scheduler.add(make_node("m"), make_node("bare"))
    scheduler.add(topology("n", {"cpu": 4, "memory": "4Gi"}, {"cpu": 16, "memory": "8Gi"}))
    scheduler.add(topology("m", {"cpu": 8, "memory": "2Gi"}), guaranteed("p", 2))
    assert scheduler.attempts("p")[0].scores[NAME] == expected


def test_fewer_and_closer_zones_score_higher(start):
    scheduler = start(scoringStrategy={"type": "LeastNUMANodes"})
    layouts = {"n": (4, 0, 0), "near": (2, 2, 0), "far": (2, 0, 2), "none": (1, 1)}
    for name, free in layouts.items():
        scheduler.add(make_node(name), topology(name, *free, policy="best-effort"))
    scheduler.add(guaranteed("p", 4))
    assert scheduler.attempts("p")[0].scores[NAME] == {"n": 94, "near": 82, "far": 76, "none": 0}


def test_a_burst_fills_each_zone_once_and_a_deletion_frees_one(start):
    scheduler = start()
    scheduler.add(topology("n", 6, 6), *(guaranteed(name, 4) for name in "abc"))
    assert [scheduler.node_of(name) for name in "abc"] == ["n", "n", None]
    scheduler.delete("Pod", "a")
    scheduler.advance(2)
    assert scheduler.node_of("c") == "n"
    scheduler.delete("Pod", "b")
    scheduler.delete("Pod", "c")
    assert reserved(scheduler) == 0


@pytest.mark.parametrize("signature", [{}, signed()])
def test_a_report_that_lacks_the_pod_ends_no_reservation(start, signature):
    scheduler = start()
    scheduler.add(topology("n", 4, 2, size=4, **signature), guaranteed("a", 4), guaranteed("b", 4))
    run(scheduler, "a")
    scheduler.add(topology("n", 4, 3, size=4, **signature))
    scheduler.advance(600)
    assert (scheduler.node_of("b"), reserved(scheduler)) == (None, 1)


def test_the_fingerprint_is_the_exporters():
    pod = Pod.from_dict(make_pod("pod1", namespace="namespace1"))
    assert fingerprint([pod]) == "pfp0v0019e0420efb37746c6"


def test_a_matching_fingerprint_ends_a_reservation(start):
    scheduler = start()
    scheduler.add(topology("n", 4, 4), guaranteed("a", 4))
    scheduler.add(topology("n", 0, 4, size=4, **signed("a")), guaranteed("b", 4))
    assert (scheduler.node_of("b"), reserved(scheduler)) == ("n", 1)


def test_a_pod_is_woken_when_the_start_of_another_confirms_a_report(start):
    scheduler = start()
    scheduler.add(topology("n", 4, 4), guaranteed("a", 4))
    scheduler.add(topology("n", 0, 4, size=4), guaranteed("b", 4))
    assert scheduler.node_of("b") is None
    run(scheduler, "a")
    assert scheduler.node_of("b") == "n"


def test_a_report_that_stays_the_same_is_believed_in_the_end(start):
    scheduler = start()
    scheduler.add(topology("n", 0, 4, size=4), guaranteed("successor", 4, node="n"))
    run(scheduler, "successor")
    scheduler.add(guaranteed("b", 4))
    scheduler.advance(100)
    assert scheduler.node_of("b") is None
    scheduler.advance(30)
    assert scheduler.node_of("b") == "n"


def test_pods_that_are_found_on_a_node_are_reserved_for_unless_long_started(start):
    scheduler = start()
    scheduler.add(topology("n", 0, 4, 4, size=4), running(guaranteed("old", 4, node="n")))
    scheduler.add(guaranteed("foreign", 4, node="n", schedulerName="default-scheduler"))
    scheduler.add(guaranteed("a", 4), guaranteed("b", 4))
    assert [scheduler.node_of(name) for name in "ab"] == ["n", None]


def test_a_failed_binding_and_a_what_if_hold_nothing(start):
    placed = []

    class Trial(Plugin):
        async def permit(self, state, pod, node_name):
            with self.handle.what_if() as trial:
                for name in "xy":
                    other = guaranteed(name, 4)
                    other["metadata"]["uid"] = name
                    placed.append(await trial.place(Pod.from_dict(other)) == "n")
            return Status.unschedulable("no")

    scheduler = start(Trial)
    scheduler.add(topology("n", 4, 4), guaranteed("a", 4), guaranteed("b", 4))
    assert (placed, reserved(scheduler)) == ([True, False] * 2, 0)


def test_a_reserved_node_can_be_discarded(start):
    scheduler = start(discardReservedNodes=True)
    scheduler.add(topology("n", 4, 4), guaranteed("a", 1), guaranteed("b", 1))
    assert "does not show yet" in scheduler.message("b")
    scheduler.add(topology("n", 3, 4, size=4, **signed("a")))
    scheduler.advance(2)
    assert scheduler.node_of("b") == "n"


def test_rows_follow_nodes_that_come_and_go(start):
    scheduler = start()
    scheduler.add(make_node("m"), topology("n", 4), topology("m", 1), guaranteed("a", 1))
    scheduler.delete("Node", "n")
    scheduler.add(guaranteed("b", 2))
    assert "cannot align" in scheduler.message("b")
    scheduler.add(topology("k", 0, 0, 2), make_node("k"))
    scheduler.advance(2)
    assert scheduler.node_of("b") == "k"


def test_preemption_frees_a_reservation(start):
    scheduler = start()
    scheduler.add(topology("n", 4), guaranteed("low", 4))
    scheduler.add(guaranteed("high", 4, priority=9))
    scheduler.advance(2)
    assert (scheduler.find("Pod", "low"), scheduler.node_of("high")) == (None, "n")


@pytest.mark.parametrize(("mode", "survivors"), [("Disabled", 3), ("Enabled", 1)])
def test_preemption_evicts_only_what_is_sure_to_free_a_zone(start, mode, survivors):
    scheduler = start(preemptionMode=mode)
    scheduler.add(*(running(guaranteed(name, 2, node="n")) for name in "abc"))
    scheduler.add(topology("n", 0, 2, size=4), guaranteed("high", 2, 2, priority=9))
    scheduler.advance(30)
    assert sum(bool(scheduler.find("Pod", name)) for name in "abc") == survivors


def test_profiles_share_reservations_and_their_end(pyscheduler_in_process):
    plugins = {"multiPoint": {"enabled": [{"name": NAME}]}}
    profiles = [{"schedulerName": name, "plugins": plugins} for name in ("pyscheduler", "second")]
    scheduler = pyscheduler_in_process(config={"profiles": profiles})
    scheduler.add(make_node("n", cpu=64), topology("n", 4, 4), guaranteed("a", 4))
    scheduler.add(topology("n", 0, 4, size=4), guaranteed("b", 4, schedulerName="second"))
    assert scheduler.node_of("b") is None
    run(scheduler, "a")
    assert scheduler.node_of("b") == "n"


def test_a_gang_takes_a_zone_for_each_member_or_none(start_batch):
    scheduler = start_batch(NodeResourceTopologyMatch)
    scheduler.add(make_node("n", cpu=64), topology("n", 6, 6))
    for name, size in (("large", 3), ("small", 2)):
        group = {
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"minMember": size},
        }
        labels = {"scheduling.x-k8s.io/pod-group": name}
        scheduler.add(group, *(guaranteed(f"{name}-{n}", 4, labels=labels) for n in range(size)))
        scheduler.advance(15)
    assert [scheduler.node_of(f"large-{n}") for n in range(3)] == [None] * 3
    assert [scheduler.node_of(f"small-{n}") for n in range(2)] == ["n"] * 2
    assert reserved(scheduler) == 2
