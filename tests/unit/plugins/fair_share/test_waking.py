"""A backlog is not tried whole each time that a pod ends, and yet no room is left unoffered."""

import os
from itertools import chain
from random import Random

import pytest

from pyscheduler.plugins import FairShare
from tests.support.batch import bound, evicted, gpu_pod
from tests.support.queues import gang_in, gpu_nodes, in_queue, queue, team_pods

SEEDS = int(os.environ.get("WAKING_SEEDS", "4"))


def attempts(scheduler):
    results = ("scheduled", "unschedulable")
    name = "scheduler_schedule_attempts_total"
    return sum(scheduler.metric(name, result=each, profile="pyscheduler") for each in results)


@pytest.mark.parametrize("limit", [None, 4])
@pytest.mark.parametrize("dequeue", ["Backfill", "Greedy", "Strict"])
def test_an_end_wakes_one_job_of_a_backlog(scheduler, dequeue, limit):
    scheduler.add(*gpu_nodes(1, gpus=8 if limit else 4), queue("a", limit=limit, dequeue=dequeue))
    scheduler.add(*team_pods("a", 40))
    before = attempts(scheduler)
    scheduler.delete("Pod", "a-0")
    scheduler.advance(1)
    assert bound(scheduler) == {"a-1", "a-2", "a-3", "a-4"}
    assert attempts(scheduler) - before <= 2


def test_room_under_a_limit_may_be_freed_on_a_node_that_the_job_cannot_use(scheduler):
    scheduler.add(*gpu_nodes(1, gpus=1), queue("a", limit=2), *team_pods("a", 1))
    scheduler.add(*gpu_nodes(1, prefix="large"), *team_pods("a", 1, gpus=2, first=1))
    scheduler.delete("Pod", "a-0")
    scheduler.advance(1)
    assert bound(scheduler) == {"a-1"}


def test_a_job_that_moves_to_another_queue_is_not_forgotten(scheduler):
    def namespace(team):
        metadata = {"name": "default", "labels": {"pyscheduler.io/queue": team}}
        return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}

    scheduler.add(*gpu_nodes(1, gpus=1), queue("a"), queue("b"), namespace("a"))
    scheduler.add(gpu_pod("first"), gpu_pod("second"))
    scheduler.add(namespace("b"))
    scheduler.delete("Pod", "first")
    scheduler.advance(2)
    assert bound(scheduler) == {"second"}


def test_a_job_that_is_stuck_for_its_own_reason_keeps_no_like_one_waiting(scheduler):
    term = {
        "labelSelector": {"matchLabels": {"no": "one"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    beside = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    scheduler.add(*gpu_nodes(1, gpus=1), queue("a"), *team_pods("a", 1))
    scheduler.add(in_queue("a", gpu_pod("picky", affinity=beside)), *team_pods("a", 1, first=1))
    scheduler.delete("Pod", "a-0")
    scheduler.advance(1)
    assert bound(scheduler) == {"a-1"}


def test_a_reclaim_is_tried_behind_many_shapes_that_cannot_start(scheduler):
    def placed(name, gpus, team, node):
        return in_queue(team, gpu_pod(name, gpus, node=node))

    def waiting(name, gpus, kind):
        return in_queue("a", gpu_pod(name, gpus, nodeSelector={"kind": kind}))

    scheduler.add(queue("a", guaranteed=8, limit=8), queue("b"), queue("c", guaranteed=4))
    scheduler.add(*gpu_nodes(1, labels={"kind": "wanted"}), *gpu_nodes(1, prefix="other"))
    scheduler.add(placed("guaranteed", 4, "c", "node-0"), placed("borrower", 4, "b", "node-0"))
    scheduler.add(placed("elsewhere", 8, "b", "other-0"))
    scheduler.add(*(waiting(f"stuck-{kind}", 1, kind) for kind in "abcdefghi"))
    scheduler.add(waiting("owed", 8, "wanted"))
    scheduler.advance(320)
    scheduler.delete("Pod", "guaranteed")
    scheduler.advance(10)
    assert evicted(scheduler) == {"borrower"}


def started_by_a_retry(scheduler, uids):
    """Of those for which no room is held."""
    engine, before = scheduler._offline.scheduler, bound(scheduler)
    engine.retry(uid for uid in uids if not engine.cache.nominated_node(uid))
    scheduler.advance(0)
    return bound(scheduler) - before


@pytest.mark.parametrize("seed", range(36, 36 + SEEDS))
def test_no_job_sleeps_beside_room_that_it_could_take(scheduler, seed):
    """After each change, trying every waiting pod again must start none."""
    random = Random(seed)
    scheduler.add(*gpu_nodes(2), *gpu_nodes(1, prefix="other", labels={"kind": "other"}))
    scheduler.add(*gpu_nodes(1, prefix="tainted", taints=["spare:NoSchedule"]))
    for name in "ab"[: 1 + seed % 2]:
        dequeue = random.choice(["Backfill", "Backfill", "Greedy", "Strict"])
        scheduler.add(queue(name, limit=random.choice([None, 18]), dequeue=dequeue))
    jobs, most_waiting = [], 0
    for number in range(90):
        running = [pods for pods in jobs if pods[0] in bound(scheduler)]
        if running and random.random() < 0.4:
            jobs.remove(ended := random.choice(running if random.random() < 0.9 else jobs))
            for pod in ended:
                scheduler.delete("Pod", pod)
        else:
            team, name = random.choice("ab"[: 1 + seed % 2]), f"job-{number}"
            runtime = random.choice([None, "20s", "2m", "1h", "5h"])
            fields = {
                "gpus": random.choice([1, 2, 4, 8]),
                "annotations": {"pyscheduler.io/expected-runtime": runtime} if runtime else {},
                "nodeSelector": random.choice([{}, {}, {"kind": "other"}]),
                "priority": random.choice([0, 0, 0, 1]),
                "preemptionPolicy": "Never",
            }
            is_gang = random.random() < 0.25 and not fields["nodeSelector"]
            made = gang_in(team, name, 2, **fields) if is_gang else [gpu_pod(name, **fields)]
            scheduler.add(*(in_queue(team, each) for each in made))
            jobs.append([each["metadata"]["name"] for each in made if each["kind"] == "Pod"])
        scheduler.advance(3)
        engine = scheduler._offline.scheduler
        most_waiting = max(most_waiting, len(engine.pending))
        # These may get a promise that was not due yet, and so rightly let others start.
        firsts = scheduler.plugin(FairShare, "pyscheduler").first_in_need().values()
        for pod in chain(*firsts):
            assert pod.name not in started_by_a_retry(scheduler, [pod.uid]), f"step {number}"
        assert not started_by_a_retry(scheduler, engine.pending), f"step {number}"
    assert most_waiting > 5
