"""Gangs that ask for one rack as they grow, lose members, preempt and starve."""

import pytest

from pyscheduler.testing import InProcessScheduler
from tests.support.batch import (
    born,
    bound,
    evicted,
    finish_evictions,
    gpu_pod,
    member,
    nominated,
    running_gang,
)
from tests.support.racks import (
    LEVELS,
    ONE_RACK,
    PREFERRED,
    RACK,
    REQUIRED,
    asking,
    busy,
    in_one_rack,
    near,
    racks,
    where,
    why,
)
from tests.support.rules import budget


@pytest.fixture
def scheduler(start_batch):
    return start_batch(args=LEVELS)


def end(scheduler, pod, phase):
    scheduler.patch("Pod", pod, {"status": {"phase": phase}})


# Spare members and replacements.


def test_the_rack_is_chosen_for_the_spare_members_too_and_they_stay_in_it(scheduler):
    scheduler.add(*racks(b1_r1=2, b1_r2=4, b1_r3=3), *in_one_rack("g", 5, minimum=2))
    assert where(scheduler, "g-") == {"b1-r2": 4}
    assert "5 node(s) were outside the rack of the pod's gang (b1/r2)" in scheduler.message("g-4")
    scheduler.add(racks(b1_r2=5)[-1])
    scheduler.advance(2)
    assert where(scheduler, "g-") == {"b1-r2": 5}


def test_spare_members_that_prefer_a_rack_spill_no_further_than_they_must(scheduler):
    scheduler.add(*racks(b1_r1=3, b1_r2=2, b2_r1=2, b2_r2=2), *near("g", 3, minimum=2))
    for number, expected in enumerate([[3, 1], [3, 2], [3, 2, 1], [3, 2, 2]], 3):
        scheduler.add(member("g", number, annotations={PREFERRED: RACK}))
        assert sorted(where(scheduler, "g-").values(), reverse=True) == expected
    assert {"b1-r1", "b1-r2"} < where(scheduler, "g-").keys()


@pytest.mark.parametrize(("kind", "elsewhere"), [(REQUIRED, {}), (PREFERRED, {"b1-r3": 1})])
def test_a_replacement_returns_to_the_rack_if_there_is_room(scheduler, kind, elsewhere):
    scheduler.add(*racks(b1_r1=3, b2_r2=1, b1_r3=2), *asking("g", 3, {kind: RACK}))
    end(scheduler, "g-0", "Failed")
    scheduler.add(member("g", 3, annotations={kind: RACK}))
    assert scheduler.node_of("g-3").startswith("b1-r1")
    scheduler.delete("Node", scheduler.node_of("g-3"))
    scheduler.delete("Pod", "g-3")
    scheduler.add(member("g", 4, annotations={kind: RACK}))
    assert where(scheduler, "g-4") == elsewhere
    if kind == REQUIRED:
        assert "needs 1 node beside its other members, but rack b1/r1 has 0 free" in why(
            scheduler, "g-4"
        )


def test_a_gang_that_has_lost_all_its_members_may_start_elsewhere(scheduler):
    scheduler.add(*racks(b1_r1=2, b1_r2=3), *in_one_rack("g", 2))
    scheduler.delete("Node", scheduler.node_of("g-0"))
    scheduler.delete("Pod", "g-0")
    scheduler.add(*(member("g", n, annotations=ONE_RACK) for n in (2, 3)))
    assert bound(scheduler) == {"g-1"}
    scheduler.delete("Pod", "g-1")
    assert where(scheduler, "g-") == {"b1-r2": 2}


def test_spare_members_are_confined_where_the_plugin_has_no_filter():
    points = {point: {"enabled": [{"name": "Coscheduling"}]} for point in ("preFilter", "permit")}
    with InProcessScheduler(config={"profiles": [{"plugins": points}]}) as scheduler:
        scheduler.add(*racks(b1_r1=2, b1_r2=1), *in_one_rack("g", 3, minimum=2))
        assert where(scheduler, "g-") == {"b1-r1": 2}
    del points["preFilter"]
    with InProcessScheduler(config={"profiles": [{"plugins": points}]}) as scheduler:
        scheduler.add(*racks(b1_r1=2), *in_one_rack("g", 2))
        assert "needs Coscheduling to be enabled at preFilter" in why(scheduler)


