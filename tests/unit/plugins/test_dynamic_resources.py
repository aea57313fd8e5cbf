import asyncio

import pytest

from pyscheduler.framework import ApiError, Plugin, Status
from pyscheduler.plugins.dynamic_resources.expressions import Expression, compiled, load_library
from pyscheduler.plugins.dynamic_resources.search import Search
from pyscheduler.testing import make_node, make_pod
from tests.support.batch import GROUP_LABEL, bound, pod_group
from tests.support.devices import (
    DRIVER,
    FINALIZER,
    ask,
    attribute,
    claim,
    claimant,
    device_class,
    devices,
    given,
    gpus,
    results,
    selectors,
    template_user,
    user,
)

CLAIM, SLICE = "ResourceClaim", "ResourceSlice"
BIG, SMALL = {"big": True}, {"big": False}
IS_BIG = attribute("big")
SAME_NUMA = [{"matchAttribute": f"{DRIVER}/numa"}]


def in_zone(zone):
    expression = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}


class Hold(Plugin):
    """Keeps pods that are labelled `hold` at Permit, and fails those labelled `fail` at Bind."""

    def permit(self, state, pod, node_name):
        return Status.wait(600) if "hold" in pod.labels else None

    def pre_bind(self, state, pod, node_name):
        return Status.error("refused") if "fail" in pod.labels else None


@pytest.fixture
def start(pyscheduler_in_process):
    def start(*objects, **options):
        scheduler = pyscheduler_in_process(Hold, **options)
        nodes = [make_node("a", zone="x"), make_node("b", zone="x"), make_node("c", zone="y")]
        scheduler.add(*nodes, device_class(), *objects)
        return scheduler

    return start


def feasible(scheduler, pod="p"):
    return scheduler.attempts(pod)[0].feasible


def got(scheduler, name="p"):
    return given(scheduler.get(CLAIM, name))


def test_prebind_writes_the_finalizer_the_allocation_and_the_user(start):
    def opaque(value):
        return {"opaque": {"driver": DRIVER, "parameters": {"value": value}}}

    config = [opaque(2), opaque(3) | {"requests": ["r0/s0"]}, opaque(4) | {"requests": ["r0"]}]
    scheduler = start(device_class(config=[opaque(1)]), gpus("b", 3))
    scheduler.add(*claimant("p", [ask(4), ask(2)], config=config))
    written = scheduler.get(CLAIM, "p")
    allocation, uid = written["status"]["allocation"], scheduler.get("Pod", "p")["metadata"]["uid"]
    assert written["metadata"]["finalizers"] == [FINALIZER]
    assert written["status"]["reservedFor"] == [{"resource": "pods", "name": "p", "uid": uid}]
    assert results(written) == [
        {"request": "r0/s1", "driver": DRIVER, "pool": "b", "device": name}
        for name in ("b-0", "b-1")
    ]
    assert allocation["devices"]["config"] == [
        {"source": "FromClass", "requests": ["r0/s1"], **opaque(1)},
        {"source": "FromClaim", **opaque(2)},
        {"source": "FromClaim", "requests": ["r0"], **opaque(4)},
    ]
    [term] = allocation["nodeSelector"]["nodeSelectorTerms"]
    assert term["matchFields"] == [{"key": "metadata.name", "operator": "In", "values": ["b"]}]


@pytest.mark.parametrize(
    ("asks", "constraints", "expected"),
    [
        ([ask(2)], [], "ab"),
        ([ask(1, IS_BIG)], [], "ab"),
        ([ask(2, IS_BIG)], [], "b"),
        ([ask(1), ask(1, IS_BIG)], [], "ab"),  # on a, the first request must leave a-0
        ([ask(1, IS_BIG), ask(1, IS_BIG)], [], "b"),
        ([ask(2)], SAME_NUMA, "a"),
        ([ask(1), ask(1)], [SAME_NUMA[0] | {"requests": ["r0"]}], "ab"),
        ([ask(1)], [{"matchAttribute": "other.io/numa"}], ""),
        ([ask("All", IS_BIG)], [], "ab"),
        ([ask("All"), ask(1)], [], ""),
        ([[ask(3), ask(1, f"!{IS_BIG}")]], [], "ac"),
        ([ask(3)], [], ""),
    ],
)
def test_feasible_nodes(start, asks, constraints, expected):
    scheduler = start(
        devices("a", BIG | {"numa": 0}, SMALL | {"numa": 0}),
        devices("b", BIG | {"numa": 0}, BIG | {"numa": 1}),
        devices("c", SMALL | {"numa": 0}),
        *claimant("p", *asks, constraints=constraints),
    )
    assert feasible(scheduler) == set(expected)
    assert bool(scheduler.node_of("p")) == bool(expected)


