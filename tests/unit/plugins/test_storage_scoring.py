"""The expected scores are worked out by hand from kube-scheduler 1.37's source."""

import pytest

from pyscheduler.testing import make_node
from tests.support.engine import scores
from tests.support.volumes import (
    DRIVER,
    HOST,
    TRACKING,
    bound,
    capacity,
    claim,
    meant_for,
    storage_class,
    user,
    volume,
)


def room(node, size, of="dynamic", **more):
    return capacity(f"{of}-{node}", {HOST: node}, of, capacity=f"{size}Gi", **more)


def scored(start, objects, version="1.37", **options):
    s = start(kubernetes_version=version, **options)
    s.add(make_node("a"), make_node("b"), TRACKING, storage_class())
    s.add(storage_class("dynamic", DRIVER), storage_class("fast", DRIVER))
    s.add(storage_class("untracked", "other.example.com"), *objects)
    claims = [each for each in objects if each["kind"] == "PersistentVolumeClaim"]
    s.add(user("p", *(each["metadata"]["name"] for each in claims)))
    assert s.attempts("p")[-1].feasible == {"a", "b"}
    return scores(s, "VolumeBinding")


def shape(*points):
    return {"VolumeBinding": {"shape": [{"utilization": u, "score": s} for u, s in points]}}


PROVISIONED = [claim("x", 10, "dynamic"), room("a", 30), room("b", 100)]
CASES = {
    "capacity": (PROVISIONED, 100 - 33, 100 - 10),
    "the smallest volume that fits": (
        [
            claim("x", 10),
            volume("a1", 20, on="a"),
            volume("a2", 90, on="a"),
            volume("b1", 10, on="b"),
        ],
        100 - 50,
        100 - 100,
    ),
    "volumes of a class add up": (
        [
            claim("x", 10),
            claim("y", 30),
            volume("all", 50),
            volume("a1", 30, on="a"),
            volume("b1", 10, on="b"),
        ],
        100 - 40 * 100 // 80,
        100 - 40 * 100 // 60,
    ),
    "capacity counts once": ([*PROVISIONED, claim("y", 15, "dynamic")], 100 - 83, 100 - 25),
    "claims that fit only one by one": ([*PROVISIONED, claim("y", 25, "dynamic")], 0, 100 - 35),
    "a half is rounded up": (
        [*PROVISIONED, claim("y", 1, "fast"), room("a", 2, "fast"), room("b", 5, "fast")],
        59,  # (67 + 50) / 2
        85,  # (90 + 80) / 2
    ),
    "a volume hides the claims to provision": (
        [
            *PROVISIONED,
            claim("y", 1, "fast"),
            volume("a1", 4, "fast", on="a"),
            room("b", 5, "fast"),
        ],
        100 - 25,
        85,
    ),
    "a volume that is set aside": (
        [claim("x", 1), volume("v", 5, claimRef=meant_for("x"))],
        80,
        80,
    ),
    "bound claims do not count": ([*PROVISIONED, *bound("old")], 67, 90),
    "nor do those of an untracked driver": ([*PROVISIONED, claim("y", 9, "untracked")], 67, 90),
    "no class counts": ([claim("x", 1, "untracked"), volume("a1", 4, "untracked", on="a")], 75, 0),
    "maximumVolumeSize only filters": (
        [
            claim("x", 10, "dynamic"),
            room("a", 40, maximumVolumeSize="10Gi"),
            capacity("b", {HOST: "b"}, maximumVolumeSize="20Gi"),
        ],
        100 - 25,
        0,
    ),
    "huge volumes": (
        [*(claim(f"x{i}", 2**24) for i in range(8)), *(volume(f"v{i}", 2**25) for i in range(8))],
        50,
        50,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_scores(start, case):
    objects, a, b = CASES[case]
    assert scored(start, objects) == {"a": a, "b": b}


@pytest.mark.parametrize(
    ("points", "a", "b"),
    [
        ([(0, 0), (100, 10)], 33, 10),
        ([(20, 10), (50, 0)], 100 - 43, 100),  # -100 * 13 / 30 is truncated toward zero
        ([(50, 3)], 30, 30),
    ],
)
def test_shapes(start, points, a, b):
    assert scored(start, PROVISIONED, args=shape(*points)) == {"a": a, "b": b}


def test_a_shape_may_list_its_points_in_any_order(start):
    backwards = scored(start, PROVISIONED, args=shape((100, 10), (0, 0), (0, 0)))
    assert backwards == scored(start, PROVISIONED, args=shape((0, 0), (100, 10)))
    assert backwards != scored(start, PROVISIONED)


@pytest.mark.parametrize("args", [None, shape((0, 0), (100, 10))])
def test_storage_is_not_scored_before_1_37(start, args):
    assert scored(start, PROVISIONED, "1.36", args=args) is None


def test_a_pod_whose_claims_are_bound_is_not_scored(start):
    assert scored(start, bound("old")) is None


@pytest.mark.parametrize(("version", "a", "b"), [("1.36", 0, 0), ("1.37", 3 * 67, 3 * 90)])
def test_the_score_takes_a_weight_and_needs_no_pre_score(start, version, a, b):
    points = {
        "preScore": {"disabled": [{"name": "VolumeBinding"}]},
        "score": {"enabled": [{"name": "VolumeBinding", "weight": 3}]},
    }
    assert scored(start, PROVISIONED, version, points=points) == {"a": a, "b": b}