# Preemption and starvation.


def test_preemption_clears_the_cheapest_of_many_racks(scheduler):
    nodes = racks(**{f"b1_r{n}": 4 for n in range(30)})
    names = [node["metadata"]["name"] for node in nodes]
    free = {"b1-r20-0", "b1-r21-0", "b1-r21-1", "b1-r22-0", "b1-r22-1", "b1-r22-2"}
    a_gang = ["b1-r22-3", "b1-r23-0"]
    others = [name for name in names if name not in {*free, *a_gang}]
    scheduler.add(*nodes, *busy(*others), *running_gang("h", a_gang))
    scheduler.add(*in_one_rack("g", 4, priority=10))
    assert evicted(scheduler) == {"on-b1-r21-2", "on-b1-r21-3"}
    scheduler.delete("Pod", "on-b1-r21-2")
    scheduler.advance(10)
    assert (len(evicted(scheduler)), len(nominated(scheduler))) == (1, 4)
    finish_evictions(scheduler)
    assert where(scheduler, "g-") == {"b1-r21": 4}


def test_preemption_finds_the_one_rack_that_no_budget_protects(scheduler):
    nodes = racks(**{f"b1_r{n}": 2 for n in range(10)})
    *protected, first, second = (node["metadata"]["name"] for node in nodes)
    scheduler.add(*nodes, budget("db", 0))
    scheduler.add(*busy(*protected, labels={"app": "db"}), *busy(first, second))
    scheduler.add(*in_one_rack("g", 2, priority=10))
    assert evicted(scheduler) == {f"on-{first}", f"on-{second}"}


def test_no_one_is_evicted_where_no_rack_would_do(scheduler):
    scheduler.add(*racks(b1_r1=2, b1_r2=2), *busy("b1-r1-0", "b1-r2-0"))
    scheduler.add(*in_one_rack("g", 3, priority=10))
    assert not evicted(scheduler)


@pytest.mark.parametrize(
    ("free", "victims", "count"),
    [([], 2, 1), (["b1-r1-0", "b1-r2-0"], 0, 2), (["b1-r1-0"], 1, 1), (["b1-r3-0"], 1, 2)],
)
def test_a_preference_costs_no_further_victim(scheduler, free, victims, count):
    nodes = racks(b1_r1=2, b1_r2=2, b1_r3=1)
    names = (node["metadata"]["name"] for node in nodes)
    scheduler.add(*nodes, *busy(*(name for name in names if name not in free)))
    scheduler.add(*near("g", 2, priority=10))
    assert len(finish_evictions(scheduler)) == victims
    assert len(where(scheduler, "g-")) == count


@pytest.mark.parametrize("minimum", [2, 3])
def test_a_later_member_preempts_only_in_its_gangs_rack(scheduler, minimum):
    scheduler.add(*racks(b1_r1=3, b1_r2=2), *busy("b1-r1-2", priority=5), *busy("b1-r2-0"))
    fields = {"annotations": ONE_RACK, "priority": 10}
    scheduler.add(*running_gang("g", ["b1-r1-0", "b1-r1-1"], minimum, **fields))
    scheduler.add(member("g", 2, **fields))
    assert finish_evictions(scheduler) == {"on-b1-r1-2"}
    assert where(scheduler, "g-") == {"b1-r1": 3}


def test_one_rack_is_kept_for_a_starving_gang(scheduler):
    def late(*nodes):
        return [born(pod, 10) for pod in busy(*nodes)]

    scheduler.add(*racks(b1_r1=3, b1_r2=3), *late("b1-r1-0", "b1-r1-1", "b1-r2-0"))
    scheduler.add(*(born(each, 0) for each in in_one_rack("g", 3)))
    scheduler.advance(62)
    assert why(scheduler).endswith("; nodes are kept for it.")
    scheduler.add(*(born(gpu_pod(f"small-{n}"), 70) for n in range(2)))
    assert where(scheduler, "small-") == {"b1-r1": 1}
    scheduler.delete("Pod", "on-b1-r2-0")
    scheduler.advance(11)
    assert where(scheduler, "g-") == {"b1-r2": 3}
