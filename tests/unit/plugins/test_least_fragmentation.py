"""The score against unusable GPUs, and the card that it picks for a share."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from pyscheduler.config import ConfigError
from pyscheduler.loader import with_built_ins
from pyscheduler.offline.explain import explain_pod
from pyscheduler.offline.world.shipped import like_the_shipped_profile
from pyscheduler.plugins import LeastFragmentation
from pyscheduler.plugins.fragmentation import mix
from pyscheduler.plugins.fragmentation.gpus import DEVICES
from pyscheduler.plugins.fragmentation.names import named_like_gpus
from pyscheduler.plugins.fragmentation.waste import _final_leftovers
from pyscheduler.testing import make_node, make_pod
from tests.support.device_features import CLAIM, card, offering, share
from tests.support.devices import ask, claim, device_class, given, gpus, template_user, user
from tests.support.engine import reload
from tests.support.queues import queue

GPU = "nvidia.com/gpu"
NAME = LeastFragmentation.name
ELSEWHERE = {"schedulerName": "another"}


@pytest.fixture
def start(pyscheduler_in_process):
    """The plugin scores alone, and gangs are inferred."""

    def start(*objects, scorer=NAME, **args):
        plugins = {
            "multiPoint": {"enabled": [{"name": "Coscheduling"}]},
            "queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]},
            "score": {"enabled": [{"name": scorer}], "disabled": [{"name": "*"}]},
        }
        config = [{"name": NAME, "args": args}] if args else []
        profile = {"plugins": plugins, "pluginConfig": config}
        scheduler = pyscheduler_in_process(config={"profiles": [profile]})
        scheduler.add(*objects)
        return scheduler

    return start


def node(name, count=8, cpu=64, resource=GPU):
    return make_node(name, cpu=cpu, memory="512Gi", resources={resource: count} if count else {})


def pod(name, count, cpu=1, resource=GPU, **fields):
    return make_pod(name, cpu=cpu, resources={resource: count} if count else {}, **fields)


def shared(name, *sizes):
    return [node(name, 0), offering(name, *map(card, sizes))]


def sharer(name, *asks, **fields):
    wanted = [share(each) if isinstance(each, str) else each for each in asks]
    return [claim(name, *wanted), user(name, name, **fields)]


def holding(node_name, number, memory):
    """A share that no pod uses, so that it teaches nothing."""
    result = {"request": "r0", "driver": "gpu.example.com", "pool": node_name, "shareID": "held"}
    result |= {"device": f"{node_name}-{number}", "consumedCapacity": {"memory": memory}}
    status = {"allocation": {"devices": {"results": [result]}}}
    return claim(f"held-{node_name}-{number}", share(memory)) | {"status": status}


def gang(size, make):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
    for number in range(size):
        *others, member = make(f"member-{number}")
        member["metadata"] |= {"ownerReferences": [owner]}
        member["metadata"]["annotations"] = {"pyscheduler.io/gang-size": str(size)}
        yield from (*others, member)


def scores(scheduler, name):
    return scheduler.attempts(name)[-1].scores[NAME]


def learnt(scheduler, kind=GPU):
    return list(scheduler.plugin(LeastFragmentation)._mixes.by_kind[kind].shapes)


# Whole cards.


def test_notebooks_fill_nodes_and_leave_the_rest_whole_for_a_gang(start):
    scheduler = start(*(node(f"n{n}") for n in range(64)))
    scheduler.add(*(pod(f"notebook-{n}", 1, cpu=4) for n in range(64)))
    assert len({scheduler.node_of(f"notebook-{n}") for n in range(64)}) == 8

    scheduler.add(*gang(56, lambda name: [pod(name, 8)]))
    assert all(scheduler.node_of(f"member-{n}") for n in range(56))


@pytest.mark.parametrize("by_claim", [True, False])
def test_devices_are_packed_however_they_are_asked_for(start, by_claim):
    scheduler = start(device_class(extendedResourceName=GPU))
    for name in "abcdef":
        scheduler.add(node(name, 0), gpus(name, 4))
    for n in range(8):
        scheduler.add(*sharer(f"p{n}", ask()) if by_claim else [pod(f"p{n}", 1)])
    assert sorted(Counter(scheduler.node_of(f"p{n}") for n in range(8)).values()) == [4, 4]


@pytest.mark.parametrize(("size", "cpu"), [(2, 1), (3, 1), (5, 1), (6, 1), (4, 33)])
def test_notebooks_fill_nodes_whatever_size_the_other_pods_have(start, size, cpu):
    others = [pod(f"other-{n}", size, cpu, **ELSEWHERE) for n in range(8)]
    scheduler = start(*(node(f"n{n}") for n in range(8)), *others)
    scheduler.add(*(pod(f"p{n}", 1) for n in range(16)))
    assert len({scheduler.node_of(f"p{n}") for n in range(16)}) == 2


@pytest.mark.parametrize("size", [2, 4, 16])
def test_shares_fill_cards_whatever_size_the_other_pods_have(start, size):
    others = [each for n in range(4) for each in sharer(f"other-{n}", ask(size), **ELSEWHERE)]
    nodes = [each for name in "ab" for each in shared(name, *["40Gi"] * 4)]
    scheduler = start(device_class(), *nodes, *others)
    scheduler.add(*(each for n in range(8) for each in sharer(f"p{n}", "10Gi")))
    assert len({card for n in range(8) for card in given(scheduler.get(CLAIM, f"p{n}"))}) == 2
    assert len(learnt(scheduler, DEVICES)) == 8 + 4 * (size <= 4)


def test_pods_of_other_extended_resources_do_not_crowd_out_the_mix(start, monkeypatch):
    monkeypatch.setattr(mix, "_REMEMBERED_PODS", 4)
    others = [pod(f"eni-{n}", 1, resource="example.com/eni", **ELSEWHERE) for n in range(8)]
    scheduler = start(node("a"), node("b"), pod("gpu", 2, **ELSEWHERE), *others, pod("p", 0))
    assert [each.cards for each in learnt(scheduler)] == [2]


def test_a_resource_that_is_counted_in_bytes_is_packed_too(start):
    nodes = [node(name, 2**40, resource="example.com/epc") for name in "ab"]
    pods = [pod(name, 2**35, resource="example.com/epc") for name in "pq"]
    scheduler = start(*nodes, *pods)
    assert scheduler.node_of("p") == scheduler.node_of("q")


def test_parts_of_a_card_are_no_gpus():
    names = [f"gpu.intel.com/{n}" for n in ("i915", "i915_monitoring", "millicores", "tiles")]
    assert named_like_gpus([*names, "nvidia.com/gpumem", "cpu"]) == names[:1]


def test_cards_that_a_device_plugin_serves_too_count_once(start):
    scheduler = start(device_class(extendedResourceName=GPU), node("empty", 0), gpus("empty", 8))
    scheduler.add(node("both"), gpus("both", 8), pod("running", 1, node="both"), pod("p", 1))
    assert scheduler.node_of("p") == "both"


def test_it_keeps_the_sizes_that_the_cluster_runs(start):
    """Filling the fuller node would leave 3 and 5, and so room for only one pod of 4."""
    scheduler = start(node("four"), node("five"))
    scheduler.add(pod("a", 4, node="four"), pod("b", 3, node="five"), pod("p", 1))
    assert scheduler.node_of("p") == "five"


def test_a_hungry_pod_goes_where_the_other_gpus_keep_their_cpu(start):
    scheduler = start(node("lean", 4, cpu=32), node("rich", 4, cpu=96))
    scheduler.add(pod("a", 1, cpu=8, node="lean"), pod("p", 1, cpu=20))
    assert scheduler.node_of("p") == "rich"


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_a_pod_without_gpus_strands_none(start, resource):
    def taking(name, count, amount, **fields):
        return make_pod(name, resources={GPU: count}, **{resource: amount}, **fields)

    nodes = [make_node(name, resources={GPU: 4}, **{resource: 40}) for name in ("idle", "spent")]
    scheduler = start(*nodes, taking("a", 1, 10, node="idle"), taking("b", 4, 20, node="spent"))
    scheduler.add(taking("p", 0, 15))
    assert scores(scheduler, "p") == {"spent": 100, "idle": 1}


def test_even_a_tiny_pod_keeps_off_gpu_nodes_before_any_gpu_pod_is_seen(start):
    scheduler = start(node("gpu"), node("plain", 0), pod("p", 0, cpu="10m"))
    assert scores(scheduler, "p") == {"plain": 100, "gpu": 1}


def test_a_cluster_without_gpus_is_not_scored(pyscheduler_in_process):
    scheduler = pyscheduler_in_process(LeastFragmentation)
    scheduler.add(node("a", 0), node("b", 0), pod("p", 0))
    assert NAME not in scheduler.attempts("p")[-1].scores

    scheduler.add(node("gpu"), pod("q", 0))
    assert scores(scheduler, "q")["gpu"] < scores(scheduler, "q")["a"]


def test_the_resources_can_be_named(start):
    fpga = "example.com/fpga"
    nodes = [node("a", resource=fpga), node("b", resource=fpga), node("gpu")]
    pods = [pod("running", 1, resource=fpga, node="b"), pod("p", 1, resource=fpga)]
    assert scores(start(*nodes, *pods), "p") == {"a": 100, "b": 100}
    assert scores(start(*nodes, *pods, resources=[fpga]), "p") == {"a": 1, "b": 100}
    with pytest.raises(ConfigError, match="must be an extended resource's name"):
        start(resources=["cpu"])


def test_scores_that_are_kept_equal_those_of_a_fresh_start(start):
    nodes = [node(f"n{n}", 4 + 4 * (n % 2), cpu=32 + 16 * (n % 3)) for n in range(6)]
    asks = [pod(f"p{n}", 1 + n % 2, cpu=6 + 3 * (n % 2)) for n in range(7)]
    scheduler = start(*nodes, *asks)  # all are seen before the first is scored
    placed = [scheduler.get("Pod", f"p{n}") for n in range(6)]
    assert scores(start(*nodes, *placed, asks[6]), "p6") == scores(scheduler, "p6")


def test_kept_scores_follow_devices_that_change_under_the_same_pods(start):
    taught = [each for n in range(32) for each in sharer(f"other-{n}", "20Gi", **ELSEWHERE)]
    nodes = [each for name in "abc" for each in shared(name, "40Gi", "40Gi")]
    scheduler = start(device_class(), *nodes, *taught, *sharer("first", "20Gi"))
    assert set(scores(scheduler, "first").values()) == {100}
    scheduler.delete("Pod", "first")
    scheduler.delete("ResourceClaim", "first")

    other = min({"a", "b", "c"} - {scheduler.attempts("first")[-1].node})
    scheduler.add(holding(other, 1, "20Gi"), *sharer("second", "20Gi"))
    assert [name for name, score in scores(scheduler, "second").items() if score == 100] == [other]


def test_in_the_shipped_profile_a_guest_keeps_off_a_pool_that_would_pack_better(
    pyscheduler_in_process,
):
    scheduler = pyscheduler_in_process(config=Path(__file__).parents[3] / "deploy/gpu/config.yaml")
    pool = node("pool")
    pool["metadata"]["labels"]["pool"] = "owned"
    scheduler.add(pool, node("open"), queue("owner", nodeSelector={"pool": "owned"}))
    scheduler.add(pod("running", 7, node="pool"), pod("guest", 1, schedulerName="pyscheduler-gpu"))
    assert scores(scheduler, "guest") == {"pool": 100, "open": 0}
    assert scheduler.node_of("guest") == "open"


def test_explain_shows_the_score():
    setup = like_the_shipped_profile(with_built_ins(()), ["pyscheduler"], "shipped")
    objects = [node("empty"), node("used"), pod("running", 1, node="used"), pod("p", 1)]
    report = explain_pod(setup, objects, objects[-1], None)
    assert {each.node: each.plugins[NAME] for each in report.scores} == {"used": 100, "empty": 1}


# Shares.


def two_cards_and_demand_for_30():
    """A 10 Gi share fits both, and only the second is then still of use to the waiting pods."""
    waiting = [each for n in range(4) for each in sharer(f"w{n}", "30Gi", **ELSEWHERE)]
    used = [holding("a", 0, "10Gi"), holding("a", 1, "25Gi")]
    return [device_class(), *shared("a", "40Gi", "40Gi", "40Gi"), *used, *waiting]


@pytest.mark.parametrize(("scorer", "expected"), [(NAME, "a-1"), ("NodeResourcesFit", "a-0")])
def test_it_picks_the_card_and_other_profiles_take_the_first(start, scorer, expected):
    scheduler = start(*two_cards_and_demand_for_30(), *sharer("p", "10Gi"), scorer=scorer)
    assert given(scheduler.get(CLAIM, "p")) == [expected]


@pytest.mark.parametrize(
    "changed",
    [
        {"name": "DynamicResources", "args": {"filterTimeout": "5s"}},
        {"name": NAME, "args": {"resources": ["deviceclass.resource.kubernetes.io/gpu"]}},
    ],
)
def test_it_picks_the_same_card_after_a_reload(pyscheduler_in_process, changed):
    scheduler = pyscheduler_in_process(LeastFragmentation)
    scheduler.add(*two_cards_and_demand_for_30(), node("b", 0), pod("first", 0))
    reload(scheduler, LeastFragmentation, args=[changed])
    scheduler.add(*sharer("p", "10Gi"))
    assert given(scheduler.get(CLAIM, "p")) == ["a-1"]
    assert len(learnt(scheduler, DEVICES)) == 5


def test_it_picks_the_card_in_a_claim_that_needs_a_search(start):
    scheduler = start(*two_cards_and_demand_for_30(), *sharer("p", "10Gi", "40Gi"))
    assert given(scheduler.get(CLAIM, "p")) == ["a-1", "a-2"]


def test_the_best_card_is_not_always_the_tightest(start):
    """Beside the 5 Gi, 20 Gi would be left for a pod like the waiting ones, or 17 for none."""
    waiting = [each for n in range(8) for each in sharer(f"w{n}", "20Gi", **ELSEWHERE)]
    scheduler = start(device_class(), *shared("tight", "40Gi"), *shared("loose", "40Gi"), *waiting)
    scheduler.add(holding("tight", 0, "18Gi"), holding("loose", 0, "15Gi"), *sharer("p", "5Gi"))
    assert scheduler.node_of("p") == "loose"


def test_a_share_is_weighed_against_each_model_of_card(start):
    scheduler = start(device_class(), *shared("small", "24Gi"), *shared("large", "40Gi"))
    scheduler.add(*sharer("p", "24Gi"))
    assert scheduler.node_of("p") == "small"


def test_members_of_a_gang_see_each_others_shares_and_a_failed_plan_leaves_none(start):
    scheduler = start(device_class(), *(each for n in "abc" for each in shared(n, "40Gi", "40Gi")))
    scheduler.add(*gang(13, lambda name: sharer(name, "20Gi")))
    assert scheduler.node_of("member-0") is None
    for n in range(13):
        scheduler.delete("Pod", f"member-{n}")

    scheduler.add(*gang(4, lambda name: sharer(name, "20Gi")))
    scheduler.advance(10)
    nodes = {scheduler.node_of(f"member-{n}") for n in range(4)}
    assert nodes in ({"a"}, {"b"}, {"c"})


@pytest.mark.parametrize(("size", "cards"), [("5Gi", 1), ("12Gi", 2), ("20Gi", 3)])
def test_like_shares_fill_one_card_after_another(start, size, cards):
    scheduler = start(device_class(), *(each for n in "ab" for each in shared(n, *["40Gi"] * 4)))
    for n in range(6):
        scheduler.add(*sharer(f"p{n}", size))
    assert len({scheduler.node_of(f"p{n}") for n in range(6)}) == 1
    assert len({given(scheduler.get(CLAIM, f"p{n}"))[0] for n in range(6)}) == cards


def test_a_leftover_is_worth_what_is_likely_to_fill_it():
    final = _final_leftovers(Counter({300: 1}), all_pods=1)
    assert final == pytest.approx(np.arange(1001) % 300)
    rarely_filled = _final_leftovers(Counter({300: 1}), all_pods=100)
    assert 200 < rarely_filled[300] < 300


# Learning.


def test_a_pod_teaches_once_however_often_it_is_tried_or_changed(start):
    scheduler = start(node("a"), node("b"), *gang(3, lambda name: [pod(name, 8)]))
    scheduler.patch("Pod", "member-0", {"metadata": {"labels": {"changed": "yes"}}})
    scheduler.add(node("c"), node("d"))
    scheduler.advance(10)
    scheduler.add(node("e"), pod("p", 0))
    assert scheduler.node_of("member-0")
    assert len(learnt(scheduler)) == 3


def test_a_pod_teaches_once_its_claim_has_been_made_and_is_remembered(start):
    waiting = template_user("p", "template", **ELSEWHERE)
    scheduler = start(device_class(), *shared("a", "40Gi"), *shared("b", "40Gi"), waiting)
    scheduler.add(pod("first", 0))
    made = claim("made", share("10Gi"))
    uid = scheduler.get("Pod", "p")["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": uid, "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    scheduler.add(made)
    statuses = [{"name": "gpu", "resourceClaimName": "made"}]
    scheduler.patch("Pod", "p", {"status": {"resourceClaimStatuses": statuses}})
    scheduler.add(pod("second", 0))
    scheduler.delete("Pod", "p")
    scheduler.add(pod("third", 0))
    assert [each.gpus for each in learnt(scheduler, DEVICES)] == [0.25]


def test_only_the_latest_pods_that_could_run_are_remembered(start, monkeypatch):
    monkeypatch.setattr(mix, "_REMEMBERED_PODS", 8)
    scheduler = start(node("a"), node("b"))
    for n in range(1, 21):
        scheduler.add(pod(f"w{n}", 1, cpu=f"{n}m", **ELSEWHERE), pod(f"p{n}", 0))
    scheduler.add(pod("wide", 9), pod("greedy", 1, cpu=10**6), pod("last", 0))
    assert [each.cpu for each in learnt(scheduler)] == list(range(13, 21))
