from random import Random

import pytest

from bench.floor import claim_status
from bench.legality import device_violations, scattered_gangs, uncharged
from bench.measure import Measurement, misplaced
from bench.report import summarize
from bench.workloads import WORKLOADS
from bench.workloads.batch import RACK
from pyscheduler.testing import make_node


def build(name, scale=0.02, seed=1):
    return WORKLOADS[name](Random(seed), scale)


def outcome(workload, moves=None, evict=True):
    """The pods after the floor's plan, with some moved to other nodes."""
    plan = workload.plan()
    nodes = {step["pod"]: step["node"] for step in plan} | (moves or {})
    victims = {victim for step in plan for victim in step["victims"] if evict}
    return [
        {**pod, "spec": {**pod["spec"], "nodeName": nodes[name]}} if name in nodes else pod
        for pod in workload.all_pods()
        if (name := pod["metadata"]["name"]) not in victims
    ]


def problems(workload, moves=None, evict=True):
    return misplaced(workload, outcome(workload, moves, evict), changes=[])


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_is_repeatable_and_the_floors_plan_for_it_is_legal(name):
    assert build(name) == build(name)
    assert problems(build(name)) == []


@pytest.mark.parametrize(
    ("name", "moves", "expected"),
    [
        ("plain", {"pod-3": None}, "pod-3 is on no node"),
        ("plain", {"pod-3": "elsewhere"}, "pod-3 is on no node"),
        ("zone-spread", {"pod-1": "node-0"}, "a skew of 3 over topology.kubernetes.io/zone"),
        ("anti-affinity", {"pod-1": "node-0"}, "pod-1 shares node-0 with a pod"),
        ("preemption", {"pod-1": "node-0"}, "node-0 has 4 cpu and its pods request 7"),
        ("volumes", {"pod-1": "node-99"}, "pod-1 cannot reach its volume from node-99"),
        ("unschedulable", {"large-0": "node-0"}, "large-0 should not be on node-0"),
        ("gated", {"gated-7": "node-0"}, "gated-7 should not be on node-0"),
    ],
)
def test_the_check_finds_one_misplaced_pod(name, moves, expected):
    assert expected in "\n".join(problems(build(name), moves))


def test_the_check_finds_the_volume_that_is_one_too_many():
    workload = build("volumes")
    [driver] = workload.storage["CSINode"][0]["spec"]["drivers"]
    same_zone = {"pod-3": "node-0", "pod-6": "node-0"}
    for limit, expected in [(3, []), (2, ["node-0 can attach 2 of disk.example.com, and has 3"])]:
        driver["allocatable"]["count"] = limit
        assert problems(workload, same_zone) == expected


@pytest.mark.parametrize(
    ("moves", "culprits"),
    [
        ({"pod-0": "node-1"}, []),  # beside another team's database
        ({"pod-0": "node-50", "pod-1": "node-50"}, []),  # beside another team's backup
        ({"pod-0": "node-0"}, ["pod-0"]),  # node-0 and node-12 hold the databases of
        ({"pod-0": "node-12"}, ["pod-0"]),  # two namespaces of its team
        ({"pod-0": "node-1", "pod-48": "node-1"}, ["pod-0", "pod-48"]),
        ({"pod-12": "node-3"}, []),
        ({"pod-12": "node-1"}, ["pod-12"]),  # a zone with only other teams' databases
    ],
)
def test_the_check_follows_a_term_into_the_namespaces_that_it_selects(moves, culprits):
    found = problems(build("namespace-selectors", scale=0.03), moves)
    assert [each.split()[0] for each in found] == culprits


@pytest.mark.parametrize(
    ("name", "gone", "changes", "expected"),
    [
        ("unschedulable", "job-4", [], ["job-4 is gone"]),
        ("gated", "job-4", [{"deleted": "job-4"}], []),
        ("gated", "job-5", [{"deleted": "job-4"}], ["job-5 is gone"]),
    ],
)
def test_the_check_finds_a_pod_that_was_evicted_for_nothing(name, gone, changes, expected):
    workload = build(name)
    pods = [pod for pod in outcome(workload) if pod["metadata"]["name"] != gone]
    assert misplaced(workload, pods, changes) == expected


def test_the_check_finds_a_nomination_for_a_pod_that_fits_nowhere():
    workload = build("unschedulable")
    workload.unschedulable[0]["status"] = {"nominatedNodeName": "node-2"}
    assert problems(workload) == ["large-0 should not be nominated for node-2"]