def test_a_class_with_no_selectors_offers_every_device(start):
    scheduler = start(device_class("any", selectors=[]), gpus("a"), *claimant("p", ask(of="any")))
    assert got(scheduler) == ["a-0"]


def test_a_claim_with_no_requests_fits_a_cluster_with_no_devices(start):
    scheduler = start(claim("p") | {"spec": {}}, user("p", "p"))
    assert feasible(scheduler) == set("abc")
    assert scheduler.node_of("p")


def test_a_full_cluster_is_reported_in_upstreams_words(start):
    scheduler = start(gpus("a"), *claimant("first"), *claimant("p"))
    assert scheduler.message("p") == (
        "0/3 nodes are available: 3 cannot allocate all claims. still not schedulable, "
        "preemption: 0/3 nodes are available: 3 Preemption is not helpful for scheduling."
    )


def test_shared_devices_go_once_and_bind_the_claim_to_their_reach(start):
    scheduler = start(gpus("rack", nodeSelector=in_zone("x")), *claimant("p"))
    assert feasible(scheduler) == {"a", "b"}
    scheduler.add(user("again", "p"), gpus("anywhere", allNodes=True), *claimant("q"))
    assert (feasible(scheduler, "again"), feasible(scheduler, "q")) == ({"a", "b"}, set("abc"))
    assert "nodeSelector" not in scheduler.get(CLAIM, "q")["status"]["allocation"]
    scheduler.add(*claimant("late"))
    assert not scheduler.node_of("late")


def test_all_needs_every_device_but_admin_access_neither_waits_nor_takes(start):
    scheduler = start(gpus("a", 2), *claimant("first"), *claimant("all", ask("All")))
    scheduler.add(*claimant("admin", ask("All", adminAccess=True)), *claimant("p"))
    assert not scheduler.node_of("all")
    assert (got(scheduler, "admin"), got(scheduler)) == (["a-0", "a-1"], ["a-1"])


def test_all_as_a_fallback_gets_every_device(start):
    scheduler = start(gpus("a", 3), *claimant("p", [ask(1, "false"), ask("All")]))
    assert got(scheduler) == ["a-0", "a-1", "a-2"]


def test_only_a_pools_newest_generation_counts(start):
    old = gpus("old", pool="pool", nodeName="a")
    scheduler = start(old, gpus("new", pool="pool", generation=2, nodeName="b"), *claimant("p"))
    assert feasible(scheduler) == {"b"}


def test_all_waits_until_the_pool_is_complete(start):
    halves = [gpus(name, pool="a", slices=2, nodeName="a") for name in ("one", "two")]
    scheduler = start(halves[0], *claimant("p", ask("All")))
    assert "resource pool gpu.example.com/a is currently being updated" in scheduler.message("p")
    scheduler.add(halves[1])
    scheduler.advance(2)
    assert got(scheduler) == ["one-0", "two-0"]


def twins():
    first = gpus("a", slices=2)
    return [first, first | {"metadata": {"name": "twin"}}]


