"""Who goes next, and what may overtake."""

from random import Random

import pytest

from pyscheduler.plugins import FairShare
from pyscheduler.testing import InProcessScheduler, make_pod
from tests.support.batch import born, bound, evicted, finish_evictions, nominated
from tests.support.queues import (
    gang_in,
    gpu_nodes,
    in_queue,
    queue,
    replace_victims,
    settle,
    team_pods,
    use,
)


def end(scheduler, *pods):
    for pod in pods:
        scheduler.delete("Pod", pod)
    scheduler.advance(2)


def test_freed_room_goes_to_the_queue_that_is_furthest_below_its_share(scheduler):
    patient = {"minRuntime": "24h"}
    scheduler.add(*gpu_nodes(1, gpus=12), queue("a", **patient), queue("b", weight=2, **patient))
    scheduler.add(queue("c", **patient), *team_pods("c", 30, priority=100))
    scheduler.add(*team_pods("a", 20, priority=10), *team_pods("b", 20))
    seen = []
    for number in range(9):
        end(scheduler, f"c-{number}")
        seen.append((use(scheduler).get("a", 0), use(scheduler).get("b", 0)))
    assert (seen[2], seen[5], seen[8]) == ((1, 2), (2, 4), (3, 6))


def test_a_guarantee_goes_before_any_weight(scheduler):
    scheduler.add(queue("a", 5), queue("b", weight=100), *team_pods("b", 9), *team_pods("a", 9))
    scheduler.add(*gpu_nodes(1, gpus=5))
    assert settle(scheduler) == 0
    assert use(scheduler) == {"a": 5}


@pytest.mark.parametrize("beside_coscheduling", [True, False])
def test_within_a_queue_it_is_priority_and_then_age(scheduler, beside_coscheduling):
    with InProcessScheduler(FairShare) as alone:
        scheduler = scheduler if beside_coscheduling else alone
        scheduler.add(*gpu_nodes(1, gpus=1), queue("a"), *team_pods("a", 1, priority=9))
        young, old, same_second, urgent = team_pods("a", 4, first=1)
        urgent["spec"]["priority"] = 1
        scheduler.add(born(young, 9), born(old, 1), born(same_second, 1), born(urgent, 20))
        scheduler.advance(7)
        order = []
        for _ in range(4):
            end(scheduler, *bound(scheduler))
            order += bound(scheduler)
        assert order == ["a-4", "a-2", "a-3", "a-1"]


def test_a_small_team_does_not_wait_behind_a_backlog(scheduler):
    decided = []
    scheduler._offline.scheduler.observers.append(
        lambda decision: decided.append(decision.pod.name)
    )
    scheduler.add(*gpu_nodes(20), queue("bulk"), queue("web"))
    scheduler.add(*team_pods("bulk", 400, priority=100), in_queue("web", make_pod("web", cpu=1)))
    assert decided.index("web") <= 1


class TestStrict:
    @pytest.fixture(autouse=True)
    def six_of_eight_in_use(self, scheduler):
        scheduler.add(*gpu_nodes(1), queue("a", dequeue="Strict"), *team_pods("a", 3, gpus=2))

    @pytest.mark.parametrize("head", [team_pods("a", 1, 4, first=3), gang_in("a", "g", 4)])
    def test_nothing_overtakes_and_the_line_moves_at_once(self, scheduler, head):
        scheduler.add(*head)
        scheduler.add(*team_pods("a", 2, first=10), *gang_in("a", "later", 2))
        assert use(scheduler) == {"a": 6}
        assert 'queue "a" is Strict, and an earlier job waits' in scheduler.message("a-10")
        assert "4th in queue a" in scheduler.message("later-0")
        end(scheduler, "a-0", "a-1", "a-2")
        assert use(scheduler) == {"a": 8}
        assert len(bound(scheduler, "later")) == 2

    def test_the_next_goes_when_the_first_is_deleted(self, scheduler):
        scheduler.add(*team_pods("a", 1, 4, first=3), *team_pods("a", 1, first=4))
        scheduler.delete("Pod", "a-3")
        assert scheduler.node_of("a-4")

    def test_it_holds_up_no_other_queue_and_no_higher_priority(self, scheduler):
        scheduler.add(*team_pods("a", 1, 4, first=3), queue("b"))
        scheduler.add(*team_pods("b", 1), *team_pods("a", 1, first=4, priority=1))
        assert bound(scheduler) >= {"b-0", "a-4"}

    @pytest.mark.parametrize(
        "unready",
        [
            team_pods("a", 1, 8, first=3, schedulingGates=[{"name": "later"}]),
            team_pods("a", 1, 8, first=3, resourceClaims=[{"name": "x", "resourceClaimName": "x"}]),
            gang_in("a", "g", 8)[:-1],
        ],
    )
    def test_a_job_that_waits_for_something_else_blocks_no_one(self, scheduler, unready):
        scheduler.add(*unready)
        scheduler.add(*team_pods("a", 1, first=4))
        assert scheduler.node_of("a-4")

    def test_a_running_gang_gets_a_member_back_ahead_of_an_earlier_job(self, scheduler):
        group, first, second = gang_in("a", "g", 2)
        scheduler.add(born(group, 9), first, second)
        scheduler.add(born(team_pods("a", 1, 8, first=3)[0], 1))
        scheduler.delete("Pod", "g-1")
        scheduler.add(second | {"metadata": second["metadata"] | {"name": "again"}})
        assert scheduler.node_of("again")

    def test_a_spare_member_that_does_not_fit_blocks_no_one(self, scheduler):
        group, *members = gang_in("a", "g", 3)
        group["spec"]["minMember"] = 2
        scheduler.add(group, *members)
        scheduler.add(in_queue("a", make_pod("web", cpu=1)))
        assert scheduler.node_of("web")

    def test_like_jobs_reclaim_together(self, scheduler):
        scheduler.add(queue("b", 6, dequeue="Strict"), *team_pods("b", 6))
        assert len(nominated(scheduler)) == 4
        finish_evictions(scheduler)
        assert use(scheduler) == {"a": 2, "b": 6}


