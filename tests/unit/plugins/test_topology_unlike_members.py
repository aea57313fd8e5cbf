"""Racks for gangs whose members differ in size, or in where they may go."""

import pytest

from pyscheduler.framework import HOSTNAME_LABEL
from pyscheduler.testing import make_node, make_pod
from tests.support.batch import (
    GROUP_LABEL,
    member,
    pod_group,
)
from tests.support.racks import (
    LEVELS,
    ONE_RACK,
    PREFERRED,
    RACK,
    busy,
    in_one_rack,
    near,
    racks,
    where,
    why,
)


@pytest.fixture
def scheduler(start_batch):
    return start_batch(args=LEVELS)


@pytest.mark.parametrize("seed", range(4))
def test_a_member_that_may_go_anywhere_takes_no_room_from_those_that_may_not(start_batch, seed):
    scheduler = start_batch(args=LEVELS, seed=seed)
    scheduler.add(*racks(b1_r1=8, b1_r2=1), make_pod("agent", cpu=1, node="b1-r2-0"))
    scheduler.add(member("g", "master"), *in_one_rack("g", 8, minimum=9))
    assert scheduler.node_of("g-master") == "b1-r2-0"


def mixed(annotations, *gpus):
    members = (member("g", n, gpus=each, annotations=annotations) for n, each in enumerate(gpus))
    return [*members, pod_group("g", len(gpus))]


def test_members_of_two_sizes_wake_when_their_rack_is_free(scheduler):
    scheduler.add(*racks(gpus=4, b1_r1=2, b1_r2=1), *busy("b1-r1-0", gpus=4, priority=1))
    scheduler.add(*mixed(ONE_RACK, 2, 2, 4))
    scheduler.advance(100)
    scheduler.delete("Pod", "on-b1-r1-0")
    scheduler.advance(11)
    assert where(scheduler, "g-") == {"b1-r1": 3}


def test_the_best_rack_is_not_judged_by_the_smallest_member(scheduler):
    scheduler.add(*racks(gpus=8, b1_r1=2, b1_r2=3), *mixed(ONE_RACK, 1, 8, 8, 8, 8))
    assert "the best, b1/r2, has 3 free" in why(scheduler)


@pytest.mark.parametrize(("large", "count"), [(6, 2), (8, 3)])
def test_a_small_member_takes_a_further_rack_only_if_it_must(scheduler, large, count):
    scheduler.add(*racks(gpus=8, **{f"b{b}_r{r}": 4 for b in (1, 2) for r in range(6)}))
    scheduler.add(*mixed({PREFERRED: RACK}, 1, *[8] * large))
    assert len(where(scheduler, "g-")) == count


def test_a_head_that_must_run_elsewhere_does_not_scatter_its_workers(scheduler):
    head = member("g", "head", gpus=0, annotations={PREFERRED: RACK}, nodeSelector={"pool": "cpu"})
    scheduler.add(make_node("cpu-0", labels={"pool": "cpu"}))
    scheduler.add(*racks(**{f"b1_r{n}": 4 for n in range(8)}), head, *near("g", 4, minimum=5))
    assert sorted(where(scheduler, "g-").values()) == [1, 4]


def test_spare_members_that_repel_each_other_get_a_rack_with_enough_nodes(scheduler):
    term = {"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": {GROUP_LABEL: "g"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    scheduler.add(*racks(gpus=4, b1_r1=2, b1_r2=4), *in_one_rack("g", 4, 2, affinity=apart))
    assert where(scheduler, "g-") == {"b1-r2": 4}
