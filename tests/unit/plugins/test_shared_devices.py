"""Shares of a device, and partitions that overlap."""

import random
from itertools import combinations, product

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.batch import GROUP_LABEL, bound, pod_group
from tests.support.device_features import (
    CLAIM,
    card,
    counter_sets,
    cut,
    end,
    got,
    offering,
    partition,
    partitioned,
    quartered,
    share,
    three_nodes,
)
from tests.support.devices import DRIVER, ask, claim, claimant, device_class, results, user


@pytest.fixture
def start(pyscheduler_in_process):
    def start(*objects, **options):
        scheduler = pyscheduler_in_process(**options)
        scheduler.add(*three_nodes(), *objects)
        return scheduler

    return start


RANGE = {"default": "4Gi", "validRange": {"min": "4Gi", "step": "3Gi", "max": "14Gi"}}
VALUES = {"default": "10Gi", "validValues": ["5Gi", "10Gi", "20Gi"]}


@pytest.mark.parametrize(
    ("device", "wanted", "consumed"),
    [
        (card(), ask(), "40Gi"),
        (card(), share("1500M"), "1500M"),
        (card(), share("41Gi"), None),
        (card(), ask(capacity={"requests": {"cores": "1"}}), None),
        (card(**RANGE), ask(), "4Gi"),
        (card(**RANGE), share("1Gi"), "4Gi"),
        (card(**RANGE), share("7Gi"), "7Gi"),
        (card(**RANGE), share("7169Mi"), "10Gi"),
        (card(**RANGE), share("14Gi"), None),  # the next step is past the maximum
        (card(**VALUES), ask(), "10Gi"),
        (card(**VALUES), share("11Gi"), "20Gi"),
        (card(**VALUES), share("21Gi"), None),
        (card("1", validRange={"min": "100m", "step": "250m"}), share("0.4"), "600m"),
    ],
)
def test_a_share_is_rounded_up_by_the_policy(start, device, wanted, consumed):
    scheduler = start(offering("a", device), *claimant("p", wanted))
    shares = [each["consumedCapacity"] for each in results(scheduler.get(CLAIM, "p"))]
    assert shares == ([{"memory": consumed}] if consumed else [])


def test_three_share_a_card_and_a_fourth_starts_when_one_ends(start):
    scheduler = start(offering("a", card("30Gi")))
    for name in "pqrs":
        scheduler.add(*claimant(name, share("10Gi")))
    assert [scheduler.node_of(name) for name in "pqrs"] == ["a", "a", "a", None]
    assert len({results(scheduler.get(CLAIM, name))[0]["shareID"] for name in "pqr"}) == 3
    end(scheduler, "q")
    assert got(scheduler, "s") == ["a-0"]


def test_a_capacity_that_a_request_leaves_out_is_taken_whole(start):
    device = card()
    device["capacity"]["cores"] = {"value": "100"}
    scheduler = start(offering("a", device), *claimant("p", share("1Gi")))
    scheduler.add(*claimant("q", share("1Gi")))
    assert (scheduler.node_of("p"), scheduler.node_of("q")) == ("a", None)


def test_on_a_device_that_is_not_shared_a_capacity_is_only_a_minimum(start):
    small, large = ({"capacity": {"memory": {"value": size}}} for size in ("8Gi", "40Gi"))
    scheduler = start(offering("a", small, large), *claimant("p", share("10Gi")))
    assert results(scheduler.get(CLAIM, "p")) == [
        {"request": "r0", "driver": DRIVER, "pool": "a", "device": "a-1"}
    ]
    scheduler.add(*claimant("q", share("10Gi")))
    assert not scheduler.node_of("q")


@pytest.mark.parametrize("was_shared", [False, True])
def test_a_device_stays_its_users_when_the_driver_changes_its_mind(start, was_shared):
    def offer(is_shared, generation):
        device = card() | {"allowMultipleAllocations": is_shared}
        return offering("a", device, generation=generation)

    scheduler = start(offer(was_shared, 1), *claimant("p", share("1Gi")))
    scheduler.add(offer(not was_shared, 2), *claimant("q", share("1Gi")))
    assert not scheduler.node_of("q")
    end(scheduler, "p")
    assert scheduler.node_of("q")


SLOT = [{"distinctAttribute": f"{DRIVER}/slot"}]