@pytest.mark.parametrize("large", [team_pods("a", 1, 4, first=1000), gang_in("a", "g", 4)])
@pytest.mark.parametrize(("dequeue", "starts"), [("Backfill", True), ("Greedy", False)])
def test_a_stream_of_small_pods_starves_a_large_job_only_if_greedy(
    scheduler, large, dequeue, starts
):
    scheduler.add(*gpu_nodes(1, gpus=4), queue("a", dequeue=dequeue), *team_pods("a", 4))
    scheduler.advance(1)
    scheduler.add(*large)
    for number in range(16):
        scheduler.advance(10)
        scheduler.add(*team_pods("a", 1, first=number + 4))
        if f"a-{number}" in bound(scheduler):
            end(scheduler, f"a-{number}")
        if number == 2:
            assert scheduler.node_of("a-6"), "until the job has waited, small pods fill the gaps"
    assert bool(scheduler.node_of(large[-1]["metadata"]["name"])) == starts
    assert not evicted(scheduler)
    assert not nominated(scheduler)


def test_a_large_job_starts_though_small_ones_keep_its_queue_at_its_share(scheduler):
    rng = Random(0)
    scheduler.add(*gpu_nodes(2), queue("a"), queue("b"))
    scheduler.add(*team_pods("a", 10, cpu=1), *team_pods("b", 10, cpu=1))
    scheduler.add(*team_pods("b", 1, 8, first=1000))
    for number in range(10, 150):
        ended = rng.choice(sorted(bound(scheduler) - evicted(scheduler)))
        scheduler.delete("Pod", ended)
        scheduler.add(*team_pods(ended[0], 1, first=number, cpu=1))
        scheduler.advance(6)
        replace_victims(scheduler)
        if scheduler.node_of("b-1000"):
            break
    settle(scheduler)
    assert scheduler.node_of("b-1000")


def test_a_job_that_can_never_start_does_not_keep_the_next_from_a_hold(scheduler):
    scheduler.add(*gpu_nodes(1, gpus=2), queue("a"), *team_pods("a", 2))
    scheduler.advance(1)
    scheduler.add(*team_pods("a", 1, 99, first=100), *team_pods("a", 1, 2, first=101))
    for number in range(2):
        scheduler.add(*team_pods("a", 1, first=number + 2))
        end(scheduler, f"a-{number}")
    scheduler.advance(70)
    assert "nodes are kept for it" in scheduler.message("a-101")


def test_room_is_not_held_from_a_queue_that_is_owed_more(scheduler):
    scheduler.add(*gpu_nodes(1, gpus=4), queue("a"), queue("b", 2), *team_pods("a", 4))
    scheduler.advance(1)
    scheduler.add(*team_pods("a", 1, 4, first=100))
    for number in range(4):
        scheduler.add(*team_pods("a", 1, first=number + 4))
        end(scheduler, f"a-{number}")
    scheduler.advance(70)
    end(scheduler, "a-4")
    scheduler.add(*team_pods("a", 1, first=8))
    assert not scheduler.node_of("a-8")
    scheduler.add(*team_pods("b", 1))
    assert scheduler.node_of("b-0")


def test_a_full_cluster_in_which_nothing_changes_costs_no_attempts(scheduler):
    scheduler.add(*gpu_nodes(2), *map(queue, "abc"))
    scheduler.add(*(pod for team in "abc" for pod in team_pods(team, 10)))
    scheduler.advance(400)
    decided = []
    scheduler._offline.scheduler.observers.append(decided.append)
    scheduler.advance(400)
    assert not decided
