"""A gang that waits costs little, and leaves turns to other pods."""

from pyscheduler.testing import make_node, make_pod
from tests.support.batch import (
    GPU,
    bound,
    gang,
    gpu_pod,
    slots,
)
from tests.support.engine import plugin


def counting():
    tried = []
    return tried, plugin("Counter", pre_filter=lambda _, pod: tried.append(pod.name))


def test_counts_rule_a_gang_out_before_its_members_are_tried(start_batch):
    tried, counter = counting()
    scheduler = start_batch(counter)
    scheduler.add(*slots(*map(str, range(49))), *gang("g", 50))
    assert len(tried) == 1
    assert "49 of 50 fit" in scheduler.message("g-49")


def test_members_that_are_alike_are_refused_once_and_placed_once(start_batch):
    tried, counter = counting()
    scheduler, members = start_batch(counter), gang("g", 50)
    for pod in members[1:]:
        pod["spec"]["containers"][0]["ports"] = [{"hostPort": 80}]
    scheduler.add(*slots("a", gpus=50), *members)
    assert len(tried) == 3  # the sample, the one that fits, and the first that does not
    tried.clear()
    scheduler.add(*slots(*map(str, range(49))))
    assert (len(tried), len(bound(scheduler))) == (1 + 50, 50)


def test_a_freed_node_wakes_only_the_gangs_that_it_could_complete(start_batch):
    tried, counter = counting()
    scheduler = start_batch(counter)
    scheduler.add(*slots(*"abcd"), *(gpu_pod(on * 2, node=on) for on in "abcd"))
    scheduler.add(*gang("large", 4), *gang("small", 2))
    tried.clear()
    scheduler.delete("Pod", "aa")
    assert not tried
    scheduler.delete("Pod", "bb")
    assert set(tried) == bound(scheduler, "small") == {"small-0", "small-1"}


def test_a_long_plan_keeps_the_heartbeat_and_is_given_up_for_a_while(start_batch):
    def take_a_second(_, pod):
        if pod.name != "plain":
            signs_of_life.add(engine.last_sign_of_life)
            scheduler._offline.loop._now += 1

    scheduler, signs_of_life = start_batch(plugin("Slow", pre_filter=take_a_second)), set()
    engine = scheduler._offline.scheduler
    scheduler.add(*slots("a", gpus=9), *gang("g", 8), make_pod("plain"))
    assert (bound(scheduler), len(signs_of_life) > 3) == ({"plain"}, True)
    assert "planning was given up after 5s" in scheduler.message("g-0")
    scheduler.advance(60)
    assert len(bound(scheduler, "g")) == 8


def test_gangs_that_keep_failing_leave_turns_to_other_pods(start_batch):
    def take_a_while(_, pod):
        tried.append(pod.name)
        scheduler._offline.loop._now += 0.05 * (pod.name != "plain")

    tried, scheduler = [], start_batch(plugin("Slow", pre_filter=take_a_while))
    scheduler.add(*slots("a"), *(each for n in range(50) for each in gang(f"g{n}", 2, priority=9)))
    scheduler.advance(30)
    tried.clear()
    scheduler.add(make_node("b", resources={GPU: 1}, taints=["x"]), make_pod("plain"))
    assert tried.index("plain") < 10
    scheduler.advance(30)
    assert len(set(tried)) == 51
