"""NodeResourcesFit and NodeResourcesBalancedAllocation."""

from random import Random

import numpy as np
import pytest

from pyscheduler.plugins.node_resources.resources import as_divisor, quotient
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import container, plugin, scores, wakes

GPU = "example.com/gpu"
FIT, BALANCED = "NodeResourcesFit", "NodeResourcesBalancedAllocation"


@pytest.mark.parametrize(
    ("asked", "args", "reasons"),
    [
        ({"cpu": 1, "memory": "1Gi"}, {}, ""),
        ({"cpu": "1001m"}, {}, "1 Insufficient cpu"),
        ({"cpu": 2, "memory": "2Gi"}, {}, "1 Insufficient cpu, 1 Insufficient memory"),
        ({"resources": {"ephemeral-storage": 0}}, {}, ""),
        ({"resources": {GPU: 1}}, {}, f"1 Insufficient {GPU}"),
        ({"resources": {GPU: 1}}, {"ignoredResources": [GPU]}, ""),
        ({"resources": {GPU: 1}}, {"ignoredResourceGroups": ["example.com"]}, ""),
        ({"cpu": 2}, {"ignoredResources": ["cpu"]}, "1 Insufficient cpu"),
        ({"memory": "8Ei"}, {}, "1 Insufficient memory"),
    ],
)
def test_filter(start, asked, args, reasons):
    scheduler = start(args={FIT: args})
    overcommitted = {"ephemeral-storage": "1Gi"}
    occupant = make_pod("occupant", cpu=3, memory="15Gi", resources=overcommitted, node="a")
    scheduler.add(make_node("a"), occupant, make_pod("p", **asked))
    assert scheduler.message("p") == (reasons and f"0/1 nodes are available: {reasons}.")
    assert scheduler.node_of("p") == (None if reasons else "a")


def test_pods_that_ask_for_nothing_still_count(start):
    scheduler = start()
    scheduler.add(make_node("a", pods=1), make_pod("first"), make_pod("p"))
    assert scheduler.message("p") == "0/1 nodes are available: 1 Too many pods."


def test_a_request_above_allocatable_is_unresolvable(start):
    seen = {}

    def look(state, pod, verdicts):
        seen.update(zip((node.name for node in verdicts.nodes), verdicts.resolvable, strict=True))

    scheduler = start(plugin("Probe", post_filter=look))
    scheduler.add(make_node("small", cpu=1), make_node("full"), make_pod("x", cpu=4, node="full"))
    scheduler.add(make_pod("p", cpu=2))
    assert seen == {"small": False, "full": True}


def strategy(kind, weights=None, shape=None):
    fields = {"type": kind}
    if weights:
        fields["resources"] = [{"name": name, "weight": each} for name, each in weights.items()]
    if shape:
        points = [{"utilization": used, "score": score} for used, score in shape.items()]
        fields["requestedToCapacityRatio"] = {"shape": points}
    return {FIT: {"scoringStrategy": fields}}


RATIO = "RequestedToCapacityRatio"
THREE = {BALANCED: {"resources": [{"name": name} for name in ("cpu", "memory", GPU)]}}