@pytest.mark.parametrize(
    ("asks", "constraints", "expected"),
    [
        ([share("20Gi"), share("20Gi")], [], "00"),
        ([share("20Gi"), share("30Gi")], [], "01"),
        ([share("20Gi", count=2)], [], "01"),
        ([share("20Gi"), share("20Gi")], SLOT, "02"),
        ([share("20Gi", count=2)], SLOT, "02"),
        ([share("20Gi", count=3)], SLOT, ""),
        ([share("20Gi"), share("20Gi")], [SLOT[0] | {"requests": ["r0"]}], "00"),
        ([share("20Gi")], [{"distinctAttribute": f"{DRIVER}/absent"}], ""),
        ([share("30Gi")] * 4, [], ""),
        ([ask(1, "!device.allowMultipleAllocations")], [], ""),
    ],
)
def test_several_shares_in_one_claim(start, asks, constraints, expected):
    cards = [card() | {"attributes": {"slot": {"int": slot}}} for slot in (0, 0, 1)]
    scheduler = start(offering("a", *cards), *claimant("p", *asks, constraints=constraints))
    assert got(scheduler) == [f"a-{number}" for number in expected]


def test_a_selector_tells_shared_devices_from_others(start):
    unshared = card() | {"allowMultipleAllocations": False}
    wanted = ask(1, "device.allowMultipleAllocations")
    assert got(start(offering("a", unshared, card()), *claimant("p", wanted))) == ["a-1"]


def test_all_passes_over_a_card_that_is_full(start):
    scheduler = start(offering("a", card(), card()), *claimant("q", share("35Gi")))
    scheduler.add(*claimant("p", share("10Gi", count="All")))
    assert got(scheduler) == ["a-1"]


@pytest.mark.parametrize(
    ("first", "asks", "expected"),
    [
        (None, [cut("whole")], "0"),
        (None, [cut("half"), cut("quarter", 2)], "156"),
        (None, [cut("quarter"), cut("half")], "32"),
        (None, [cut("half"), cut("quarter", 3)], ""),
        (None, [ask(2)], "12"),  # the whole card would leave nothing for a second device
        (None, [ask(5)], ""),
        (None, [ask("All")], ""),
        (None, [cut("quarter", "All")], "3456"),
        (cut("quarter"), [cut("whole")], ""),
        (cut("quarter"), [cut("half")], "2"),
        (cut("whole"), [cut("quarter")], ""),
    ],
)
def test_partitions_never_overlap(start, first, asks, expected):
    scheduler = start(*partitioned("a"), *(claimant("first", first) if first else ()))
    scheduler.add(*claimant("p", *asks))
    assert got(scheduler) == [f"a-{number}" for number in expected]


def test_freeing_a_partition_wakes_a_pod_of_another_class(start):
    whole = device_class("whole", cut("whole")["selectors"][0]["cel"]["expression"])
    scheduler = start(*partitioned("a"), whole, *claimant("first", cut("quarter")))
    scheduler.add(*claimant("p", ask(of="whole")))
    assert not scheduler.node_of("p")
    end(scheduler, "first")
    assert got(scheduler) == ["a-0"]


def test_counters_stay_charged_when_the_pool_is_published_again(start):
    scheduler = start(*partitioned("a"), *claimant("first", cut("quarter")))
    again = partitioned("a", "gpu0", "gpu1")
    scheduler.add(*again, *claimant("p", cut("whole")))
    assert got(scheduler) == ["a-7"]


def test_a_shared_partition_pays_its_counters_once(start):
    specs = [partition("half", 0, 1) | card(), partition("quarter", 0)]
    scheduler = start(counter_sets("a", "gpu0"), offering("a", *specs, slices=2))
    scheduler.add(*claimant("p", share("10Gi"), share("10Gi")), *claimant("q", share("10Gi")))
    scheduler.add(*claimant("overlapping", cut("quarter")))
    assert (got(scheduler), got(scheduler, "q")) == (["a-0", "a-0"], ["a-0"])
    end(scheduler, "p")
    assert not scheduler.node_of("overlapping")
    end(scheduler, "q")
    assert scheduler.node_of("overlapping")


@pytest.mark.parametrize(("profile", "expected"), [("half", ["a-2"]), ("whole", [])])
def test_admin_access_pays_again_for_a_partition_that_its_pod_takes(start, profile, expected):
    claims = claim("work", cut(profile)), claim("watch", cut(profile, adminAccess=True))
    scheduler = start(*partitioned("a"), *claims, user("p", "work", "watch"))
    assert got(scheduler, "watch") == expected


def across_two_hosts():
    zone = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["x"]}
    both = {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}}
    specs = [
        partition("whole", *range(4)) | both,
        partition("half", 0, 1) | {"nodeName": "a"},
        partition("half", 2, 3) | {"nodeName": "b"},
    ]
    options = {"slices": 2, "perDeviceNodeSelection": True}
    return [counter_sets("tpu", "gpu0", allNodes=True), offering("tpu", *specs, **options)]


def test_a_device_that_spans_hosts_excludes_the_parts_on_each(start):
    scheduler = start(*across_two_hosts(), *claimant("both", cut("whole"), cut("half")))
    assert not scheduler.node_of("both")
    scheduler.add(*claimant("p", cut("whole")), *claimant("q", cut("half")))
    assert (scheduler.attempts("p")[0].feasible, scheduler.node_of("q")) == ({"a", "b"}, None)
    end(scheduler, "p")
    assert got(scheduler, "q") == [{"a": "tpu-1", "b": "tpu-2"}[scheduler.node_of("q")]]


