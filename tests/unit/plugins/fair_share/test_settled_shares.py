"""Where use settles, against a water-filling that shares no code with the plugin's."""

import math
import os
from dataclasses import dataclass, field
from fractions import Fraction
from random import Random

import pytest

from pyscheduler.testing import make_node, make_pod
from tests.support.batch import GPU, gang
from tests.support.queues import gpu_nodes, in_queue, queue, reports, settle, team_pods, use

SEEDS = int(os.environ.get("SHARE_SEEDS", "4"))
DROPS_PER_GPU = 16


@dataclass
class Branch:
    name: str
    weight: int
    guaranteed: int
    limit: float
    children: list = field(default_factory=list)
    job_size: int = 0
    jobs: int = 0
    level: Fraction = Fraction(0)

    def everyone(self):
        return [self, *(each for child in self.children for each in child.everyone())]

    def is_thirsty(self):
        if self.children:
            return self.level < self.limit and any(each.is_thirsty() for each in self.children)
        return self.level < min(self.limit, self.jobs * self.job_size)


def pour(siblings):
    """One drop: to a guarantee that is not met, or else to the least extra for its weight."""
    if thirsty := [each for each in siblings if each.is_thirsty()]:
        chosen = min(thirsty, key=lambda each: (each.level - each.guaranteed) / each.weight)
        chosen.level += Fraction(1, DROPS_PER_GPU)
        pour(chosen.children)