# With the pod, `a` has 3/4 of its CPU and 5/16 of its memory in use, and no GPU.
# `b` has 1/3 of its CPU, 1/8 of its memory and 1/2 of its GPUs in use.
@pytest.mark.parametrize(
    ("name", "args", "a", "b"),
    [
        (FIT, {}, (25 + 68) // 2, (66 + 87) // 2),
        (FIT, strategy("MostAllocated"), (75 + 31) // 2, (33 + 12) // 2),
        (FIT, strategy("MostAllocated", {"cpu": 1, GPU: 3}), 75, (33 + 3 * 50) // 4),
        (FIT, strategy("LeastAllocated", {"cpu": 1, "example.com/unasked": 9}), 25, 66),
        (FIT, strategy(RATIO, shape={0: 0, 100: 10}), 53, 23),  # 22.5 rounds up
        (FIT, strategy(RATIO, shape={20: 0, 50: 10}), (100 + 36) // 2, 43),  # a 0 drops out
        (FIT, strategy(RATIO, {"cpu": 1}, {0: 10, 70: 1}), 10, 100 - 42),  # -42.4 is -42
        (BALANCED, {}, 78, 89),  # 1 - 0.21875 and 1 - 0.10417
        (BALANCED, THREE, 78, 84),  # the deviation on `b` is 0.1534
    ],
)
def test_scores(start, name, args, a, b):
    scheduler = start(args=args | {FIT: {"ignoredResources": [GPU], **args.get(FIT, {})}})
    scheduler.add(make_node("a"), make_node("b", cpu=3, memory="8Gi", resources={GPU: 2}))
    scheduler.add(make_pod("occupant", cpu=2, memory="4Gi", node="a"))
    scheduler.add(make_pod("p", cpu=1, memory="1Gi", resources={GPU: 1}))
    assert scores(scheduler, name) == {"a": a, "b": b}


# The pod asks for a quarter of a node's CPU and a sixteenth of its memory.
@pytest.mark.parametrize(
    ("cpu", "memory", "before", "since"),
    [
        (0, "0", 90, 50 + (50 + 90 - 100) // 2),
        (0, "8Gi", 84, 50 + (50 + 84 - 75) // 2),
        (2, "4Gi", 78, 50 + (50 + 78 - 87) // 2),  # the 87.5 is truncated first
        (1, "7Gi", 100, 50 + (50 + 100 - 90) // 2),
        (0, "1536Mi", 95, 75),
    ],
)
def test_from_1_36_balance_is_scored_by_its_improvement(start, cpu, memory, before, since):
    for version, expected in (("1.35", before), ("1.36", since)):
        scheduler = start(kubernetes_version=version)
        scheduler.add(
            make_node("a"), make_node("b"), make_pod("x", cpu=cpu, memory=memory, node="a")
        )
        scheduler.add(make_pod("p", cpu=1, memory="1Gi"))
        assert scores(scheduler, BALANCED)["a"] == expected


@pytest.mark.parametrize(
    ("names", "cpu", "expected"),
    [(["cpu"], 1, {"a": 75, "b": 75}), (["cpu", GPU], 1, {"a": 75, "b": 75}), ([], 0, None)],
)
def test_from_1_36_with_nothing_to_balance(start, names, cpu, expected):
    args = {BALANCED: {"resources": [{"name": name} for name in names]}}
    scheduler = start(args=args, kubernetes_version="1.36")
    scheduler.add(make_node("a"), make_node("b"), make_pod("p", cpu=cpu))
    assert scores(scheduler, BALANCED) == expected


@pytest.mark.parametrize("pod_level", [False, True])
def test_fit_scores_unstated_requests_as_100m_and_200mi(start, pod_level):
    scheduler = start()
    scheduler.add(*(make_node(name, cpu=1, memory="1000Mi") for name in "ab"))
    pod = make_pod("p")
    if pod_level:
        pod["spec"]["resources"] = {"requests": {"cpu": "1"}}
    scheduler.add(make_pod("occupant", node="a"), pod)
    assert scores(scheduler, FIT) == {"a": (80 + 60) // 2, "b": (90 + 80) // 2}
    assert scores(scheduler, BALANCED) == ({"a": 50, "b": 50} if pod_level else None)


@pytest.mark.parametrize(
    ("change", "woken"),
    [
        (make_node("new", cpu=2), True),
        (make_node("new", cpu=1), False),
        (make_node("a", cpu=5), True),
        (make_node("a", pods=111), True),
        (make_node("a", memory="1Ti"), False),
        (make_node("a", cpu=3), False),
        (make_node("a", labels={"new": "label"}), False),
        (make_pod("occupant", cpu=3, memory="2Gi", node="a"), True),
        (make_pod("occupant", cpu=4, memory="1Gi", node="a"), False),
        (make_pod("another", node="a"), False),
        (make_pod("p", containers=[container("main", 1)]), True),
    ],
)
def test_hints(start, change, woken):
    scheduler = start()
    scheduler.add(make_node("a"), make_pod("occupant", cpu=4, memory="2Gi", node="a"))
    scheduler.add(make_pod("p", cpu=2))
    assert wakes(scheduler, change) == woken


@pytest.mark.parametrize(("order", "percent"), [(1, 75), (-1, 62)])
def test_the_score_and_the_nodes_total_count_sidecars_alike(start, order, percent):
    init = [container("sidecar", 1, sidecar=True), container("init", 2)][::order]
    scheduler = start(args=strategy("MostAllocated", {"cpu": 1}))
    scheduler.add(make_node("a"), make_node("b"), make_pod("p", cpu=1.5, initContainers=init))
    scheduler.add(make_pod("nothing", cpu=0))
    assert scores(scheduler, FIT) == {"a": percent, "b": percent}
    assert scores(scheduler, FIT, "nothing")[scheduler.node_of("p")] == percent


@pytest.mark.parametrize(
    ("strategy", "version"),
    [("LeastAllocated", "1.34"), ("MostAllocated", "1.36"), ("RequestedToCapacityRatio", "1.34")],
)
@pytest.mark.parametrize("names", [["cpu", "memory"], ["cpu", GPU], ["cpu", "memory", GPU]])
def test_scores_that_are_kept_from_replica_to_replica_equal_fresh_ones(
    start, monkeypatch, strategy, version, names
):
    shape = [{"utilization": 10, "score": 0}, {"utilization": 70, "score": 10}]
    scoring = {
        "type": strategy,
        "resources": [{"name": name, "weight": weight} for weight, name in enumerate(names, 1)],
        "requestedToCapacityRatio": {"shape": shape},
    }
    args = {
        FIT: {"scoringStrategy": scoring, "ignoredResources": [GPU]},
        BALANCED: {"resources": [{"name": name} for name in names]},
    }

    def all_scores():
        rng, scheduler = Random(1), start(args=args, kubernetes_version=version)
        for n in range(6):
            size = {"cpu": rng.randint(3, 9), "memory": f"{rng.randint(9, 99)}Gi"}
            scheduler.add(make_node(f"n{n}", **size, resources={GPU: n % 3 * 7}))
        asked = {"cpu": "333m", "memory": "777Mi", "resources": {GPU: 1}}
        scheduler.add(*(make_pod(f"p{n}", **asked) for n in range(40)))
        return [scheduler.attempts(f"p{n}")[0].scores for n in range(40)]

    kept = all_scores()
    monkeypatch.setattr("pyscheduler.cache.usage_memos.UsageMemos.get", lambda *_: None)
    assert kept == all_scores()
    assert len({str(each[FIT]) for each in kept}) > 10


@pytest.mark.parametrize("bits", [8, 44, 45, 46, 50, 56])
def test_a_quotient_is_exact_just_below_and_at_a_whole_number(bits):
    rng = Random(bits)
    divisors = [rng.randrange(2 ** (bits - 1), 2**bits) for _ in range(300)]
    dividends = [each * rng.randint(1, 100) - rng.randint(0, 1) for each in divisors]
    expected = [a // b for a, b in zip(dividends, divisors, strict=True)]
    assert quotient(np.array(dividends), as_divisor(np.array(divisors))).tolist() == expected
