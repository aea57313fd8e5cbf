import json

import pytest

from pyscheduler.offline.replay.report.page import render_page
from pyscheduler.offline.replay.report.summary import summarize
from pyscheduler.testing import make_node
from tests.support import devices
from tests.support.batch import GPU, slots
from tests.support.replay_command import HOUR, job, output_of, report_of, write_jobs
from tests.support.replay_results import backfilled, in_order, on_one_node

# They do not fit on one node, and leave 3 GPUs of one for 6 hours and 2 of the other for 3.
JOBS = [job("long", HOUR, 6 * HOUR, 5), job("short", 2 * HOUR, 3 * HOUR, 6)]
BY_PLUGIN = slots("a", "b", gpus=8)
BY_CLAIMS = [
    devices.device_class(extendedResourceName=GPU),
    *(each for name in "ab" for each in (make_node(name), devices.gpus(name, 8))),
]


@pytest.fixture
def jobs(tmp_path):
    return write_jobs(tmp_path / "jobs.csv", JOBS)


@pytest.mark.parametrize("nodes", [BY_PLUGIN, BY_CLAIMS], ids=["device plugin", "claims"])
def test_the_means_are_weighted_by_time_and_cover_the_nodes_that_jobs_may_use(nodes, jobs):
    barred = make_node("barred", resources={GPU: 8}, taints=["theirs:NoSchedule"])

    fragmentation = report_of([*nodes, barred], jobs)["fragmentation"]

    assert (fragmentation["nodes"], fragmentation["step"]) == (2, 90)
    assert fragmentation["mean"] == {
        "wholeFreeNodes": 0.5,
        "free": 8,
        "scattered": 4,
        "byLargestRequest": {"2": 1, "3": 3, "8": 4},
        "sharesOnly": 0,
        "onFullNodes": 0,
        "unavailable": 0,
    }
    assert fragmentation["overTime"]["wholeFreeNodes"] == [1] * 40 + [0] * 120 + [1] * 80


def test_the_text_has_the_means_and_their_course_on_each_side(jobs):
    options = ["-f", "-", "--jobs", jobs, "--compare-add-nodes", "a=1"]

    text = output_of(*options, stdin=json.dumps(BY_PLUGIN))

    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "Whole free nodes 0.5 of 2 1.5 of 3" in lines
    assert "for requests of up to 8 4.0 12.0" in lines
    assert "From With 0 s 1.0 h 2.0 h 3.0 h 4.0 h 5.0 h" in lines
    assert "Scattered GPUs pyscheduler-gpu 3.0 5.0 5.0 5.0 3.0 3.0" in lines


def test_jobs_without_gpus_have_no_such_figures(tmp_path):
    jobs = write_jobs(tmp_path / "jobs.csv", [job("a", 0, HOUR, 0, cpu=1)])

    assert report_of(BY_PLUGIN, jobs)["fragmentation"] is None


def test_a_side_that_ends_early_has_its_own_means_on_the_steps_of_both():
    early = summarize(on_one_node(in_order()), on_one_node(backfilled())).compared.fragmentation

    assert (early.mean.free, early.mean.whole_free_nodes) == (1.5, 0)
    assert early.over_time.free[::24] == [4, 4, 2, 2, 0, 0, 0, 0, 8, 8]


def test_the_page_has_the_charts_if_either_side_has_gpus():
    assert 'id="free-1"' in render_page(summarize(on_one_node(in_order()), backfilled()))
    assert 'id="free-0"' not in render_page(summarize(in_order()))
