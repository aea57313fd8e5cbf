"""Gangs as victims, and gangs whose victims or Bindings give trouble."""

import asyncio

import pytest

from pyscheduler.framework import Excess, Gang, Plugin, Pod, Selector, Status
from pyscheduler.plugins import Coscheduling
from pyscheduler.testing import make_node, make_pod
from tests.support import devices
from tests.support.batch import (
    BATCH_PLUGINS,
    GPU,
    born,
    bound,
    evicted,
    finish_evictions,
    gang,
    gpu_pod,
    member,
    nominated,
    pod_group,
    quota,
    refuse,
    running_gang,
    slots,
)
from tests.support.engine import plugin
from tests.support.rules import budget


def names(group, count):
    return {f"{group}-{number}" for number in range(count)}


@pytest.mark.parametrize("seed", range(3))
def test_a_lone_pod_goes_before_a_gang_of_its_priority(start_batch, seed):
    scheduler = start_batch(seed=seed)
    scheduler.add(*slots(*"abcd"), *running_gang("g", "abc"), gpu_pod("lone", node="d"))
    scheduler.add(gpu_pod("p", priority=9))
    assert evicted(scheduler) == {"lone"}


def test_priority_comes_before_being_in_a_gang(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abc"), *running_gang("g", "ab"), gpu_pod("lone", node="c", priority=5))
    scheduler.add(gpu_pod("p", priority=9))
    assert evicted(scheduler) == names("g", 2)


def test_spare_members_go_first_and_then_the_whole_gang(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abcd"), *running_gang("g", "abcd", minimum=3))
    scheduler.add(gpu_pod("p", priority=9))
    assert len(evicted(scheduler)) == 1
    scheduler.add(gpu_pod("q", priority=9))
    assert evicted(scheduler) == names("g", 4)


def test_a_reclaim_takes_a_gang_whole_and_the_next_pod_uses_its_room(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abcde"), quota("a", 5), quota("b", 0))
    scheduler.add(*running_gang("g", "ab", namespace="b"), *running_gang("h", "cde", namespace="b"))
    scheduler.add(gpu_pod("p", namespace="a"), gpu_pod("q", namespace="a"))
    assert finish_evictions(scheduler) == names("g", 2)
    assert bound(scheduler) == {"p", "q", *names("h", 3)}


def test_as_few_gangs_as_will_do_and_no_lone_pod_beside_them(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abcdefghi"), gpu_pod("lone", node="i"))
    scheduler.add(*running_gang("x", "ab"), *running_gang("y", "cd"), *running_gang("z", "efgh"))
    scheduler.add(*gang("g", 4, priority=9))
    assert finish_evictions(scheduler) == names("z", 4)
    assert bound(scheduler, "g") == names("g", 4)


def test_a_lone_pod_on_the_node_is_spared_if_the_gang_has_to_go_anyway(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a", gpus=5), *running_gang("g", "aaaa"), gpu_pod("lone", node="a"))
    scheduler.add(gpu_pod("p", 2, priority=9))
    assert evicted(scheduler) == names("g", 4)


def test_a_gang_with_a_member_that_may_not_be_evicted_is_left_whole(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"ab"), *running_gang("g", "ab"), member("g", 1, node="b", priority=20))
    scheduler.add(gpu_pod("p", priority=9))
    assert not evicted(scheduler)


def test_a_respected_budget_counts_the_whole_gang(start_batch):
    scheduler = start_batch(args={"CapacityScheduling": {"respectDisruptionBudgets": True}})
    scheduler.add(*slots(*"ab"), budget("db", 1), *running_gang("g", "ab", labels={"app": "db"}))
    scheduler.add(gpu_pod("p", priority=9))
    assert not evicted(scheduler)
    scheduler.add(budget("db", 2))
    assert evicted(scheduler) == names("g", 2)


def test_a_preemptor_of_another_profile_sees_gangs_too(pyscheduler_in_process):
    sort = {"queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]}}
    profiles = [
        {"schedulerName": "pyscheduler", "plugins": BATCH_PLUGINS},
        {"schedulerName": "plain", "plugins": sort},
    ]
    scheduler = pyscheduler_in_process(config={"profiles": profiles}, graceful_deletion=True)
    scheduler.add(*slots(*"ab"), *gang("g", 2))
    scheduler.add(gpu_pod("p", priority=9, schedulerName="plain"))
    assert evicted(scheduler) == names("g", 2)


def test_the_rest_of_a_broken_gang_is_evicted_once_admission_allows_it(start_batch):
    scheduler, protected = start_batch(), {"g-1"}
    refuse(scheduler, "delete", protected.__contains__)
    scheduler.add(*slots(*"ab"), *running_gang("g", "ab"), gpu_pod("p", priority=9))
    assert finish_evictions(scheduler) == {"g-0"}
    protected.clear()
    scheduler.advance(10)
    assert (evicted(scheduler), scheduler.node_of("p")) == ({"g-1"}, "a")


PREEMPTORS = {"a gang": gang("g", 2, priority=9), "a lone pod": [gpu_pod("g-0", priority=9)]}


def crowded(scheduler):
    scheduler.add(*slots(*"abc"))
    scheduler.add(*(gpu_pod(on * 2, node=on, priority=rank) for rank, on in enumerate("abc")))


@pytest.mark.parametrize("preemptor", PREEMPTORS.values(), ids=PREEMPTORS)
def test_a_victim_that_never_leaves_is_given_up_after_its_grace_period(start_batch, preemptor):
    crowded(scheduler := start_batch())
    scheduler.add(*preemptor)
    first = evicted(scheduler)
    for name in first - {"aa"}:
        scheduler.delete("Pod", name)
    scheduler.advance(30)
    assert evicted(scheduler) == {"aa"}
    scheduler.advance(15)
    (other,) = evicted(scheduler) - first
    assert "default/aa is passed over as a victim, since it has outstayed" in scheduler.message(
        "g-0"
    )
    scheduler.delete("Pod", other)
    assert len(bound(scheduler, "g-")) == len(first)


@pytest.mark.parametrize("preemptor", PREEMPTORS.values(), ids=PREEMPTORS)
def test_a_victim_whose_deletion_is_refused_is_passed_over(start_batch, preemptor):
    crowded(scheduler := start_batch())
    deletions = refuse(scheduler, "delete", "aa".__eq__)
    scheduler.add(*preemptor)
    scheduler.advance(20)
    assert "its eviction failed (denied by policy)" in scheduler.message("g-0")
    gone = finish_evictions(scheduler)
    assert (deletions.count("aa"), len(bound(scheduler, "g-"))) == (1, len(gone))
    assert gone


def test_no_one_is_evicted_for_a_gang_whose_bindings_would_be_refused(start_batch):
    crowded(scheduler := start_batch())
    refused = {"g-0", "g-1"}
    refuse(scheduler, "check_binding", refused.__contains__)
    scheduler.add(*gang("g", 2, priority=9))
    scheduler.advance(100)
    assert not evicted(scheduler) | nominated(scheduler)
    assert "its Binding is refused (denied by policy)" in scheduler.message("g-0")
    refused.clear()
    scheduler.advance(115)
    assert finish_evictions(scheduler) == {"aa", "bb"}
    assert bound(scheduler, "g-") == names("g", 2)


@pytest.mark.parametrize("preemptor", PREEMPTORS.values(), ids=PREEMPTORS)
def test_nor_for_an_entry_that_lost_its_room_to_refused_bindings(start_batch, preemptor):
    scheduler = start_batch()
    for method in ("bind", "check_binding"):
        refuse(scheduler, method, lambda name: name.startswith("g-"))
    scheduler.add(*slots(*"ab"), *preemptor)
    scheduler.add(gpu_pod("x"), gpu_pod("y"))
    scheduler.advance(3600)
    assert (bound(scheduler), evicted(scheduler)) == ({"x", "y"}, set())


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("nodes", [2, 300])
def test_room_that_is_being_freed_wins_among_equals(pyscheduler_in_process, seed, nodes):
    scheduler = pyscheduler_in_process(seed=seed, graceful_deletion=True)
    scheduler.add(*(make_node(f"n{n}", cpu=2) for n in range(nodes)))
    scheduler.add(*(make_pod(f"x{n}", cpu=2, node=f"n{n}") for n in range(nodes)))
    for name in "pq":
        scheduler.add(make_pod(name, cpu=1, priority=9))
    assert len(evicted(scheduler)) == 1


@pytest.mark.parametrize("args", [{"releaseBrokenAfterSeconds": 120}, {}], ids=["on", "off"])
def test_one_of_two_broken_gangs_lets_go(start_batch, args):
    scheduler = start_batch(args={"Coscheduling": args})
    old, young = running_gang("g", "abc"), running_gang("h", "def")
    scheduler.add(*slots(*"abcdef"), *(born(x, 0) for x in old), *(born(x, 1) for x in young))
    for node, pod in (("c", "g-2"), ("f", "h-2")):
        scheduler.delete("Node", node)
        scheduler.delete("Pod", pod)
    scheduler.add(member("g", 3), member("h", 3))
    scheduler.advance(110)
    assert not evicted(scheduler)
    scheduler.advance(30)
    assert finish_evictions(scheduler, 600) == ({"h-0", "h-1"} if args else set())
    assert (len(bound(scheduler, "g")), evicted(scheduler)) == (3 if args else 2, set())


def test_a_member_that_is_not_bound_yet_makes_no_other_one_spare(start_batch):
    async def never_done(state, pod, node_name):
        await asyncio.Event().wait()

    scheduler = start_batch(plugin("Slow", pre_bind=never_done))
    scheduler.add(*slots(*"abc"), *running_gang("g", "ab"), member("g", 2))
    scheduler.add(gpu_pod("urgent", priority=9, nodeSelector={"kubernetes.io/hostname": "a"}))
    assert {"g-0", "g-1"} <= evicted(scheduler)


def test_a_borrower_does_not_take_the_room_that_another_team_has_made_at_home(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"ab"), quota("default", 1), quota("rival", 1))
    scheduler.add(*running_gang("low", "ab"))
    scheduler.add(*gang("rival", 2, "rival", priority=9), *gang("g", 2, priority=5))
    assert finish_evictions(scheduler) == {"low-0", "low-1"}
    assert bound(scheduler) == {"g-0", "g-1"}


def test_a_hold_does_not_take_the_room_that_a_preemptor_has_made(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots("a", gpus=2), *slots("b"), born(gpu_pod("low", node="a"), 9))
    scheduler.add(*(born(gpu_pod(f"late-{on}", node=on, priority=5), 9) for on in "ab"))
    scheduler.add(*(born(each, 1) for each in gang("g", 2, priority=5)))
    scheduler.advance(50)
    scheduler.add(born(gpu_pod("urgent", priority=5), 50))
    scheduler.advance(20)
    assert finish_evictions(scheduler) == {"low"}
    assert scheduler.node_of("urgent") == "a"


def test_devices_are_kept_with_the_nodes_that_a_gang_has_cleared(start_batch):
    def user(pod):
        name = pod["metadata"]["name"]
        pod["spec"]["resourceClaims"] = devices.user(name, name)["spec"]["resourceClaims"]
        return devices.claim(name), pod

    scheduler = start_batch()
    scheduler.add(*slots("a", gpus=2), devices.device_class(), devices.gpus("a", 3))
    scheduler.add(gpu_pod("low", 2, node="a"), pod_group("g", 2))
    scheduler.add(*user(member("g", 0, priority=9)), *user(member("g", 1, priority=9)))
    scheduler.add(*user(make_pod("first")), *user(make_pod("second")))
    assert "devices that are kept for a gang" in scheduler.message("second")
    finish_evictions(scheduler)
    assert bound(scheduler) == {"g-0", "g-1", "first"}


@pytest.mark.parametrize(("priority", "victims"), [(10**9, set()), (2 * 10**9, {"owner"})])
def test_a_guarantee_gives_way_only_to_the_system(pyscheduler_in_process, priority, victims):
    order = {"queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]}}
    profiles = [
        {"schedulerName": "pyscheduler", "plugins": order},
        {"schedulerName": "batch", "plugins": BATCH_PLUGINS},
    ]
    scheduler = pyscheduler_in_process(config={"profiles": profiles}, graceful_deletion=True)
    scheduler.add(*slots("a"), quota("team", 1), gpu_pod("owner", namespace="team", node="a"))
    scheduler.add(gpu_pod("p", priority=priority))
    assert evicted(scheduler) == victims


@pytest.mark.parametrize("resource", [GPU, "pods"])
def test_no_one_is_evicted_for_min_resources_alone(start_batch, resource):
    scheduler = start_batch()
    limits = quota("default", 0) | {"spec": {"min": {resource: "4"}, "max": {resource: "4"}}}
    scheduler.add(*slots("a", gpus=16), limits, *(gpu_pod(f"low-{n}", node="a") for n in range(2)))
    scheduler.add(pod_group("g", 1, minResources={resource: "4"}), member("g", 0, priority=9))
    assert not evicted(scheduler)


def test_a_plugins_limit_may_count_pods(start_batch):
    class Exclusive(Plugin):
        def pre_filter(self, state, pod):
            return None

        def exceeded_limits(self, workload):
            everyone = self.handle.pods_matching(Selector.EVERYTHING)
            others = len(self.handle.nodes.pods()) - workload.placed[GPU]
            return [Excess("too many", "pods", others, everyone)] if others else []

    scheduler = start_batch(Exclusive)
    scheduler.add(*slots("a", gpus=3), gpu_pod("low", node="a"), *gang("g", 2, priority=9))
    assert evicted(scheduler) == {"low"}


def test_a_preemptor_leaves_alone_the_room_that_is_held_on_other_nodes(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abc"), born(gpu_pod("late", node="b", priority=5), 9))
    scheduler.add(born(gpu_pod("old", node="c"), 0))
    scheduler.add(*(born(each, 1) for each in gang("g", 2, priority=5, preemptionPolicy="Never")))
    scheduler.advance(65)
    scheduler.add(born(gpu_pod("p", priority=1), 70))
    scheduler.plugin(Coscheduling).handle.activate([Pod.from_dict(scheduler.get("Pod", "p"))])
    scheduler.advance(1)
    assert (scheduler.node_of("p"), nominated(scheduler)) == (None, {"p"})


def test_a_gang_whose_plugin_fails_gives_up_its_nominations(start_batch):
    broken = []
    scheduler = start_batch(
        plugin("Flaky", pre_filter=lambda *_: Status.error("no") if broken else None)
    )
    scheduler.add(*slots(*"ab"), *running_gang("low", "ab"), *gang("g", 2, priority=9))
    assert nominated(scheduler) == {"g-0", "g-1"}
    broken.append(True)
    finish_evictions(scheduler)
    assert not nominated(scheduler)


def test_a_gang_is_not_split_while_its_reader_fails(start_batch):
    sizes = {"trio": 3}

    def read_gang(pod):
        return Gang("trio", "trio", sizes["trio"]) if pod.name != "p" else None

    scheduler = start_batch(plugin("Reader", read_gang=read_gang))
    scheduler.add(*slots(*"abc"), *(gpu_pod(on, node=on) for on in "abc"))
    sizes.clear()
    scheduler.add(gpu_pod("p", priority=9))
    assert evicted(scheduler) == set("abc")
