import json
from datetime import UTC, datetime

import msgspec
import pytest

from pyscheduler.offline.replay.report.summary import Idle, Waits, summarize
from pyscheduler.offline.replay.result import Run
from tests.support.replay_results import (
    GPU,
    HOUR,
    backfilled,
    in_order,
    ran,
    result,
    scattered,
    stuck,
)


def test_waits_overall_by_queue_and_by_size():
    report = summarize(in_order())

    assert report.overall.waits == Waits(3 * HOUR, 3 * HOUR, pytest.approx(5.7 * HOUR), 6 * HOUR)
    assert [(g.name, g.jobs, g.finished, g.waits.worst, g.used_hours) for g in report.by_queue] == [
        ("speech", 2, 1, 3 * HOUR, 32),
        ("vision", 2, 2, 6 * HOUR, 20),
    ]
    assert [(g.name, g.waits and g.waits.mean) for g in report.by_size] == [
        ("2-3", 6 * HOUR),
        ("4-7", 0),
        ("8-15", 3 * HOUR),
        ("16-31", None),
    ]


def test_an_evicted_job_waits_again_and_loses_its_run():
    job = ran("victim", 0, (HOUR, 3 * HOUR), (5 * HOUR, 8 * HOUR), gpus=4)

    overall = summarize(result(job)).overall

    assert overall.waits.worst == 3 * HOUR
    assert (overall.evictions, overall.lost_hours, overall.used_hours) == (1, 8, 20)


def test_a_job_that_never_finished_counts_for_use_and_loss_but_not_for_waits():
    job = stuck("victim", gpus=4)
    job.runs, job.evictions = [Run(HOUR, 2 * HOUR, evicted=True)], 1

    report = summarize(result(job))

    assert (report.overall.finished, report.overall.waits) == (0, None)
    assert (report.overall.evictions, report.overall.lost_hours) == (1, 4)
    assert report.utilisation == {GPU: 0.25}
    assert report.idle_while_waiting == Idle(0, 0)


def test_utilisation_is_from_the_first_submission_to_the_last_end():
    job = ran("late", 100, (150, 200), gpus=8, cpu=4000, memory=1, unasked=0)

    report = summarize(result(job))

    assert (report.start, report.end) == (100, 200)
    assert report.utilisation == {GPU: 0.5, "cpu": 0.125, "memory": None}


def test_idle_hours_are_capped_at_what_the_waiting_jobs_ask_for():
    jobs = ran("small", 0, (2 * HOUR, 3 * HOUR), gpus=2), ran("none", 0, (9 * HOUR,) * 2, gpus=0)

    assert summarize(result(*jobs)).idle_while_waiting == Idle(seconds=2 * HOUR, hours=4)
    assert summarize(in_order()).idle_while_waiting == Idle(seconds=3 * HOUR, hours=12)


@pytest.mark.parametrize("seed", range(5))
def test_the_figures_agree_with_a_count_of_every_second(seed):
    played = scattered(40, seed=seed)
    used, idle, waited = [], [], 0
    for now in range(int(max(job.finished for job in played.jobs))):
        present = [job for job in played.jobs if job.submitted <= now < job.finished]
        running = [j for j in present if any(run.started <= now < run.ended for run in j.runs)]
        used.append(sum(job.requests.get(GPU, 0) for job in running))
        asked = sum(job.requests.get(GPU, 0) for job in present) - used[-1]
        idle.append(min(max(8 - used[-1], 0), asked))
        waited += len(present) - len(running)

    report = summarize(played)

    assert report.overall.waits.mean == pytest.approx(waited / 40)
    assert report.utilisation[GPU] == pytest.approx(sum(used) / 8 / (len(used) - report.start))
    assert report.idle_while_waiting == Idle(sum(map(bool, idle)), pytest.approx(sum(idle) / HOUR))


def test_the_main_resource_is_the_device_of_which_jobs_ask_most():
    tpus = ran("tpus", 0, (0, 1), gpus=0, cpu=64_000, **{"google.com/tpu": 4})
    report = summarize(result(tpus, ran("gpus", 0, (0, 1), gpus=3)), in_order())

    assert report.main_resource == report.compared.main_resource == "google.com/tpu"
    assert [group.name for group in report.by_size] == ["0", "4-7"]


def test_without_devices_it_is_cpu_in_cores_rounded_up():
    jobs = [ran("job", 0, (HOUR, 2 * HOUR), gpus=0, cpu=cpu) for cpu in (500, 1000, 3500)]

    report = summarize(result(*jobs))

    assert report.main_resource == "cpu"
    assert [(group.name, group.jobs) for group in report.by_size] == [("1", 2), ("4-7", 1)]
    assert report.overall.used_hours == pytest.approx(5)
    assert report.idle_while_waiting == Idle(HOUR, 5)


@pytest.mark.parametrize(
    "played",
    [
        pytest.param(result(stuck("huge", 5, gpus=2**70)), id="nothing ran"),
        pytest.param(result(ran("instant", 5, (5, 5))), id="no time passed"),
        pytest.param(result(ran("job", 0, (5, 9)), gpus=0), id="capacity 0"),
        pytest.param(result(ran("job", 0, (5, 9)), capacity={}), id="no such resource"),
    ],
)
def test_utilisation_is_unknown_without_time_or_capacity(played):
    report = summarize(played)

    assert report.utilisation == {GPU: None}
    assert report.idle_while_waiting == Idle(0, 0)
    assert [group.name for group in report.by_queue] == [""]


def test_the_json():
    origin = datetime(2026, 3, 2, tzinfo=UTC)
    played = msgspec.structs.replace(in_order(), origin=origin, notes=["a note"])

    report = json.loads(msgspec.json.encode(summarize(played, backfilled())))

    jobs, compared = report.pop("jobs"), report.pop("compared")
    assert [(job["name"], job["submitted"], job["started"], job["finished"]) for job in jobs] == [
        ("first", 0, 0, 14400),
        ("large", 3600, 14400, 28800),
        ("small", 7200, 28800, 36000),
        ("huge", 0, None, None),
    ]
    assert (compared["configuration"], compared["compared"]) == ("backfill.yaml", None)
    assert report.pop("byQueue")[0].keys() == report.pop("bySize")[0].keys()
    assert report == {
        "configuration": "fifo.yaml",
        "profile": "default-scheduler",
        "kubernetesVersion": "1.34",
        "origin": "2026-03-02T00:00:00Z",
        "notes": ["a note"],
        "inputPods": [],
        "mainResource": GPU,
        "capacity": {GPU: 8, "cpu": 16_000},
        "start": 0,
        "end": 36000,
        "overall": {
            "name": "",
            "jobs": 4,
            "finished": 3,
            "waits": {"mean": 10800, "median": 10800, "p95": pytest.approx(20520), "worst": 21600},
            "usedHours": 52,
            "evictions": 0,
            "lostHours": 0,
        },
        "utilisation": {GPU: 0.65},
        "idleWhileWaiting": {"seconds": 10800, "hours": 12},
        "fragmentation": None,
    }
