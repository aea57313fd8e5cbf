"""Which devices may be given out, and which come first: taints, pools and preferences."""

import pytest

from pyscheduler.plugins.dynamic_resources.taint_rules import TaintRules
from tests.support.device_features import (
    ATTACHABLE,
    CLAIM,
    counter_sets,
    got,
    offering,
    partition,
    partitioned,
    taint_rule,
    three_nodes,
)
from tests.support.devices import (
    DRIVER,
    ask,
    attribute,
    claim,
    claimant,
    device_class,
    devices,
    gpus,
    results,
    selectors,
    user,
)


@pytest.fixture
def start(pyscheduler_in_process):
    def start(*objects, version="1.37", **options):
        scheduler = pyscheduler_in_process(kubernetes_version=version, **options)
        scheduler.add(*three_nodes(), *objects)
        return scheduler

    return start


def tainted(effect="NoExecute"):
    return {"taints": [{"key": "k", "value": "1", "effect": effect}]}


@pytest.mark.parametrize(
    ("effect", "fields", "fits"),
    [
        ("NoSchedule", {}, False),
        ("NoExecute", {"adminAccess": True}, False),
        ("None", {}, True),
        ("NoExecute", {"tolerations": [{"operator": "Exists"}]}, True),
        ("NoExecute", {"tolerations": [{"key": "k", "value": "1", "tolerationSeconds": 0}]}, True),
        ("NoExecute", {"tolerations": [{"key": "k", "value": "2"}]}, False),
        ("NoExecute", {"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]}, False),
        ("NoExecute", {"tolerations": [{"key": "k", "operator": "Gt", "value": "0"}]}, False),
    ],
)
def test_a_taint_needs_a_toleration_which_the_result_repeats(start, effect, fields, fits):
    scheduler = start(offering("a", tainted(effect)), *claimant("p", ask(**fields)))
    copied = [each.get("tolerations") for each in results(scheduler.get(CLAIM, "p"))]
    assert copied == ([fields.get("tolerations")] if fits else [])


def test_a_tainted_device_is_passed_over_but_spoils_all(start):
    scheduler = start(offering("a", tainted(), {}), *claimant("all", ask("All")), *claimant("p"))
    assert got(scheduler) == ["a-1"]
    assert "3 cannot allocate all claims" in scheduler.message("all")


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ({}, ""),
        (None, "ab"),
        ({"driver": "other.io"}, "ab"),
        ({"driver": DRIVER, "pool": "a"}, "b"),
        ({"device": "b-0"}, "a"),
        ({"pool": "a", "device": "b-0"}, "ab"),
        ({"deviceClassName": "big"}, "b"),
        ({"deviceClassName": "absent"}, "ab"),
        ({"selectors": selectors(f"!{attribute('big')}")}, "a"),
    ],
)
def test_a_rule_taints_the_devices_that_it_selects(start, selector, expected):
    offered = devices("a", {"big": True}), devices("b", {"big": False})
    rule = taint_rule(version="v1alpha3", deviceSelector=selector)
    scheduler = start(*offered, rule, device_class("big", attribute("big")), *claimant("p"))
    assert scheduler.attempts("p")[0].feasible == set(expected)


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1alpha3"])
@pytest.mark.parametrize("change", [None, {"taint": {"effect": "None"}}], ids=["deleted", "eased"])
def test_a_pod_waits_until_the_rule_no_longer_applies(start, version, change):
    scheduler = start(gpus("a", 2), *claimant("first"))
    scheduler.add(taint_rule(version=version), *claimant("p"))
    scheduler.patch("DeviceTaintRule", "rule", {"status": {"conditions": []}})
    assert (scheduler.node_of("p"), len(scheduler.attempts("p"))) == (None, 1)
    if change:
        scheduler.patch("DeviceTaintRule", "rule", {"spec": change})
    else:
        scheduler.delete("DeviceTaintRule", "rule")
    assert got(scheduler) == ["a-1"]


@pytest.mark.parametrize(("version", "waits"), [("1.34", False), ("1.35", True)])
def test_an_incomplete_pool_gives_nothing(start, version, waits):
    halves = [gpus(name, pool="a", slices=2, nodeName="a") for name in ("one", "two")]
    scheduler = start(halves[0], *claimant("p"), version=version)
    assert ("3 cannot allocate all claims" in scheduler.message("p")) == waits
    scheduler.add(halves[1])
    assert got(scheduler) == ["one-0"]


def test_all_waits_for_a_pool_of_which_only_the_counters_are_there(start):
    scheduler = start(gpus("other", nodeName="a"), counter_sets("a", "gpu0"))
    scheduler.add(*claimant("p", ask("All")))
    assert f"resource pool {DRIVER}/a is currently being updated" in scheduler.message("p")


INVALID = {
    "device twice": [gpus("a", slices=2), gpus("a", slices=2) | {"metadata": {"name": "twin"}}],
    "set twice": [counter_sets("a", "gpu0", "gpu0"), partitioned("a")[1]],
    "unknown set": [counter_sets("a", "gpu1"), partitioned("a")[1]],
    "unknown counter": [partitioned("a")[0], offering("a", partition("odd", 9), slices=2)],
}


@pytest.mark.parametrize("slices", INVALID.values(), ids=INVALID)
def test_an_invalid_pool_is_skipped_and_named_if_nothing_else_fits(start, slices):
    scheduler = start(*slices, gpus("z", nodeName="a"), *claimant("first"), *claimant("p"))
    assert got(scheduler, "first") == ["z-0"]
    assert scheduler.reason("p") == "Unschedulable"
    assert "1 invalid resource pools were encountered, 2 cannot" in scheduler.message("p")
    scheduler.add(*claimant("all", ask("All")))
    assert f"resource pool {DRIVER}/a is currently invalid" in scheduler.message("all")


