"""What a replay costs, in scheduling attempts and turns of the loop."""

import pytest

from pyscheduler.offline.replay.timed_stage import TimedStage
from pyscheduler.offline.world.virtual_time import VirtualTimeLoop
from tests.support.batch import GPU
from tests.support.queues import gpu_nodes, queue
from tests.support.replay_command import (
    DAY,
    HOUR,
    job,
    replay,
)
from tests.support.work import calls

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.fixture
def work(monkeypatch):
    """Replays jobs, which must all finish, and counts scheduling attempts and the loop's turns."""
    counted = {
        "attempts": calls(monkeypatch, TimedStage, "_count_attempt"),
        "turns": calls(monkeypatch, VirtualTimeLoop, "_run_once"),
    }

    def work(objects, jobs):
        for each in counted.values():
            each.clear()
        assert replay(objects, jobs)["overall"]["finished"] == len(jobs)
        return {name: len(each) for name, each in counted.items()}

    return work


def test_ten_years_between_two_jobs_cost_no_more_than_a_day(work):
    day, decade = (
        work(gpu_nodes(1), [job("a", 0, HOUR), job("b", gap, HOUR)]) for gap in (DAY, 3650 * DAY)
    )
    assert 0 < decade["attempts"] <= day["attempts"]
    assert decade["turns"] <= 1.1 * day["turns"] + 3650  # asyncio sleeps for a day at most


@pytest.mark.parametrize("is_stated", [True, False])
@pytest.mark.parametrize("dequeue", ["Strict", "Greedy", "Backfill"])
def test_a_wait_of_a_month_costs_no_more_than_one_of_a_day(work, dequeue, is_stated):
    def waiting_for(seconds):
        first = job("a", 0, seconds, expected=seconds if is_stated else "")
        objects = [*gpu_nodes(1), queue("default", dequeue=dequeue)]
        return work(objects, [first, job("lone", 60, HOUR), job("gang", 120, HOUR, 4, pods=2)])

    day, month = waiting_for(DAY), waiting_for(30 * DAY)
    assert 0 < month["attempts"] <= day["attempts"]
    assert month["turns"] <= 1.1 * day["turns"] + 30


@pytest.mark.parametrize("dequeue", ["Strict", "Greedy", "Backfill"])
def test_the_attempts_for_each_job_do_not_grow_with_the_backlog(work, dequeue):
    def attempts_for_each_of(number):
        shapes = [{GPU: 2}, {GPU: 8}, {GPU: 4}, {GPU: 4, "pods": 3}] * (number // 4)
        jobs = [
            job("j", index, HOUR + 61 * index, expected=HOUR + 61 * index) | shape
            for index, shape in enumerate(shapes)
        ]
        return work([*gpu_nodes(2), queue("default", dequeue=dequeue)], jobs)["attempts"] / number

    assert 1 <= attempts_for_each_of(48) <= 1.25 * attempts_for_each_of(16)
