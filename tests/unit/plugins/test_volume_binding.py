import random

import pytest

from pyscheduler.config import ConfigError
from pyscheduler.framework import ApiError, Pod, Status
from pyscheduler.plugins import VolumeBinding
from pyscheduler.testing import make_node, make_pod
from tests.support.engine import plugin, wakes
from tests.support.volumes import (
    BIND_COMPLETED,
    DRIVER,
    HOST,
    SELECTED_NODE,
    TRACKING,
    ZONE,
    bound,
    capacity,
    claim,
    inline_user,
    meant_for,
    storage_class,
    user,
    volume,
    where,
)

PV, PVC = "PersistentVolume", "PersistentVolumeClaim"
NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
NO_SPACE = "node(s) did not have enough free storage"
UNREACHABLE = "node(s) didn't match PersistentVolume's node affinity"
IMMEDIATE = "pod has unbound immediate PersistentVolumeClaims"
DELETING = {"deletionTimestamp": "2025-01-01T00:00:00Z"}
Hold = plugin(
    "Hold", permit=lambda state, pod, node: Status.wait(60) if "held" in pod.name else None
)


def dynamic(size=1, **fields):
    return claim(size=size, of="dynamic", **fields)


@pytest.fixture
def s(start):
    scheduler = start(Hold)
    scheduler.add(make_node("a", zone="x"), make_node("b", zone="x"), make_node("c", zone="y"))
    scheduler.add(storage_class(), storage_class("dynamic", DRIVER))
    return scheduler


def complete(s, claim_name, volume_name):
    """What the volume controller does."""
    patch = {"metadata": {"annotations": BIND_COMPLETED}, "spec": {"volumeName": volume_name}}
    s.patch(PVC, claim_name, patch)


def holders(s, *volumes):
    return [s.get(PV, name)["spec"].get("claimRef", {}).get("name") for name in volumes]


def selected_node(s):
    return s.get(PVC, "data")["metadata"].get("annotations", {}).get(SELECTED_NODE)


def reserved(s):
    reservations = s.plugin(VolumeBinding)._reservations
    return {*reservations.by_claim, *reservations.claim_by_volume}


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([], 'persistentvolumeclaim "data" not found'),
        ([claim(meta=DELETING)], 'persistentvolumeclaim "data" is being deleted'),
        (
            [claim(bound_to="v", phase="Lost")],
            'persistentvolumeclaim "data" bound to non-existent persistentvolume "v"',
        ),
        ([claim(of="")], IMMEDIATE),
        ([claim(of="missing")], IMMEDIATE),
        ([claim(of="now"), storage_class("now", volumeBindingMode="Immediate")], IMMEDIATE),
        ([claim(volumeName="v"), volume("v")], IMMEDIATE),
        ([claim(bound_to="v")], 'persistentvolume "v" not found'),
        (bound("data", on="elsewhere"), f"3 {UNREACHABLE}"),
        ([claim()], f"3 {NO_VOLUME}"),
        (
            [dynamic(), TRACKING, storage_class("dynamic", DRIVER, ["x"])],
            f"1 {NO_VOLUME}, 2 {NO_SPACE}",
        ),
    ],
)
def test_says_why_a_claim_keeps_its_pod_pending(s, objects, message):
    s.add(*objects, user("p", "data"))
    assert s.message("p") == f"0/3 nodes are available: {message}."


def test_a_node_can_be_refused_for_a_bound_and_an_unbound_claim_at_once(s):
    s.add(*bound("old", on="a"), claim(), user("p", "old", "data"))
    assert s.message("p") == f"0/3 nodes are available: 2 {UNREACHABLE}, 3 {NO_VOLUME}."


GOLD = {"matchLabels": {"tier": "gold"}}


