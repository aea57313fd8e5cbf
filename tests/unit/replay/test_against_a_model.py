"""On one large node, a replay agrees with a textbook model of each `dequeue` policy."""

from itertools import accumulate, pairwise
from random import Random
from statistics import mean

import pytest

from tests.support import replay_model as model
from tests.support.batch import GPU
from tests.support.queues import gpu_nodes, queue
from tests.support.replay_command import HOUR, job, report_of, starts, write_jobs

CAPACITY, JOBS, BACKOFF = 32, 40, 10
SHAPES = [(1, 1), (1, 2), (1, 4), (1, 4), (1, 8), (1, 8), (2, 4), (2, 8), (3, 8)]  # pods, GPUs
SEEDS = [1, 3, 10]
"""Some of those with which the model's policies are far apart."""


def made_up_jobs(seed, overstated, number=JOBS):
    """They come faster than the node can run them."""
    random, submitted, jobs = Random(seed), 0, []
    for index in range(number):
        submitted += 1 + round(random.expovariate(1 / (0.4 * HOUR)))
        duration = round(HOUR * 2 ** random.uniform(-2, 3))
        expected = round(duration * random.uniform(1, overstated))
        pods, gpus = random.choice(SHAPES)
        jobs.append(job(f"job-{index}", submitted, duration, gpus, pods=pods, expected=expected))
    return jobs


def gpus_of(row):
    return row.get("pods", 1) * row[GPU]


def modelled(jobs, dequeue):
    fields = ("name", "submitted", "duration", "expected")
    whole = [model.Job(*map(each.get, fields), gpus_of(each)) for each in jobs]
    return model.starts(whole, CAPACITY, dequeue)


def replayed(jobs, dequeue, directory):
    objects = [*gpu_nodes(1, CAPACITY), queue("default", dequeue=dequeue)]
    report = report_of(objects, write_jobs(directory / "jobs.csv", jobs))
    run_times = [each["finished"] - each["started"] for each in report["jobs"]]
    assert run_times == pytest.approx([each["duration"] for each in jobs], abs=0.01)
    assert most_in_use(report["jobs"]) <= CAPACITY
    return starts(report)


def most_in_use(results):
    taken = [(each["started"], each["requests"][GPU]) for each in results]
    freed = [(each["finished"], -each["requests"][GPU]) for each in results]
    return max(accumulate(change for _, change in sorted(taken + freed)))


def mean_wait(jobs, started):
    return mean(started[each["name"]] - each["submitted"] for each in jobs)


@pytest.mark.parametrize(
    ("dequeue", "expected"),
    [
        ("Strict", {"wide": 100, "long": 200, "short": 200, "beside": 200}),
        ("Greedy", {"wide": 502, "long": 2, "short": 3, "beside": 53}),
        ("Backfill", {"wide": 100, "long": 200, "short": 3, "beside": 4}),
    ],
)
def test_the_model_on_a_case_that_can_be_followed_by_eye(dequeue, expected):
    jobs = [
        model.Job("first", 0, 100, 100, gpus=4),
        model.Job("wide", 1, 100, 100, gpus=7),
        model.Job("long", 2, 500, 500, gpus=2),
        model.Job("short", 3, 50, 50, gpus=2),
        model.Job("beside", 4, 400, 400, gpus=1),
    ]
    assert model.starts(jobs, 8, dequeue) == {"first": 0, **expected}


@pytest.mark.parametrize("overstated", [1, 5])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_policy_could_pass_for_another_on_these_traces(seed, overstated):
    jobs = made_up_jobs(seed, overstated)
    waits = sorted(mean_wait(jobs, modelled(jobs, dequeue)) for dequeue in model.POLICIES)
    assert all(1.1 * shorter < 0.9 * longer for shorter, longer in pairwise(waits))


@pytest.mark.parametrize("seed", SEEDS)
def test_under_strict_each_job_starts_when_the_models_does(seed, tmp_path):
    jobs = made_up_jobs(seed, overstated=1)
    expected = pytest.approx(modelled(jobs, "Strict"), abs=BACKOFF)
    assert replayed(jobs, "Strict", tmp_path) == expected


@pytest.mark.parametrize(
    ("dequeue", "overstated"), [("Greedy", 1), ("Backfill", 1), ("Backfill", 5)]
)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_mean_wait_is_within_a_tenth_of_the_models(seed, dequeue, overstated, tmp_path):
    jobs = made_up_jobs(seed, overstated)
    expected = pytest.approx(mean_wait(jobs, modelled(jobs, dequeue)), rel=0.1)
    assert mean_wait(jobs, replayed(jobs, dequeue, tmp_path)) == expected


def test_after_an_early_end_the_promise_moves_up_before_others_take_the_room(tmp_path):
    jobs = [
        job("early", 0, 1 * HOUR, 8, expected=9 * HOUR),
        job("short", 1, 2 * HOUR, 16, expected=2 * HOUR),
        job("small", 2, 5 * HOUR, 4, expected=5 * HOUR),
        job("wide", 3, HOUR, 24, expected=HOUR),
        job("long", 4, 9 * HOUR, 8, expected=9 * HOUR),
    ]
    expected = pytest.approx(modelled(jobs, "Backfill"), abs=BACKOFF)
    assert replayed(jobs, "Backfill", tmp_path) == expected