@pytest.mark.parametrize(
    ("slices", "wanted", "message"),
    [
        ([gpus("a")], claim("p", ask(of="tpu")), "request r0: device class tpu does not exist"),
        (
            [gpus("a")],
            claim("p", ask(1, IS_BIG)),
            f"claim default/p: selector #0: CEL runtime error: no such key: big (in `{IS_BIG}`)",
        ),
        ([gpus("a", 40)], claim("p", ask("All")), "devices 40 exceeds the claim limit of 32"),
        (twins(), claim("p"), "pool a is invalid: duplicate device name a-0"),
        ([gpus("a")], claim("p", ask(allocationMode="Some")), "support allocationMode Some"),
        ([gpus("a")], claim("p", constraints=[{}]), "does not support this constraint"),
    ],
)
def test_what_cannot_be_evaluated_keeps_the_pod_pending(start, slices, wanted, message):
    scheduler = start(*slices, wanted, user("p", "p"))
    assert not scheduler.node_of("p")
    assert message in scheduler.message("p")


def test_a_search_ends_at_filter_timeout(start):
    # No two devices are interchangeable, and the last two requests need the same one.
    distinct = devices("a", *({"n": n, "numa": n} for n in range(24)))
    first = ask(1, f"{attribute('n')} == 0")
    constraints = [SAME_NUMA[0] | {"requests": ["r1"]}]
    scheduler = start(distinct, args={"DynamicResources": {"filterTimeout": "20ms"}})
    scheduler.add(*claimant("p", ask(12), first, first, constraints=constraints))
    assert "1 timed out trying to allocate devices" in scheduler.message("p")


def test_like_devices_are_evaluated_once_and_like_nodes_searched_once(start, monkeypatch):
    load_library()
    calls = []
    for owner, name in ((Expression, "_evaluate"), (Search, "run")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=real: calls.append(f.__name__) or f(*a))
    compiled.cache_clear()
    scheduler = start(*(devices(node, *[{"numa": 0}] * 4) for node in "abc"))
    scheduler.add(*claimant("searched", ask(2), constraints=SAME_NUMA))
    assert calls == ["_evaluate", "run"]
    scheduler.add(*claimant("counted", ask(2)))
    assert calls[2:] == ["run"]  # Reserve's


def test_a_pod_is_gated_until_its_generated_claim_exists_and_is_its_own(start):
    scheduler = start(gpus("a"), template_user("p", "template"))
    statuses = [{"name": "gpu", "resourceClaimName": "made"}]
    scheduler.patch("Pod", "p", {"status": {"resourceClaimStatuses": statuses}})
    scheduler.add(claim("made"))
    assert scheduler.queue_of("p") == "gated"
    owner = {"uid": scheduler.get("Pod", "p")["metadata"]["uid"], "controller": True}
    scheduler.patch(CLAIM, "made", {"metadata": {"ownerReferences": [owner]}})
    assert scheduler.node_of("p") == "a"


CURES = {
    "slice added": lambda s: s.add(gpus("b")),
    "slice grown": lambda s: s.add(gpus("a", 2, generation=2)),
    "class widened": lambda s: s.patch(
        "DeviceClass", "gpu", {"spec": {"selectors": selectors("true")}}
    ),
    "claim deallocated": lambda s: s.patch(CLAIM, "first", {"status": {"allocation": None}}),
    "claim deleted": lambda s: s.delete(CLAIM, "first"),
    "node added": lambda s: s.add(make_node("future")),
    "node relabelled": lambda s: s.add(make_node("c", zone="z")),
}


@pytest.mark.parametrize("cure", CURES.values(), ids=CURES)
def test_each_cure_wakes_the_pod(start, cure):
    foreign = gpus("c")
    foreign["spec"]["driver"] = "other.example.com"
    elsewhere = [foreign, gpus("future"), gpus("rack", nodeSelector=in_zone("z"))]
    scheduler = start(gpus("a"), *elsewhere, *claimant("first"), *claimant("p"))
    scheduler.add(claim("unrelated"), make_pod("plain"))
    scheduler.delete("Pod", "plain")
    assert (scheduler.node_of("p"), len(scheduler.attempts("p"))) == (None, 1)
    cure(scheduler)
    assert scheduler.node_of("p")


def test_reserved_devices_are_kept_until_their_pod_goes(start):
    scheduler = start(gpus("a"), claim("held"), user("held", "held", labels={"hold": ""}))
    scheduler.add(*claimant("p"))
    assert (scheduler.node_of("p"), got(scheduler, "held")) == (None, [])
    scheduler.delete("Pod", "held")
    assert got(scheduler) == ["a-0"]