def test_a_pod_may_be_bound_to_a_node_that_came_and_went():
    workload = build("churn")
    pods = outcome(workload, {"pod-0": "joined-0"})
    assert misplaced(workload, pods, [make_node("joined-0"), {"deleted": "joined-0"}]) == []
    assert misplaced(workload, pods, []) == ["pod-0 is on no node"]


def test_the_check_counts_pods_and_memory_too():
    workload = build("plain", scale=0.06)
    found = "\n".join(problems(workload, {f"pod-{i}": "node-0" for i in range(300)}))
    assert "node-0 has 110 pods and its pods request 300" in found
    assert "Gi memory" in found


def test_the_check_finds_preemptors_whose_victims_stayed():
    workload = build("preemption")
    assert len(problems(workload, evict=False)) == len(workload.nodes)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"device": "gpu-0"}, ["gpu.example.com/node-0/gpu-0 is given to both pod-0 and pod-10"]),
        ({"device": "gpu-7", "pool": "node-1"}, ["pod-10 should have one device of its node"]),
    ],
)
def test_the_check_finds_a_device_that_is_given_twice_or_out_of_reach(change, expected):
    workload = build("devices")
    plan = workload.plan()
    plan[10]["device"] |= change
    assert device_problems(workload, plan) == expected


def test_the_check_tells_racks_of_one_name_in_two_blocks_apart():
    workload = build("racks", scale=0.25)
    group = "scheduling.x-k8s.io/pod-group"
    first, second, *_ = sorted(workload.pending, key=lambda pod: pod["metadata"]["labels"][group])
    same_name = [
        node["metadata"]["name"]
        for node in workload.nodes
        if node["metadata"]["labels"][RACK] == "r0"
    ]

    def scattered(other):
        first["spec"]["nodeName"], second["spec"]["nodeName"] = same_name[0], other
        return len(scattered_gangs(workload.nodes, [first, second], workload.topology_levels))

    assert (scattered(same_name[1]), scattered(same_name[-1])) == (0, 1)


def test_the_check_finds_the_share_that_overcommits_a_card():
    workload = build("shares")
    plan = workload.plan()
    for moved, expected in [(1, []), (2, ["gpu.example.com/node-0/gpu-0 has 80Gi memory"])]:
        plan[moved]["node"] = plan[moved]["device"]["pool"] = "node-0"
        assert device_problems(workload, plan) == expected


def test_the_check_finds_a_share_that_is_too_small():
    workload = build("shares")
    plan = workload.plan()
    plan[3]["device"]["consumedCapacity"] = {"memory": "16G"}
    assert device_problems(workload, plan) == ["the share of pod-3 is not the one it asked for"]


def device_problems(workload, plan):
    pods = [{"metadata": {"name": s["pod"]}, "spec": {"nodeName": s["node"]}} for s in plan]
    claims = [
        claim | {"status": claim_status(step)}
        for claim, step in zip(workload.devices["ResourceClaim"], plan, strict=True)
    ]
    found = device_violations(workload.devices["ResourceSlice"], claims, pods)
    return [each.partition(",")[0] for each in found]


def test_mixed_has_500_applications_and_no_two_requests_alike():
    pods = build("mixed", scale=1).pending
    assert len({pod["metadata"]["labels"]["app"] for pod in pods[:500]}) == 500
    assert len({str(pod["spec"]["containers"][0]["resources"]) for pod in pods}) == 5000


def test_ratios_are_of_medians():
    def runs(*seconds):
        return [Measurement(s, s / 10, 100, 0, 0, 0, s / 2) for s in seconds]

    summary = summarize(
        {"pyscheduler": runs(9, 10, 50), "kube-scheduler": runs(20), "floor": runs(4)}
    )
    assert summary["pyscheduler"]["ratios"] == {
        "speed": 2,
        "cpu": 0.5,
        "memory": 1,
        "first-binding": 0.5,
        "floor": 2.5,
    }


def test_queues_has_the_plain_pods_in_500_queues_of_three_levels():
    workload = build("queues", scale=1)
    parents = {each["metadata"]["name"]: each["spec"].get("parent") for each in workload.queues}
    teams = {pod["metadata"]["labels"]["pyscheduler.io/queue"] for pod in workload.pending}
    assert (len(workload.pending), len(teams)) == (5000, 500)
    assert {parents[parents[parents[team]]] for team in teams} == {None}
    assert [p["spec"] for p in workload.pending] == [p["spec"] for p in build("plain", 1).pending]


def test_the_check_finds_a_pod_that_fair_share_did_not_charge():
    charged, missed, *_ = build("queues").pending
    charged["metadata"]["annotations"] = {"pyscheduler.io/charged-to": "team-0"}
    assert list(uncharged([charged, missed])) == ["pod-1 is not charged to its queue, team-1"]