@pytest.mark.parametrize(
    ("objects", "feasible"),
    [
        (bound("data"), "abc"),
        (bound("data", terms=[[where(ZONE, "y")], [where(HOST, "a")]]), "ac"),
        ([claim(), volume("v")], "abc"),
        ([claim(size=2), volume("v", on="a"), volume("w", 2, on="b")], "b"),
        ([claim(), volume("v", terms=[[where(ZONE, "x"), where(HOST, "b", "c")]])], "b"),
        ([claim(), volume("v", terms=[[where(HOST, "a", operator="NotIn")]])], "bc"),
        ([claim(), volume("v", terms=[[]])], ""),
        ([claim(), volume("v", of="other")], ""),
        ([claim(), volume("v", phase="Released")], ""),
        ([claim(), volume("v", meta=DELETING)], ""),
        ([claim(), volume("v", volumeMode="Block")], ""),
        ([claim(), volume("v", volumeAttributesClassName="fast")], ""),
        ([claim(), volume("v", accessModes=["ReadOnlyMany"])], ""),
        ([claim(), volume("v", accessModes=["ReadOnlyMany", "ReadWriteOnce"])], "abc"),
        ([claim(), volume("v", claimRef=meant_for("another"))], ""),
        ([claim(), volume("v", claimRef=meant_for("data", uid="an earlier one"))], ""),
        ([claim(), volume("v"), volume("w", 9, on="c", claimRef=meant_for("data"))], "c"),
        (
            [
                claim(selector=GOLD),
                volume("v", on="a"),
                volume("w", on="b", meta={"labels": {"tier": "gold"}}),
            ],
            "b",
        ),
        ([dynamic()], "abc"),
        ([dynamic(meta={"annotations": {SELECTED_NODE: "b"}})], "b"),
        ([dynamic(), storage_class("dynamic", DRIVER, ["y"])], "c"),
        ([dynamic(), TRACKING, volume("v", of="dynamic", on="a")], "a"),
        ([dynamic(2), TRACKING, capacity("k", {ZONE: "x"}, capacity="2Gi")], "ab"),
        ([dynamic(2), TRACKING, capacity("k", {ZONE: "x"}, capacity="1Gi")], ""),
        ([dynamic(), TRACKING, capacity("k", {ZONE: "x"}, "other", capacity="9Gi")], ""),
        ([dynamic(), TRACKING, capacity("k", None, capacity="9Gi")], ""),
        (
            [
                dynamic(2),
                TRACKING,
                capacity("k", {HOST: "a"}, capacity="9Gi", maximumVolumeSize="1Gi"),
                capacity("l", {HOST: "c"}, maximumVolumeSize="2Gi"),
            ],
            "c",
        ),
    ],
)
def test_nodes_that_can_satisfy_a_claim(s, objects, feasible):
    s.add(*objects, user("p", "data"))
    assert s.attempts("p")[0].feasible == set(feasible)


def test_each_claim_takes_the_smallest_volume_that_is_left(s):
    s.add(volume("v9", 9, on="a"), volume("v3", 3, terms=[[where(ZONE, "x")]]))
    s.add(volume("v4", 4, on="a"), claim("big", 3), claim("small", 1), user("p", "big", "small"))
    assert s.attempts("p")[0].feasible == {"a"}
    assert holders(s, "v3", "v4", "v9") == ["small", "big", None]


@pytest.mark.parametrize("seed", range(10))
def test_matching_all_nodes_at_once_equals_trying_each_as_things_change(s, seed):
    rng, zones, volumes = random.Random(seed), {"a": "x", "b": "x", "c": "y"}, {}
    for step, size in enumerate(rng.sample(range(1, 100), 30)):
        name = rng.choice("abcde")
        if name in zones and len(zones) > 1 and rng.random() < 0.3:
            del zones[name]
            s.delete("Node", name)
        else:
            zones[name] = rng.choice("xy")
            s.add(make_node(name, zone=zones[name]))
        terms = [
            (rng.choice([HOST, ZONE]), rng.sample("abcdexy", 2), rng.choice(["In", "In", "NotIn"]))
            for _ in range(rng.randint(1, 2))
        ]
        volumes[name := f"v{rng.randrange(8)}"] = size, terms
        s.add(volume(name, size, terms=[[where(k, *v, operator=op)] for k, v, op in terms]))
        wanted = {f"c{step}-{i}": rng.randint(1, 70) for i in range(rng.randint(1, 3))}
        s.add(*(claim(*each) for each in wanted.items()), user(f"held{step}", *wanted))

        expected = set()
        for node, zone in zones.items():
            labels = {HOST: node, ZONE: zone}
            sizes = [
                size
                for size, terms in volumes.values()
                if any((labels[key] in values) == (op == "In") for key, values, op in terms)
            ]
            pairs = zip(sorted(sizes)[::-1], sorted(wanted.values())[::-1], strict=False)
            if sum(has >= needs for has, needs in pairs) == len(wanted):
                expected.add(node)
        assert s.attempts(f"held{step}")[0].feasible == expected
        s.delete("Pod", f"held{step}")
        assert not reserved(s)


def test_an_ephemeral_volume_needs_a_claim_that_the_pod_owns(s):
    s.add(volume("v", on="b"), inline_user("p", {"ephemeral": {}}))
    assert 'ephemeral volume controller to create the persistentvolumeclaim "p-v"' in s.message("p")
    s.add(claim("p-v"))
    assert "PVC default/p-v was not created for pod default/p (pod is not owner)" in s.message("p")
    owner = {"uid": s.get("Pod", "p")["metadata"]["uid"], "controller": True}
    s.add(claim("p-v", meta={"ownerReferences": [owner]}))
    complete(s, "p-v", "v")
    assert s.node_of("p") == "b"