def random_branches(rng, prefix, to_guarantee, depth, sizes):
    branches = []
    for number in range(rng.randint(2, 3)):
        guaranteed = rng.choice(
            [0, rng.randint(0, to_guarantee // 2), rng.randint(0, to_guarantee)]
        )
        to_guarantee -= guaranteed
        limit = guaranteed + rng.randint(4, 40) if rng.random() < 0.25 else math.inf
        branch = Branch(f"{prefix}{number}", rng.randint(1, 4), guaranteed, limit)
        if depth > 1 and rng.random() < 0.6:
            branch.children = random_branches(rng, branch.name, guaranteed, depth - 1, sizes)
        else:
            branch.job_size = rng.choice(sizes)
            branch.jobs = rng.choice([rng.randint(0, 12), rng.randint(20, 70)]) // branch.job_size
        branches.append(branch)
    return branches


def as_queues(branches, parent=""):
    for each in branches:
        limit = None if each.limit == math.inf else each.limit
        yield queue(each.name, each.guaranteed, limit, weight=each.weight, parent=parent)
        yield from as_queues(each.children, each.name)


def jobs_of(team):
    """Gangs of one-GPU pods, so that no share is lost to the shapes of nodes."""
    if team.job_size == 1:
        return team_pods(team.name, team.jobs, cpu=1)
    gangs = (gang(f"{team.name}-{n}", team.job_size, cpu=1) for n in range(team.jobs))
    return [in_queue(team.name, each) for objects in gangs for each in objects]


@pytest.mark.parametrize("order", ["first to last", "last to first", "together"])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_use_settles_within_one_job_of_water_filling_whoever_came_first(scheduler, seed, order):
    rng = Random(seed)
    nodes, sizes = rng.randint(4, 8), [[1], [2], [4], [1, 2, 4]][seed % 4]
    tops = random_branches(rng, "q", 8 * nodes, depth=3, sizes=sizes)
    for _ in range(8 * nodes * DROPS_PER_GPU):
        pour(tops)
    everyone = [each for top in tops for each in top.everyone()]
    teams = [each for each in everyone if not each.children]

    scheduler.add(*gpu_nodes(nodes), *as_queues(tops))
    if order == "together":
        scheduler.add(*(each for team in teams for each in jobs_of(team)))
    for team in {"first to last": teams, "last to first": teams[::-1]}.get(order, []):
        scheduler.add(*jobs_of(team))
        scheduler.advance(1)
    settle(scheduler, quiet=35)

    used, reported = use(scheduler), reports(scheduler)
    for each in everyone:
        total = sum(used.get(team.name, 0) for team in each.everyone())
        assert reported[each.name].share.get(GPU, 0) == pytest.approx(each.level, abs=0.2)
        assert abs(total - each.level) <= max(sizes), (each.name, total, float(each.level))
        assert total <= each.limit
    assert settle(scheduler, quiet=130) == 0  # past the time at which room is held


@pytest.mark.parametrize("seed", range(SEEDS))
def test_evictions_stop_with_pods_of_any_shape(scheduler, seed):
    rng = Random(seed)
    tops = random_branches(rng, "q", 32, depth=2, sizes=[1])
    scheduler.add(*gpu_nodes(4, cpu=32), *as_queues(tops))
    for team in (each for top in tops for each in top.everyone() if not each.children):
        for number in range(rng.randint(3, 14)):
            gpus, cpu, priority = (
                rng.choice([0, 1, 1, 2, 3, 8]),
                rng.randint(1, 12),
                rng.randint(0, 2),
            )
            resources = {GPU: gpus} if gpus else {}
            pod = make_pod(f"{team.name}-{number}", cpu=cpu, resources=resources, priority=priority)
            scheduler.add(in_queue(team.name, pod))
    settle(scheduler, quiet=130, most=700)
    used = sum(use(scheduler, "cpu").values())
    waiting = sum(reports(scheduler)[top.name].waiting.get("cpu", 0) for top in tops) / 1000
    assert used > min(128, used + waiting) / 2  # it has not stopped by standing idle


@pytest.mark.parametrize("first", ["a", "b"])
def test_the_rest_is_divided_by_dominant_resource(scheduler, first):
    """The example of Ghodsi and others, ten times the size."""
    scheduler.add(make_node("n", cpu=90, memory="180Gi"), queue("a"), queue("b"))
    sizes = {"a": {"cpu": 1, "memory": "4Gi"}, "b": {"cpu": 3, "memory": "1Gi"}}
    for team in sorted(sizes, key=lambda team: team != first):
        scheduler.add(*(in_queue(team, make_pod(f"{team}-{n}", **sizes[team])) for n in range(50)))
    settle(scheduler)
    assert use(scheduler, "cpu") == {"a": 30, "b": 60}


def test_two_equal_teams_get_equal_halves_with_no_needless_eviction(scheduler):
    scheduler.add(*gpu_nodes(64), queue("a"), queue("b"), *team_pods("a", 128, gpus=8))
    scheduler.add(*team_pods("b", 128, gpus=8))
    assert settle(scheduler) == 32
    assert use(scheduler) == {"a": 256, "b": 256}


def test_jobs_that_are_larger_than_a_share_do_not_take_turns_evicting(scheduler):
    scheduler.add(*gpu_nodes(2), *map(queue, "abc"))
    for team in "abc":
        scheduler.add(*team_pods(team, 3, gpus=8))
    assert settle(scheduler, quiet=130) == 1
    assert sorted(use(scheduler).values()) == [8, 8]


def test_a_backlog_of_cpu_pods_does_not_cost_a_team_its_gpus(scheduler):
    scheduler.add(*gpu_nodes(2), queue("a", 8), queue("b"), *team_pods("b", 16, cpu=1))
    backlog = [in_queue("a", make_pod(f"cpu-{n}", cpu=8)) for n in range(60)]
    scheduler.add(*backlog, *team_pods("a", 8, cpu=1))
    settle(scheduler)
    assert use(scheduler) == {"a": 8, "b": 8}


def test_a_pod_too_large_for_any_node_does_not_change_its_queues_share(scheduler):
    scheduler.add(*gpu_nodes(2), queue("a"), queue("b"), *team_pods("a", 16, cpu=1))
    scheduler.add(*team_pods("a", 1, first=99, cpu=100_000), *team_pods("b", 16, cpu=1))
    settle(scheduler)
    assert use(scheduler) == {"a": 8, "b": 8}


@pytest.mark.parametrize("closed", [{"taints": ["team=x:NoSchedule"]}, {"unschedulable": True}])
def test_nodes_that_no_queued_pod_may_use_are_not_shared(scheduler, closed):
    scheduler.add(*gpu_nodes(1), *gpu_nodes(3, prefix="closed", **closed), queue("a"), queue("b"))
    scheduler.add(*team_pods("a", 8))
    scheduler.add(*team_pods("b", 8))
    settle(scheduler)
    assert use(scheduler) == {"a": 4, "b": 4}


def test_what_other_schedulers_pods_hold_is_not_shared(scheduler):
    foreign = make_pod("foreign", resources={GPU: 8}, node="node-0", schedulerName="other")
    scheduler.add(*gpu_nodes(2), foreign, queue("a"), queue("b"), *team_pods("a", 8))
    scheduler.add(*team_pods("b", 8))
    settle(scheduler)
    assert use(scheduler) == {"a": 4, "b": 4, None: 8}


def test_shares_follow_a_node_that_dies_and_a_weight_that_changes(scheduler):
    scheduler.add(*gpu_nodes(3), queue("a"), queue("b"), *team_pods("a", 30), *team_pods("b", 30))
    scheduler.delete("Node", "node-0")
    for pod in list(scheduler._cluster.objects("Pod")):
        if pod["spec"].get("nodeName") == "node-0":
            scheduler.delete("Pod", pod["metadata"]["name"])
    settle(scheduler)
    assert use(scheduler) == {"a": 8, "b": 8}
    scheduler.add(queue("a", weight=3))
    assert settle(scheduler) == 4
    assert use(scheduler) == {"a": 12, "b": 4}