def member(name, *asks):
    return [claim(name, *asks), user(name, name, labels={GROUP_LABEL: "g"})]


@pytest.mark.parametrize(
    ("offer", "wanted"),
    [([offering("a", card())], share("20Gi")), (partitioned("a"), cut("half"))],
    ids=["shares", "partitions"],
)
def test_a_gang_that_does_not_fit_leaves_the_card_as_it_was(start_batch, offer, wanted):
    scheduler = start_batch()
    members = [each for name in "xyz" for each in member(name, wanted)]
    scheduler.add(make_node("a"), device_class(), *offer, pod_group("g", 3), *members)
    assert not bound(scheduler)
    scheduler.add(*claimant("p", wanted), *claimant("q", wanted), *claimant("r", wanted))
    assert bound(scheduler) == {"p", "q"}
    for name in "rpq":
        end(scheduler, name)
    scheduler.add(pod_group("g", 2))
    scheduler.advance(15)
    assert len(bound(scheduler)) == 2


def test_a_preemptor_evicts_only_where_its_share_fits(pyscheduler_in_process):
    scheduler = pyscheduler_in_process()
    nodes = [make_node(name, cpu="2") for name in "ab"]
    scheduler.add(*nodes, device_class(), offering("a", card("10Gi")), offering("b", card()))
    scheduler.add(*(make_pod(f"on-{n}", cpu="2", node=n, priority=ord(n)) for n in "ab"))
    scheduler.add(claim("p", share("20Gi")), user("p", "p", cpu="2", priority=1000))
    scheduler.advance(2)
    assert (got(scheduler), scheduler.node_of("on-a")) == (["b-0"], "a")


@pytest.mark.parametrize("seed", range(4))
def test_feasible_nodes_are_those_of_an_exhaustive_search(start, seed):
    """Over a history in which pods come and go, with nothing ever overcommitted."""
    dice, specs, running = random.Random(seed), {}, {}
    scheduler = start()
    for node in "abc":
        specs[node] = [s | (card("4") if dice.random() < 0.4 else {}) for s in quartered()]
        scheduler.add(counter_sets(node, "gpu0"), offering(node, *specs[node], slices=2))

    def is_legal(node, picks):
        """Each is a device's number and the memory that was asked of it."""
        slots = []
        for number in {number for number, _ in picks}:
            spec, amounts = specs[node][number], [m for n, m in picks if n == number]
            slots += spec["consumesCounters"][0]["counters"]
            is_shared = "capacity" in spec
            if sum(m or 4 for m in amounts) > 4 if is_shared else amounts != [0]:
                return False
        return len(set(slots)) == len(slots)

    def held(node):
        return [pick for where, picks in running.values() if where == node for pick in picks]

    def can_serve(node, wishes):
        ways = product(*(combinations(range(7), count) for count, _ in wishes))
        return any(
            is_legal(
                node,
                held(node) + [(n, m) for w, (_, m) in zip(way, wishes, strict=True) for n in w],
            )
            for way in ways
        )

    for name in (f"p{number}" for number in range(40)):
        wishes = [(dice.randint(1, 2), dice.randrange(4)) for _ in range(dice.randint(1, 2))]
        expected = {node for node in specs if can_serve(node, wishes)}
        asks = [share(str(memory), count) if memory else ask(count) for count, memory in wishes]
        scheduler.add(*claimant(name, *asks))
        assert scheduler.attempts(name)[0].feasible == expected
        if node := scheduler.node_of(name):
            given = results(scheduler.get(CLAIM, name))
            picks = [(int(r["device"][-1]), wishes[int(r["request"][1])][1]) for r in given]
            running[name] = node, picks
            assert is_legal(node, held(node))
        else:
            end(scheduler, name)
        if running and dice.random() < 0.5:
            end(scheduler, leaving := dice.choice(sorted(running)))
            del running[leaving]


def test_a_negative_share_is_refused(start):
    scheduler = start(offering("a", card()), *claimant("p", share("-40Gi")))
    assert "does not support a negative amount in capacity.requests" in scheduler.message("p")


def test_a_negative_share_that_another_scheduler_granted_makes_no_room(start):
    scheduler = start(offering("a", card()), *claimant("old", share("1Gi")))
    granted = [results(scheduler.get(CLAIM, "old"))[0] | {"consumedCapacity": {"memory": "-40Gi"}}]
    scheduler.patch(CLAIM, "old", {"status": {"allocation": {"devices": {"results": granted}}}})
    scheduler.add(*claimant("p", share("40Gi")), *claimant("q", share("40Gi")))
    assert bound(scheduler) == {"old", "p"}