@pytest.mark.parametrize(("ref", "is_marked"), [(None, True), (meant_for("data"), False)])
def test_the_pod_is_bound_only_after_its_claim(s, ref, is_marked):
    s.add(claim(), volume("v", on="b", claimRef=ref), user("p", "data"))
    written = s.get(PV, "v")
    assert written["spec"]["claimRef"]["uid"] == s.get(PVC, "data")["metadata"]["uid"]
    assert (
        "pv.kubernetes.io/bound-by-controller" in written["metadata"]["annotations"]
    ) is is_marked
    assert (s.node_of("p"), reserved(s)) == (None, set())
    complete(s, "data", "v")
    assert s.node_of("p") == "b"


@pytest.mark.parametrize("of", ["local", "dynamic"])
def test_pods_that_share_an_unbound_claim_share_its_reservation(s, of):
    s.add(claim(of=of), *(volume(f"v{node}", on=node) for node in "abc"))
    s.add(user("held1", "data"), user("held2", "data"))
    s.delete("Pod", "held1")
    s.add(user("p", "data"), user("q", "data"))
    node = s.attempts("held1")[0].node
    assert [s.attempts(pod)[0].feasible for pod in ("held2", "p", "q")] == [{node}] * 3
    s.add(volume("new", of="dynamic", on=node, claimRef=meant_for("data")))
    complete(s, "data", f"v{node}" if of == "local" else "new")
    assert (s.node_of("p"), s.node_of("q"), len(s.attempts("q"))) == (node, node, 1)


@pytest.mark.parametrize("release", [lambda s: s.delete("Pod", "held"), lambda s: s.advance(61)])
def test_a_reserved_volume_goes_to_a_waiting_pod_once_released(s, release):
    s.add(volume("v"), claim("first"), claim(), user("held", "first"), user("p", "data"))
    assert NO_VOLUME in s.message("p")
    release(s)
    assert holders(s, "v") == ["data"]


def test_a_what_if_gives_each_volume_out_once_and_takes_it_back(start):
    placed = []

    async def try_a_gang(state, pod):
        with s.plugin(trial).handle.what_if() as what_if:
            for name in ("one", "two", "three") if pod.name == "gang" else ():
                member = user(name, name)
                member["metadata"]["uid"] = name
                placed.append(await what_if.place(Pod.from_dict(member)))

    s = start(trial := plugin("Trial", pre_filter=try_a_gang))
    s.add(make_node("a"), make_node("b"), storage_class(), volume("v", on="a"), volume("w", on="b"))
    s.add(claim("one"), claim("two"), claim("three"), make_pod("gang"))
    assert sorted(placed[:2]) == ["a", "b"]
    assert NO_VOLUME in placed[2].message
    assert (reserved(s), holders(s, "v", "w")) == (set(), [None, None])


def provision_elsewhere(s):
    s.add(volume("new", on="elsewhere"))
    complete(s, "data", "new")


@pytest.mark.parametrize(
    ("of", "mishap", "error"),
    [
        ("local", lambda s: s.add(volume("v", on="a")), 'ClaimRef got reset for pv "v"'),
        ("local", lambda s: s.delete(PV, "v"), 'pv "v" was deleted'),
        ("local", lambda s: s.delete(PVC, "data"), 'PVC "data" was deleted'),
        ("local", lambda s: complete(s, "data", "w"), 'PVC "data" got bound to another volume'),
        ("local", lambda s: s.delete("Node", "a"), 'failed to get node "a"'),
        ("local", lambda s: s.advance(600.5), "context deadline exceeded"),
        ("dynamic", lambda s: s.add(dynamic()), 'provisioning failed for PVC "data"'),
        ("dynamic", provision_elsewhere, 'pv "new" node affinity doesn\'t match node'),
    ],
)
def test_a_binding_that_goes_wrong_is_rolled_back(s, of, mishap, error):
    s.add(claim(of=of), volume("v", on="a"), user("p", "data"))
    assert s.queue_of("p") == "binding"
    mishap(s)
    prefix = 'running PreBind plugin "VolumeBinding": binding volumes: '
    assert s.message("p").startswith(prefix + error)
    assert (s.queue_of("p"), reserved(s)) == ("backoff", set())


@pytest.mark.parametrize(
    ("meanwhile", "holder", "queue"),
    [
        ({"metadata": {"labels": {"new": "label"}}}, "data", "binding"),
        ({"spec": {"claimRef": meant_for("rival", uid="r")}}, "rival", "backoff"),
    ],
)
def test_a_write_never_overwrites_a_change_that_it_has_not_seen(s, meanwhile, holder, queue):
    api = s.plugin(VolumeBinding).handle.api

    async def overtaken(*args):
        del api.patch
        await api.patch(*args[:3], meanwhile)
        return await api.patch(*args)

    api.patch = overtaken
    s.add(claim(), volume("v"), user("p", "data"))
    assert (holders(s, "v"), s.queue_of("p"), len(s.attempts("p"))) == ([holder], queue, 1)


