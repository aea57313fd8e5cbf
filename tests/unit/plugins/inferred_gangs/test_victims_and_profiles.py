"""Inferred gangs as victims, and with inferGangs in one profile of two."""

import pytest

from tests.support.batch import BATCH_PLUGINS, bound, evicted, gpu_pod
from tests.support.inferred_gangs import assert_start_together
from tests.support.jobs import INFERRING, job, pods_of, stating

# As victims.


@pytest.mark.parametrize(
    ("scheduler_name", "size", "victims"),
    [("pyscheduler", None, 3), ("other", None, 1), ("other", 3, 3)],
)
def test_anothers_job_is_a_gang_only_if_it_says_so(start, scheduler_name, size, victims):
    scheduler = start(3)
    pods = pods_of(job("j", 3), 3, node="node", schedulerName=scheduler_name)
    scheduler.add(job("j", 3), *(stating(size, pods) if size else pods))
    scheduler.add(gpu_pod("urgent", priority=9))
    assert len(evicted(scheduler)) == victims


# With inferGangs in one profile of two.

PLAIN = {"schedulerName": "plain", "plugins": BATCH_PLUGINS}
INFERS = {"schedulerName": "infers", "plugins": BATCH_PLUGINS, "pluginConfig": [INFERRING]}


@pytest.fixture(params=[[PLAIN, INFERS], [INFERS, PLAIN]], ids=["plain first", "plain last"])
def mixed(request, start):
    return start(3, {"profiles": request.param})


def test_a_job_of_the_profile_that_infers_is_placed_whole(mixed):
    mixed.add(job("j", 3))
    assert_start_together(mixed, pods_of(job("j", 3), 3, schedulerName="infers"), 3)


def test_a_job_of_the_other_profile_is_placed_pod_by_pod(mixed):
    mixed.add(job("j", 4), *pods_of(job("j", 4), 4, schedulerName="plain"))
    assert len(bound(mixed)) == 3


@pytest.mark.parametrize("preemptor", ["plain", "infers"])
@pytest.mark.parametrize(
    ("profile", "size", "victims"), [("infers", None, 3), ("plain", None, 1), ("plain", 3, 3)]
)
def test_a_victims_own_profile_says_whether_it_goes_whole(mixed, preemptor, profile, size, victims):
    pods = pods_of(job("j", 3), 3, schedulerName=profile)
    mixed.add(job("j", 3), *(stating(size, pods) if size else pods))
    assert len(bound(mixed)) == 3
    mixed.add(gpu_pod("urgent", priority=9, schedulerName=preemptor))
    assert len(evicted(mixed)) == victims
