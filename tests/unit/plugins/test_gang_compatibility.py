"""Gangs with the configurations and plugins that users had for the first release."""

import pytest

from pyscheduler.framework import Status
from pyscheduler.plugins import (
    CapacityScheduling,
    Coscheduling,
    DefaultPreemption,
    NodeResourcesFit,
)
from tests.support import devices
from tests.support.batch import (
    BATCH_PLUGINS,
    bound,
    evicted,
    gang,
    gpu_pod,
    member,
    pod_group,
    quota,
    slots,
)
from tests.support.engine import plugin


def at(*points):
    return {point: {"enabled": [{"name": "Coscheduling"}]} for point in points}


@pytest.mark.parametrize(
    "points",
    [
        ("preFilter", "postFilter", "permit", "reserve"),
        ("preFilter", "filter", "postFilter", "permit", "reserve", "postBind"),
        ("preFilter", "permit"),
        ("permit",),
        ("preFilter",),
    ],
    ids=" ".join,
)
def test_coscheduling_may_be_enabled_point_by_point(pyscheduler_in_process, points):
    scheduler = pyscheduler_in_process(config={"profiles": [{"plugins": at(*points)}]})
    scheduler.add(*slots("a"), *gang("g", 2))
    assert not bound(scheduler)
    scheduler.add(*slots("b"))
    assert len(bound(scheduler)) == 2


def test_subclasses_call_the_hooks_of_built_ins_through_super(pyscheduler_in_process):
    seen = set()

    class Gangs(Coscheduling):
        async def pre_filter(self, state, pod):
            seen.add("pre_filter")
            return await super().pre_filter(state, pod)

        def post_filter(self, state, pod, verdicts):
            seen.add("post_filter")
            return super().post_filter(state, pod, verdicts)

        def permit(self, state, pod, node_name):
            seen.add("permit")
            return super().permit(state, pod, node_name)

        def unreserve(self, state, pod, node_name):
            super().unreserve(state, pod, node_name)

    class Quotas(CapacityScheduling):
        async def post_filter(self, state, pod, verdicts):
            if pod.name == "meek":
                return Status.unschedulable()
            return await super().post_filter(state, pod, verdicts)

    off = [{"name": name} for name in ("PrioritySort", DefaultPreemption.name)]
    plugins = {"multiPoint": {"enabled": [{"name": "Gangs"}, {"name": "Quotas"}], "disabled": off}}
    config = {"profiles": [{"plugins": plugins}]}
    scheduler = pyscheduler_in_process(Gangs, Quotas, config=config, graceful_deletion=True)
    scheduler.add(*slots("a"), quota("default", 2), *gang("g", 2))
    scheduler.add(*slots("b"))
    scheduler.add(gpu_pod("meek", priority=9))
    assert (len(bound(scheduler)), evicted(scheduler), len(seen)) == (2, set(), 3)
    scheduler.add(gpu_pod("bold", priority=9))
    assert evicted(scheduler) == {"g-0", "g-1"}


def test_a_third_party_post_filter_hears_of_each_member_that_waits(pyscheduler_in_process):
    heard = set()
    notifier = plugin("Notifier", post_filter=lambda state, pod, verdicts: heard.add(pod.name))
    enabled = [*BATCH_PLUGINS["multiPoint"]["enabled"], {"name": "Notifier"}]
    plugins = {"multiPoint": BATCH_PLUGINS["multiPoint"] | {"enabled": enabled}}
    scheduler = pyscheduler_in_process(notifier, config={"profiles": [{"plugins": plugins}]})
    scheduler.add(*slots("a"), *gang("g", 3))
    assert heard == {"g-0", "g-1", "g-2"}


def test_counts_do_not_overrule_a_filter_that_overcommits(pyscheduler_in_process):
    class Overcommit(NodeResourcesFit):
        def filter_nodes(self, state, pod, nodes):
            return []

    swap = {"enabled": [{"name": "Overcommit"}], "disabled": [{"name": "NodeResourcesFit"}]}
    config = {"profiles": [{"plugins": {"multiPoint": swap, **at("permit")}}]}
    scheduler = pyscheduler_in_process(Overcommit, config=config)
    scheduler.add(*slots("a"), *gang("g", 3))
    assert len(bound(scheduler)) == 3


def test_a_reserve_that_keeps_its_own_books_sees_earlier_members(start_batch):
    taken = {}
    books = plugin(
        "Books",
        filter=lambda _, pod, node: Status.unschedulable("taken") if node.name in taken else None,
        reserve=lambda _, pod, node: taken.update({node: pod.name}),
        unreserve=lambda _, pod, node: taken.pop(node),
    )
    scheduler = start_batch(books)
    scheduler.add(*slots("a", gpus=8), *gang("g", 2))
    assert (bound(scheduler), taken) == (set(), {})
    scheduler.add(*slots("b"))
    assert {scheduler.node_of("g-0"), scheduler.node_of("g-1")} == taken.keys() == {"a", "b"}


def test_an_idle_allocation_does_not_tie_a_member_to_a_full_node(start_batch):
    scheduler = start_batch()
    scheduler.add(*slots(*"abc"), devices.device_class(), devices.gpus("a"))
    scheduler.add(devices.claim("old"), devices.user("earlier", "old"), gpu_pod("full", node="a"))
    scheduler.patch("ResourceClaim", "old", {"status": {"reservedFor": None}})
    claims = devices.user("g-0", "old")["spec"]["resourceClaims"]
    scheduler.add(devices.gpus("b"), pod_group("g", 2), member("g", 1))
    scheduler.add(member("g", 0, resourceClaims=claims))
    scheduler.advance(15)
    assert (scheduler.node_of("g-0"), scheduler.node_of("g-1")) == ("b", "c")


def test_a_filter_may_tell_members_apart_by_their_numbers(start_batch):
    index = "batch.kubernetes.io/job-completion-index"

    def by_rank(state, pod, node):
        return None if node.name == f"n{pod.labels[index]}" else Status.unresolvable("wrong rank")

    scheduler = start_batch(plugin("Rank", filter=by_rank))
    scheduler.add(*slots("n0", "n1", "n2"), pod_group("g", 3))
    scheduler.add(*(member("g", n, labels={index: str(n)}) for n in range(3)))
    assert [scheduler.node_of(f"g-{n}") for n in range(3)] == ["n0", "n1", "n2"]
