"""Inferred gangs whose pods succeed, fail and are replaced."""

import pytest

from pyscheduler.plugins import Coscheduling
from tests.support.batch import BATCH_CONFIG, bound
from tests.support.inferred_gangs import (
    DRIVER,
    WORKERS,
    assert_start_together,
    delete,
    driver,
    end,
    names,
    resize,
    workers,
)
from tests.support.jobs import INFER_CONFIG, job, job_in_set, job_set, pods_of, stating


@pytest.mark.parametrize("config", [BATCH_CONFIG, INFER_CONFIG], ids=["annotated", "inferred"])
def test_the_last_wave_may_be_small_and_the_first_may_be_collected(start, config):
    scheduler, pods = start(3, config), pods_of(job("j", 3, 4), 4)
    pods = stating(3, pods) if config is BATCH_CONFIG else pods
    scheduler.add(job("j", 3, 4), *pods[:3])
    resize(scheduler, 0)
    end(scheduler, "j-0", "j-1", "j-2")
    scheduler.add(pods[3])
    delete(scheduler, "j-0", "j-1", "j-2")
    resize(scheduler, 1)
    assert bound(scheduler) == {"j-3"}
    end(scheduler, "j-3")
    delete(scheduler, "j-3")
    inferred = scheduler.plugin(Coscheduling)._inferred
    assert inferred._jobs == inferred._live == inferred._succeeded == {}


@pytest.mark.parametrize(
    ("completions", "status"),
    [
        (8, {"succeeded": 6}),
        (6, {"succeeded": 1, "failedIndexes": "0,2-3"}),
        (None, {"succeeded": 1}),
    ],
)
def test_pods_that_the_status_rules_out_are_not_waited_for(start, completions, status):
    scheduler = start(2)
    scheduler.add(job("j", 6, completions), *pods_of(job("j", 6), 2))
    assert not bound(scheduler)
    scheduler.patch("Job", "j", {"status": status})
    assert len(bound(scheduler)) == 2


def test_a_succeeded_pod_is_counted_once(start):
    scheduler = start(4)
    scheduler.add(job("j", 4, 4), *pods_of(job("j", 4), 4))
    end(scheduler, "j-0")
    scheduler.patch("Job", "j", {"status": {"succeeded": 1}})
    end(scheduler, "j-1", "j-2", "j-3", phase="Failed")
    assert_start_together(scheduler, pods_of(job("j", 4), [4, 5, 6]), 3)


def test_a_replacement_joins_those_that_run(start):
    scheduler = start(3)
    scheduler.add(job("j", 3, 3), *pods_of(job("j", 3), 3))
    end(scheduler, "j-0", phase="Failed")
    scheduler.add(*pods_of(job("j", 3), [3]))
    assert scheduler.node_of("j-3")


def test_the_runs_of_a_cron_job_do_not_count_for_each_other(start):
    scheduler = start(2)
    scheduler.add(job("at-1", 2), job("at-2", 2), *pods_of(job("at-1", 2), 2))
    end(scheduler, "at-1-0", "at-1-1")
    assert_start_together(scheduler, pods_of(job("at-2", 2), 2), 2)


def test_a_job_sets_finished_job_is_not_waited_for(start):
    scheduler = start(4)
    scheduler.add(job_set(DRIVER, WORKERS), *workers())
    scheduler.add(job_in_set("driver", 0, 1, attempt=7) | {"status": {"succeeded": 1}})
    assert not bound(scheduler)
    scheduler.delete("Job", "set-driver-0")
    scheduler.add(job_in_set("driver", 0, 1) | {"status": {"succeeded": 1}})
    assert len(bound(scheduler)) == 4


@pytest.mark.parametrize("config", [BATCH_CONFIG, INFER_CONFIG], ids=["annotated", "inferred"])
def test_a_stated_size_may_include_a_role_that_has_finished(start, config):
    scheduler = start(5, config)
    scheduler.add(job_set(DRIVER, WORKERS), *stating(5, driver() + workers()))
    end(scheduler, *names(driver()))
    delete(scheduler, *names(workers()))
    assert_start_together(scheduler, stating(5, workers()), 4)