@pytest.mark.parametrize(
    ("version", "expected"),
    [("1.35", ["z-0", "m-0", "a-0"]), ("1.36", ["m-0", "z-0", "a-0"])],
)
def test_pools_go_by_name_and_those_with_binding_conditions_last(start, version, expected):
    offered = offering("a", ATTACHABLE), gpus("z", nodeName="a"), gpus("m", allNodes=True)
    scheduler = start(*offered, *claimant("p", ask(3)), version=version)
    assert got(scheduler) == expected


def sized(*sizes):
    return [ask(1, f"{attribute('size')} == {size}") for size in sizes]


def cards_of_three_sizes():
    return [devices(node, {"size": size}, {"size": 0}) for size, node in enumerate("abc", 1)]


@pytest.mark.parametrize(
    ("version", "asks", "expected"),
    [
        ("1.34", [sized(3, 2, 1)], None),
        # 8, 7 and 6 out of 8, with a weight of 2.
        ("1.35", [sized(3, 2, 1)], {"c": 200, "b": 174, "a": 150}),
        # c has 8 + 7, b has 7 + 7, and a has 6 + 7.
        ("1.35", [sized(3, 2, 1), sized(9, 0)], {"c": 200, "b": 186, "a": 172}),
        ("1.35", [ask()], {"a": 0, "b": 0, "c": 0}),
    ],
)
def test_nodes_are_scored_by_the_subrequests_that_they_meet(start, version, asks, expected):
    scheduler = start(*cards_of_three_sizes(), *claimant("p", *asks), version=version)
    assert scheduler.attempts("p")[0].scores.get("DynamicResources") == expected


def test_a_claim_that_has_its_devices_adds_the_same_on_every_node(start):
    link = devices("link", {"size": 7}, allNodes=True)
    scheduler = start(*cards_of_three_sizes(), link, *claimant("first", sized(7, 0)))
    assert got(scheduler, "first") == ["link-0"]
    scheduler.add(claim("p", sized(3, 2, 1)), user("p", "first", "p"))
    assert scheduler.attempts("p")[0].scores["DynamicResources"] == {"c": 200, "b": 186, "a": 174}


@pytest.mark.parametrize("another_fits", [False, True])
def test_a_search_that_times_out_is_an_error_unless_another_node_fits(start, another_fits):
    # No two devices are interchangeable, and on `a` the last two requests need the same one.
    first = ask(1, f"{attribute('n')} == 0")
    constraints = [{"matchAttribute": f"{DRIVER}/numa", "requests": ["r1"]}]
    scheduler = start(
        devices("a", *({"n": n, "numa": n} for n in range(24))),
        devices("b", *[{"n": 0, "numa": 0}] * (14 if another_fits else 0)),
        args={"DynamicResources": {"filterTimeout": "20ms"}},
        version="1.36",
    )
    scheduler.add(*claimant("p", ask(12), first, first, constraints=constraints))
    if another_fits:
        assert scheduler.node_of("p") == "b"
    else:
        assert scheduler.reason("p") == "SchedulerError"
        assert scheduler.message("p").endswith("node a: timed out trying to allocate devices")


def with_groups():
    device = partition("half", 0, 1)
    device["consumesCounters"][0]["compatibilityGroups"] = ["mig"]
    return [counter_sets("a", "gpu0"), offering("a", device, slices=2)]


ALPHA = {
    "nodeAllocatableResources": [offering("a", {"nodeAllocatableResources": {"cpu": {}}})],
    "nodeAllocatableResourceMappings": [
        offering("a", {"nodeAllocatableResourceMappings": {"cpu": {}}})
    ],
    "skipNodeOperations": [gpus("a", nodeName="a", skipNodeOperations=["*"])],
    "compatibilityGroups": with_groups(),
}


@pytest.mark.parametrize("field", ALPHA)
def test_a_device_with_an_alpha_field_is_passed_over_and_named(start, field):
    scheduler = start(*ALPHA[field], gpus("z", nodeName="a"), *claimant("first"), *claimant("p"))
    assert got(scheduler, "first") == ["z-0"]
    assert f"1 pyscheduler does not support devices with {field}" in scheduler.message("p")


def test_derived_attributes_are_refused_by_name(start):
    scheduler = start(gpus("a"), *claimant("p", ask(derivedAttributes=[{"name": "numa"}])))
    assert "pyscheduler does not support derivedAttributes" in scheduler.message("p")


def test_attributes_that_are_lists_are_not_taken_to_match(start):
    lists = [{"attributes": {"numa": {"ints": [number]}}} for number in range(2)]
    same = [{"matchAttribute": f"{DRIVER}/numa"}]
    scheduler = start(offering("a", *lists), *claimant("p", ask(2), constraints=same))
    assert "3 cannot allocate all claims" in scheduler.message("p")


def test_a_rule_that_names_a_device_costs_other_devices_nothing(start, monkeypatch):
    scheduler = start(gpus("a", 2), gpus("b", 2))
    judged, real = [], TaintRules._is_described
    monkeypatch.setattr(
        TaintRules, "_is_described", lambda *args: judged.append(args[-1].name) or real(*args)
    )
    for name in ("a-0", "b-0", "b-1"):
        scheduler.add(taint_rule(name, deviceSelector={"device": name}))
    assert judged == ["a-0", "b-0", "b-0", "b-1"]
    scheduler.add(*claimant("p"))
    assert got(scheduler) == ["a-1"]