def test_profiles_share_what_is_reserved(start):
    enabled = {"multiPoint": {"enabled": [{"name": "Hold"}]}}
    profiles = [{"schedulerName": "pyscheduler", "plugins": enabled}, {"schedulerName": "other"}]
    scheduler = start(gpus("a", 2), config={"profiles": profiles})
    scheduler.add(claim("held"), user("held", "held", labels={"hold": ""}))
    scheduler.add(claim("p"), user("p", "p", schedulerName="other"))
    assert got(scheduler) == ["a-1"]


def test_a_failed_binding_takes_the_pod_off_the_claim(start):
    scheduler = start(gpus("a"), claim("p"), user("p", "p", labels={"fail": ""}))
    assert got(scheduler) == ["a-0"]
    assert not scheduler.get(CLAIM, "p")["status"].get("reservedFor")


@pytest.mark.parametrize("in_use", [False, True])
def test_an_allocation_in_the_way_is_given_up_unless_it_is_in_use(start, in_use):
    scheduler = start(gpus("a"), *claimant("shared"))
    if not in_use:
        scheduler.patch(CLAIM, "shared", {"status": {"reservedFor": None}})
    scheduler.add(gpus("c"), user("p", "shared", nodeSelector={"kubernetes.io/hostname": "c"}))
    scheduler.advance(2)
    assert got(scheduler, "shared") == (["a-0"] if in_use else ["c-0"])
    assert scheduler.node_of("p") == (None if in_use else "c")
    note = scheduler.events("p")[0][1]
    assert ("still not schedulable" if in_use else "deallocation of ResourceClaim complet") in note


@pytest.mark.parametrize("commits", [False, True])
def test_a_write_with_no_reply_keeps_its_devices_until_it_is_settled(start, commits):
    scheduler = start(gpus("a"))
    cluster, reachable, late = scheduler._cluster, False, []
    real_patch = cluster.patch

    async def patch(resource, namespace, name, body, **options):
        if name == "lost" and not reachable and (late or options.get("subresource")):
            late.append((resource, namespace, name, body))
            raise ApiError(0, "no reply")
        return await real_patch(resource, namespace, name, body, **options)

    cluster.patch = patch
    scheduler.add(*claimant("lost"))
    scheduler.delete("Pod", "lost")
    scheduler.add(*claimant("p"))
    scheduler.advance(30)
    assert not scheduler.node_of("p")
    if commits:
        asyncio.run(real_patch(*late[0]))
    reachable = True
    scheduler.advance(30)
    assert (got(scheduler, "lost"), got(scheduler)) == ((["a-0"], []) if commits else ([], ["a-0"]))
    assert bool(scheduler.get(CLAIM, "lost")["metadata"]["finalizers"]) == commits


def test_a_gang_gets_distinct_devices_or_none(start_batch):
    scheduler = start_batch()
    members = [user(name, name, "link", labels={GROUP_LABEL: "g"}) for name in ("m0", "m1", "m2")]
    link = gpus("link", allNodes=True)
    link["spec"]["driver"] = "link.example.com"
    scheduler.add(
        *(make_node("a"), make_node("b"), gpus("a"), gpus("b"), link),
        *(device_class(), device_class("link", 'device.driver == "link.example.com"')),
        *(claim("m0"), claim("m1"), claim("m2"), claim("link", ask(of="link"))),
        *(pod_group("g", 3), *members),
    )
    assert not bound(scheduler)
    scheduler.add(*claimant("p"))  # the trial has left nothing behind
    assert bound(scheduler) == {"p"}
    scheduler.add(gpus("more", 2, nodeName="a"))
    scheduler.advance(15)
    assert bound(scheduler) == {"p", "m0", "m1", "m2"}
    assert len({device for pod in bound(scheduler) for device in got(scheduler, pod)}) == 4
    assert len(scheduler.get(CLAIM, "link")["status"]["reservedFor"]) == 3