def test_a_refused_write_releases_the_reservation_and_is_retried(s):
    api = s.plugin(VolumeBinding).handle.api

    async def refuse(*_):
        del api.patch
        raise ApiError(403, "forbidden")

    api.patch = refuse
    s.add(dynamic(), user("p", "data"))
    assert s.message("p") == 'running PreBind plugin "VolumeBinding": forbidden'
    assert (selected_node(s), reserved(s)) == (None, set())
    s.advance(3)
    assert selected_node(s) == s.attempts("p")[1].node


SMALL = capacity("k", {HOST: "a"}, capacity="1Mi")


@pytest.mark.parametrize(
    ("before", "change", "helps"),
    [
        ([claim()], volume("v"), True),
        ([claim(), volume("v", phase="Pending")], volume("v"), True),
        ([claim()], volume("v", of="other"), False),
        ([claim(size=2)], volume("v"), False),
        ([claim()], volume("v", claimRef=meant_for("another")), False),
        ([claim()], claim("another"), False),
        ([claim(of="")], volume("v", of=""), False),
        ([claim(of="new")], storage_class("new", DRIVER), True),
        ([claim(of="new")], storage_class("other", DRIVER), False),
        (
            [dynamic(), storage_class("dynamic", DRIVER, ["z"])],
            storage_class("dynamic", DRIVER, ["x"]),
            True,
        ),
        ([dynamic(meta={"annotations": {SELECTED_NODE: "gone"}})], dynamic(), True),
        ([dynamic(), TRACKING, SMALL], SMALL | {"capacity": "1Gi"}, True),
        ([dynamic(), TRACKING, SMALL], SMALL | {"capacity": "2Mi"}, False),
        ([dynamic(), TRACKING], TRACKING | {"spec": {}}, True),
        (bound("data", on="d"), make_node("d"), True),
        (bound("data", terms=[[where(ZONE, "z")]]), make_node("a", zone="z"), True),
        (bound("data", on="d"), volume("unrelated"), False),
    ],
)
def test_a_parked_pod_is_retried_only_for_what_helps(s, before, change, helps):
    s.add(*before, user("p", "data"))
    assert wakes(s, change) is helps
    assert (s.attempts("p")[-1].node is not None) is helps


@pytest.mark.parametrize(
    ("objects", "obstacle"),
    [
        ([dynamic(), TRACKING], ("CSIDriver", DRIVER)),
        ([claim(), volume("v"), volume("w", on="gone", claimRef=meant_for("data"))], (PV, "w")),
    ],
)
def test_a_deletion_can_help(s, objects, obstacle):
    s.add(*objects, user("p", "data"))
    assert s.queue_of("p") == "unschedulable"
    s.delete(*obstacle)
    assert s.queue_of("p") == "binding"


@pytest.mark.parametrize("order", [1, -1])
def test_pods_follow_a_binding_in_whichever_order_its_halves_arrive(s, order):
    s.add(claim(of=""), user("p", "data"), user("q", "data"))
    for half in bound("data", on="b")[::order]:
        assert s.node_of("p") is None
        s.advance(2)
        s.add(half)
    assert (s.node_of("p"), s.node_of("q")) == ("b", "b")


def test_args_and_the_points_that_kube_scheduler_allows(start):
    args = {"bindTimeoutSeconds": 45, "shape": [{"utilization": 0, "score": 0}]}
    points = {"score": {"enabled": [{"name": "VolumeBinding"}]}}
    s = start(args={"VolumeBinding": args}, points=points)
    s.add(make_node("a"), storage_class("dynamic", DRIVER), dynamic(), user("p", "data"))
    s.advance(44)
    assert not s.message("p")
    s.advance(1.5)
    assert "deadline exceeded" in s.message("p")
    with pytest.raises(ConfigError, match="bindTimeoutSeconds"):
        start(args={"VolumeBinding": {"bindTimeoutSeconds": -1}})


def test_a_pod_with_only_a_token_volume_runs_no_volume_filter(s):
    s.add(inline_user("p", {"projected": {}}))
    assert s.node_of("p")
    for name in ("VolumeRestrictions", "NodeVolumeLimits", "VolumeBinding", "VolumeZone"):
        assert s.metric("scheduler_plugin_evaluation_total", plugin=name) == 0


def test_failures_to_bind_volumes_are_counted(s):
    s.add(dynamic(), user("p", "data"))
    assert s.metric("scheduler_volume_scheduling_stage_error_total") == 0
    s.patch(PVC, "data", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    assert s.metric("scheduler_volume_scheduling_stage_error_total", operation="bind") == 1
